"""Small tensors that lie end to end, so that a step can take many of them at once."""

from __future__ import annotations

from collections import deque
from functools import lru_cache
from itertools import accumulate, repeat
from math import prod
from typing import Any, NamedTuple, Sequence

import numpy as np

from featscope._core import Tapped
from featscope._summary import summarize_many

#: The size of a queue. It stays in the processor's cache, and holds sixteen of the largest.
QUEUE_BYTES = 1 << 20

_FLOAT32 = np.dtype(np.float32)
#: Fresh pages for each step would cost more than the summaries do.
_spare: deque[memoryview] = deque(maxlen=2)


def queue_memory() -> memoryview:
    try:
        return _spare.pop()
    except IndexError:
        return np.empty(QUEUE_BYTES, np.uint8).data


class _Cuts(NamedTuple):
    #: Where the kept bytes of each tensor are, and their shape and offset once they are joined.
    sources: list[slice]
    shapes: list[tuple[int, ...]]
    offsets: list[int]


class Queued:
    """`entries` has each tensor's name, its shape and the byte of `memory` at which it stops."""

    def __init__(self, entries: list[Any], memory: memoryview) -> None:
        self.names: list[str] = entries[::3]
        self._shapes: list[tuple[int, ...]] = entries[1::3]
        self._starts: list[int] = [0, *entries[2::3]]
        self._memory = memory
        numbers = np.frombuffer(memory[: self._starts[-1]], _FLOAT32)
        self.summaries = summarize_many(numbers, self._shapes)

    def tapped(self, index: int) -> Tapped:
        shape = self._shapes[index]
        array = np.ndarray(shape, _FLOAT32, self._memory, self._starts[index])
        return Tapped(array, "float32", shape, None, self.summaries[index])

    def first_samples(self, span: slice, ranks: Sequence[Any], count: int) -> list[np.ndarray]:
        """Copies. A tensor's first axis counts samples if it has at least its number of `ranks`."""
        cuts = _cuts(tuple(self._shapes[span]), tuple(ranks[span]), count)
        memory = self._memory[self._starts[span.start] :]
        joined = np.concatenate(list(map(np.asarray(memory).__getitem__, cuts.sources)))
        view: Any = np.ndarray
        return list(map(view, cuts.shapes, repeat(_FLOAT32), repeat(joined), cuts.offsets))

    def release(self) -> None:
        """Let a later queue use the memory. What `tapped` gave is then no longer valid."""
        _spare.append(self._memory)


@lru_cache(maxsize=32)  # most steps have the same shapes as the one before
def _cuts(shapes: tuple[tuple[int, ...], ...], ranks: tuple[int, ...], count: int) -> _Cuts:
    kept = [
        (count, *shape[1:]) if len(shape) >= rank and shape[0] > count else shape
        for shape, rank in zip(shapes, ranks)
    ]
    starts = accumulate((_FLOAT32.itemsize * prod(shape) for shape in shapes), initial=0)
    sizes = [_FLOAT32.itemsize * prod(shape) for shape in kept]
    sources = [slice(start, start + size) for start, size in zip(starts, sizes)]
    return _Cuts(sources, kept, list(accumulate(sizes, initial=0)))
