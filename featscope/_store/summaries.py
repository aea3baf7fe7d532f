"""Writing a step's summaries: its record, and the tiles and roll-ups that it completes."""

from __future__ import annotations

import sqlite3
from itertools import filterfalse
from typing import Mapping

import numpy as np

from featscope._core import FeatscopeError, SnapshotData

from . import log
from .documents import Tracks, put_document
from .overview import write_rollups
from .records import encode_record
from .schema import MAX_TRACKS
from .series import BLOCK, read_logged, write_tiles


def write_summaries(
    connection: sqlite3.Connection,
    stream: int,
    step: int,
    snapshots: Mapping[str, SnapshotData],
    tracks: Tracks,
) -> int:
    """Returns the record's length. New names and dtypes are added to `tracks`."""
    names, dtypes, ids = tracks
    known = len(names), len(dtypes)

    def dtype_id(dtype: str) -> int:
        if dtype not in dtypes:
            dtypes.append(dtype)
        return dtypes.index(dtype)

    for name in filterfalse(ids.__contains__, snapshots):
        ids[name] = len(names)
        names.append(name)
    if len(names) > MAX_TRACKS:
        raise FeatscopeError(
            f"A stream can record {MAX_TRACKS:,} tensors, and this one has {len(names):,}. "
            "Choose fewer with select=."
        )
    record = encode_record([ids[name] for name in snapshots], list(snapshots.values()), dtype_id)
    if (len(names), len(dtypes)) != known:
        put_document(connection, f"tracks/{stream}", [names, dtypes])
    last = log.last_entry(connection, stream)
    ordinal = log.append_record(connection, stream, step, record, last).ordinal
    if last and ordinal > last.ordinal and ordinal % BLOCK == 0:
        block = range(ordinal - BLOCK, ordinal)
        table = np.ascontiguousarray(read_logged(connection, stream, block, len(names)))
        write_tiles(connection, stream, block.start // BLOCK, table)
        write_rollups(connection, stream, block.start // BLOCK, table)
    return len(record)
