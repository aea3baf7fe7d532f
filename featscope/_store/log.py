"""Step records, end to end in one run of bytes, and the index of where each lies."""

from __future__ import annotations

import sqlite3
from typing import NamedTuple

from .codec import require, seal, unseal

#: SQLite can leave half a page empty for each row, so small rows are merged into one this long.
_WINDOW = 256 << 10
_FEW_ROWS = 4

_ENTRY = "SELECT step, ordinal, start, length FROM steps WHERE stream = ?"


class Entry(NamedTuple):
    step: int
    #: How many of the stream's steps were recorded before it.
    ordinal: int
    start: int
    length: int


def _entry(row: tuple[int, ...]) -> Entry:
    require(all(type(number) is int and number >= 0 for number in row), "a step is misnumbered")
    return Entry(*row)


def last_entry(connection: sqlite3.Connection, stream: int) -> Entry | None:
    row = connection.execute(f"{_ENTRY} ORDER BY step DESC LIMIT 1", (stream,)).fetchone()
    return row and _entry(row)


def entry_from(connection: sqlite3.Connection, stream: int, step: int) -> Entry | None:
    """The first recorded step that is not before `step`."""
    step = max(0, min(int(step), 2**63 - 1))
    query = f"{_ENTRY} AND step >= ? ORDER BY step LIMIT 1"
    row = connection.execute(query, (stream, step)).fetchone()
    return row and _entry(row)


def entries(connection: sqlite3.Connection, stream: int, ordinals: range) -> list[Entry]:
    query = f"{_ENTRY} AND ordinal >= ? AND ordinal < ? ORDER BY ordinal"
    rows = connection.execute(query, (stream, ordinals.start, ordinals.stop)).fetchall()
    require(len(rows) == len(ordinals), "some of its steps are missing")
    return [_entry(row) for row in rows]


def step_at(connection: sqlite3.Connection, stream: int, ordinal: int) -> int:
    query = "SELECT step FROM steps INDEXED BY steps_by_ordinal WHERE stream = ? AND ordinal = ?"
    row = connection.execute(query, (stream, ordinal)).fetchone()
    require(row and type(row[0]) is int, "some of its steps are missing")
    entry = entry_from(connection, stream, row[0])
    require(entry and entry[:2] == (row[0], ordinal), "a step is misnumbered")
    return row[0]


def all_steps(connection: sqlite3.Connection, stream: int) -> list[int]:
    query = "SELECT step FROM steps WHERE stream = ? ORDER BY step"
    steps = [step for (step,) in connection.execute(query, (stream,))]
    last = last_entry(connection, stream)
    require(len(steps) == (last.ordinal + 1 if last else 0), "some of its steps are missing")
    require(set(map(type, steps)) <= {int}, "a step is misnumbered")
    require(all(map(int.__lt__, steps, steps[1:])), "its steps are out of order")
    # These rows have no checksum, but the index holds a second copy of them.
    query = "SELECT count(*), total(step % 65521) FROM steps INDEXED BY steps_by_ordinal"
    copy = connection.execute(f"{query} WHERE stream = ?", (stream,)).fetchone()
    require(copy == (len(steps), sum(step % 65521 for step in steps)), "a step is misnumbered")
    return steps


def read_records(connection: sqlite3.Connection, stream: int, wanted: list[Entry]) -> list[bytes]:
    records = []
    start, data = 0, b""
    for entry in wanted:
        if not start <= entry.start < start + len(data):
            row = connection.execute(
                "SELECT start, data FROM log WHERE start <= ? ORDER BY start DESC LIMIT 1",
                (entry.start,),
            ).fetchone()
            require(row, "a step's summaries are missing")
            start, data = row
        blob = data[entry.start - start : entry.start - start + entry.length]
        require(len(blob) == entry.length, "a step's summaries are cut short")
        records.append(unseal(("steps", stream, entry.step, entry.ordinal), blob))
    return records


def append_record(
    connection: sqlite3.Connection, stream: int, step: int, record: bytes, last: Entry | None
) -> Entry:
    """Add a step after `last`, or replace `last`. Returns the new entry."""
    if last and step < last.step:
        raise ValueError(f"step {step} cannot be written after step {last.step}")
    query = "SELECT start, start + length(data) FROM log ORDER BY start DESC LIMIT 1"
    previous, end = connection.execute(query).fetchone() or (0, 0)
    ordinal = last.ordinal + (step > last.step) if last else 0
    if last and step == last.step and previous == last.start:
        end = previous
    elif previous // _WINDOW < end // _WINDOW:
        _merge_rows(connection, previous // _WINDOW * _WINDOW)
    blob = seal(("steps", stream, step, ordinal), record)
    entry = Entry(step, ordinal, end, len(blob))
    connection.execute("INSERT OR REPLACE INTO log VALUES (?, ?)", (end, blob))
    connection.execute("INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?, ?)", (stream, *entry))
    return entry


def _merge_rows(connection: sqlite3.Connection, start: int) -> None:
    (count,) = connection.execute("SELECT count(*) FROM log WHERE start >= ?", (start,)).fetchone()
    if count > _FEW_ROWS:
        query = "SELECT start, data FROM log WHERE start >= ? ORDER BY start"
        starts, blobs = zip(*connection.execute(query, (start,)))
        connection.execute("DELETE FROM log WHERE start >= ?", (start,))
        connection.execute("INSERT INTO log VALUES (?, ?)", (starts[0], b"".join(blobs)))
