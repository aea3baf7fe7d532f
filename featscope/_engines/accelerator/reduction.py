"""A tensor's summary in two halves: what the device counts, and what the host makes of that.

The bins of a histogram follow from the tensor's range, which the host learns too late. But a bin is
always a whole number of cells, and a cell is a power of two that the device can choose by itself.
So the device counts cells, and the host adds them up into the same bins as on a CPU.

Far outliers get end bins, and the other values are counted again. The device cannot know that
there are any, so it is given windows: the ranges in which the step before found the other values.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple, Sequence, Tuple

import numpy as np

from featscope._core import BINS, Summary
from featscope._summary import empty_summary, histogram_edges, with_end_bins

from .arrays import Arrays

Window = Tuple[float, float]

#: Elements that are worked on at a time. This bounds the device memory, and keeps counts exact.
BLOCK = 1 << 23
#: A range covers up to 2,069 cells. The others are for the bins that reach beyond it.
_CELLS, _BELOW = 2368, 48
#: A window is used only if it holds this share of the values that it should.
_NEARLY_ALL = 0.98
_NARROW = ("float32", "float16", "bfloat16", "bool", "int8", "uint8", "int16")


class _Tables(NamedTuple):
    limits: Any
    cells: Any
    positions: Any


def reduce(arrays: Arrays, tensor: Any, windows: Sequence[Window]) -> Any:
    """Queue the device's half, and return one vector for `summary_of`. The tensor is not empty."""
    given = arrays.dtype_of(tensor)
    dtype = "float32" if given in _NARROW or given.startswith("float8") else "float64"
    tables = _tables(arrays, arrays.queue_of(tensor), dtype)
    flat = arrays.cast(tensor, given).reshape([-1])
    size = flat.shape[0]

    def blocks() -> Any:
        for start in range(0, size, BLOCK):
            block = flat if size <= BLOCK else flat[start : start + BLOCK]
            is_complex = given.startswith("complex")
            yield (
                arrays.cast(block, "complex128").abs() if is_complex else arrays.cast(block, dtype)
            )

    parts = []
    for window in (None, *windows):
        ranges = [_range_of(arrays, block, window) for block in blocks()]
        low, high = ranges[0]
        if len(ranges) > 1:
            lows, highs = map(arrays.concat, zip(*ranges))
            low, high = lows.min().reshape([1]), highs.max().reshape([1])
        # Halves cannot overflow. A constant may take any cell that is not far below its size.
        reach = arrays.where(high > low, high * 0.5 - low * 0.5, high.abs() + 1)
        cell = arrays.take(tables.cells, arrays.rank(tables.limits, reach))
        base = arrays.finite_or((low / cell).floor(), 0)
        parts += [low, high, cell, base]
        for block in blocks():
            scaled = block / cell
            # The sign gives zero a count of its own, even where a tiny value underflows.
            counts = arrays.count(scaled.floor() - base + block.sign(), -_BELOW, _CELLS)
            parts.append(counts)
            if window is None:
                parts += _moments(arrays, scaled, counts[1:-1], base, tables)
    return arrays.concat(parts)


def _range_of(arrays: Arrays, block: Any, window: Window | None) -> tuple[Any, Any]:
    if window is not None:
        with np.errstate(over="ignore"):  # An edge may lie beyond the largest float32.
            edges = np.array(window).astype(arrays.dtype_of(block)).tolist()
        # A framework may round a plain number to float32 before it compares.
        start, stop = (arrays.full_like(block[:1], edge) for edge in edges)
        block = arrays.where((block >= start) & (block < stop), block, math.nan)
    low = arrays.finite_or(block, math.inf).min()
    return low.reshape([1]), arrays.finite_or(block, -math.inf).max().reshape([1])


def _moments(arrays: Arrays, scaled: Any, counts: Any, base: Any, tables: _Tables) -> list[Any]:
    """Sums around a centre within a cell or two of the mean, where float32 loses nothing."""
    centre = base + arrays.finite_or((counts * tables.positions).sum() / counts.sum(), 0)
    deviations = arrays.finite_or(scaled - centre, 0)
    return [centre, deviations.sum().reshape([1]), (deviations * deviations).sum().reshape([1])]


@lru_cache(maxsize=64)
def _tables(arrays: Arrays, queue: Any, dtype: str) -> _Tables:
    """Half a range up to `limits[n]` takes `cells[n]`, which is never larger than the host's."""
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp - 9)
    # The 1% is a margin for the rounding of the range.
    limits = np.ldexp(1.01, exponents[:-1] + 10)
    tables = limits, np.ldexp(1.0, exponents), np.arange(1, _CELLS - 1) - _BELOW
    limits, cells, positions = (arrays.from_host(one.astype(dtype), queue) for one in tables)
    # Some devices take the smallest numbers for zero, and must not divide by those.
    return _Tables(limits, arrays.where(cells + cells > 0, cells, float(info.tiny)), positions)


