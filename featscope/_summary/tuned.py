"""Hands an array to the compiled kernel, or to the reference where the kernel does not apply."""

from __future__ import annotations

import math
import warnings
from functools import lru_cache
from typing import Any

import numpy as np

from .._model import BINS, FeatscopeWarning, Summary
from . import reference
from .tally import BIN, ENTRIES, SCAN

_FLOAT32, _FLOAT64, _INT64 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int64)
#: Up to this many elements, a converted copy is cheaper than a walk in blocks.
_SMALL = 1 << 16
_BOTH = SCAN | BIN

_broken: list[Exception] = []


@lru_cache(maxsize=None)
def load_kernel(dtype: np.dtype) -> Any:
    """The kernel for float32 or float64, or None if numba cannot give it."""
    if _broken:
        return None
    try:
        import numba

        if numba.config.DISABLE_JIT:
            return None
        from . import compiling, kernel

        return compiling.compile_entry(kernel.run, dtype.name)
    except Exception as error:
        _broken.append(error)
        warnings.warn(
            f"featscope's compiled summaries did not load ({type(error).__name__}: {error}). "
            "NumPy gives the same results more slowly. Reinstall numba to get the speed back.",
            FeatscopeWarning,
            stacklevel=2,
        )
        return None


def summarize(array: np.ndarray, dtype: str) -> Summary:
    """The exact summary of any array. Bools count as 0 and 1, and complex numbers by magnitude."""
    numbers: np.ndarray | None
    working: np.dtype
    flags = array.flags
    if array.dtype is _FLOAT32 and flags.c_contiguous and flags.aligned:  # nearly every tensor
        numbers, working = array.ravel(), _FLOAT32
    else:
        numbers, working = _as_one_run(array)
    run = load_kernel(working)
    if run is None:
        return reference.summarize(array, dtype)

    tally, counts = np.zeros(ENTRIES), np.zeros(BINS, _INT64)
    if numbers is not None:
        done = run(numbers, tally, counts, _BOTH)
    else:
        with np.errstate(all="ignore"):
            done = all(
                run(block, tally, counts, each_pass)
                for each_pass in (SCAN, BIN)
                for block in reference.blocks(array, working)
            )
    if not done:
        return reference.summarize(array, dtype)

    low, high, total, _, _, squares, finite, zeros, nans = tally.tolist()
    if not finite:
        low = high = mean = std = math.nan
    elif low == high:
        mean, std = low, 0.0
    else:
        mean = total / finite
        mean = low if mean < low else high if mean > high else mean
        std = math.sqrt(squares / finite) if squares > 0 else 0.0
    # Adding zero turns -0.0 into 0.0.
    return Summary(
        array.shape, dtype, low + 0.0, high + 0.0, mean + 0.0, std,
        int(zeros), int(nans), array.size - int(finite + nans), counts,
    )  # fmt: skip


def _as_one_run(array: np.ndarray) -> tuple[np.ndarray | None, np.dtype]:
    """The elements as the kernel takes them, or None if that needs a large copy; and their type."""
    given = array.dtype
    working: np.dtype = _FLOAT32 if given == _FLOAT32 or given.itemsize <= 2 else _FLOAT64
    if given == working and array.flags.forc and array.flags.aligned:
        return array.ravel("K"), working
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
