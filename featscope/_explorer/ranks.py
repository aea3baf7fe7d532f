"""A recording, together with the files that the other processes of its run write beside it."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Hashable, Mapping, Sequence

from .._model import FeatscopeError
from .._recording import Reader
from .._store import Store, rank_path
from .queries import KINDS, Queries

_MOST_RANKS = 4096


class Ranks:
    """Sends each query to the file of its rank. A rank of None is the recording's own."""

    def __init__(self, reader: Reader, select: Sequence[str] = ()) -> None:
        self.own = Queries(reader, select)
        self._select = select
        self._rank, self._count = rank_of(reader)
        self._opened = {self._rank: self.own}

    def revision(self) -> Hashable:
        return tuple(queries.reader.store.revision() for queries in self._opened.values())

    @property
    def ended(self) -> bool:
        return all(queries.reader.store.ended for queries in self._opened.values())

    def answer(self, kind: str, query: Mapping[str, Any]) -> Any:
        arguments = dict(query)
        queries = self._of(arguments.pop("rank", None))
        if kind == "outline":
            queries.listing.update()
            return queries.listing.outline()
        if kind == "status":
            queries.listing.update()
            return {**queries.listing.status(), "rank": self._rank, "ranks": list(self._paths())}
        if kind not in KINDS:
            raise FeatscopeError(f"The explorer has no query called {kind!r}. Reload the page.")
        return getattr(queries, kind)(**arguments)

    def _paths(self) -> dict[int, Path]:
        """The ranks whose files exist."""
        path = self.own.reader.store.path
        head, mark, tail = path.name.rpartition(f".rank{self._rank}")
        if self._rank and not mark:
            return {self._rank: path}
        first = path.with_name(head + tail) if self._rank else path
        paths = {rank: rank_path(first, rank) for rank in range(min(self._count, _MOST_RANKS))}
        return {rank: at for rank, at in paths.items() if rank == self._rank or at.is_file()}

    def _of(self, rank: int | None) -> Queries:
        if rank is None:
            return self.own
        if rank not in self._opened:
            path = self._paths().get(rank)
            if path is None:
                raise FeatscopeError(f"The file of rank {rank} is not beside this recording.")
            reader = Reader(Store.open(path), only=self.own.reader.only)
            # One other rank at a time, because each holds the values that were on screen.
            self._opened = {self._rank: self.own, rank: Queries(reader, self._select)}
        return self._opened[rank]


def rank_of(reader: Reader) -> tuple[int, int]:
    """Which process of the run wrote it, and how many there were."""
    meta = reader.store.meta
    rank, count = meta.get("rank"), meta.get("ranks")
    return (rank, count) if isinstance(rank, int) and isinstance(count, int) else (0, 1)
