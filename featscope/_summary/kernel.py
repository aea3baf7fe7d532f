"""The compiled summary of float32 and float64: two passes, each shaped so that LLVM vectorises it.

Both passes add to a tally, so that a tensor can also be given a piece at a time. Importing this
module imports numba.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from featscope._core import BINS

from .compiling import greater, inlined, inner, lesser, prefetch
from .grid import lay_grid
from .outliers import crowded_pair
from .tally import (
    BIN,
    CROWDED,
    EXTREME,
    FINITE,
    FROM,
    HIGH,
    INFS,
    LOW,
    MEAN,
    MINUS_INFS,
    NANS,
    NARROW,
    OFFSET,
    ORIGIN,
    SCAN,
    SQUARES,
    STD,
    TOTAL,
    UNTIL,
    VERDICT,
    WITH_ENDS,
    ZEROS,
)

#: A block is rows of lanes. It stays in the first-level cache.
_ROWS, _LANES = 16, 128
_BLOCK = _ROWS * _LANES
#: A stretch of values is about as much as a processor can have on its way from memory at once.
_STRETCH = 512
_STRETCH_LANES = _STRETCH // _ROWS
#: Values of float32 in a cache line.
_LINE = 16
_EVERY_BYTE = np.uint64(0x0101010101010101)

_lay_grid = inner()(lay_grid)
_crowded_pair = inner()(crowded_pair)


@inlined
def _prefetch_stretch(numbers: np.ndarray, start: int) -> None:
    """Have a stretch come from memory while the arithmetic on earlier values runs.

    The processor does not look ahead by itself past the end of a page.
    """
    for index in range(start, start + _STRETCH, _LINE):
        prefetch(numbers, index)


@inner()
def _extremes(block: np.ndarray) -> tuple[float, float, np.int32]:
    """The least and the greatest value, unless one is NaN, and how many are zero.

    In one loop with the sums of float64, it would take half as many values at a time.
    """
    low = high = block[0]
    zeros = np.int32(0)
    for index in range(block.size):
        low = lesser(low, block[index])
        high = greater(high, block[index])
        zeros = np.int32(zeros + np.int32(block[index] == 0))
    return low, high, zeros


@inner("reassoc", "contract")
def _sums(block: np.ndarray) -> tuple[float, float]:
    """Deviations are from one of the block's own values, so a large mean cancels nothing."""
    pivot = np.float64(block[0])
    drift = squares = 0.0
    for index in range(block.size):
        deviation = np.float64(block[index]) - pivot
        drift += deviation
        squares += deviation * deviation
    return drift, squares


@inner()
def _add_moments(block: np.ndarray, drift: float, squares: float, tally: np.ndarray) -> None:
    pivot = np.float64(block[0])
    size, before = block.size, tally[FINITE]
    if not before:
        tally[ORIGIN] = pivot
    # Chan's rule joins the block to those before it, whose mean is ORIGIN + OFFSET.
    gap = pivot - tally[ORIGIN] + drift / size - tally[OFFSET]
    share = size / (before + size)
    tally[OFFSET] += gap * share
    tally[SQUARES] += squares - drift * drift / size + gap * gap * before * share
    tally[TOTAL] += pivot * size + drift
    tally[FINITE] += size


@inner()
def _keep_finite(block: np.ndarray, finite: np.ndarray) -> tuple[int, int, int]:
    kept = nans = minus_infs = 0
    for index in range(block.size):
        number = block[index]
        finite[kept] = number
        kept += abs(number) < math.inf
        nans += number != number
        minus_infs += number == -math.inf
    return kept, nans, minus_infs


