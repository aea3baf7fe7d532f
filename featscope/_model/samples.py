"""Counting the samples of a batch. In a ragged batch a sample is a sequence."""

from __future__ import annotations

from itertools import accumulate

from .snapshot import Lod


def _sequence_ends(total_rows: int, lod: Lod | None) -> list[int] | None:
    """The row at which each top-level sequence ends, or None for a plain batch."""
    if not lod:
        return None
    ends = list(accumulate(lod[0]))
    for level in lod[1:]:
        if not ends or ends[-1] != len(level):
            return None
        offsets = [0, *accumulate(level)]
        ends = [offsets[end] for end in ends]
    # Some ops pass on a LoD that no longer describes their rows.
    return ends if ends and ends[-1] == total_rows else None


def count_rows(samples: int, total_rows: int, lod: Lod | None) -> int:
    """How many rows the first `samples` samples fill."""
    ends = _sequence_ends(total_rows, lod)
    if ends is None or samples == 0:
        return min(samples, total_rows)
    return ends[min(samples, len(ends)) - 1]


def count_samples(rows: int, total_rows: int, lod: Lod | None) -> int:
    """How many whole samples the first `rows` rows hold."""
    ends = _sequence_ends(total_rows, lod)
    return rows if ends is None else sum(end <= rows for end in ends)
