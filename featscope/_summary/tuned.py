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

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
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
    given = array.dtype
    working = _FLOAT32 if given == _FLOAT32 or given.itemsize <= 2 else _FLOAT64
    size, flags = array.size, array.flags
    is_direct = given == working and flags.forc and flags.aligned
    is_small = not is_direct and size <= _SMALL and given.kind in "biuf" and given.itemsize <= 8
    numbers = array.astype(working) if is_small else array
    if is_small and working is _FLOAT64 and given.kind != "f":
        # Labels and ids fit in float32, which spares most runs a second compilation.
        narrow = numbers.astype(_FLOAT32)
        if (narrow == numbers).all():
            numbers, working = narrow, _FLOAT32
    run = load_kernel(working)
    if run is None:
        return reference.summarize(array, dtype)

    tally, counts = np.zeros(ENTRIES), np.zeros(BINS, np.int64)
    if is_direct or is_small:
        done = run(numbers.ravel("K"), tally, counts, _BOTH)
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
        mean = min(max(total / finite, low), high)
        std = math.sqrt(max(squares, 0.0) / finite)
    # Adding zero turns -0.0 into 0.0.
    return Summary(
        array.shape, dtype, low + 0.0, high + 0.0, mean + 0.0, std,
        int(zeros), int(nans), size - int(finite + nans), counts,
    )  # fmt: skip
