"""The answers that a report carries in place of a kernel, chosen to fit its size."""

from __future__ import annotations

import base64
import zlib
from collections import deque
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from .._model import Piece, SnapshotData, Summary
from .._recording import Origin
from . import details, trends
from .listing import Listing
from .wire import pack, runs

#: The shape of the values that the report has, by stream, step, name and piece.
Kept = Mapping["tuple[str, int, str, Piece]", "tuple[int, ...]"]

_OVERVIEW_CELLS = 60_000
_HISTORY_CELLS = 30_000
_STRIPS = 16_000
_SPIKES = 12


class Archive:
    """Replies by key, each compressed on its own so that the page opens only what it shows."""

    def __init__(self) -> None:
        self.replies: dict[str, str] = {}
        self.size = 0

    def put(self, reply: Any, *key: object) -> None:
        name = "/".join(map(str, key))
        text = base64.b64encode(zlib.compress(pack(reply), 4)).decode()
        self.size += len(text) - len(self.replies.get(name, ""))
        if name not in self.replies:
            # A character of a key may take twelve in the page, as a pair of escapes.
            self.size += 8 + sum(
                1 if letter.isalnum() and letter.isascii() else 12 for letter in name
            )
        self.replies[name] = text


def piece_key(piece: Piece) -> str:
    return f"{piece[0]},{piece[1]}" if piece else ""


def pieces(whole: SnapshotData) -> Iterator[tuple[Piece, SnapshotData]]:
    yield None, whole
    for index, part in enumerate(whole.parts):
        yield ("part", index), part
    for index, iteration in enumerate(whole.iterations[:-1]):
        yield ("iteration", index), iteration


def coarse_to_fine(steps: Sequence[int]) -> Iterator[int]:
    """Every step once, in an order of which any beginning covers the run evenly."""
    yield from dict.fromkeys([*steps[-1:], *steps[:1]])
    gaps = deque([(0, len(steps) - 1)])
    while gaps:
        low, high = gaps.popleft()
        if high - low > 1:
            middle = (low + high) // 2
            yield steps[middle]
            gaps += [(low, middle), (middle, high)]


def put_step(archive: Archive, listing: Listing, stream: str, step: int, kept: Kept) -> None:
    reader = listing.reader
    snapshots, graph = reader.store.snapshots(stream, step), reader.store.graph(stream)

    def summary_of(name: str) -> Summary | None:
        return snapshots[name].summary if name in snapshots else None

    described = []
    for name in listing.names[stream]:
        origin, whole = Origin(reader, stream, graph[name]), snapshots.get(name)
        described.append(
            [
                details.describe(
                    origin, step, whole, piece, kept.get((stream, step, name, piece)), summary_of
                )
                for piece, _ in pieces(whole)
            ]
            if whole
            else []
        )
    reply = {"rows": listing.rows(stream, step, snapshots), "snapshots": described}
    archive.put(reply, "step", list(listing.names).index(stream), step)


def put_overviews(archive: Archive, listing: Listing, stream: str) -> list[int]:
    """Returns the steps that stand out most. Each gets a column to itself, to be clicked on."""
    store, names = listing.reader.store, listing.names[stream]
    columns = int(np.clip(_OVERVIEW_CELLS // _count(listing), 8, 2000))
    spikes = []
    for measure in trends.MEASURES:
        rows = trends.overview_rows(names, measure)
        table = trends.overview(store, stream, names, rows, measure, columns=columns)
        found = sorted(set(_spikes(listing, stream, measure, table)))
        tables = [table] + [
            trends.overview(store, stream, names, rows, measure, columns=1, steps=(step, step + 1))
            for step in found
            if not ((table["first"] == step) & (table["last"] == step)).any()
        ]
        order = np.argsort(np.concatenate([each["first"] for each in tables]), kind="stable")
        for key in ("first", "last", "low", "high", "nonfinite"):
            table[key] = np.concatenate([each[key] for each in tables], axis=-1)[..., order]
        archive.put(table, "overview", list(listing.names).index(stream), measure)
        spikes += found
    return spikes


def _spikes(listing: Listing, stream: str, measure: str, table: Any) -> Iterator[int]:
    """For the tensors that stray furthest from their usual value, the step at which they do."""
    if not table["low"].size:
        return
    store, names = listing.reader.store, listing.names[stream]
    usual = np.ma.median(np.ma.masked_invalid(table["high"]), axis=1).filled(0)[:, None]
    surprise = _surprise(table, usual)
    for row in np.argsort(-surprise.max(axis=1), kind="stable")[:_SPIKES]:
        closer, column = table, int(surprise[row].argmax())
        while closer["first"][column] < closer["last"][column] and surprise[row].max() > 0:
            steps = int(closer["first"][column]), int(closer["last"][column]) + 1
            rows = table["tensors"][row : row + 1]
            closer = trends.overview(store, stream, names, rows, measure, columns=256, steps=steps)
            column = int(_surprise(closer, usual[row]).argmax())
        yield int(closer["first"][column])


def _surprise(table: Any, usual: np.ndarray) -> np.ndarray:
    low, high = table["low"].astype(np.float64), table["high"].astype(np.float64)
    distance = np.nan_to_num(np.fmax(high - usual, usual - low)) / (np.abs(usual) + 1e-30)
    return np.where(table["nonfinite"], np.inf, distance)


def put_tensors(
    archive: Archive, listing: Listing, stream: str, steps: Sequence[int], kept: Kept
) -> None:
    """What each tensor has for all steps: its place in the graph, and its history."""
    reader, names = listing.reader, listing.names[stream]
    store, count = reader.store, _count(listing)
    strips: dict[str, dict[int, trends.Strip]] = {name: {} for name in names}
    present: dict[str, list[int]] = {name: [] for name in names}
    with_strips = set(trends.spread_out(steps, int(np.clip(_STRIPS // count, 1, 96))))
    for step in steps:
        snapshots = store.snapshots(stream, step)
        for name in filter(snapshots.__contains__, names):
            present[name].append(step)
            if step in with_strips:
                strips[name][step] = trends.Strip.of(snapshots[name].summary)
    columns = int(np.clip(_HISTORY_CELLS // count, 4, 600))
    graph, recorded = store.graph(stream), set(names)
    for name, history in zip(names, trends.histories(store, stream, strips, columns)):
        origin = Origin(reader, stream, graph[name])
        reply = {
            "about": details.about(origin, recorded),
            "history": history,
            "steps": runs(present[name]),
            "valueSteps": runs([s for s in present[name] if (stream, s, name, None) in kept]),
        }
        archive.put(reply, "tensor", origin.name)


def _count(listing: Listing) -> int:
    return max(1, sum(map(len, listing.names.values())))
