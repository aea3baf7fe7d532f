"""Copies of kept samples, in memory that one step hands on to the next.

On the heap, a copy that outlives a step splits the hole that a freed tensor left. The next tensor
then needs fresh pages, and faulting them in takes longer than its summary.
"""

from __future__ import annotations

import mmap
import weakref
from typing import Any

import numpy as np

_LARGE = 1 << 17

#: By size, which is a power of two. Pages past the end of a copy are never touched.
_spare: dict[int, list[mmap.mmap]] = {}


def copy_of(data: Any) -> np.ndarray:
    if not isinstance(data, np.ndarray) or data.nbytes < _LARGE:
        return np.array(data, order="C")
    size = 1 << (data.nbytes - 1).bit_length()
    spare = _spare.setdefault(size, [])
    try:
        memory = spare.pop()
    except IndexError:
        # Shapes have changed, and what is left over would only add to the peak.
        for others in list(_spare.values()):
            others.clear()
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    copy: np.ndarray = np.ndarray(data.shape, data.dtype, memory)
    copy[...] = data
    weakref.finalize(copy, spare.append, memory).atexit = False
    return copy


def free_spare_memory() -> None:
    """Copies that are still in use free theirs when they go."""
    while _spare:
        _spare.popitem()[1].clear()
