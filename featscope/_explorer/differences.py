"""One pair of a comparison as three stacks of tiles: a, b and their difference."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from .._analysis.compare import Match, Outcome, difference, shared_samples
from .._model import FeatscopeError, format_shape
from .._tiles import Scale, channel_stats, colour_codes, cut, guess_layout, parse_layout, shrink

#: For the three stacks together, which keeps a view under a megabyte.
_MOST_PIXELS = 600_000


class Differences:
    def __init__(self, outcome: Outcome, match: Match, sample: int | None = None) -> None:
        """The default sample is the one with the largest error."""
        own, theirs = _comparable_values(outcome, match)
        side, tensor = (outcome.a, match.a) if outcome.a.has_ops else (outcome.b, match.b)
        if own.ndim > 2:
            layout = guess_layout(own.shape, tensor, side.graph)
        else:  # One sample of these would be a single row, so the whole batch is one matrix.
            layout = parse_layout(("scalar", "W", "HW")[own.ndim], own.shape)
        if sample is None:
            where = match.gap.where
            sample = where[layout.roles.index("N")] if where and "N" in layout.roles else 0
        cuts = [cut(each, layout, sample) for each in (own, theirs, difference(own, theirs))]
        self.cut = cuts[0]
        # Slices are stacked as rows, so that no error hides in a slice that is not shown.
        self.stacks = [each.data.reshape(len(each.data), -1, each.data.shape[-1]) for each in cuts]
        stats = [channel_stats(stack) for stack in self.stacks]
        self.peaks = [np.nan_to_num(np.fmax(-each.min, each.max)) for each in stats]
        self._nonfinite = [each.nonfinite for each in stats]

    def order(self, by_error: bool) -> np.ndarray:
        if not by_error:
            return np.arange(len(self.peaks[2]))
        return np.lexsort((-self.peaks[2], self._nonfinite[2] == 0))

    def pages(
        self, tiles: np.ndarray, height: int, width: int, *, magnify: bool = False
    ) -> list[dict[str, Any]]:
        """The same tiles of each stack, on one scale unless the difference is magnified."""
        if 3 * len(tiles) * height * width > _MOST_PIXELS:
            raise FeatscopeError(f"A view has at most {_MOST_PIXELS:,} pixels.")
        shared = float(max(peaks[tiles].max() for peaks in self.peaks))
        ends = [shared, shared, float(self.peaks[2].max()) if magnify else shared]
        pages = []
        for stack, end, nonfinite in zip(self.stacks, ends, self._nonfinite):
            high, never = np.full(len(tiles), end), np.zeros(len(tiles), bool)
            small = shrink(stack[tiles], height, width)
            codes = colour_codes(small, Scale(-high, high, True, never))
            pages.append(
                {
                    "tiles": tiles.astype(np.int32),
                    "height": codes.shape[1],
                    "width": codes.shape[2],
                    "codes": codes,
                    "signed": True,
                    "end": end,
                    "dead": never,
                    "nonfinite": nonfinite[tiles].astype(np.float64),
                }
            )
        return pages

    def element(self, at: Sequence[int]) -> dict[str, Any]:
        tile, row, column = at
        plane, line = divmod(row, self.cut.data.shape[2])
        return {
            "index": self.cut.index(tile, plane, line, column),
            "values": [np.asarray(stack[tile, row, column]) for stack in self.stacks],
        }


def _comparable_values(outcome: Outcome, match: Match) -> tuple[np.ndarray, np.ndarray]:
    if match.gap.fault == "shape":
        own, theirs = (format_shape(summary.shape) for summary in match.summaries)
        raise FeatscopeError(f"The shapes differ: {own} in a, and {theirs} in b.")
    values = outcome.values(match)
    if values is None:
        raise FeatscopeError("The values were not kept on both sides, only the summaries.")
    if not values[0].size or not values[1].size:
        raise FeatscopeError("The tensor is empty.")
    return shared_samples(*values)
