"""The values that one step keeps, held within the budget while the step runs."""

from __future__ import annotations

import heapq
import sys
from itertools import repeat
from operator import attrgetter
from typing import Any, Sequence

from featscope._core import Graph, SnapshotData, Tensor, counted
from featscope._core.interrupts import uninterrupted

from .queued import Queued
from .snapshots import Wanted, bytes_kept, copied, cut, samples_kept, without_values


class StepValues:
    """A tensor is cut to fit before it is copied, so the step never holds more than its share."""

    def __init__(
        self, snapshots: dict[str, SnapshotData], graph: Graph, wanted: Wanted, budget: int | None
    ) -> None:
        self.snapshots = snapshots
        self.wanted = wanted
        self.size = 0
        self._graph = graph
        self._asked = wanted
        # Past the first limit a step keeps fewer samples, and past the second fewer tensors.
        # The first step, the first with a finding and the latest then fit side by side.
        self._for_samples = sys.maxsize if budget is None else budget // 4
        self._for_tensors = sys.maxsize if budget is None else budget // 3
        #: Once no tensor has a sample to spare: a heap of those with values, the largest first.
        self._by_size: list[tuple[int, str]] | None = None
        self._dropped = False

    @property
    def room(self) -> int:
        return max(self._for_tensors - self.size, 0)

    def put(self, tensor: Tensor, snapshot: SnapshotData, *, is_cut: bool = False) -> None:
        """With `is_cut`, the engine has chosen the samples, and they need no copy."""
        name = tensor.name
        if name in self.snapshots:
            self.size -= bytes_kept(self.snapshots[name])
            self.snapshots[name] = without_values(self.snapshots[name])
        if not is_cut:
            snapshot = cut(snapshot, tensor, self.wanted)
        size = bytes_kept(snapshot)
        if self.size + size > self._for_samples:
            with uninterrupted():
                snapshot = self._with_fewer_tensors(self._with_fewer_samples(tensor, snapshot))
            size = bytes_kept(snapshot)
        self.snapshots[name] = snapshot if is_cut else copied(snapshot)
        self.size += size
        if self._by_size is not None and size:
            heapq.heappush(self._by_size, (-size, name))

    def put_small(self, queued: Queued, span: slice, ranks: Sequence[Any]) -> bool:
        """A quick `put` for these of the queued tensors. False if it is not the usual case."""
        (first, others, on_any_axis), names = self.wanted, queued.names[span]
        is_new = self.snapshots.keys().isdisjoint(names) and len(set(names)) == len(names)
        if self._by_size is not None or not first or others or on_any_axis or not is_new:
            return False
        summaries, kept = queued.summaries[span], queued.first_samples(span, ranks, first)
        size = self.size + sum(map(attrgetter("nbytes"), kept))
        if size > self._for_samples:
            return False
        # SnapshotData(summary, None, array) would run Python code for each tensor.
        rows = zip(summaries, repeat(None), kept, repeat(()), repeat(()), repeat(None))
        self.snapshots.update(zip(names, map(tuple.__new__, repeat(SnapshotData), rows)))
        self.size = size
        return True

    def shrink(self, budget: int) -> bool:
        """Go on with a smaller budget, and say whether any values had to go."""
        before = self.size
        self._for_samples, self._for_tensors = budget // 4, budget // 3
        if self.size > self._for_samples:
            name, snapshot = next(iter(self.snapshots.items()))
            nothing = without_values(snapshot)
            self._with_fewer_tensors(self._with_fewer_samples(self._graph[name], nothing))
        return self.size < before

    def keep_also(self, sample: int) -> bool:
        """Keep this sample of the tensors to come. False if it is kept anyway, or none is."""
        first, others, _ = self.wanted
        if first is None or sample < first or sample in others or self._asked.first == 0:
            return False
        self.wanted = self.wanted._replace(others=tuple(sorted((*others, sample))))
        return True

    def keep_only(self, others: set[int]) -> None:
        """Let go of the samples of `keep_also` that are not among these."""
        still = tuple(sample for sample in self.wanted.others if sample in others)
        if still != self.wanted.others:
            self._cut_all(self.wanted._replace(others=still))

    @property
    def for_later_steps(self) -> Wanted:
        """A step that kept more than the first samples says nothing about what others need."""
        return self._asked if self.wanted.others else self.wanted

    def notes(self) -> list[str]:
        notes = []
        if self.for_later_steps != self._asked:
            notes.append(
                "One step's values took over a quarter of the budget, so steps keep "
                f"{counted(self.wanted.first or 0, 'sample')}. "
                "Raise `budget` or select fewer tensors to keep more."
            )
        if self._dropped:
            notes.append(
                "Even one sample of a step takes over a third of the budget, so the largest "
                "tensors keep summaries only. Raise `budget` or select fewer tensors to keep "
                "their values."
            )
        return notes

    def _with_fewer_samples(self, tensor: Tensor, new: SnapshotData) -> SnapshotData:
        while (size := self.size + bytes_kept(new)) > self._for_samples:
            most = samples_kept(new, tensor)
            if self._by_size is None:
                kept = (
                    samples_kept(one, self._graph[name]) for name, one in self.snapshots.items()
                )
                most = max(most, max(kept, default=0))
            # A sample that a finding points at is worth more than the first one.
            fewest = 0 if self.wanted.others else 1
            # Each cut copies all that is kept, so a large batch is cut by a quarter or more.
            first = max(fewest, min(most * 3 // 4, most * self._for_samples // size))
            if self.wanted.first is not None:
                first = min(first, self.wanted.first - self.wanted.on_any_axis)
            if most <= 1 or first < fewest:
                break
            self._cut_all(Wanted(first, self.wanted.others, on_any_axis=True))
            new = cut(new, tensor, self.wanted)
        else:
            return new
        if self._by_size is None:
            self._by_size = sorted((-bytes_kept(one), name) for name, one in self.snapshots.items())
        return new

    def _with_fewer_tensors(self, new: SnapshotData) -> SnapshotData:
        size = bytes_kept(new)
        while self.size + size > self._for_tensors:
            self._dropped = True
            if not self._by_size or -self._by_size[0][0] <= size:
                return without_values(new)
            _, name = heapq.heappop(self._by_size)
            self.size -= bytes_kept(self.snapshots[name])
            self.snapshots[name] = without_values(self.snapshots[name])
        return new

    def _cut_all(self, wanted: Wanted) -> None:
        self.wanted, self._by_size = wanted, None
        for name, snapshot in self.snapshots.items():
            fewer = cut(snapshot, self._graph[name], wanted)
            saved = bytes_kept(snapshot) - bytes_kept(fewer)
            if saved:
                self.snapshots[name] = copied(fewer)
                self.size -= saved
