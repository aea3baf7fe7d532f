"""The summaries of one step as one record."""

from __future__ import annotations

import struct
from functools import lru_cache
from itertools import islice
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from featscope._core import BINS, Lod, SnapshotData, Summary

from .codec import (
    Damaged,
    join_sections,
    pack_counts,
    pack_floats,
    require,
    split_sections,
    unpack_counts,
    unpack_floats,
)
from .documents import from_json, to_json, typed
from .schema import MAX_NESTING, MAX_RANK

_HEAD = struct.Struct("<III")  # tensors, summaries with their parts and iterations, outline length


class RowOutline(NamedTuple):
    """All of a snapshot but its numbers."""

    dtype: int
    shape: tuple[int, ...]
    lod: Lod | None
    parts: range
    iterations: range


def encode_record(
    tracks: Sequence[int], snapshots: Sequence[SnapshotData], dtype_id: Callable[[str], int]
) -> bytes:
    rows = list(snapshots)
    for row in rows:  # parts and iterations join the end of the list as they are met
        if row.parts or row.iterations:
            rows += row.parts + row.iterations
    summaries, lods, _, parts, iterations, samples = _columns(rows, SnapshotData)
    shapes, dtypes, *numbers, bins, minus_infs, bulks = _columns(summaries, Summary)
    extras = []
    if any(minus_infs) or any(bulks) or samples.count(None) < len(rows):
        found = enumerate(zip(minus_infs, bulks, samples))
        extras = [(index, *extra) for index, extra in found if extra != _Extra()]
    outline_length, outline = _encode_outline(
        (dtypes, shapes, lods, tuple(map(len, parts)), tuple(map(len, iterations))),
        tuple((name, dtype_id(name)) for name in sorted(set(dtypes))),
    )

    floats = np.array(numbers[:4], np.float64)
    counts = np.array(bins, np.int64).reshape(-1, BINS)
    tallies = np.zeros((5, len(rows)), np.int64)
    tallies[:3] = numbers[4:]
    tallies[3] = counts.sum(axis=1) + tallies[1] + tallies[2]
    tallies[4, : len(tracks)] = tracks
    return join_sections(
        [
            _HEAD.pack(len(tracks), len(rows), outline_length) + pack_counts(tallies),
            pack_floats(floats[:2]),
            pack_floats(floats[2:]),
            outline,
            join_sections([to_json(extras) if extras else b"", pack_counts(counts)]),
        ]
    )


def _columns(rows: Sequence[Any], kind: Any) -> list[Any]:
    return list(zip(*rows)) or [()] * len(kind._fields)


@lru_cache(maxsize=4)  # most steps have the same shapes as the one before
def _encode_outline(
    columns: tuple[Sequence[Any], ...], dtypes: tuple[tuple[str, int], ...]
) -> tuple[int, bytes]:
    dtype_ids = dict(dtypes)
    lods: dict[Lod | None, int] = {None: 0}
    numbers: list[int] = []
    for dtype, shape, lod, parts, iterations in zip(*columns):
        numbers += (dtype_ids[dtype], parts, iterations, len(shape))
        numbers += [2 * size if size >= 0 else -2 * size - 1 for size in map(int, shape)]
        is_new = lod not in lods
        numbers.append(lods.setdefault(lod, len(lods)))
        if is_new and lod is not None:
            numbers.append(len(lod))
            for level in lod:
                numbers += (len(level), *level)
    return len(numbers), pack_counts(np.array(numbers, np.int64))