class _Counted(NamedTuple):
    """The cells of one range."""

    low: float
    high: float
    cell: float
    base: float
    counts: np.ndarray

    def values(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower edge of each cell that has finite values, and how many it has."""
        occupied = np.flatnonzero(self.counts[1:-1]) + 1
        offsets = occupied - float(_BELOW)
        signs = np.sign(self.base + offsets)
        cells = self.base + (offsets - signs)
        cells[(signs < 0) & (cells == 0)] = -1
        return cells * self.cell, self.counts[occupied]

    def histogram(self, summary: Summary) -> np.ndarray:
        values, counts = self.values()
        edges = histogram_edges(summary)[1:-1]
        bins = np.searchsorted(edges, np.clip(values, summary.min, summary.max), "right")
        found = np.bincount(bins, counts, BINS).astype(np.int64)
        found[0] += self.counts[0] - summary.minus_infs
        found[-1] += self.counts[-1] - (summary.infs - summary.minus_infs)
        return found


def summary_of(
    vector: np.ndarray, shape: Sequence[int], dtype: str
) -> tuple[Summary, list[Window]]:
    """The host's half. It also gives the windows for the tensor's next step."""
    with np.errstate(all="ignore"):
        return _summary_of(vector.astype(np.float64), empty_summary(shape, dtype))


def _summary_of(vector: np.ndarray, summary: Summary) -> tuple[Summary, list[Window]]:
    blocks = -(-summary.size // BLOCK)
    end = 4 + blocks * (_CELLS + 3)
    rows = vector[4:end].reshape(blocks, -1)
    whole = _counted(vector[:4], rows[:, :_CELLS])
    minus_infs, plus_infs = int(whole.counts[0]), int(whole.counts[-1])
    zero = _BELOW - whole.base
    summary = summary._replace(
        zeros=int(whole.counts[int(zero)]) if 0 < zero < _CELLS - 1 else 0,
        nans=summary.size - int(whole.counts.sum()),
        infs=minus_infs + plus_infs,
        minus_infs=minus_infs,
    )
    if not whole.low <= whole.high:
        return summary, []

    sizes = rows[:, 1 : _CELLS - 1].sum(1)
    sizes, (centres, drifts, squares) = sizes[sizes > 0], rows[sizes > 0, _CELLS:].T
    means = (centres - centres[0]) + drifts / sizes
    mean = (means * sizes).sum() / sizes.sum()
    variance = (squares - drifts**2 / sizes + sizes * (means - mean) ** 2).sum() / sizes.sum()
    low, high = whole.low + 0.0, whole.high + 0.0  # no negative zero
    std = min(math.sqrt(max(variance, 0.0)) * whole.cell, max(-low, high)) if low < high else 0.0
    mean = min(max(float((centres[0] + mean) * whole.cell), low), high)
    summary = summary._replace(min=low, max=high, mean=mean, std=std)
    summary = summary._replace(counts=whole.histogram(summary))
    narrowed = vector[end:].reshape(-1, 4 + blocks * _CELLS)
    return _with_end_bins(summary, [_counted(r[:4], r[4:].reshape(blocks, -1)) for r in narrowed])


def _counted(head: np.ndarray, rows: np.ndarray) -> _Counted:
    low, high, cell, base = head.tolist()
    return _Counted(low, high, cell, base, rows.sum(0).astype(np.int64))


def _with_end_bins(summary: Summary, narrowed: list[_Counted]) -> tuple[Summary, list[Window]]:
    windows: list[Window] = []
    latest = [summary]

    def range_between(start: float, stop: float) -> Window:
        windows.append((start, stop))
        edges = histogram_edges(latest[-1])[:-1]
        wanted = latest[-1].counts[(start <= edges) & (edges < stop)].sum()
        for counted in narrowed[len(windows) - 1 : len(windows)]:
            is_inside = start <= counted.low and counted.high < stop
            if is_inside and counted.counts[1:-1].sum() >= _NEARLY_ALL * wanted:
                return counted.low, counted.high
        return math.nan, math.nan

    def count(around: Summary) -> np.ndarray:
        latest.append(around._replace(counts=narrowed[len(windows) - 1].histogram(around)))
        return latest[-1].counts

    return with_end_bins(summary, range_between, count), windows
