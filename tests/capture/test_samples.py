"""Keeping the sample that a finding or a failure points at, and saying which samples are there."""

import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from arrays import ArrayRun, record
from hypothesis import given
from hypothesis import strategies as st

import featscope
from featscope._capture.queued import QUEUE_BYTES
from featscope._capture.snapshots import Wanted, bytes_kept, cut, summarized
from featscope._core import Op, Tapped, Tensor


def batch(rows=8, bad=None):
    values = np.random.default_rng(0).normal(size=(rows, 5)).astype("float32")
    if bad is not None:
        values[bad, 2] = np.nan
    return values


def test_a_findings_sample_is_kept_from_its_tensor_on(tmp_path):
    bad = batch(bad=7)
    rec = record([{"x": batch(), "y": batch()}, {"x": bad, "y": bad * 2}, {"x": batch()}])
    rec.save(tmp_path / "run.featscope")
    for one in rec, featscope.load(tmp_path / "run.featscope"):
        assert one.findings[0].sample == 7
        assert one["y"].at(1).samples == [0, 1, 2, 3, 7]
        np.testing.assert_array_equal(one["x"].at(1).values, bad[[0, 1, 2, 3, 7]])
        assert one["x"].at(0).samples == one["x"].at(2).samples == [0, 1, 2, 3]


def test_a_tight_budget_keeps_the_findings_sample_first():
    snap = record([{"x": batch(bad=6), "y": batch(bad=6)}], budget=200)["y"].last
    assert snap.samples == [6]
    np.testing.assert_array_equal(snap.values, batch(bad=6)[6:7])


def test_no_samples_are_listed_without_values_or_a_batch_axis():
    assert record([{"x": batch(bad=7)}], samples=0)["x"].last.samples == []
    run = ArrayRun()
    run.step({"x": batch()}, batch_axis=None)
    assert run.stop()["x"].last.samples == []


@given(st.lists(st.integers(0, 3), min_size=1, max_size=8), st.booleans(), st.data())
def test_any_samples_are_cut_out_and_cut_again(lengths, ragged, data):
    lengths = lengths if ragged else [1] * len(lengths)
    owners = np.repeat(np.arange(len(lengths)), lengths).astype("float32")
    snapshot = summarized(Tapped.of(owners, lod=(tuple(lengths),) if ragged else None))
    kept = list(range(len(lengths)))
    for _ in range(2):
        first = data.draw(st.integers(1, 9))
        others = tuple(sorted(data.draw(st.sets(st.integers(0, 9)))))
        snapshot = cut(snapshot, Tensor("x", "input", Op()), Wanted(first, others))
        kept = [sample for sample in kept if sample < first or sample in others]
        assert snapshot.values.tolist() == [row for row in owners if row in kept]


def test_each_device_keeps_its_own_values_in_each_pass(tmp_path):
    def part(iteration, device):
        return np.full((2, 3), 10 * iteration + device, "float32")

    passes = [Tapped.joined(tuple(Tapped.of(part(n, d)) for d in range(2))) for n in range(3)]
    record([{"x": Tapped.looped(tuple(passes))}]).save(tmp_path / "run.featscope")
    snap = featscope.load(tmp_path / "run.featscope")["x"].last
    for iteration in range(3):
        for device in range(2):
            piece = snap.iterations[iteration].parts[device]
            assert piece.values.tolist() == part(iteration, device).tolist()
            assert piece.mean == 10 * iteration + device
    assert "pass 0, device 1" in repr(snap.iterations[0].parts[1])


SMALL = [
    *(batch(), batch(2), batch(bad=5), batch(0), batch().astype("f2"), batch().astype("f8")),
    *(np.arange(8), np.array(3, "f4"), batch().reshape(8, 5, 1), np.tile(batch(), 300)),
]


@pytest.mark.filterwarnings("ignore:The recording is empty")
@given(
    st.lists(st.lists(st.sampled_from(SMALL), min_size=1, max_size=7), min_size=1, max_size=2),
    st.sampled_from([{}, {"samples": 0}, {"samples": 1}, {"samples": None}, {"budget": "100KB"}]),
    st.fixed_dictionaries(
        {"batch_axis": st.sampled_from([0, 1, None]), "shape": st.sampled_from([None, (8, 5)])}
    ),
)
def test_queued_tensors_are_recorded_as_added_ones_are(steps, options, fields):
    def recorded(queued):
        run = ArrayRun(**options)
        for arrays in steps:
            run.step({f"t{at}": one for at, one in enumerate(arrays)}, queued=queued, **fields)
        return run.stop()

    def kept(snapshot):
        with suppress(featscope.FeatscopeError):
            return snapshot.values

    added, queued = recorded(False), recorded(True)
    assert queued.findings == added.findings
    for step, arrays in enumerate(steps):
        for at in range(len(arrays)):
            ours, theirs = queued[f"t{at}"].at(step), added[f"t{at}"].at(step)
            assert (repr(ours), ours.samples) == (repr(theirs), theirs.samples)
            np.testing.assert_equal((kept(ours), ours.histogram), (kept(theirs), theirs.histogram))


def test_more_tensors_than_one_queue_holds():
    rng, run = np.random.default_rng(0), ArrayRun()
    steps = [{f"t{at}": rng.random((8, 1000 + at), "f4") for at in range(80)} for _ in range(2)]
    assert sum(one.nbytes for one in steps[0].values()) > 2 * QUEUE_BYTES
    for arrays in steps:
        run.step(arrays, queued=True)
    rec = run.stop()
    for step, arrays in enumerate(steps):
        for name, array in arrays.items():
            snap = rec[name].at(step)
            assert (snap.shape, snap.min, snap.max) == (array.shape, array.min(), array.max())
            np.testing.assert_equal(snap.values, array[:4])


@pytest.mark.parametrize("rows", [1, 8])
def test_the_budget_holds_while_a_step_runs(rows):
    large = np.ones((rows, 25_000 // rows), "float32")
    run = ArrayRun(budget="1MB", samples=None)
    run.step({"warm": large})
    tracemalloc.start()
    for _ in range(3):
        run.step({f"t{index}": large for index in range(100)})  # 10 MB
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6
    assert len(run.stop().names) == 101


def test_steps_of_many_models_that_are_open_together_share_the_budget():
    run = ArrayRun(budget="1MB", samples=None)
    streams = [run.watch.stream("train", lambda item: ()) for _ in range(8)]
    steps = [stream.begin() for stream in streams]
    for index in range(50):
        for stream, step in zip(streams, steps):
            stream.graph.add(Tensor(f"t{index}", "activation", Op()))
            step.add(f"t{index}", Tapped.of(np.ones((1, 2500), "float32")))
    held = [sum(map(bytes_kept, step.facts.snapshots.values())) for step in steps]
    assert min(held) > 0
    assert sum(held) <= 1e6
    run.stop()


def test_an_open_step_that_others_pushed_out_is_written_again_at_its_end():
    run = ArrayRun(budget=400)
    run.step({"x": batch()}, "first")
    stream = run.watch.stream("slow", lambda item: ())
    stream.graph.add(Tensor("x", "activation", Op()))
    stream.begin().end()
    step = stream.begin()
    step.add("x", Tapped.of(batch()))
    assert run.recording["slow/x"].last.samples == [0, 1, 2, 3]
    for other in range(6):
        run.step({"x": batch()}, f"other{other}")
    run.watch.ledger._stride = 2  # As in a longer run, so that the step is only in memory.
    step.end()
    assert run.stop()["slow/x"].last.samples == [0, 1, 2, 3]
