"""Clocks, results, and a fresh process to measure in."""

from __future__ import annotations

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Callable, Mapping, NamedTuple, TypeVar

T = TypeVar("T")


class Result(NamedTuple):
    figure: str
    target: str
    met: bool
    detail: str


def at_least(what: str, value: float, target: float, detail: str) -> Result:
    return Result(f"{value:.1f}× {what}", f"≥ {target:g}×", value >= target, detail)


def at_most(what: str, value: float, target: float, detail: str, unit: str = "×") -> Result:
    digits = {"×": 2, "%": 1}.get(unit, 0 if value >= 10 else 2)
    return Result(
        f"{value:.{digits}f}{unit} {what}", f"≤ {target:g}{unit}", value <= target, detail
    )


def seconds(work: Callable[[], object]) -> float:
    """Processor time, over all of this process's threads."""
    started = time.process_time()
    work()
    return time.process_time() - started


def race(entrants: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds. Entrants take turns, so a slow moment of the machine is shared by all."""
    times: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(rounds):
        for name, work in entrants.items():
            times[name].append(seconds(work))
    return {name: statistics.median(taken) for name, taken in times.items()}


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with new_process() as process:
        return process.submit(function, *arguments).result()
