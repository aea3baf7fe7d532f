"""A recording as a table, with one line for each tensor."""

from __future__ import annotations

import textwrap
from typing import Iterator, Mapping, Sequence

from .._model import SnapshotData, Tensor, counted, printable
from .._recording import Reader
from . import text

_HEADER = ("tensor", "op", "shape", "min", "max", "mean", "std", "histogram", "")
_NAMES_FOR_A_REASON = 4


def latest_snapshots(
    reader: Reader, stream: str, names: Sequence[str] | None
) -> Iterator[tuple[str, Tensor, int, SnapshotData]]:
    """Each tensor's full name, description, last step and snapshot there."""
    store = reader.store
    graph, prefix = store.graph(stream), reader.prefix(stream)
    shown = None if names is None else set(names)
    at_step: dict[int, Mapping[str, SnapshotData]] = {}
    for name in store.recorded(stream):
        step = store.last_step(stream, name)
        if step is not None and (shown is None or prefix + name in shown):
            if step not in at_step:
                at_step[step] = store.snapshots(stream, step)
            yield prefix + name, graph[name], step, at_step[step][name]


def recording_table(reader: Reader, names: Sequence[str] | None = None) -> str:
    sections = [_stream_table(reader, stream, names) for stream in reader.streams()]
    if not any(sections):
        sections = ["The recording holds no tensors" + ("." if reader.store.ended else " yet.")]
    sections.append(_skipped(reader.skipped()))
    sections.append("\n".join(f"Note: {note}" for note in reader.store.notes()))
    sections.append(diagnosis(reader))
    return printable("\n\n".join(filter(None, sections)))


def diagnosis(reader: Reader) -> str:
    """The findings, the failure, and the step at which an unfinished recording stands."""
    sections = [f"Finding: {finding}" for finding in reader.findings()]
    failure = reader.failure()
    if failure:
        sections.append(f"Failure: {failure}")
    if not (reader.store.ended or reader.is_live):
        running = reader.store.running()
        sections.append(
            f"The run has not ended: step {running[1]} of {running[0]} is running, or was when "
            "its process died."
            if running
            else "The run has not ended: it is still going, or was cut short."
        )
    return printable("\n\n".join(sections))


def _stream_table(reader: Reader, stream: str, names: Sequence[str] | None) -> str:
    last = reader.store.last_step(stream)
    rows = [
        _row(name, tensor, snapshot, "" if step == last else f"step {step}")
        for name, tensor, step, snapshot in latest_snapshots(reader, stream, names)
    ]
    if not rows:
        return ""
    steps = len(reader.store.steps(stream))
    title = f"{stream}: {counted(len(rows), 'tensor')}, {counted(steps, 'step')}"
    title += f". At step {last}:" if steps > 1 or last else ""
    return "\n".join([title, *text.columns([_HEADER, *rows], right=range(3, 7))])


def _row(name: str, tensor: Tensor, snapshot: SnapshotData, step: str) -> tuple[str, ...]:
    summary = snapshot.summary
    remarks = [
        f"{summary.nans:,} NaN" if summary.nans else "",
        f"{summary.infs:,} Inf" if summary.infs else "",
        "" if summary.size else "empty",
        "all zero" if summary.zeros == summary.size > 1 else "",
        "" if summary.dtype == "float32" else summary.dtype,
        f"{len(snapshot.iterations)} passes" if len(snapshot.iterations) > 1 else "",
        step,
    ]
    return (
        name,
        tensor.op,
        str(tuple(summary.shape)),
        *map(text.number, (summary.min, summary.max, summary.mean, summary.std)),
        text.histogram(summary.counts),
        ", ".join(filter(None, remarks)),
    )


def _skipped(skipped: Mapping[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, reason in skipped.items():
        by_reason.setdefault(reason, []).append(name)
    lines = []
    for reason, names in by_reason.items():
        more = len(names) - _NAMES_FOR_A_REASON
        listed = ", ".join(names[:_NAMES_FOR_A_REASON]) + (f" and {more} more" if more > 0 else "")
        lines += textwrap.wrap(f"Skipped {listed}: {reason}", 100, subsequent_indent="  ")
    return "\n".join(lines)
