"""Draws the explorer's static picture: the list, one tensor, and what went wrong."""

from __future__ import annotations

import textwrap
from io import BytesIO
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Annotation

from .. import plot
from .._model import FeatscopeError, SnapshotData, format_shape
from .._recording import Track
from ..plot._panel import INK, POSITIVE_INK
from ..plot._text import count, literal
from .listing import Listing

_WIDTH, _HEIGHT, _DPI = 10.0, 5.6, 96
_ROWS = 24
_MOST_REMARKS = 4
_LINE_INCHES = 0.17
MUTED = "#667085"
_ASIDE = ("gradient", "parameter")


def draw_poster(listing: Listing) -> bytes:
    with matplotlib.style.context("default"):
        start, remarks = listing.start(), _remarks(listing)
        heights = [_HEIGHT if start else 0.01, _LINE_INCHES * (len(remarks) + 0.6)]
        figure = Figure(figsize=(_WIDTH, sum(heights)), dpi=_DPI, layout="constrained")
        FigureCanvasAgg(figure)
        top, bottom = figure.subfigures(2, height_ratios=heights)
        for place, (line, colour) in enumerate(remarks):
            write(bottom, 0.01, 1 - (place + 0.8) / (len(remarks) + 0.6), line, color=colour)
        if start:
            left, right = top.subfigures(1, 2, width_ratios=[0.38, 0.62])
            _draw_list(left.add_subplot(), listing, start)
            _draw_tensor(right, listing.reader.track(start), _last_scalar(listing, start))
        picture = BytesIO()
        figure.savefig(picture, format="png", metadata={"Software": None})
    return picture.getvalue()


def write(place: Any, x: float, y: float, text: str, most: int | None = None, **style: Any) -> None:
    text, plain = literal(text, most)
    place.text(x, y, text, **{"fontsize": 8, "va": "center", **plain, **style})


def _remarks(listing: Listing) -> list[tuple[str, str]]:
    """Lines of text, each with its colour."""
    reader = listing.reader
    failure, findings = reader.failure(), reader.findings()
    problems = [f"Failure: {failure}"] if failure else []
    problems += [f"Finding: {finding}" for finding in findings[:_MOST_REMARKS]]
    if len(findings) > _MOST_REMARKS:
        problems.append(f"And {count(len(findings) - _MOST_REMARKS, 'more finding')}.")
    notes = ["Run the cell to explore every tensor and step."]
    if not listing.start():
        notes = ["Nothing has been recorded.", *reader.store.notes()[:_MOST_REMARKS]]
    return [
        (line, colour)
        for texts, colour in ((problems, POSITIVE_INK), (notes, MUTED))
        for text in texts
        for line in textwrap.wrap(text, 150, max_lines=4, placeholder=" …")
    ]


def _draw_list(ax: Axes, listing: Listing, start: str) -> None:
    reader = listing.reader
    stream, main = reader.locate(start)
    steps, graph = reader.store.steps(stream), reader.store.graph(stream)
    snapshots = reader.store.snapshots(stream, steps[-1])
    names = [name for name in listing.names[stream] if name in snapshots]
    names = [name for name in names if graph[name].kind not in _ASIDE] or names
    # A long list keeps its end, where the output and the loss are.
    shown = names if len(names) <= _ROWS else [*names[: _ROWS - 6], None, *names[-5:]]
    ax.set(xlim=(0, 1), ylim=(_ROWS - 0.5, -2))
    ax.set_axis_off()
    title = f"{count(len(listing.names[stream]), 'tensor')}, {count(len(steps), 'step')}"
    write(ax, 0, -1.5, title + f", at step {steps[-1]}" * (steps[-1] > 0), fontsize=10)
    for row, name in enumerate(shown):
        if name is None:
            write(ax, 0.01, row, f"… {len(names) - _ROWS + 1:,} more", color=MUTED)
            continue
        if name == main.name:
            ax.axhspan(row - 0.5, row + 0.5, color=INK, alpha=0.12, linewidth=0)
        _draw_row(ax, row, reader.prefix(stream) + name, snapshots[name])


def _draw_row(ax: Axes, row: int, name: str, snapshot: SnapshotData) -> None:
    summary = snapshot.summary
    bad = bool(summary.nans or summary.infs)
    write(ax, 0.01, row, name, 28, color=POSITIVE_INK if bad else "black")
    write(ax, 0.82, row, format_shape(summary.shape), 22, color=MUTED, ha="right", fontsize=7)
    counts = summary.counts.reshape(16, -1).sum(axis=1)
    tops = row + 0.35 - 0.7 * np.sqrt(counts / max(counts.max(), 1))
    edges, colour = np.linspace(0.85, 0.99, len(tops) + 1), POSITIVE_INK if bad else INK
    ax.stairs(tops, edges, baseline=row + 0.35, fill=True, color=colour, linewidth=0)


def _last_scalar(listing: Listing, start: str) -> Track | None:
    """The loss, as a rule."""
    reader = listing.reader
    stream, main = reader.locate(start)
    graph = reader.store.graph(stream)
    snapshots = reader.store.snapshots(stream, reader.store.last_step(stream) or 0)
    for name in reversed(listing.names[stream]):
        is_scalar = name in snapshots and snapshots[name].summary.size == 1
        if is_scalar and graph[name].kind == "activation" and name != main.name:
            return reader.track(reader.prefix(stream) + name)
    return None


def _draw_tensor(place: Any, track: Track, scalar: Track | None) -> None:
    above, below = place.subfigures(2, height_ratios=[0.76, 0.24])
    ax = above.add_subplot()
    try:
        plot.channels(track, ax=ax)
    except FeatscopeError as error:  # It has no values.
        ax.set_axis_off()
        write(ax, 0.5, 0.5, str(error).partition(". ")[0], 90, ha="center", color=MUTED)
    charts: list[tuple[Any, Track, str]] = [(plot.histogram, track, "Histogram")]
    if len(track.steps) > 1:
        charts.append((plot.history, track, "Mean, std and range by step"))
    if scalar is not None and len(scalar.steps) > 1:
        charts.append((plot.history, scalar, f"{scalar.name} by step"))
    axes = below.subplots(1, len(charts), squeeze=False)[0]
    for (chart, subject, title), ax in zip(charts, axes):
        chart(subject, ax=ax)
        _trim(ax, title)


def _trim(ax: Axes, title: str) -> None:
    """Leave a small chart its room: a short title stands for the caption, labels and legend."""
    for extra in [*(text for text in ax.texts if isinstance(text, Annotation)), ax.get_legend()]:
        if extra is not None:
            extra.remove()
    for label in (ax.xaxis.label, ax.yaxis.label):
        # A longer label says in what units the ticks are.
        label.set_visible(label.get_text() not in ("value", "count", "step"))
    text, plain = literal(title, 30)
    ax.set_title(text, x=0, ha="left", pad=4, fontsize=8, color=MUTED, **plain)
