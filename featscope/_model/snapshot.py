"""One tensor at one step: as an engine hands it over, and as it is stored.

These are named tuples because one of each is made for every tensor at every step, and a frozen
dataclass takes five times as long to make.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Literal, NamedTuple, Optional, Tuple

import numpy as np

BINS = 64

#: What `Track.history` and the overviews can follow over steps.
STATS = ("min", "max", "mean", "std", "zeros", "nans", "infs")

#: Sequence lengths (not offsets) for each level of a ragged batch.
Lod = Tuple[Tuple[int, ...], ...]

#: A place inside a snapshot: one device's part, one loop pass, or None for the snapshot itself.
Piece = Optional[Tuple[Literal["part", "iteration"], int]]


@lru_cache(maxsize=None)
def _name_of(dtype: np.dtype) -> str:
    return dtype.name  # NumPy works it out anew each time, in 3 microseconds.


class Summary(NamedTuple):
    """Exact statistics of a whole tensor. With no finite value, the four floats are NaN."""

    shape: tuple[int, ...]
    dtype: str
    min: float
    max: float
    mean: float
    std: float
    zeros: int
    nans: int
    infs: int
    #: How many finite values fall in each of the `BINS` bins between `edges`.
    counts: np.ndarray

    @property
    def size(self) -> int:
        """The number of elements: none when Paddle reports a negative dimension."""
        size = 1
        for length in self.shape:
            size *= max(length, 0)
        return size


class Tapped(NamedTuple):
    """A tensor as an engine hands it over. It may alias live memory: use it at once."""

    #: An ndarray, or for a tensor on an accelerator anything that slices on axis 0 and has
    #: `__array__`. None when only `parts` or `iterations` are given, or the shape is negative.
    data: Any
    #: Paddle's name for the dtype. For "bfloat16", `data` is already decoded to float32.
    dtype: str
    shape: tuple[int, ...]
    lod: Lod | None = None
    #: Given when the engine computed it where the tensor lives.
    summary: Summary | None = None
    parts: tuple[Any, ...] = ()  # a Tapped for each device
    iterations: tuple[Any, ...] = ()  # a Tapped for each loop pass

    @staticmethod
    def of(array: np.ndarray, dtype: str | None = None, lod: Lod | None = None) -> Tapped:
        """Wrap a host array, decoding bfloat16, which Paddle delivers as uint16."""
        name = _name_of(array.dtype)
        if name == "uint16":
            wide = array.astype(np.uint32)
            wide <<= np.uint32(16)
            return Tapped(wide.view(np.float32), "bfloat16", array.shape, lod)
        return Tapped(array, dtype or name, array.shape, lod)

    @staticmethod
    def joined(parts: tuple[Tapped, ...]) -> Tapped:
        """One tensor's part on each device."""
        return Tapped(None, parts[0].dtype, (), parts=parts)

    @staticmethod
    def looped(iterations: tuple[Tapped, ...]) -> Tapped:
        """One tensor's value in each pass of a loop, of which there is at least one."""
        return Tapped(None, iterations[-1].dtype, (), iterations=iterations)


class SnapshotData(NamedTuple):
    """A snapshot as the store takes and returns it. The store returns values separately."""

    summary: Summary
    lod: Lod | None = None
    values: np.ndarray | None = None
    parts: tuple[Any, ...] = ()  # a SnapshotData for each device
    #: A SnapshotData for each loop pass. The last is the snapshot itself, which holds its values.
    iterations: tuple[Any, ...] = ()
