"""The time that a default watch adds, against hooks or fetches written by hand."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, Callable, ContextManager

import featscope

from .measuring import Result, at_least, race
from .models import MODES
from .rivals import numpy_by_hand, visualdl


def _added(run: Any, rivals: dict[str, Any], steps: int, rounds: int) -> dict[str, float]:
    """Seconds added to a step. Starting and stopping the watch are counted too."""

    def entrant(context: Callable[[], ContextManager[Any]]) -> Callable[[], None]:
        def train() -> None:
            with context():
                for _ in range(steps):
                    run.step()

        return train

    entrants = {"plain": entrant(nullcontext), "featscope": entrant(featscope.watch)}
    for name, log in rivals.items():
        entrants[name] = entrant(lambda log=log: run.logged(log))
    with featscope.watch():  # loads the kernel and the engine
        run.step()
    run.step()
    times = race(entrants, rounds)
    plain = times.pop("plain")
    return {name: (taken - plain) / steps for name, taken in times.items()}


def _compare(added: dict[str, float], rival: str, target: float) -> Result:
    ours, theirs = added["featscope"], added[rival]
    detail = f"{ours * 1e3:.1f} against {theirs * 1e3:.1f} ms added to a step"
    return at_least(f"less than {rival}", theirs / max(ours, 1e-9), target, detail)


def large_tensors(mode: str) -> list[Result]:
    """Six layers whose outputs are 17 MB each, and cheap to compute."""
    from paddle import nn

    def build() -> Any:
        convolutions = [nn.Conv2D(inputs, 16, 1, bias_attr=False) for inputs in (3, 16, 16)]
        return nn.Sequential(*(each for conv in convolutions for each in (conv, nn.ReLU())))

    with visualdl() as log:
        run = MODES[mode](build, (64, 3, 64, 64))
        added = _added(run, {"NumPy": numpy_by_hand, "VisualDL": log}, steps=6, rounds=3)
    return [_compare(added, "NumPy", 6), _compare(added, "VisualDL", 4)]


def small_tensors(mode: str) -> list[Result]:
    """200 layers whose outputs have 1,024 values each."""
    from paddle import nn

    def build() -> Any:
        keep_scale = {"weight_attr": nn.initializer.Orthogonal(), "bias_attr": False}
        pairs = [(nn.Linear(32, 32, **keep_scale), nn.Tanh()) for _ in range(100)]
        return nn.Sequential(*(layer for pair in pairs for layer in pair))

    added = _added(MODES[mode](build, (32, 32)), {"NumPy": numpy_by_hand}, steps=100, rounds=3)
    return [_compare(added, "NumPy", 3)]
