"""How much slower real models train under a watch."""

from __future__ import annotations

import statistics
import time
from typing import Any, Callable

import featscope

from .measuring import Result, at_most, seconds
from .models import MODES, Dygraph


def _slowdown(plain: float, watched: float, target: float, what: str) -> Result:
    detail = f"{watched * 1e3:.2f} against {plain * 1e3:.2f} ms a step"
    return at_most(what, 100 * (watched / plain - 1), target, detail, "%")


def resnet() -> list[Result]:
    """Twin models take turns, and one is watched. The budget is full before the clock starts."""
    from paddle.vision.models import resnet18

    plain, watched = (Dygraph(resnet18, (16, 3, 224, 224)) for _ in range(2))
    with featscope.watch(watched.target):
        plain.step()
        for _ in range(5):
            watched.step()
        turns = [(seconds(plain.step), seconds(watched.step)) for _ in range(8)]
    return [_slowdown(*map(statistics.mean, zip(*turns)), 3, "slower")]


def _median_step(step: Callable[[], None]) -> float:
    return statistics.median(seconds(step) for _ in range(10))


def skipped_steps(mode: str) -> list[Result]:
    """Each round has a new watch, whose first step is recorded and not timed."""
    from paddle.vision.models import LeNet

    run: Any = MODES[mode](LeNet, (64, 1, 28, 28))
    turns = []
    deadline = time.process_time() + 12
    while time.process_time() < deadline:
        run.step(), run.step()
        plain = _median_step(run.step)
        with featscope.watch(every=1000):
            run.step(), run.step()
            turns.append((plain, _median_step(run.step)))
    plain = statistics.median(each for each, _ in turns)
    ratio = statistics.median(watched / each for each, watched in turns)
    return [_slowdown(plain, plain * ratio, 2, "slower")]
