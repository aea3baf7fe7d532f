"""Every tensor over any range of steps, at a cost set by the columns and not by the range.

Roll-ups hold each tensor's least and greatest value over 16, 32, 64 and more steps.
"""

from __future__ import annotations

import sqlite3
from functools import partial
from typing import Callable, Iterator, NamedTuple

import numpy as np

from . import log
from .codec import pack_floats, require, seal, unpack_floats, unseal
from .schema import MEASURES, SERIES
from .series import BLOCK, SIZE, SeriesReader

MAX_CELLS = 1 << 23

_SHORTEST = 16


class Overview(NamedTuple):
    names: list[str]
    #: The range of steps in each column.
    first_steps: np.ndarray
    last_steps: np.ndarray
    #: [names, columns]: the least and greatest value in the range, or NaN if there is none.
    low: np.ndarray
    high: np.ndarray


def _measure(name: str, series: Callable[[int], np.ndarray]) -> np.ndarray:
    with np.errstate(all="ignore"):
        if name == "nonfinite":
            return series(SERIES.index("nans")) + series(SERIES.index("infs"))
        numbers = series(SERIES.index(name))
        return numbers / np.maximum(series(SIZE), 1) if name == "zeros" else numbers


def _write(connection: sqlite3.Connection, key: tuple[int, ...], bounds: np.ndarray) -> None:
    payload = bounds.shape[1].to_bytes(4, "little") + pack_floats(bounds)
    connection.execute(
        "INSERT INTO rollups VALUES (?, ?, ?, ?, ?)", (*key, seal(("rollups", *key), payload))
    )


def _read(
    connection: sqlite3.Connection, stream: int, measure: int, starts: range, track_count: int
) -> np.ndarray:
    """[low and high, tracks, roll-ups] for the roll-ups that begin at `starts`."""
    key = (stream, measure, starts.step)
    rows = connection.execute(
        "SELECT data FROM rollups WHERE stream = ? AND measure = ? AND span = ?"
        " AND ordinal >= ? AND ordinal < ? ORDER BY ordinal",
        (*key, starts.start, starts.stop),
    ).fetchall()
    require(len(rows) == len(starts), "part of its overview is missing")
    table = np.full((len(starts), 2, track_count), np.nan)
    for bounds, ordinal, (blob,) in zip(table, starts, rows):
        payload = unseal(("rollups", *key, ordinal), blob)
        tracks = int.from_bytes(payload[:4], "little")
        require(tracks <= track_count, "its overview has more tensors than it does")
        bounds[:, :tracks] = unpack_floats(payload[4:], 2 * tracks).reshape(2, tracks)
    return table.transpose(1, 2, 0)


def _reduce(low: np.ndarray, high: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    return np.stack([np.fmin.reduceat(low, cuts, axis=1), np.fmax.reduceat(high, cuts, axis=1)])


def write_rollups(
    connection: sqlite3.Connection, stream: int, block: int, table: np.ndarray
) -> None:
    """Roll up one block, given as [series, tracks, steps], and each longer span that it ends."""
    start, stop = block * BLOCK, (block + 1) * BLOCK
    for measure, name in enumerate(MEASURES):
        numbers = _measure(name, table.__getitem__)
        bounds = _reduce(numbers, numbers, np.arange(0, BLOCK, _SHORTEST))
        span = _SHORTEST
        while True:
            for index, ordinal in enumerate(range(min(start, stop - span), stop, span)):
                _write(connection, (stream, measure, span, ordinal), bounds[:, :, index])
            if stop % (2 * span):
                break
            if span >= BLOCK:
                pair = range(stop - 2 * span, stop, span)
                bounds = _read(connection, stream, measure, pair, table.shape[1])
            bounds = _reduce(bounds[0], bounds[1], np.arange(0, bounds.shape[2], 2))
            span *= 2


def _cover(
    reader: SeriesReader, name: str, tracks: range, start: int, stop: int, span: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Pieces (first ordinals, lows, highs) that cover a range, none longer than `span`."""
    if span < _SHORTEST:
        stride = 8 * BLOCK
        for first in range(start, stop, stride):
            ordinals = range(first, min(first + stride, stop))
            numbers = _measure(name, partial(reader.read, tracks=tracks, ordinals=ordinals))
            yield np.arange(first, ordinals.stop), numbers, numbers
        return
    first, last = -(-start // span) * span, min(stop, reader.sealed) // span * span
    if first >= last:
        yield from _cover(reader, name, tracks, start, stop, span // 2)
        return
    yield from _cover(reader, name, tracks, start, first, span // 2)
    starts = range(first, last, span)
    bounds = _read(
        reader.connection, reader.stream, MEASURES.index(name), starts, reader.track_count
    )
    low, high = bounds[:, tracks.start : tracks.stop]
    yield np.arange(first, last, span), low, high
    yield from _cover(reader, name, tracks, last, stop, span // 2)


def read_overview(
    reader: SeriesReader, name: str, ordinals: range, columns: int, ids: dict[str, int]
) -> Overview:
    start, stop = ordinals.start, ordinals.stop
    span = 1 << max((len(ordinals) // columns).bit_length() - 2, 0)
    if span < _SHORTEST:
        span = 1
    # Columns are whole numbers of spans, as even as they can be.
    origin = start // span * span
    spans = -(-(stop - origin) // span) if ordinals else 0
    columns = min(columns, spans)
    firsts = np.maximum(origin + np.arange(columns) * spans // max(columns, 1) * span, start)

    tracks = range(min(ids.values(), default=0), max(ids.values(), default=-1) + 1)
    low, high = np.full((2, len(tracks), columns), np.nan)
    for starts, lows, highs in _cover(reader, name, tracks, start, stop, span):
        touched, cuts = np.unique(np.searchsorted(firsts, starts, "right") - 1, return_index=True)
        lows, highs = _reduce(lows, highs, cuts)
        low[:, touched] = np.fmin(low[:, touched], lows)
        high[:, touched] = np.fmax(high[:, touched], highs)

    def steps(wanted: list[int]) -> np.ndarray:
        found = [log.step_at(reader.connection, reader.stream, ordinal) for ordinal in wanted]
        return np.array(found, np.int64)

    lasts = [first - 1 for first in [*firsts.tolist(), stop][1:]]
    order = [track - tracks.start for track in ids.values()]
    return Overview(list(ids), steps(firsts.tolist()), steps(lasts), low[order], high[order])
