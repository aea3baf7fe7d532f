"""The time that a default watch adds, against hooks or fetches written by hand."""

from __future__ import annotations

import ctypes
import statistics
import time
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import Any, Callable, ContextManager, Iterator, NamedTuple
from unittest import mock

import featscope
from featscope._capture.step import WatchedStep as Step

from .measuring import Result, at_least, new_process, seconds
from .models import MODES
from .rivals import Logger, numpy_by_hand, visualdl

_WARM_UP = 2
#: One step in this many also writes tiles and roll-ups.
_WITH_TILES = 128
#: Of the images that give outputs of 13 and of 17 MB.
_MIDDLING_SIDES = 56, 64
_MIDDLING_STEPS, _MIDDLING_ROUNDS = 9, 7
#: Parameters of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


class _Added(NamedTuple):
    each_step: float
    #: For starting, the slow first steps and stopping.
    once: float


def _turn(run: Any, context: Callable[[], ContextManager[Any]], steps: int) -> _Added:
    """A few steps all do the same work, so they give a median. Many include the rare dear one."""
    step_times = []

    def train() -> None:
        with context():
            step_times.extend(seconds(run.step) for _ in range(_WARM_UP + steps))

    whole = seconds(train)
    warm = step_times[_WARM_UP:]
    each_step = statistics.mean(warm) if steps >= _WITH_TILES else statistics.median(warm)
    return _Added(each_step, whole - sum(warm) - each_step * _WARM_UP)


def _added(
    run: Any, rivals: dict[str, Logger], steps: int, rounds: int, watch: Any = featscope.watch
) -> dict[str, _Added]:
    """Each turn is set against the plain turns on either side of it.

    Every watch is new, so its budget is not full and it writes the values of every step.
    """
    entrants = {name: partial(run.logged, log) for name, log in rivals.items()}
    entrants["featscope"] = watch
    _turn(run, featscope.watch, 1)  # loads the kernel and the engine
    added: dict[str, list[_Added]] = {name: [] for name in entrants}
    before = _turn(run, nullcontext, steps).each_step
    for _ in range(rounds):
        for name, context in entrants.items():
            each_step, once = _turn(run, context, steps)
            after = _turn(run, nullcontext, steps).each_step
            added[name].append(_Added(each_step - (before + after) / 2, once))
            before = after
    return {name: _Added(*map(statistics.median, zip(*turns))) for name, turns in added.items()}


def _inside(run: Any, method: str, steps: int = 130) -> float:
    """Seconds a step in one method of `Step`, the way in to everything after the engines."""
    original, spent = getattr(Step, method), []

    def timed(*arguments: Any) -> Any:
        started = time.thread_time()
        result = original(*arguments)
        spent.append(time.thread_time() - started)
        return result

    with mock.patch.object(Step, method, timed), featscope.watch():
        for _ in range(steps):
            run.step()
    return sum(spent) / steps


def _compare(added: dict[str, _Added], rival: str, target: float) -> Result:
    (ours, once), theirs = added["featscope"], added[rival].each_step
    detail = f"{ours * 1e3:.1f} against {theirs * 1e3:.1f} ms added to a step"
    if rival == "NumPy" and once > 0:
        detail += f", and {once * 1e3:.0f} ms once"
    if ours < theirs / 50:  # too near zero for a ratio to mean anything
        return Result(f"over 50× less than {rival}", f"≥ {target:g}×", True, detail)
    return at_least(f"less than {rival}", theirs / ours, target, detail)


def _six_cheap_layers() -> Any:
    from paddle import nn

    convolutions = [nn.Conv2D(inputs, 16, 1, bias_attr=False) for inputs in (3, 16, 16)]
    return nn.Sequential(*(each for conv in convolutions for each in (conv, nn.ReLU())))


def large_tensors(mode: str) -> list[Result]:
    """Outputs of 35 MB each, for which glibc always maps fresh pages."""
    with visualdl() as log:
        run = MODES[mode](_six_cheap_layers, (64, 3, 92, 92))
        added = _added(run, {"NumPy": numpy_by_hand, "VisualDL": log}, steps=3, rounds=5)
    return [_compare(added, "NumPy", 6), _compare(added, "VisualDL", 4)]


@lru_cache(maxsize=1)
def _middling_run(side: int) -> Any:
    return MODES["dygraph"](_six_cheap_layers, (64, 3, side, side))


