"""The explorer as one HTML file that needs neither a kernel nor a network."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from itertools import chain, islice, zip_longest
from pathlib import Path
from string import Template
from typing import Any, Iterable, Iterator

import numpy as np

from .._model import FeatscopeError, Piece, format_steps, printable
from .._recording import Reader
from .._store import replacing
from . import excerpt
from .archive import Archive, coarse_to_fine, put_overviews, put_step, put_tensors
from .assets import built, palettes
from .listing import Listing
from .ranks import rank_of
from .wire import pack, runs

LIMIT = 25_000_000

_MOST_TENSORS = 20_000
_MOST_STEPS = 2000
_MOST_SNAPSHOTS = 30_000
_MOST_VALUE_STEPS = 200
#: The share of the limit after which no more steps get their summaries.
_SUMMARIES = 0.3
#: Characters set aside for the front end, and for each tensor's name, links and history.
_FRONT_END = 400_000
_PER_TENSOR = 500
_HISTORIES = 3_500_000

_PAGE = Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src '$digest'">
<link rel="icon" href="data:,">
<title>$title · featscope</title>
<style>body { margin: 0 } $style</style>
<noscript>This featscope report needs JavaScript.</noscript>
<div id="view"></div>
<script id="archive" type="application/json">$archive</script>
<script type="module">$script</script>
<script type="text/plain">$notices</script>
</html>
""")


def write_report(reader: Reader, path: Path, *, limit: int = LIMIT) -> list[str]:
    """Write a page of at most `limit` bytes. Returns a sentence for each thing that it left out."""
    report = _Report(reader, limit)
    page = _page(report.archive, Path(path).stem).encode()
    if len(page) > limit:
        raise _too_large(limit)
    with replacing(path) as draft:
        draft.write_bytes(page)
    return report.left_out


def _page(archive: Archive, title: str) -> str:
    script = built("report.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return _PAGE.substitute(
        digest=f"sha256-{digest}",
        title=html.escape(printable(title)),
        style=built("explorer.css"),
        archive=json.dumps(archive.replies).replace("<", "\\u003c"),
        script=script,
        notices=built("NOTICES.txt"),
    )


def _too_large(limit: int) -> FeatscopeError:
    return FeatscopeError(
        f"Even one step of this recording's summaries is too much for a report, which holds up to "
        f"{_MOST_TENSORS:,} tensors in {limit / 1e6:g} MB. Record fewer tensors with `select`, or "
        "share the recording file itself."
    )


