"""The values that a report carries. They are exact; what gives way is how many there are."""

from __future__ import annotations

from math import ceil, prod
from typing import Iterator, NamedTuple, Sequence

import numpy as np

from .._model import Piece, SnapshotData
from .._model.samples import count_rows
from .._recording import Origin
from .._tiles import Layout, cut
from . import details
from .archive import Archive, piece_key, pieces
from .listing import Listing
from .pixels import Stack

#: A tensor is not cut below this many bytes, so that small ones stay whole.
_SMALL = 32_768
#: A channel up to this many bytes is not cut: the top of a picture would be of little use.
_WHOLE_TILE = 2_000_000
#: Base64 makes four characters of three bytes. Compression is not counted on.
_GROWTH = 4 / 3
#: For an array's key and header, and for its arrangements in the step's summaries.
_OVERHEAD = 600
_PICTURE = 3 * 360 * 360


class Item(NamedTuple):
    """An array in the recording."""

    origin: Origin
    step: int
    piece: Piece
    data: SnapshotData
    shape: tuple[int, ...]
    itemsize: int
    layout: Layout

    @property
    def is_picture(self) -> bool:
        return self.origin.tensor.kind == "input" and details.is_picture(self.layout, self.shape)


class Portion(NamedTuple):
    """How much of each array to take."""

    samples: int
    #: Of its channels, or of its rows where it has no channels.
    share: float

    def shape(self, item: Item) -> tuple[int, ...]:
        shape = list(item.shape)
        if prod(shape) * item.itemsize <= _SMALL:
            return item.shape
        batched = item.origin.tensor.batch_axis == 0
        if batched:
            rows = count_rows(self.samples, item.data.summary.shape[0], item.data.lod)
            shape[0] = min(shape[0], max(rows, 1))
        roles = item.layout.roles
        axes = [roles.index(role) for role in "CDHW" if role in roles]
        if "C" in roles and prod(shape) * item.itemsize <= _WHOLE_TILE * shape[axes[0]]:
            axes = [axis for axis in axes if roles[axis] in "CD"]
        long = [axis for axis in axes if shape[axis] > 1]
        if long and not item.is_picture:
            share = max(self.share, _SMALL / (prod(shape) * item.itemsize))
            shape[long[0]] = ceil(shape[long[0]] * min(share, 1))
        return tuple(shape)

    def cost(self, items: Sequence[Item]) -> float:
        """At most this many characters of the page."""
        total = 0
        for item in items:
            shape = self.shape(item)
            total += prod(shape) * item.itemsize + _OVERHEAD
            if item.is_picture:
                total += shape[0] * min(_PICTURE, 3 * prod(shape[1:]))
        return total * _GROWTH


def items_at(listing: Listing, stream: str, step: int) -> Iterator[Item]:
    reader = listing.reader
    snapshots, graph = reader.store.snapshots(stream, step), reader.store.graph(stream)
    for name in filter(snapshots.__contains__, listing.names[stream]):
        origin = Origin(reader, stream, graph[name])
        for piece, data in pieces(snapshots[name]):
            values = _read(origin, step, piece)
            if values is not None:
                layout = details.layout_of(origin, data)
                yield Item(origin, step, piece, data, values.shape, values.itemsize, layout)


def _read(origin: Origin, step: int, piece: Piece) -> np.ndarray | None:
    values = origin.reader.store.values(origin.stream, step, origin.tensor.name, piece)
    if values is not None and values.dtype.kind == "c":
        with np.errstate(over="ignore"):
            return np.asarray(np.abs(values))
    # JavaScript has no array of these.
    return values.astype(np.float32) if values is not None and values.dtype == "f2" else values


def largest_portion(items: Sequence[Item], room: float) -> Portion:
    """Whole samples in up to half of `room`, which leaves some for other steps, or part of one."""
    samples = max((item.shape[0] for item in items if item.shape), default=1)
    while samples > 1 and Portion(samples, 1).cost(items) > room / 2:
        samples //= 2
    portion = Portion(max(samples, 1), 1)
    while portion.cost(items) > room and portion.share > 1e-4:
        portion = portion._replace(share=portion.share * 0.85)
    return portion


def put_values(archive: Archive, item: Item, portion: Portion) -> tuple[int, ...] | None:
    """Returns the shape that went in, or None if a live run has let go of the values."""
    values = _read(item.origin, item.step, item.piece)
    if values is None or values.shape != item.shape:
        return None
    values = np.asarray(values[tuple(slice(length) for length in portion.shape(item))])
    place = item.step, piece_key(item.piece), item.origin.name
    archive.put({"values": values}, "values", *place)
    for sample in range(len(values) if item.is_picture else 0):
        picture = Stack(cut(values, item.layout, sample).data).picture()
        archive.put(picture, "picture", sample, *place)
    return values.shape