@lru_cache(maxsize=4)
def _decode_outline(blob: bytes, length: int, tensors: int, rows: int) -> list[RowOutline]:
    numbers = iter(unpack_counts(blob, length).tolist())

    def take(count: int) -> tuple[int, ...]:
        taken = tuple(islice(numbers, min(count, length + 1)))
        require(len(taken) == count, "a record's shapes are cut short")
        return taken

    lods: list[Lod | None] = [None]
    depths = [0] * tensors
    outlines = []
    for depth in depths:
        dtype, parts, iterations, rank = take(4)
        start = len(depths)
        require(rank <= MAX_RANK, f"a shape has more than {MAX_RANK} dimensions")
        require(start + parts + iterations <= rows, "a record declares more parts than it has")
        require(depth < MAX_NESTING, "a record's parts are nested too deeply")
        depths += [depth + 1] * (parts + iterations)
        shape = tuple(-(size + 1) // 2 if size % 2 else size // 2 for size in take(rank))
        (lod,) = take(1)
        if lod == len(lods):
            lods.append(tuple(take(*take(1)) for _ in range(*take(1))))
        require(lod < len(lods), "a record names unknown sequence lengths")
        middle = start + parts
        outlines.append(
            RowOutline(dtype, shape, lods[lod], range(start, middle), range(middle, len(depths)))
        )
    require(len(outlines) == rows, "a record has summaries to spare")
    return outlines


class _Extra(NamedTuple):
    """What few rows have."""

    minus_infs: int = 0
    bulk: tuple[float, float] | None = None
    samples: tuple[int, ...] | None = None


def _parse_extra(entry: Any) -> tuple[int, _Extra]:
    row, minus_infs, bulk, samples = entry
    if bulk is not None:
        bulk = typed(bulk[0], float), typed(bulk[1], float)
    if samples is not None:
        samples = tuple(typed(sample, int) for sample in samples)
        require(min(samples, default=0) >= 0, "a sample is misnumbered")
    return typed(row, int), _Extra(typed(minus_infs, int), bulk, samples)


class Record:
    """A decoded step. Shapes and histograms wait until they are asked for."""

    def __init__(self, blob: bytes, track_count: int) -> None:
        head, extremes, moments, self._outline, self._last = split_sections(blob, 5)
        require(len(head) >= _HEAD.size, "a record is cut short")
        tensors, rows, self._outline_length = _HEAD.unpack_from(head)
        require(tensors <= rows, "a record declares more tensors than it has")
        self._tallies = unpack_counts(head[_HEAD.size :], 5 * rows).reshape(5, rows)
        self._floats = np.concatenate(
            [unpack_floats(extremes, 2 * rows), unpack_floats(moments, 2 * rows)]
        ).reshape(4, rows)
        self.tracks = self._tallies[4, :tensors]
        require(not tensors or self.tracks.max() < track_count, "a record names an unknown tensor")

    def series(self) -> np.ndarray:
        """A row for each of SERIES, and a column for each of `tracks`."""
        return np.concatenate([self._floats, self._tallies[:4]])[:, : len(self.tracks)]

    def snapshots(self, names: Sequence[str], dtypes: Sequence[str], version: int) -> Snapshots:
        rows = self._floats.shape[1]
        outlines = _decode_outline(self._outline, self._outline_length, len(self.tracks), rows)
        if any(outline.dtype >= len(dtypes) for outline in outlines):
            raise Damaged("a record names an unknown dtype")
        text, bins = split_sections(self._last, 2) if version > 1 else (b"", self._last)
        extras = dict(map(_parse_extra, from_json(text or b"[]")))
        counts = unpack_counts(bins, rows * BINS).reshape(rows, BINS)

        def build(row: int) -> SnapshotData:
            dtype, shape, lod, parts, iterations = outlines[row]
            low, high, mean, std = self._floats[:, row].tolist()
            zeros, nans, infs = self._tallies[:3, row].tolist()
            minus_infs, bulk, samples = extras.get(row, _Extra())
            summary = Summary(
                shape, dtypes[dtype], low, high, mean, std, zeros, nans, infs, counts[row].copy(),
                minus_infs, bulk,
            )  # fmt: skip
            pieces = tuple(map(build, parts)), tuple(map(build, iterations))
            return SnapshotData(summary, lod, None, *pieces, samples)

        return Snapshots(_rows_by_name(self.tracks.tolist(), names), build)


def _rows_by_name(tracks: list[int], names: Sequence[str]) -> dict[str, int]:
    return dict(zip(map(names.__getitem__, tracks), range(len(tracks))))


class Snapshots(Mapping[str, SnapshotData]):
    """One step's snapshots by name, each built when it is asked for."""

    def __init__(self, rows: dict[str, int], build: Callable[[int], SnapshotData]) -> None:
        self._rows = rows
        self._build = build

    def __getitem__(self, name: str) -> SnapshotData:
        return self._build(self._rows[name])

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)
