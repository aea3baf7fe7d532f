"""Statistics over steps. Each full block of steps is copied into tiles, a few tensors to a row.

One tensor's history then reads a row for each block, where the log would need every step.
"""

from __future__ import annotations

import sqlite3
from typing import Iterator

import numpy as np

from . import log
from .codec import pack_floats, require, seal, unpack_floats, unseal
from .records import Record
from .schema import SERIES

#: The steps and the tensors in a tile.
BLOCK = 128
BAND = 16

SIZE = SERIES.index("size")
FIRST_COUNT = SERIES.index("zeros")


def sealed_steps(count: int) -> int:
    """How many of `count` steps are in tiles. The latest never is, since it may be replaced."""
    return max(count - 1, 0) // BLOCK * BLOCK


def read_logged(
    connection: sqlite3.Connection, stream: int, ordinals: range, track_count: int
) -> np.ndarray:
    """[series, tracks, steps] from the log."""
    records = log.read_records(connection, stream, log.entries(connection, stream, ordinals))
    table = np.full((len(records), len(SERIES), track_count), np.nan)
    for column, blob in zip(table, records):
        record = Record(blob, track_count)
        column[:, record.tracks] = record.series()
    return table.transpose(1, 2, 0)


def write_tiles(connection: sqlite3.Connection, stream: int, block: int, table: np.ndarray) -> None:
    rows = []
    for series, numbers in enumerate(table):
        for band, start in enumerate(range(0, max(len(numbers), 1), BAND)):
            tile = pack_floats(numbers[start : start + BAND], whole=series >= FIRST_COUNT)
            payload = len(numbers).to_bytes(4, "little") + tile
            key = (stream, series, band, block)
            rows.append((*key, seal(("tiles", *key), payload)))
    connection.executemany("INSERT INTO tiles VALUES (?, ?, ?, ?, ?)", rows)


class Tail:
    """The steps of one stream that are not in tiles yet, kept from one read to the next."""

    def __init__(self) -> None:
        self._start = 0
        self._table = np.empty((len(SERIES), 0, 0))

    def read(
        self, connection: sqlite3.Connection, stream: int, count: int, track_count: int
    ) -> np.ndarray:
        start = sealed_steps(count)
        _, known_tracks, known = self._table.shape
        if (start, track_count) != (self._start, known_tracks) or start + known > count:
            self._start, self._table, known = start, np.empty((len(SERIES), track_count, 0)), 0
        settled = max(known - 1, 0)  # the latest may have been replaced since
        fresh = read_logged(connection, stream, range(start + settled, count), track_count)
        self._table = np.concatenate([self._table[:, :, :settled], fresh], axis=2)
        return self._table


class SeriesReader:
    """One stream's statistics as they stand in one transaction."""

    def __init__(
        self, connection: sqlite3.Connection, stream: int, count: int, track_count: int, tail: Tail
    ) -> None:
        self.connection = connection
        self.stream = stream
        self.count = count
        self.track_count = track_count
        self.sealed = sealed_steps(count)
        self._tail = tail
        self._recent: np.ndarray | None = None

    def read(self, series: int, tracks: range, ordinals: range) -> np.ndarray:
        """[tracks, steps], with NaN where a step lacks a tensor."""
        start, stop = ordinals.start, ordinals.stop
        table = np.full((len(tracks), len(ordinals)), np.nan)
        if start < self.sealed:
            for band in range(tracks.start // BAND, -(-tracks.stop // BAND)):
                self._read_band(table, series, band, tracks, ordinals)
        if stop > self.sealed:
            if self._recent is None:
                self._recent = self._tail.read(
                    self.connection, self.stream, self.count, self.track_count
                )
            first = max(start, self.sealed)
            table[:, first - start :] = self._recent[
                series, tracks.start : tracks.stop, first - self.sealed : stop - self.sealed
            ]
        return table

    def _read_band(
        self, table: np.ndarray, series: int, band: int, tracks: range, ordinals: range
    ) -> None:
        blocks = range(ordinals.start // BLOCK, -(-min(ordinals.stop, self.sealed) // BLOCK))
        found = []
        for block, known, numbers in self._tiles(series, band, blocks):
            found.append(block)
            height = min(known - band * BAND, BAND)
            require(height >= 0, "a tile has the wrong size")
            tile = unpack_floats(numbers, height * BLOCK).reshape(height, BLOCK)
            top, left = band * BAND - tracks.start, block * BLOCK - ordinals.start
            tile = tile[max(-top, 0) : len(tracks) - top, max(-left, 0) : len(ordinals) - left]
            top, left = max(top, 0), max(left, 0)
            table[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
        first = blocks.stop - len(found)
        require(found == list(range(first, blocks.stop)), "part of a history is missing")
        if first > blocks.start:  # a band starts with the block in which its first tensor appeared
            before = [known for _, known, _ in self._tiles(series, 0, range(first - 1, first))]
            require(before and before[0] <= band * BAND, "part of a history is missing")

    def _tiles(self, series: int, band: int, blocks: range) -> Iterator[tuple[int, int, bytes]]:
        """Each tile's block, the number of tensors that the stream had then, and its numbers."""
        key = (self.stream, series, band)
        for block, blob in self.connection.execute(
            "SELECT block, data FROM tiles WHERE stream = ? AND series = ? AND band = ?"
            " AND block >= ? AND block < ? ORDER BY block",
            (*key, blocks.start, blocks.stop),
        ):
            payload = unseal(("tiles", *key, block), blob)
            yield block, int.from_bytes(payload[:4], "little"), payload[4:]

    def of_track(self, series: int, track: int) -> np.ndarray:
        return self.read(series, range(track, track + 1), range(self.count))[0]

    def last_ordinal(self, track: int) -> int | None:
        """The latest step with this tensor, looking back twice as far each time."""
        stop, reach = self.count, BLOCK
        while stop > 0:
            start = max(0, stop - reach)
            sizes = self.read(SIZE, range(track, track + 1), range(start, stop))[0]
            present = np.flatnonzero(~np.isnan(sizes))
            if present.size:
                return start + int(present[-1])
            stop, reach = start, 2 * reach
        return None
