"""A recording file: making it, adding to it, ending it and copying it."""

from __future__ import annotations

import atexit
import sqlite3
import weakref
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Iterable, Mapping

from .._model import Failure, FeatscopeError, Finding, Graph, SnapshotData
from . import opening, paths
from .database import Database, open_databases
from .documents import Tracks, as_row, put_document
from .marker import Marker, clear_marker, create_marker
from .reading import Latest, StoreReader
from .summaries import write_summaries
from .temporary import new_temporary_file
from .values import arrays_of, delete_values, write_values

#: Tiles, roll-ups and indexes take about this many bytes for a tensor at a step.
_INDEX_BYTES = 50

_unfinished: weakref.WeakSet[Store] = weakref.WeakSet()


class Store(StoreReader):
    """Safe to use from any thread. In a forked child it reads, and ignores writes."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._marker: Marker | None = None
        self._temporary = False
        self._stream_ids: dict[str, int] = {}
        self._written_tracks: dict[str, Tracks] = {}
        #: About how much of the file this process has filled with summaries.
        self.summary_bytes = 0

    @classmethod
    def create(
        cls, path: Path | None, *, overwrite: bool = False, meta: Mapping[str, Any]
    ) -> Store:
        """Start a recording at `path`, or with None in a temporary file."""
        target = new_temporary_file() if path is None else paths.resolve(path)
        try:
            if path is None:
                _initialise(target, meta)
            else:
                _check_replaceable(target, overwrite)
                with paths.replacing(target) as draft:
                    _initialise(draft, meta)
                    paths.journal_of(target).unlink(missing_ok=True)
            marker = Marker(target)
            connection = opening.connect_writer(target, disposable=path is None)
        except (sqlite3.Error, OSError) as error:
            if path is None:
                paths.remove(target)
            raise paths.cannot_write(target, error) from error
        store = cls(Database(target, connection, writable=True))
        store._marker, store._temporary = marker, path is None
        if path is None:
            store._database.remove_when_done(target)
        _unfinished.add(store)
        return store

    @classmethod
    def open(cls, path: Path) -> Store:
        """Read a recording, which another process may still be writing."""
        path = paths.resolve(path)
        opening.check_header(path, _read_header(path))
        try:
            store = cls(Database(path, opening.connect(path, "mode=ro"), writable=False))
        except sqlite3.Error as error:
            raise FeatscopeError(f"Cannot read {paths.show(path)}: {error}.") from error
        with store._database.reading() as connection:
            opening.check_contents(path, connection)
            ended = store.ended
            store.meta, store.notes(), store.findings(), store.failure()
            for stream in store.streams():
                store.recorded(stream), store.skipped(stream)
                store.snapshots(stream, store.last_step(stream) or 0)
        if ended:
            store._database.freeze()
        return store

    # Writing

    def _put(self, key: str, value: Any) -> None:
        if not self._database.inherited:
            with self._database.writing() as connection:
                put_document(connection, key, value)

    def add_stream(self, stream: str) -> None:
        with self._database.lock:
            if stream in self._stream_ids or self._database.inherited:
                return
            stream_id = len(self._stream_ids)
            with self._database.writing() as connection:
                put_document(connection, "streams", [*self._stream_ids, stream])
                put_document(connection, f"graph/{stream_id}", [])
                put_document(connection, f"tracks/{stream_id}", [[], []])
                put_document(connection, f"skipped/{stream_id}", {})
            self._stream_ids[stream] = stream_id
            self._database.hurry()  # a crash in its first step is reported by the stream's name

    def set_graph(self, stream: str, graph: Graph) -> None:
        self._put(f"graph/{self._stream_ids.get(stream)}", [as_row(tensor) for tensor in graph])

    def set_skipped(self, stream: str, reasons: Mapping[str, str]) -> None:
        self._put(f"skipped/{self._stream_ids.get(stream)}", dict(reasons))

    def add_note(self, text: str) -> None:
        with self._database.lock:
            self._put("notes", [*self.notes(), text])

    def add_finding(self, finding: Finding) -> None:
        with self._database.lock:
            self._put("findings", [as_row(each) for each in [*self.findings(), finding]])

    def set_failure(self, failure: Failure) -> None:
        self._put("failure", as_row(failure))

    def begin_step(self, stream: str, step: int) -> None:
        """Mark a step as running. It takes no transaction, so every step can afford it."""
        with self._database.lock:
            if self._marker and self._database.writable:
                self._marker.begin(self._stream_ids[stream], step)

    def end_step(self, stream: str) -> None:
        with self._database.lock:
            if self._marker and self._database.writable:
                self._marker.end(self._stream_ids[stream])

    def write_step(
        self, stream: str, step: int, snapshots: Mapping[str, SnapshotData], *, keep: bool
    ) -> None:
        """Add a step, or replace the latest. The store holds on to the arrays of `snapshots`."""
        if self._database.inherited:
            return
        stream_id = self._stream_ids[stream]
        arrays = arrays_of(snapshots)
        size = 300 * len(snapshots) + (sum(each.nbytes for each in arrays.values()) if keep else 0)
        with self._database.lock:
            # Taken out until the write is whole, so that an interrupted one cannot leave it wrong.
            tracks = self._written_tracks.pop(stream, None)
            if tracks is None:
                names, dtypes, ids = self._tracks(stream_id)
                tracks = Tracks(list(names), list(dtypes), dict(ids))
            with self._database.writing(size) as connection:
                written = write_summaries(connection, stream_id, int(step), snapshots, tracks)
                write_values(connection, stream_id, int(step), arrays if keep else {})
            self._written_tracks[stream] = tracks
            if keep:
                self._latest.pop(stream, None)
            else:
                self._latest[stream] = Latest(int(step), arrays)
            self.summary_bytes += written + _INDEX_BYTES * len(snapshots)

    def drop_values(self, stream: str, steps: Iterable[int]) -> None:
        """Let go of these steps' values. Later ones reuse their place in the file."""
        if self._database.inherited:
            return
        on_disk = set(steps)
        with self._database.lock:
            if stream in self._latest and self._latest[stream].step in on_disk:
                on_disk.remove(self._latest.pop(stream).step)
                self._database.changes += 1
            if on_disk:
                with self._database.writing() as connection:
                    delete_values(connection, self._stream_ids[stream], on_disk)

    def _write_latest(self, connection: sqlite3.Connection) -> None:
        for stream, (step, arrays) in self._latest.items():
            write_values(connection, self._stream_ids[stream], step, arrays)

    def keep_latest(self) -> None:
        """Write the values that are only in memory."""
        with self._database.lock:
            if self._latest and self._database.writable:
                with self._database.writing() as connection:
                    self._write_latest(connection)
                self._database.flush()
                self._latest.clear()

    def finish(self) -> None:
        """End the recording, and leave one plain file. After a disk error it only lets go."""
        database = self._database
        with database.lock:
            if not database.writable:
                return
            try:
                if not database.fault_raised:
                    self.keep_latest()
                    with database.writing() as connection:
                        _mark_ended(connection, shrink=not self._temporary)
                    database.flush()
            finally:
                with suppress(FeatscopeError):
                    database.flush()
                database.freeze()
                if database.fault:
                    self._forget_lost_steps()
                if self._marker:
                    if database.fault:
                        self._marker.end_all()  # the recording stopped, and nothing crashed
                    self._marker.close()
                self._marker = None
                self._written_tracks.clear()
                _unfinished.discard(self)

    def _forget_lost_steps(self) -> None:
        """Values in memory are of no use once their step's summaries have been rolled back."""
        with suppress(FeatscopeError):
            for stream, latest in list(self._latest.items()):
                if stream not in self.streams() or self.last_step(stream) != latest.step:
                    del self._latest[stream]

    def save(self, path: Path) -> None:
        """Copy the recording as it stands, with the values that are only in memory."""
        path = paths.resolve(path)
        database = self._database
        with database.lock:
            database.flush()
            if database.is_at(path):
                self.keep_latest()
                return
            with paths.replacing(path) as draft:
                try:
                    with closing(opening.connect_writer(draft, disposable=True)) as copy:
                        with database.reading() as connection:
                            _back_up(connection, copy, path)
                        if self._stream_ids:  # a copy of another process's run stays as it was
                            copy.execute("BEGIN")
                            self._write_latest(copy)
                            _mark_ended(copy, shrink=True)
                            copy.commit()
                except sqlite3.Error as error:
                    raise paths.cannot_write(path, error) from error
                paths.journal_of(path).unlink(missing_ok=True)


