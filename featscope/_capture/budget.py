"""Keeping values within the budget: fewer samples in a step, and fewer steps in a run."""

from __future__ import annotations

from typing import Callable, NamedTuple

from .._model import Graph, SnapshotData
from .._model.samples import count_samples
from .snapshots import bytes_kept, with_samples


def shrink(
    snapshots: dict[str, SnapshotData], graph: Graph, budget: int, note: Callable[[str], None]
) -> int | None:
    """Cut an oversized step in place. Return the samples that it now keeps, if that is fewer."""
    before = samples = max(map(_samples_kept, snapshots.values()))
    size = step_bytes(snapshots)
    while size > budget // 4 and samples > 1:
        samples = max(1, min(samples - 1, samples * (budget // 4) // size))
        for name, snapshot in snapshots.items():
            snapshots[name] = with_samples(snapshot, graph[name], samples)
        size = step_bytes(snapshots)
    if samples < before:
        note(
            f"One step's values took over a quarter of the budget, so steps keep {samples} "
            f"sample{'s' * (samples > 1)}. Raise `budget` or select fewer tensors to keep more."
        )
    # The first step, the first with a finding and the latest have to fit side by side.
    if size > budget // 3:
        note(
            "Even one sample of a step takes over a third of the budget, so the largest tensors "
            "keep summaries only. Raise `budget` or select fewer tensors to keep their values."
        )
        for name in sorted(snapshots, key=lambda name: -bytes_kept(snapshots[name])):
            size -= bytes_kept(snapshots[name])
            snapshots[name] = with_samples(snapshots[name], graph[name], 0)
            if size <= budget // 3:
                break
    return samples if samples < before else None


def step_bytes(snapshots: dict[str, SnapshotData]) -> int:
    return sum(map(bytes_kept, snapshots.values()))


def _samples_kept(snapshot: SnapshotData) -> int:
    if snapshot.values is None or not snapshot.values.ndim:
        return 0
    return count_samples(len(snapshot.values), snapshot.summary.shape[0], snapshot.lod)


class _Held(NamedTuple):
    size: int
    #: The step's place among the recorded steps of its stream, which the stride counts in.
    ordinal: int
    pinned: bool


class Ledger:
    """Which steps hold values. When the budget fills, the stride between them doubles."""

    def __init__(self, budget: int, drop: Callable[[str, list[int]], None]) -> None:
        self._budget = budget
        self._drop = drop
        self._stride = 1
        self._held: dict[tuple[str, int], _Held] = {}
        self._latest: dict[str, int] = {}
        self._total = 0

    def admit(self, stream: str, step: int, ordinal: int, size: int, pinned: bool) -> bool:
        """Make room for a stream's latest step, and say whether its values outlast the next."""
        previous = (stream, self._latest.get(stream, -1))
        if previous in self._held and not self._lasts(self._held[previous]):
            self._release([previous])
        self._latest[stream] = step
        self._held[stream, step] = held = _Held(size, ordinal, pinned or ordinal == 0)
        self._total += size
        while self._total > self._budget and self._make_room((stream, step)):
            pass
        return self._lasts(held)

    def _lasts(self, held: _Held) -> bool:
        return held.pinned or held.ordinal % self._stride == 0

    def _make_room(self, newest: tuple[str, int]) -> bool:
        earlier = [key for key in self._held if self._latest[key[0]] != key[1]]
        if any(not self._held[key].pinned for key in earlier):
            self._stride *= 2
            self._release([key for key in earlier if not self._lasts(self._held[key])])
            return True
        # So many streams that their first and latest steps alone overflow: the oldest give way.
        spare = [key for key in list(self._held)[1:] if key != newest]
        spare.sort(key=lambda key: self._held[key].pinned and self._held[key].ordinal > 0)
        self._release(spare[:1])
        return bool(spare)

    def _release(self, keys: list[tuple[str, int]]) -> None:
        steps: dict[str, list[int]] = {}
        for stream, step in keys:
            self._total -= self._held.pop((stream, step)).size
            steps.setdefault(stream, []).append(step)
        for stream, dropped in steps.items():
            self._drop(stream, dropped)
