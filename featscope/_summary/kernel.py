"""The compiled summary of float32 and float64: two passes, each shaped so that LLVM vectorises it.

Both passes add to a tally, so that a tensor can also be given a piece at a time. Importing this
module imports numba.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._model import BINS
from .compiling import inlined, inner, swap_form
from .grid import lay_grid
from .tally import BIN, FINITE, HIGH, LOW, NANS, OFFSET, ORIGIN, SCAN, SQUARES, TOTAL, ZEROS

#: A block is 16 rows of lanes. It stays in the first-level cache.
_LANES = 128
_BLOCK = 16 * _LANES
_EVERY_BYTE = np.uint64(0x0101010101010101)

_lay_grid = inner()(lay_grid)


@inner("reassoc", "contract")
def _measure(block: np.ndarray) -> tuple[float, float, np.int32, float, float, float]:
    """One loop, so that the arithmetic runs while the next values are on their way from memory.

    Deviations are from one of the block's own values, so a large mean cancels nothing.
    """
    low = high = swap_form(block[0])
    zeros = np.int32(0)
    pivot = np.float64(block[0])
    total = drift = squares = 0.0
    for index in range(block.size):
        key = swap_form(block[index])
        low = min(low, key)
        high = max(high, key)
        zeros = np.int32(zeros + np.int32(block[index] == 0))
        deviation = np.float64(block[index]) - pivot
        total += np.float64(block[index])
        drift += deviation
        squares += deviation * deviation
    return swap_form(low), swap_form(high), zeros, total, drift, squares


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
    tally[FINITE] += size


@inner()
def _keep_finite(block: np.ndarray, finite: np.ndarray) -> tuple[int, int]:
    kept = nans = 0
    for index in range(block.size):
        number = block[index]
        finite[kept] = number
        kept += abs(number) < math.inf
        nans += number != number
    return kept, nans


@inner()
def _scan(numbers: np.ndarray, tally: np.ndarray) -> None:
    """The first pass: everything but the histogram."""
    spare = np.empty(_BLOCK, numbers.dtype)
    for start in range(0, numbers.size, _BLOCK):
        block = numbers[start : start + _BLOCK]
        low, high, zeros, total, drift, squares = _measure(block)
        if not (low > -math.inf and high < math.inf):
            size, nans = _keep_finite(block, spare)
            tally[NANS] += nans
            if not size:
                continue
            block = spare[:size]
            low, high, zeros, total, drift, squares = _measure(block)
        if low < tally[LOW] or not tally[FINITE]:
            tally[LOW] = low
        if high > tally[HIGH] or not tally[FINITE]:
            tally[HIGH] = high
        tally[ZEROS] += zeros
        tally[TOTAL] += total
        _add_moments(block, drift, squares, tally)


@inner()
def _find_bins(block: np.ndarray, grid: np.ndarray, bins: np.ndarray) -> None:
    per_cell, low_cell, per_bin, offset = grid[0], grid[1], grid[2], grid[3]
    below_zero = grid[4]
    for index in range(block.size):
        number = block[index]
        cell = np.floor(number * per_cell)
        if number < 0 and cell > below_zero:  # the product underflowed
            cell = below_zero
        # The mask keeps memory safe even if another thread changes the tensor between passes.
        bins[index] = np.int32((cell - low_cell) * per_bin + offset) & (BINS - 1)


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
def _count_block(bins: np.ndarray, digits: np.ndarray) -> None:
    """Count without a table, whose increments cannot be vectorised and stall on a crowded bin.

    Bit b of a word stands for bin b. Each lane has a four-digit binary counter for every bin, a
    word for each digit, and the fifth row of `digits` receives the counters' overflow.
    """
    for lane in range(_LANES):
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
def _bin(numbers: np.ndarray, tally: np.ndarray, counts: np.ndarray, all_finite: bool) -> bool:
    """The second pass: the histogram."""
    low, high = tally[LOW], tally[HIGH]
    exponent, cells, first = _lay_grid(low, high)
    # Beyond these, a cell does not fit in float32, or a square in float64.
    if abs(exponent) > (120 if numbers.itemsize == 4 else 400):
        return False
    grid = np.empty(5, numbers.dtype)
    grid[0] = math.ldexp(1.0, -exponent)
    grid[1] = math.floor(low * math.ldexp(1.0, -exponent))
    grid[2] = 1 / cells
    grid[3] = (grid[1] - np.float64(first * cells) + 0.5) / cells
    grid[4] = -1

    spare = np.empty(_BLOCK, numbers.dtype)
    bins = np.empty(_BLOCK, np.uint8)
    digits = np.zeros(5 * _LANES, np.uint64)
    for start in range(0, numbers.size, _BLOCK):
        block = numbers[start : start + _BLOCK]
        if not all_finite:
            block = spare[: _keep_finite(block, spare)[0]]
        _find_bins(block, grid, bins)
        if block.size == _BLOCK:
            _count_block(bins, digits)
            _drain(digits, 4, counts)
        else:
            for index in range(block.size):
                counts[bins[index]] += 1
    if numbers.size >= _BLOCK:
        for digit in range(4):
            _drain(digits, digit, counts)
    return True


def run(numbers: np.ndarray, tally: np.ndarray, counts: np.ndarray, passes: int) -> bool:
    """What Python calls, once compiled. False if the range is too extreme for the kernel."""
    if passes & SCAN:
        _scan(numbers, tally)
    if passes & BIN and tally[FINITE]:
        all_finite = passes & SCAN != 0 and tally[FINITE] == numbers.size
        return _bin(numbers, tally, counts, all_finite)
    return True