def _read_header(path: Path) -> bytes:
    """Closing a file drops this process's locks on it, so no connection here may hold one."""
    with ExitStack() as held:
        for database in open_databases():
            if database.is_at(path):
                held.enter_context(database.lock)
                database.flush()
        return opening.read_header(path)


def _check_replaceable(path: Path, overwrite: bool) -> None:
    paths.prepare_folder(path)
    if not path.exists():
        return
    if not opening.is_recording(_read_header(path)):
        raise FeatscopeError(
            f"{paths.show(path)} already exists and is not a featscope recording, so even "
            "overwrite=True leaves it alone. Choose another path, or remove the file."
        )
    if not overwrite:
        raise FeatscopeError(
            f"{paths.show(path)} already exists. Choose another path, or replace that recording "
            "with overwrite=True (--overwrite)."
        )


def _initialise(path: Path, meta: Mapping[str, Any]) -> None:
    with closing(opening.connect_writer(path, disposable=True)) as connection:
        opening.create_tables(connection)
        create_marker(connection)
        put_document(connection, "meta", dict(meta))
        put_document(connection, "ended", False)
        put_document(connection, "failure", None)
        for key in ("streams", "notes", "findings"):
            put_document(connection, key, [])
        connection.commit()


def _mark_ended(connection: sqlite3.Connection, *, shrink: bool) -> None:
    put_document(connection, "ended", True)
    clear_marker(connection)
    if shrink:
        # Each call hands back one page at least; how many depends on the version of Python.
        while connection.execute("PRAGMA freelist_count").fetchone()[0]:
            connection.execute("PRAGMA incremental_vacuum").fetchall()


def _back_up(source: sqlite3.Connection, copy: sqlite3.Connection, path: Path) -> None:
    try:
        source.backup(copy)
    except sqlite3.OperationalError as error:  # the copy's disk, and no damage to the source
        raise paths.cannot_write(path, error) from error


@atexit.register
def _finish_all() -> None:
    for store in list(_unfinished):
        if not store._temporary:
            with suppress(FeatscopeError):
                store.finish()
    for database in open_databases():
        database.discard()
