"""A recording in a terminal: what went wrong, and then a table with a row for each tensor."""

from __future__ import annotations

import textwrap
from typing import Iterator, Mapping, Sequence

from featscope._core import SnapshotData, counted, non_finite_counts, printable
from featscope._recording import Reader

from . import text
from .folding import FoldedRow, LatestSnapshot, fold

_HEADER = ("tensor", "op", "shape", "min", "max", "mean", "std", "histogram", "")
_NUMBERS = ("min", "max", "mean", "std")
#: On a narrow screen the histograms get half as wide, and then these columns go, in this order.
_DISPENSABLE = ("mean", "op", "histogram", "std")
_NARROWEST_NAME = 24
_FEWEST_ROWS = 4
_NAMES_FOR_A_REASON = 4
_MOST_REMARKS = 3
_PROSE_WIDTH = 100


def latest_snapshots(
    reader: Reader, stream: str, names: Sequence[str] | None
) -> Iterator[LatestSnapshot]:
    graph, prefix = reader.graph(stream), reader.prefix(stream)
    shown = None if names is None else set(names)
    at_step: dict[int, Mapping[str, SnapshotData]] = {}
    for name in reader.recorded(stream):
        step = reader.last_step(stream, name)
        if step is not None and (shown is None or prefix + name in shown):
            if step not in at_step:
                at_step[step] = reader.snapshots(stream, step)
            yield LatestSnapshot(prefix + name, graph[name], step, at_step[step][name])