def _middling_result(added: dict[str, _Added], side: int) -> Result:
    result, megabytes = _compare(added, "NumPy", 6), 64 * 16 * side * side * 4 / 1e6
    return result._replace(detail=f"{megabytes:.0f} MB: {result.detail}")


def middling_tensors() -> list[Result]:
    """Outputs of 13 and of 17 MB in dygraph. glibc may reuse their pages, unless we hold them."""
    rivals = {"NumPy": numpy_by_hand}
    return [
        _middling_result(
            _added(_middling_run(side), rivals, _MIDDLING_STEPS, _MIDDLING_ROUNDS), side
        )
        for side in _MIDDLING_SIDES
    ]


@lru_cache(maxsize=1)
def _endless_turns(entrant: str, side: int) -> Iterator[float]:
    """The process's clock after each step, so that what a thread does between steps counts too."""
    run = _middling_run(side)
    contexts = {"NumPy": partial(run.logged, numpy_by_hand), "featscope": featscope.watch}
    while True:
        with contexts.get(entrant, nullcontext)():
            for _ in range(_WARM_UP + _MIDDLING_STEPS):
                run.step()
                yield time.process_time()


def _next_step(entrant: str, side: int) -> float:
    return next(_endless_turns(entrant, side))


def _added_apart(entrant: str, side: int) -> _Added:
    """It and an unwatched twin take a step each in turn, so they share a machine's slow moments."""
    added = []
    with new_process() as ours, new_process() as plain:
        for _ in range(_MIDDLING_ROUNDS):
            gaps = [
                ours.submit(_next_step, entrant, side).result()
                - plain.submit(_next_step, "plain", side).result()
                for _ in range(_WARM_UP + _MIDDLING_STEPS)
            ]
            added += [
                after - before for before, after in zip(gaps[_WARM_UP - 1 :], gaps[_WARM_UP:])
            ]
    return _Added(statistics.median(added), 0)


def middling_tensors_apart() -> list[Result]:
    """The same work, but no entrant inherits the heap that another one left."""
    return [
        _middling_result({name: _added_apart(name, side) for name in ("NumPy", "featscope")}, side)
        for side in _MIDDLING_SIDES
    ]


def reused_memory(mode: str) -> list[Result]:
    """Outputs of 17 MB each, and every entrant's quickest step.

    Under 32 MB, glibc reuses a tensor's pages or not as its heap happens to lie, and an unwatched
    step swings by more than a watch adds. So it is told to keep what is freed.
    """
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_THRESHOLD, 32 << 20), mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    run = MODES[mode](_six_cheap_layers, (64, 3, 64, 64))
    with visualdl() as log:
        entrants = {"plain": nullcontext, "featscope": featscope.watch}
        entrants.update(NumPy=partial(run.logged, numpy_by_hand), VisualDL=partial(run.logged, log))
        times: dict[str, list[float]] = {name: [] for name in entrants}
        for name, context in [*entrants.items()] * 6:
            with context():
                times[name] += [seconds(run.step) for _ in range(8)]
    added = {name: _Added(min(each) - min(times["plain"]), 0) for name, each in times.items()}
    return [_compare(added, "NumPy", 6), _compare(added, "VisualDL", 4)]


def _two_hundred_layers() -> Any:
    """Their outputs have 1,024 values each."""
    from paddle import nn

    keep_scale = {"weight_attr": nn.initializer.Orthogonal(), "bias_attr": False}
    pairs = [(nn.Linear(32, 32, **keep_scale), nn.Tanh()) for _ in range(100)]
    return nn.Sequential(*(layer for pair in pairs for layer in pair))


def small_tensors(mode: str) -> list[Result]:
    run = MODES[mode](_two_hundred_layers, (32, 32))
    result = _compare(
        _added(run, {"NumPy": numpy_by_hand}, steps=_WITH_TILES, rounds=3), "NumPy", 3
    )
    spent = _inside(run, "add") + _inside(run, "end")
    profile = f"Summaries, samples, rules and the file take {spent * 1e3:.1f} ms"
    return [result._replace(detail=f"{result.detail}. {profile}")]


def skipped_small_tensors() -> list[Result]:
    """What it adds is small beside a step's own swings, so there are many short turns."""
    run = MODES["dygraph"](_two_hundred_layers, (32, 32))
    watch = partial(featscope.watch, every=1000)
    added = _added(run, {"NumPy": numpy_by_hand}, steps=15, rounds=25, watch=watch)
    return [_compare(added, "NumPy", 20)]
