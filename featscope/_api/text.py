"""Plain text for terminals: aligned columns, short numbers and one-line histograms."""

from __future__ import annotations

import sys
from typing import Collection, Sequence

import numpy as np

from .._model import printable

_HISTOGRAM_WIDTH = 16


def columns(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Align rows of cells. The columns in `right` hold numbers, and line up on the right."""
    from rich.cells import cell_len

    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells)]

    def padded(index: int, cell: str) -> str:
        padding = " " * (widths[index] - cell_len(cell))
        return padding + cell if index in right else cell + padding

    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells]


def number(value: float) -> str:
    if value != value:
        return "-"
    return f"{value:.0f}" if 999.5 <= abs(value) < 1e6 else f"{value + 0.0:.3g}"


def histogram(counts: np.ndarray) -> str:
    """Bars in which an empty bin is blank and a single value still shows."""
    bars = " ▁▂▃▄▅▆▇█"
    try:
        bars.encode(getattr(sys.stdout, "encoding", None) or "utf-8")
    except UnicodeError:
        bars = " .:-=+*#@"
    merged = counts.reshape(_HISTOGRAM_WIDTH, -1).sum(axis=1)
    heights = np.ceil(merged / max(merged.max(), 1) * (len(bars) - 1))
    return "".join(bars[int(height)] for height in heights)