def recording_table(reader: Reader, names: Sequence[str] | None = None, *, fit: bool = True) -> str:
    """With `fit`, it is made to fit the screen. Tensors that were asked for by `names` all stay."""
    width, height = text.screen_size() if fit else (None, None)
    listed = {stream: list(latest_snapshots(reader, stream, names)) for stream in reader.streams()}
    listed = {stream: entries for stream, entries in listed.items() if entries}
    troubles = _troubles(reader, width, height)
    remarks = _remarks(reader, width, is_short=fit)
    if not listed:
        remarks.insert(0, "The recording holds no tensors" + ("." if reader.ended else " yet."))
    total = rows = sum(map(len, listed.values()))
    if width and height and names is None:
        # Each table has a title, a header and a blank line. Then come the advice and the prompt.
        used = text.height([*troubles, *remarks], width) + 3 * len(listed)
        rows = total if used + total < height else max(height - used - 5, 3 * _FEWEST_ROWS)
    tables, shown = [], 0
    for place, (stream, entries) in enumerate(sorted(listed.items(), key=lambda s: len(s[1]))):
        room = max((rows - shown) // (len(listed) - place), _FEWEST_ROWS)
        kept = fold(entries, len(entries) if rows >= total else room, _flagged(reader, entries))
        tables.append((stream, _stream_table(reader, stream, kept, entries, width)))
        shown += len(kept)
    if shown < total:
        remarks.append(_prose(_how_to_unfold(total - shown), width))
    sections = [*troubles, *(dict(tables)[stream] for stream in listed), *remarks]
    if troubles and text.height(sections, width or _PROSE_WIDTH) > text.screen_size()[1]:
        sections.append(f"At the top: {_tally(reader)}.")
    return printable("\n\n".join(sections))


def diagnosis(reader: Reader) -> str:
    """The findings or else what was checked, the failure, and how an unfinished run stands."""
    found = [f"Finding: {finding}" for finding in reader.findings()]
    failure = [f"Failure: {reader.failure()}"] if reader.failure() else []
    return printable("\n\n".join([*found, *failure, *_verdict(reader, None)]))


def note_lines(reader: Reader) -> list[str]:
    return [f"Note: {note}" for note in reader.notes()]


def _troubles(reader: Reader, width: int | None, height: int | None) -> list[str]:
    """The failure and the findings. Once they fill half the screen, each gets its first line."""
    sections = [f"Failure: {reader.failure()}"] if reader.failure() else []
    short = []
    for finding in reader.findings():
        whole = f"Finding: {finding}"
        is_full = width and height and text.height(sections, width) > height / 2
        if is_full and "\n" in whole:
            short.append(whole.partition("\n")[0] + " ...")
        else:
            sections.append(whole)
    if short:
        sections.append("\n".join([*short, "`rec.findings` and --all have these in full."]))
    return sections


def _verdict(reader: Reader, width: int | None) -> list[str]:
    sections = []
    if reader.checked() and not reader.findings() and not reader.failure():
        sections.append(_prose(f"No findings. Checked: {'; '.join(reader.checked())}.", width))
    if reader.state != "finished" and not reader.is_live:
        running = reader.running()
        place = f" step {running[1]} of {running[0]}" if running else ""
        sections.append(
            f"The run has not ended: its process was stopped{place and ' in'}{place}. "
            "A copy that was made during a run looks the same."
            if reader.state == "killed"
            else f"The run has not ended: it is still recording{place}."
        )
    return sections


def _remarks(reader: Reader, width: int | None, *, is_short: bool) -> list[str]:
    from featscope._viewer import attention_advice

    advice = (attention_advice(reader.graph(s), set(reader.recorded(s))) for s in reader.streams())
    lines = [*note_lines(reader), *_skipped(reader.skipped(), width)]
    if is_short and len(lines) > 2 * _MOST_REMARKS:
        more = len(lines) - _MOST_REMARKS
        lines[_MOST_REMARKS:] = [f"And {more} more, which `featscope show --all` prints."]
    lines += [_prose(each, width) for each in dict.fromkeys(filter(None, advice))]
    return [*filter(None, ["\n".join(lines)]), *_verdict(reader, width)]


def _prose(sentences: str, width: int | None) -> str:
    width = min(width or _PROSE_WIDTH, _PROSE_WIDTH)
    return textwrap.fill(sentences, width, subsequent_indent="  ", break_on_hyphens=False)


def _tally(reader: Reader) -> str:
    findings = [counted(len(reader.findings()), "finding")] if reader.findings() else []
    return " and ".join(["the failure"] * bool(reader.failure()) + findings)


def _how_to_unfold(count: int) -> str:
    return (
        f"{counted(count, 'more tensor')} did not fit. +N counts those just before a row. "
        "To list them: `featscope show RUN --all`, `featscope show RUN 'NAME*'` or `rec.names`."
    )


def _is_bad(entry: LatestSnapshot) -> bool:
    return bool(non_finite_counts(entry.snapshot.summary))


def _flagged(reader: Reader, entries: Sequence[LatestSnapshot]) -> set[str]:
    """A NaN spreads to every later tensor, so of each run of those only the first counts."""
    failure = reader.failure()
    flagged = {finding.tensor for finding in reader.findings()}
    flagged.update(failure._tensors[:2] if failure else ())
    for before, entry in zip([None, *entries], entries):
        summary = entry.snapshot.summary
        if (_is_bad(entry) and not (before and _is_bad(before))) or min(
            summary.shape, default=0
        ) < 0:
            flagged.add(entry.name)
    return flagged


def _stream_table(
    reader: Reader,
    stream: str,
    kept: Sequence[FoldedRow],
    entries: Sequence[LatestSnapshot],
    width: int | None,
) -> str:
    last, steps = reader.last_step(stream), len(reader.steps(stream))
    title = f"{stream}: {counted(len(entries), 'tensor')}, {counted(steps, 'step')}"
    title += f". At step {last}:" if steps > 1 or last else ""
    columns, bars, longest = list(_HEADER), text.HISTOGRAM_WIDTH, None
    dispensable = list(_DISPENSABLE)
    while True:
        rows = [_row(each, last, bars, longest) for each in kept]
        cells = [columns, *([row[column] for column in columns] for row in rows)]
        right = [place for place, column in enumerate(columns) if column in _NUMBERS]
        lines = text.columns(cells, right)
        excess = text.width(lines) - width if width else 0
        if excess <= 0 or longest:
            return "\n".join([title, *lines])
        if bars == text.HISTOGRAM_WIDTH:
            bars //= 2
        elif dispensable:
            columns.remove(dispensable.pop(0))
        else:
            longest = max(text.width([row["tensor"] for row in rows]) - excess, _NARROWEST_NAME)


def _row(row: FoldedRow, last: int | None, bars: int, longest: int | None) -> dict[str, str]:
    (_, tensor, step, snapshot), name, folded = row
    summary, spoiled = snapshot.summary, 0 if _is_bad(row.entry) else sum(map(_is_bad, folded))
    remarks = [
        "edited" * tensor.edited,
        *(f"{count:,} {word}" for count, word in non_finite_counts(summary)),
        "" if summary.size else "empty",
        "all zero" if summary.zeros == summary.size > 1 else "",
        "" if summary.dtype == "float32" else summary.dtype,
        f"{len(snapshot.iterations)} passes" if len(snapshot.iterations) > 1 else "",
        "" if step == last else f"step {step}",
        f"+{len(folded):,}" + f" ({spoiled:,} not finite)" * bool(spoiled) if folded else "",
    ]
    return {
        "tensor": text.shortened(name, longest),
        "op": tensor.op.name,
        "shape": str(tuple(summary.shape)),
        **{stat: text.number(getattr(summary, stat)) for stat in _NUMBERS},
        "histogram": text.histogram(summary.counts, bars),
        "": ", ".join(filter(None, remarks)),
    }


def _skipped(skipped: Mapping[str, str], width: int | None) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in skipped.items():
        by_reason.setdefault(reason, []).append(name)
    sections = []
    for reason, names in by_reason.items():
        more = len(names) - _NAMES_FOR_A_REASON
        listed = ", ".join(names[:_NAMES_FOR_A_REASON]) + (f" and {more} more" if more > 0 else "")
        sections.append(_prose(f"Skipped {listed}: {reason}", width))
    return sections
