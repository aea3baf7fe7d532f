"""Hands an array to the compiled kernel, or to the reference where the kernel does not apply."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from itertools import accumulate, compress, repeat
from typing import Any, Callable, Sequence

import numpy as np

from featscope._core import BINS, Summary, warn
from featscope._core.interrupts import uninterrupted

from . import reference
from .outliers import with_end_bins
from .tally import (
    BIN,
    CROWDED,
    ENTRIES,
    EXTREME,
    FINITE,
    FROM,
    HIGH,
    INFS,
    LOW,
    NANS,
    NARROW,
    SCAN,
    UNTIL,
    VERDICT,
    WITH_ENDS,
    ZEROS,
)

_FLOAT32, _FLOAT64, _INT64 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int64)
#: Up to this many elements, a converted copy is cheaper than a walk in blocks.
_SMALL = 1 << 16
#: The `stops` for a single tensor.
_ALL = np.array([2**62], _INT64)

_broken: list[Exception] = []


@lru_cache(maxsize=None)
def load_kernel(dtype: np.dtype) -> Any:
    """The kernel for float32 or float64, or None if numba cannot give it."""
    if _broken:
        return None
    try:
        # An import or a compilation that is stopped half-way may never work again.
        with uninterrupted():
            import numba

            if numba.config.DISABLE_JIT:
                return None
            from . import compiling, kernel

            return compiling.compile_entry(kernel.run, dtype.name)
    except Exception as error:
        _broken.append(error)
        warn(
            f"featscope's compiled summaries did not load ({type(error).__name__}: {error}). "
            "NumPy gives the same results more slowly. Reinstall numba to get the speed back."
        )
        return None


def summarize(array: np.ndarray, dtype: str) -> Summary:
    """The exact summary of any array. Bools count as 0 and 1, and complex numbers by magnitude."""
    tally, counts = np.zeros((1, ENTRIES)), np.zeros((1, BINS), _INT64)
    # numba may run Python to find an argument's type, and turns Ctrl-C there into a SystemError.
    with uninterrupted():
        if _run(array, tally, counts, SCAN, BIN):
            return _summaries([array.shape], dtype, tally, counts, lambda _: array)[0]
    return reference.summarize(array, dtype)


def summarize_many(numbers: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> list[Summary]:
    """For tensors of float32 that lie end to end. One call of the kernel serves them all."""
    starts = list(accumulate(map(math.prod, shapes), initial=0))

    def array_at(index: int) -> np.ndarray:
        return numbers[starts[index] : starts[index + 1]].reshape(shapes[index])

    kernel = load_kernel(_FLOAT32)
    if kernel is None:
        return [reference.summarize(array_at(index), "float32") for index in range(len(shapes))]
    tallies, counts = np.zeros((len(shapes), ENTRIES)), np.zeros((len(shapes), BINS), _INT64)
    kernel(numbers, np.array(starts[1:], _INT64), tallies, counts, SCAN | BIN)
    return _summaries(shapes, "float32", tallies, counts, array_at)


def _summaries(
    shapes: Sequence[tuple[int, ...]],
    dtype: str,
    tallies: np.ndarray,
    counts: np.ndarray,
    array_at: Callable[[int], np.ndarray],
) -> list[Summary]:
    floats = tallies[:, :ZEROS].T.tolist()
    zeros, nans, infs, minus, verdicts = tallies[:, ZEROS : VERDICT + 1].T.astype(_INT64).tolist()
    rows = zip(shapes, repeat(dtype), *floats, zeros, nans, infs, counts, minus, repeat(None))
    # Summary(*row) would run Python code for each tensor.
    summaries: list[Any] = list(map(tuple.__new__, repeat(Summary), rows))
    for index in compress(range(len(shapes)), verdicts):
        array = array_at(index)
        if verdicts[index] == CROWDED:
            summaries[index] = with_end_bins(
                summaries[index], partial(_range_between, array), partial(_count_bins, array)
            )
        else:
            summaries[index] = reference.summarize(array, dtype)
    return summaries


def _range_between(array: np.ndarray, start: float, stop: float) -> tuple[float, float]:
    tally = np.zeros((1, ENTRIES))
    tally[0, [LOW, HIGH, FROM, UNTIL]] = math.inf, -math.inf, start, stop
    _run(array, tally, np.zeros((1, BINS), _INT64), NARROW)
    return float(tally[0, LOW]), float(tally[0, HIGH])


def _count_bins(array: np.ndarray, summary: Summary) -> np.ndarray:
    assert summary.bulk is not None
    tally, counts = np.zeros((1, ENTRIES)), np.zeros((1, BINS), _INT64)
    tally[0, [LOW, HIGH, NANS, INFS, FINITE]] = *summary.bulk, summary.nans, summary.infs, 1
    _run(array, tally, counts, BIN | WITH_ENDS)
    return reference.count_bins(array, summary) if tally[0, VERDICT] == EXTREME else counts[0]


def _run(array: np.ndarray, tally: np.ndarray, counts: np.ndarray, *passes: int) -> bool:
    """Make these passes over one array. False if there is no kernel."""
    numbers: np.ndarray | None
    working: np.dtype
    flags = array.flags
    if array.dtype is _FLOAT32 and flags.c_contiguous and flags.aligned:  # nearly every tensor
        numbers, working = array.ravel(), _FLOAT32
    else:
        numbers, working = _as_one_run(array)
    kernel = load_kernel(working)
    if kernel is None:
        return False
    if numbers is not None:
        kernel(numbers, _ALL, tally, counts, sum(passes))
        return True
    with np.errstate(all="ignore"):
        for each_pass in passes:
            for block in reference.blocks(array, working):
                kernel(block, _ALL, tally, counts, each_pass)
    return True


def _as_one_run(array: np.ndarray) -> tuple[np.ndarray | None, np.dtype]:
    """The elements as the kernel takes them, or None if that needs a large copy; and their type."""
    given = array.dtype
    working: np.dtype = _FLOAT32 if given == _FLOAT32 or given.itemsize <= 2 else _FLOAT64
    if given == working and array.flags.forc and array.flags.aligned:
        return array.ravel("K"), working
    if not array.size:
        return np.empty(0, _FLOAT32), _FLOAT32
    if array.size > _SMALL or given.kind not in "biuf" or given.itemsize > 8:
        return None, working
    with np.errstate(all="ignore"):  # a signalling NaN
        numbers = array.astype(working).ravel("K")
    if working is _FLOAT64 and given.kind != "f":
        # Labels and ids fit in float32, which spares most runs a second compilation.
        narrow = numbers.astype(_FLOAT32)
        if (narrow == numbers).all():
            return narrow, _FLOAT32
    return numbers, working
