"""Tensors over steps: the history of one, and the overview of all."""

from __future__ import annotations

from typing import Any, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from .._model import BINS, GRAD, Summary
from .._store import Store
from .._summary import histogram_edges
from .listing import heights

MEASURES = ("std", "mean", "zeros", "nonfinite", "gradient")
#: At nine bytes a cell, this keeps an overview under a megabyte.
MOST_CELLS = 90_000

_LARGEST = float(np.finfo(np.float32).max)


class Strip(NamedTuple):
    """One step's histogram, as a column of a history."""

    low: float
    high: float
    bins: np.ndarray

    @staticmethod
    def of(summary: Summary) -> Strip:
        edges = histogram_edges(summary)
        return Strip(edges[0], edges[-1], heights(summary.counts))


def spread_out(steps: Sequence[int], most: int) -> list[int]:
    """The last step, and others at a stride that changes only when the run doubles."""
    stride = 1 << ((len(steps) - 1) // most).bit_length()
    return sorted({*steps[::stride], *steps[-1:]})


def histories(
    store: Store, stream: str, strips: Mapping[str, Mapping[int, Strip]], columns: int
) -> Iterator[dict[str, Any]]:
    """The history of each tensor in `strips`, which has the histograms to show for it."""
    stats = ("min", "max", "mean", "std", "nonfinite")
    mean = store.overview(stream, "mean", columns=columns, names=strips)
    # Every statistic has to cover the same steps, though the run goes on meanwhile.
    stop = int(mean.last_steps[-1]) + 1
    least, most, mean, std, bad = (
        store.overview(stream, stat, columns=columns, stop=stop, names=strips) for stat in stats
    )
    for row, name in enumerate(mean.names):
        steps = sorted(strips[name])
        shown = [strips[name][step] for step in steps]
        yield {
            "first": mean.first_steps.astype(np.float64),
            "last": mean.last_steps.astype(np.float64),
            "min": least.low[row],
            "max": most.high[row],
            "meanLow": mean.low[row],
            "meanHigh": mean.high[row],
            "std": std.high[row],
            "nonfinite": bad.high[row] > 0,
            "histograms": {
                "steps": np.array(steps, np.float64),
                "low": np.array([strip.low for strip in shown], np.float64),
                "high": np.array([strip.high for strip in shown], np.float64),
                "bins": np.array([strip.bins for strip in shown], np.uint8).reshape(-1, BINS),
            },
        }


def overview_rows(names: Sequence[str], measure: str) -> list[int]:
    """The places in `names` of the tensors to show. Gradients stand in the forward order."""
    if measure == "nonfinite":
        return list(range(len(names)))
    places = {name: place for place, name in enumerate(names)}
    if measure != "gradient":
        return [place for name, place in places.items() if not name.endswith(GRAD)]
    gradients = [place for name, place in places.items() if name.endswith(GRAD)]
    return sorted(gradients, key=lambda place: places.get(names[place][: -len(GRAD)], place))


def overview(
    store: Store,
    stream: str,
    names: Sequence[str],
    rows: Sequence[int],
    measure: str,
    *,
    columns: int,
    steps: Sequence[int] | None = None,
) -> dict[str, np.ndarray]:
    start, stop = steps or (None, (store.last_step(stream) or 0) + 1)
    wanted = [names[row] for row in rows]
    values, bad = (
        store.overview(stream, stat, columns=columns, start=start, stop=stop, names=wanted)
        for stat in ("std" if measure == "gradient" else measure, "nonfinite")
    )
    low, high = np.clip([values.low, values.high], -_LARGEST, _LARGEST).astype(np.float32)
    return {
        "tensors": np.array(rows, np.int32),
        "first": values.first_steps.astype(np.float64),
        "last": values.last_steps.astype(np.float64),
        "low": low,
        "high": high,
        "nonfinite": bad.high > 0,
    }
