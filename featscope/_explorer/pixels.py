"""Values as what is on screen: colour codes for a page of tiles, bars, or an input picture."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Sequence

import numpy as np

from .._model import FeatscopeError
from .._tiles import (
    NAN,
    NEGATIVE_INF,
    POSITIVE_INF,
    ChannelStats,
    channel_stats,
    colour_codes,
    order_channels,
    scale_of,
    shrink,
    viewable,
)

#: Together these keep a view under a megabyte.
_MOST_PIXELS = 600_000
_PICTURE_SIDE = 360


class Stack:
    """One sample as real numbers with four axes: tile, slice, row and column."""

    def __init__(self, data: np.ndarray) -> None:
        self.data = data

    @cached_property
    def _stats(self) -> ChannelStats:
        return channel_stats(self.data)

    def minus(self, other: Stack) -> Stack:
        if other.data.shape != self.data.shape:
            raise FeatscopeError("The two steps have different shapes, so there is no difference.")
        with np.errstate(invalid="ignore", over="ignore"):
            return Stack(np.subtract(self.data, other.data, dtype=np.float64))

    def tiles(
        self,
        *,
        slice: int,
        order: str,
        scale: str,
        page: Sequence[int],
        rows: Sequence[int],
        columns: Sequence[int],
        height: int,
        width: int,
    ) -> dict[str, Any]:
        stats = self._stats
        shown = order_channels(stats, order)[page[0] : page[1]]
        if len(shown) * height * width > _MOST_PIXELS:
            raise FeatscopeError(f"A view has at most {_MOST_PIXELS:,} pixels.")
        window = self.data[shown, slice, rows[0] : rows[1], columns[0] : columns[1]]
        ends = scale_of(stats, scale).of(shown)
        codes = colour_codes(shrink(window, height, width), ends)
        return {
            "tiles": shown.astype(np.int32),
            "height": codes.shape[1],
            "width": codes.shape[2],
            "codes": codes,
            "signed": ends.signed,
            "low": ends.low,
            "high": ends.high,
            "dead": stats.dead[shown],
            **{
                stat: getattr(stats, stat)[shown].astype(np.float64)
                for stat in ("min", "max", "mean", "spread", "nonfinite")
            },
        }

    def bars(self, *, columns: Sequence[int], width: int) -> dict[str, Any]:
        exact = self.data[0, 0, 0, columns[0] : columns[1]]
        values = exact.astype(np.float64)
        count = min(width, len(values))
        starts = np.arange(count) * len(values) // count
        codes = np.zeros(count, np.uint8)
        for code, test in (
            (NEGATIVE_INF, np.isneginf),
            (POSITIVE_INF, np.isposinf),
            (NAN, np.isnan),
        ):
            codes[np.logical_or.reduceat(test(values), starts)] = code
        values[~np.isfinite(values)] = np.nan
        low, high = (pick.reduceat(values, starts) for pick in (np.fmin, np.fmax))
        has_peak = not codes.any() and exact.min() < exact.max()
        peak = columns[0] + int(exact.argmax()) if has_peak else None
        return {"low": low, "high": high, "codes": codes, "peak": peak}

    def value(self, *, at: Sequence[int]) -> dict[str, Any]:
        return {"value": np.asarray(self.data[tuple(at)])}

    def picture(self) -> dict[str, Any]:
        rgb = viewable(self.data[:, 0]).transpose(2, 0, 1)
        factor = min(1, _PICTURE_SIDE / max(rgb.shape[1:]))
        height, width = (max(1, int(side * factor)) for side in rgb.shape[1:])
        small = np.rint(shrink(rgb, height, width)).astype(np.uint8)
        return {"height": height, "width": width, "rgb": small.transpose(1, 2, 0)}