class _Report:
    """Fills an archive in order of need: overviews, summaries, values, and then histories."""

    def __init__(self, reader: Reader, limit: int) -> None:
        self.archive = Archive()
        self.left_out: list[str] = []
        self._reader, self._limit = reader, limit
        self._listing = listing = Listing(reader)
        self._count = sum(map(len, listing.names.values()))
        if self._count > _MOST_TENSORS:
            raise _too_large(limit)
        streams = [stream for stream, names in listing.names.items() if names]
        self._steps = {stream: reader.store.steps(stream) for stream in streams}
        self._value_steps = {stream: reader.store.value_steps(stream) for stream in streams}
        self._chosen: dict[str, set[int]] = {stream: set() for stream in listing.names}
        self._kept: dict[tuple[str, int, str, Piece], tuple[int, ...]] = {}

        self._add_summaries()
        self._add_values()
        for stream in streams:
            put_tensors(self.archive, listing, stream, sorted(self._chosen[stream]), self._kept)
        self._note_omissions()
        self.archive.put(self._traits(), "traits")

    def _troubled(self, stream: str) -> list[int]:
        """The steps of the failure and of the findings."""
        own = self._reader.of_stream(stream)
        failure, recorded = own.failure(), set(self._steps[stream])
        steps = [*([failure.step] if failure else []), *(each.step for each in own.findings())]
        return [step for step in dict.fromkeys(steps) if step in recorded]

    def _add_summaries(self) -> None:
        wishes = {}
        for stream, steps in self._steps.items():
            spikes = put_overviews(self.archive, self._listing, stream)
            with_values = islice(coarse_to_fine(self._value_steps[stream]), 16)
            wishes[stream] = chain(
                steps[-1:], self._troubled(stream), spikes, with_values, coarse_to_fine(steps)
            )
        snapshots = 0
        for stream, step in _in_turns(wishes):
            chosen = self._chosen[stream]
            full = self.archive.size > self._limit * _SUMMARIES or snapshots > _MOST_SNAPSHOTS
            if chosen and (full or len(chosen) >= _MOST_STEPS):
                if all(self._chosen[each] for each in self._steps):
                    return
            elif step not in chosen:
                self._add_step(stream, step)
                snapshots += len(self._listing.names[stream])

    def _add_step(self, stream: str, step: int) -> None:
        put_step(self.archive, self._listing, stream, step, self._kept)
        self._chosen[stream].add(step)

    def _room(self) -> float:
        histories = min(_HISTORIES, 300 * self._count * max(map(len, self._steps.values())))
        return self._limit - self.archive.size - _FRONT_END - _PER_TENSOR * self._count - histories

    def _add_values(self) -> None:
        """The latest step and the first troubled one come first, and set how much each has."""
        first: list[tuple[str, int]] = []
        wishes = {}
        for stream, steps in self._value_steps.items():
            troubled = [step for step in self._troubled(stream) if step in steps]
            first += [(stream, step) for step in dict.fromkeys([*steps[-1:], *troubled[:1]])]
            wishes[stream] = chain(troubled, coarse_to_fine(steps))
        items = {place: list(excerpt.items_at(self._listing, *place)) for place in first}
        if not items:
            return
        portion = excerpt.largest_portion([*chain(*items.values())], self._room())
        self._portion_notes(portion, [*chain(*items.values())])
        for place in islice(dict.fromkeys(chain(first, _in_turns(wishes))), _MOST_VALUE_STEPS):
            arrays = items.get(place) or list(excerpt.items_at(self._listing, *place))
            if place not in items and portion.cost(arrays) > self._room():
                return
            room, skipped = self._room() + self.archive.size - 600 * len(arrays), 0
            for item in arrays:
                fits = self.archive.size + portion.cost([item]) - 800 <= room
                shape = excerpt.put_values(self.archive, item, portion) if fits else None
                if shape is not None:
                    self._kept[(*place, item.origin.tensor.name, item.piece)] = shape
                skipped += not fits
            if skipped:
                self.left_out.append(f"The values of {skipped:,} tensors at step {place[1]}.")
            self._add_step(*place)

    def _portion_notes(self, portion: excerpt.Portion, items: list[excerpt.Item]) -> None:
        whole = portion._replace(share=1)
        if any(whole.shape(item) != item.shape for item in items):
            which = "sample" if portion.samples == 1 else f"{portion.samples} samples"
            self.left_out.append(f"The values of large tensors after their first {which}.")
        if any(portion.shape(item) != whole.shape(item) for item in items):
            self.left_out.append(
                f"The values of large tensors after the first {max(portion.share, 0.01):.0%} or so "
                "of their channels or rows."
            )

    def _with_values(self, stream: str) -> list[int]:
        return sorted({step for own, step, *_ in self._kept if own == stream})

    def _note_omissions(self) -> None:
        for stream, steps in self._steps.items():
            of = f" of {stream}" if len(self._steps) > 1 else ""
            had, has = self._value_steps[stream], self._with_values(stream)
            if len(has) < len(had):
                self.left_out.append(
                    f"The values at {len(had) - len(has):,} of the {len(had):,} steps{of} that "
                    f"kept some. Steps with values here: {format_steps(has) or 'none'}."
                )
            missing = len(steps) - len(self._chosen[stream])
            if missing > 0:
                self.left_out.append(
                    f"The summaries at {missing:,} of the {len(steps):,} steps{of}. The overview "
                    "and the histories still cover every step."
                )
        rank, ranks = rank_of(self._reader)
        if ranks > 1:
            self.left_out.append(f"The other ranks: this is rank {rank} of {ranks}.")

    def _traits(self) -> dict[str, Any]:
        listing, status = self._listing, self._listing.status()
        for stream, own in zip(listing.names, status["streams"]):
            own["steps"] = runs(sorted(self._chosen[stream]))
            own["valueSteps"] = runs(self._with_values(stream))
        rank = rank_of(self._reader)[0]
        status.update(revision=0, rank=rank, ranks=[rank], leftOut=self.left_out, limit=self._limit)
        binary = {
            "_outline": pack(listing.outline()),
            "_status": pack(status),
            "_palettes": palettes(),
        }
        return {
            **{name: np.frombuffer(data, np.uint8) for name, data in binary.items()},
            "mode": "explore",
            "tensor": "",
            "step": 0,
            "_followed": 0,
            "_problem": "",
        }


def _in_turns(wishes: dict[str, Any]) -> Iterator[tuple[str, int]]:
    """A step of each stream in turn."""
    rounds: Iterable[tuple[int | None, ...]] = zip_longest(*wishes.values())
    for steps in rounds:
        yield from ((stream, step) for stream, step in zip(wishes, steps) if step is not None)