@inner()
def _conclude(tally: np.ndarray) -> None:
    """Turn the sums so far into the mean and std. Adding zero turns -0.0 into 0.0."""
    if not tally[FINITE]:
        tally[LOW] = tally[HIGH] = tally[MEAN] = tally[STD] = math.nan
        return
    low, high = tally[LOW] + 0.0, tally[HIGH] + 0.0
    tally[LOW], tally[HIGH] = low, high
    tally[MEAN] = min(max(tally[TOTAL] / tally[FINITE], low), high) + 0.0
    has_spread = low < high and tally[SQUARES] > 0
    tally[STD] = math.sqrt(tally[SQUARES] / tally[FINITE]) if has_spread else 0.0


@inner()
def _scan(numbers: np.ndarray, tally: np.ndarray) -> None:
    """The first pass: everything but the histogram."""
    spare = np.empty(_STRETCH, numbers.dtype)
    for start in range(0, numbers.size, _STRETCH):
        block = numbers[start : start + _STRETCH]
        _prefetch_stretch(numbers, start + _BLOCK)
        drift, squares = _sums(block)
        low, high, zeros = _extremes(block)
        # A NaN shows only in the sum.
        if not (abs(drift) < math.inf and low > -math.inf and high < math.inf):
            size, nans, minus_infs = _keep_finite(block, spare)
            tally[NANS] += nans
            tally[INFS] += block.size - size - nans
            tally[MINUS_INFS] += minus_infs
            if not size:
                continue
            block = spare[:size]
            drift, squares = _sums(block)
            low, high, zeros = _extremes(block)
        if low < tally[LOW] or not tally[FINITE]:
            tally[LOW] = low
        if high > tally[HIGH] or not tally[FINITE]:
            tally[HIGH] = high
        tally[ZEROS] += zeros
        _add_moments(block, drift, squares, tally)
    _conclude(tally)


@inner()
def _narrow(numbers: np.ndarray, tally: np.ndarray) -> None:
    """The least and greatest of the values between FROM and UNTIL."""
    start, stop = tally[FROM], tally[UNTIL]
    low, high = tally[LOW], tally[HIGH]
    for index in range(numbers.size):
        number = np.float64(numbers[index])
        inside = (start <= number) & (number < stop)
        low = lesser(low, number if inside else math.inf)
        high = greater(high, number if inside else -math.inf)
    tally[LOW], tally[HIGH] = low, high


@inner("contract")
def _find_bins(block: np.ndarray, grid: np.ndarray, bins: np.ndarray) -> None:
    per_cell, low_cell, per_bin, offset = grid[0], grid[1], grid[2], grid[3]
    below_zero, first, last = grid[4], grid[5], grid[6]
    for index in range(block.size):
        number = block[index]
        cell = np.floor(number * per_cell)
        if per_cell < 1 and number < 0 and cell > below_zero:  # the product underflowed
            cell = below_zero
        place = (cell - low_cell) * per_bin + offset
        # Outliers go to the end bins. So does whatever another thread wrote between the passes.
        place = place if place > first else first
        bins[index] = np.int32(place if place < last else last)


@inlined
def _add(total: Any, first: Any, second: Any) -> tuple[Any, Any]:
    """64 one-bit adders side by side: the sums, and the carries."""
    either = total ^ first
    return either ^ second, (total & first) | (either & second)


@inlined
def _add_four(ones: Any, twos: Any, bins: np.ndarray, at: int) -> tuple[Any, Any, Any]:
    one = np.uint64(1)
    ones, left = _add(ones, one << bins[at], one << bins[at + _LANES])
    ones, right = _add(ones, one << bins[at + 2 * _LANES], one << bins[at + 3 * _LANES])
    twos, carry = _add(twos, left, right)
    return ones, twos, carry


