"""Kept values. A step's arrays lie end to end, cut into chunks, and a layout says where each is."""

from __future__ import annotations

import math
import sqlite3
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate
from operator import attrgetter
from typing import Any, Dict, Iterable, Iterator, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from featscope._core import Piece, SnapshotData

from .codec import checksum, require, seal, unseal
from .documents import from_json, parse_piece, to_json, typed
from .schema import MAX_RANK

#: Small enough to stay in the processor's cache while SQLite copies it about.
_CHUNK = 256 << 10
_DTYPES = {
    dtype.str: dtype
    for dtype in (np.dtype(order + code) for order in "<>" for code in "?bBhHiIqQefdgFDG")
}

Key = Tuple[str, Optional[Piece]]
Arrays = Dict[Key, np.ndarray]


class ArrayPlace(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    start: int


def arrays_of(snapshots: Mapping[str, SnapshotData]) -> Arrays:
    arrays: Arrays = {}
    for name, snapshot in snapshots.items():
        if snapshot.parts or snapshot.iterations:
            for piece, data in snapshot.pieces():
                if data.values is not None:
                    arrays[name, piece] = data.values
        elif snapshot.values is not None:
            arrays[name, None] = snapshot.values
    return arrays


def on_host(arrays: Arrays) -> Arrays:
    """Download the values that an engine left on an accelerator until they were needed."""
    try:
        return dict(zip(arrays, map(np.asanyarray, arrays.values())))
    except (OSError, RuntimeError, MemoryError):
        # A device can fail for good, as after a bad label. The summaries are still worth keeping.
        return {key: array for key, array in arrays.items() if isinstance(array, np.ndarray)}


def _chunks(arrays: Sequence[np.ndarray], starts: Sequence[int]) -> Iterator[bytes | memoryview]:
    """Small arrays share a chunk, and a large one is cut without being copied."""
    first = 0
    while starts[first] < starts[-1]:
        stop = bisect_right(starts, starts[first] + _CHUNK) - 1
        if stop == first:
            raw = np.ascontiguousarray(arrays[first]).reshape(-1).view(np.uint8).data
            for start in range(0, len(raw), _CHUNK):
                yield raw[start : start + _CHUNK]
        elif starts[stop] > starts[first]:
            yield b"".join(map(np.ndarray.tobytes, arrays[first:stop]))
        first = max(stop, first + 1)


@lru_cache(maxsize=4)  # most steps have the same layout as the one before
def _encode_layout(*columns: tuple[Any, ...]) -> bytes:
    plain = [(*key, dtype.str, shape, start) for key, dtype, shape, start in zip(*columns)]
    return seal(("layouts",), to_json(plain))


@lru_cache(maxsize=4)
def _decode_layout(blob: bytes) -> dict[Key, ArrayPlace]:
    layout = {}
    for name, piece, dtype, shape, start in from_json(unseal(("layouts",), blob)):
        require(dtype in _DTYPES, "some values have an unknown dtype")
        require(len(shape) <= MAX_RANK, f"a shape has more than {MAX_RANK} dimensions")
        require(all(typed(size, int) >= 0 for size in [*shape, start]), "a size is negative")
        layout[typed(name, str), parse_piece(piece)] = ArrayPlace(
            _DTYPES[dtype], tuple(shape), start
        )
    return layout


def write_values(connection: sqlite3.Connection, stream: int, step: int, arrays: Arrays) -> None:
    delete_values(connection, stream, [step])
    arrays = on_host(arrays)
    if not arrays:
        return
    ids = list(map(id, arrays.values()))
    distinct = dict(zip(ids, arrays.values()))
    starts = [0, *accumulate(map(attrgetter("nbytes"), distinct.values()))]
    blob = _encode_layout(
        tuple(arrays),
        tuple(map(attrgetter("dtype"), arrays.values())),
        tuple(map(attrgetter("shape"), arrays.values())),
        tuple(map(dict(zip(distinct, starts)).get, ids)),
    )
    recent = "SELECT id FROM layouts WHERE id > (SELECT max(id) - 8 FROM layouts) AND data = ?"
    (layout,) = connection.execute(recent, (blob,)).fetchone() or (
        connection.execute("INSERT INTO layouts VALUES (NULL, ?)", (blob,)).lastrowid,
    )
    connection.execute("INSERT INTO kept VALUES (?, ?, ?)", (stream, step, layout))
    start = 0
    for chunk in _chunks(list(distinct.values()), starts):
        check = checksum(("chunks", stream, step, start, blob[:4].hex()), chunk)
        connection.execute(
            "INSERT INTO chunks VALUES (?, ?, ?, ?, ?)", (stream, step, start, check, chunk)
        )
        start += len(chunk)


def delete_values(connection: sqlite3.Connection, stream: int, steps: Iterable[int]) -> None:
    keys = [(stream, int(step)) for step in steps]
    if connection.executemany("DELETE FROM kept WHERE stream = ? AND step = ?", keys).rowcount > 0:
        connection.executemany("DELETE FROM chunks WHERE stream = ? AND step = ?", keys)
        connection.execute("DELETE FROM layouts WHERE id NOT IN (SELECT layout FROM kept)")


def _layout_blob(connection: sqlite3.Connection, layout: int) -> bytes:
    row = connection.execute("SELECT data FROM layouts WHERE id = ?", (layout,)).fetchone()
    require(row, "the layout of some values is missing")
    return row[0]


def kept_steps(connection: sqlite3.Connection, stream: int, name: str | None) -> list[int]:
    query = "SELECT step, layout FROM kept WHERE stream = ? ORDER BY step"
    rows = connection.execute(query, (stream,)).fetchall()
    query = "SELECT DISTINCT step FROM chunks WHERE stream = ?"
    listed = {(step,) for step, _ in rows}
    require(listed.issuperset(connection.execute(query, (stream,))), "a step is misnumbered")
    holding = {layout for _, layout in rows}
    if name is not None:
        holding = {
            layout
            for layout in holding
            if any(key[0] == name for key in _decode_layout(_layout_blob(connection, layout)))
        }
    steps = [step for step, layout in rows if layout in holding]
    require(set(map(type, steps)) <= {int}, "a step is misnumbered")
    return steps


def _layout_at(connection: sqlite3.Connection, stream: int, step: int) -> bytes | None:
    query = "SELECT layout FROM kept WHERE stream = ? AND step = ?"
    row = connection.execute(query, (stream, step)).fetchone() if 0 <= step < 2**63 else None
    return row and _layout_blob(connection, row[0])


def read_places(connection: sqlite3.Connection, stream: int, step: int) -> Mapping[Key, ArrayPlace]:
    blob = _layout_at(connection, stream, step)
    return {} if blob is None else _decode_layout(blob)


def read_values(
    connection: sqlite3.Connection, stream: int, step: int, key: Key, file_size: int
) -> np.ndarray | None:
    blob = _layout_at(connection, stream, step)
    place = None if blob is None else _decode_layout(blob).get(key)
    if blob is None or place is None:
        return None
    size = math.prod(place.shape) * place.dtype.itemsize
    require(place.start + size <= file_size, "it declares values that are larger than the file")
    raw = np.empty(size, np.uint8)
    filled = 0
    for start, check, chunk in connection.execute(
        "SELECT start, checksum, data FROM chunks WHERE stream = :stream AND step = :step"
        " AND start < :stop AND :start < :stop AND start >= (SELECT max(start) FROM chunks"
        " WHERE stream = :stream AND step = :step AND start <= :start) ORDER BY start",
        {"stream": stream, "step": step, "start": place.start, "stop": place.start + size},
    ):
        expected = checksum(("chunks", stream, step, start, blob[:4].hex()), chunk)
        require(check == expected, "a checksum in its values is wrong")
        skip = place.start + filled - start
        require(skip >= 0, "some values are missing")
        piece = np.frombuffer(chunk, np.uint8)[skip : skip + size - filled]
        raw[filled : filled + piece.size] = piece
        filled += piece.size
    require(filled == size, "some values are missing")
    return raw.view(place.dtype).reshape(place.shape)
