"""Ctrl-C, warnings as errors, and a loop that simply stops."""

import signal
import time
import warnings

import numpy as np
import pytest
from arrays import ArrayRun
from interrupting import interrupted_at, meanwhile

import featscope
from featscope._capture.timer import IdleClock
from featscope._core import Finding, Op, Tapped, Tensor, errors, interrupts
from featscope._core.interrupts import uninterrupted
from featscope._recording import reader_of

SHOW = errors.show_instead_of_raising


def arrays(step):
    return {"x": np.full((6, 2), step, "float32"), "y": np.full((6, 2), -step, "float32")}


@pytest.mark.parametrize("queued", [False, True])
def test_ctrl_c_at_any_moment_of_a_step_leaves_the_watch_whole(queued):
    run, finished, event = ArrayRun(budget=2000), [], 0
    run.step(arrays(0), queued=queued)
    while interrupted_at(event := event + 3, lambda: run.step(arrays(-1), queued=queued)):
        finished.append(event)
        run.step(arrays(event), queued=queued)
    rec = run.stop()
    assert len(finished) > 100
    assert [x for x in rec["x"].history("max") if x > 0] == finished
    assert [-y for y in rec["y"].history("max") if y < 0] == finished
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_signal_waits_for_the_outermost_block():
    reached = []

    def work():
        with uninterrupted():
            with uninterrupted():
                signal.raise_signal(signal.SIGINT)
            reached.append("end")

    with pytest.raises(KeyboardInterrupt):
        work()
    assert reached == ["end"]


def test_a_block_that_hangs_gives_way_to_a_second_ctrl_c(monkeypatch):
    monkeypatch.setattr(interrupts, "_PATIENCE", 0.0)
    with uninterrupted():
        assert interrupts.handler_of(signal.SIGINT) is signal.default_int_handler
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.02)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_our_warning_is_shown_and_not_raised_where_warnings_are_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "show_instead_of_raising", SHOW)
    run = ArrayRun(path=tmp_path / "run.featscope")
    run.step(arrays(0))
    (tmp_path / "run.featscope").unlink()
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("error")
        with run.watch.guard():
            run.step(arrays(1))
        run.stop()
    assert ["stopped recording" in str(warning.message) for warning in shown] == [True]


def test_a_resting_step_reaches_the_file_by_itself_and_can_still_grow(tmp_path):
    run = ArrayRun(path=tmp_path / "run.featscope")
    run.watch._timer.start(run.watch._do_chores)
    stream = run.watch.stream("train", lambda item: ())
    for name in "xy":
        stream.graph.add(Tensor(name, "activation", Op()))
    step = stream.begin()
    step.queue("x", (1, 2), np.float32([np.nan, 1]).tobytes())
    step.rest()
    other = featscope.load(tmp_path / "run.featscope")
    deadline = time.monotonic() + 30
    while not other.steps and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (other.names, [found.rule for found in other.findings]) == (["x"], ["non-finite"])
    np.testing.assert_equal(other["x"].last.values, [[np.nan, 1]])
    assert reader_of(other).state == "recording"
    step.add("y", Tapped.of(np.float32([[2]])))
    run.stop()
    assert (other.names, other.steps, len(other.findings)) == (["x", "y"], [0], 1)
    assert reader_of(other).state == "finished"


def test_the_timer_may_empty_the_queue_while_it_is_filled():
    run, names = ArrayRun(), [f"t{at}" for at in range(1500)]
    stream = run.watch.stream("train", lambda item: ())
    for name in names:
        stream.graph.add(Tensor(name, "activation", Op()))
    step = stream.begin()
    with meanwhile(step.flush):
        for at, name in enumerate(names):
            step.queue(name, (2, 3), np.full(6, at, "float32").tobytes())
    rec = run.stop()
    for at, name in enumerate(names):
        snap = rec[name].last
        assert (snap.min, snap.max, snap.values.tolist()) == (at, at, [[at] * 3] * 2)


def test_curves_checks_and_last_findings_are_stored(tmp_path):
    run = ArrayRun(every=1000, path=tmp_path / "run.featscope")
    stream = run.watch.stream("train", lambda item: ())
    stream.graph.add(Tensor("x", "activation", Op()))
    for index in range(2500):
        step = stream.begin()
        step.facts.curves["learning rate"] = 1 / (index + 1)
        if step.recorded:
            step.facts.device = "gpu"
            step.facts.checked.append("the optimizer")
            step.queue("x", (1,), np.float32(1).tobytes())
        step.end()
    stream.add_to_curves(2499, {"gradient norm": np.inf})
    late = Finding("no-step", "", 2499, "The optimizer never stepped.")
    run.watch.at_end(lambda: run.watch.add_finding(late))
    run.stop()
    rec = featscope.load(tmp_path / "run.featscope")
    reader = reader_of(rec)
    curves = reader.curves("train")
    np.testing.assert_equal(curves["learning rate"], (np.arange(2500), 1 / np.arange(1, 2501)))
    np.testing.assert_equal(curves["gradient norm"], ([2499], [np.inf]))
    assert (rec.names, rec.steps, rec.findings) == (["x"], [0, 1000, 2000], [late])
    assert (reader.checked()[0], reader.device("train")) == ("the optimizer", "gpu")


@pytest.mark.parametrize(("seconds_a_step", "idle_after"), [(0.1, 5), (2, 40)])
def test_a_pause_is_told_once_and_is_measured_in_steps(seconds_a_step, idle_after):
    clock = IdleClock()
    assert not any(clock.has_gone_idle(n, (n - 11) * seconds_a_step) for n in range(1, 12))
    assert [now for now in range(100) if clock.has_gone_idle(11, now)] == [idle_after]