@inner()
def _count_lanes(bins: np.ndarray, digits: np.ndarray) -> None:
    """Count without a table, whose increments cannot be vectorised and stall on a crowded bin.

    Bit b of a word stands for bin b. Each lane has a four-digit binary counter for every bin, a
    word for each digit, and the fifth row of `digits` receives the counters' overflow.
    """
    for lane in range(_STRETCH_LANES):
        ones, twos = digits[lane], digits[lane + _LANES]
        fours, eights = digits[lane + 2 * _LANES], digits[lane + 3 * _LANES]
        ones, twos, first = _add_four(ones, twos, bins, lane)
        ones, twos, second = _add_four(ones, twos, bins, lane + 4 * _LANES)
        fours, left = _add(fours, first, second)
        ones, twos, first = _add_four(ones, twos, bins, lane + 8 * _LANES)
        ones, twos, second = _add_four(ones, twos, bins, lane + 12 * _LANES)
        fours, right = _add(fours, first, second)
        eights, sixteens = _add(eights, left, right)
        digits[lane], digits[lane + _LANES] = ones, twos
        digits[lane + 2 * _LANES], digits[lane + 3 * _LANES] = fours, eights
        digits[lane + 4 * _LANES] = sixteens


@inner()
def _drain(digits: np.ndarray, digit: int, counts: np.ndarray) -> None:
    """Add one digit of every lane to `counts`, summing eight bins at a time in a word's bytes."""
    words = digits[digit * _LANES :]
    for bit in range(8):
        sums = np.uint64(0)
        for lane in range(_LANES):
            sums += (words[lane] >> np.uint64(bit)) & _EVERY_BYTE
        for byte in range(8):
            counts[8 * byte + bit] += (np.int64(sums) >> 8 * byte & 255) << digit


@inner()
def _bin(numbers: np.ndarray, tally: np.ndarray, counts: np.ndarray, ends: int) -> int:
    """The second pass: the histogram, with `ends` bins on each side for outliers."""
    low, high = tally[LOW], tally[HIGH]
    exponent, cells, first = _lay_grid(low, high, BINS - 2 * ends)
    # Beyond these, a cell does not fit in float32, or a square in float64.
    if abs(exponent) > (120 if numbers.itemsize == 4 else 400):
        return EXTREME
    grid = np.empty(7, numbers.dtype)
    grid[0] = math.ldexp(1.0, -exponent)
    grid[1] = math.floor(low * math.ldexp(1.0, -exponent))
    grid[2] = 1 / cells
    grid[3] = (grid[1] - np.float64((first - ends) * cells) + 0.5) / cells
    grid[4], grid[5], grid[6] = -1, 0, BINS - 1

    spare = np.empty(_BLOCK, numbers.dtype)
    bins = np.empty(_BLOCK, np.uint32)
    digits = np.zeros(5 * _LANES, np.uint64)
    for start in range(0, numbers.size, _BLOCK):
        block = numbers[start : start + _BLOCK]
        if tally[NANS] or tally[INFS]:
            block = spare[: _keep_finite(block, spare)[0]]
        _find_bins(block, grid, bins)
        if block.size == _BLOCK:
            for lane in range(0, _LANES, _STRETCH_LANES):
                _prefetch_stretch(numbers, start + _BLOCK + _ROWS * lane)
                _count_lanes(bins[lane:], digits[lane:])
            _drain(digits, 4, counts)
        else:
            for index in range(block.size):
                counts[bins[index]] += 1
    if numbers.size >= _BLOCK:
        for digit in range(4):
            _drain(digits, digit, counts)
    pair = _crowded_pair(counts, np.int64(tally[ZEROS]), -first, max(-low, high))
    return CROWDED if pair >= 0 and low < high else 0


def run(
    numbers: np.ndarray, stops: np.ndarray, tallies: np.ndarray, counts: np.ndarray, passes: int
) -> None:
    """What Python calls, once compiled. `numbers` holds one tensor after another, up to `stops`."""
    start = 0
    for row in range(stops.size):
        tensor, tally = numbers[start : stops[row]], tallies[row]
        start = stops[row]
        if passes & SCAN:
            _scan(tensor, tally)
        if passes & NARROW:
            _narrow(tensor, tally)
        if passes & BIN and tally[FINITE]:
            tally[VERDICT] = _bin(tensor, tally, counts[row], 1 if passes & WITH_ENDS else 0)
