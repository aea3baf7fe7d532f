"""One tensor in words: where it comes from, its summary, and the ways to arrange its values."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Callable, Container, Iterable

import numpy as np

from .._model import Lod, Piece, SnapshotData, Summary
from .._model.samples import count_samples
from .._recording import Origin
from .._summary import histogram_edges
from .._tiles import Layout, cut, guess_layout, layout_names, parse_layout
from .wire import number

_MOST_LINKS = 64
_MOST_LENGTHS = 16
_COLOUR_COUNTS = (1, 3, 4)


def about(origin: Origin, recorded: Container[str]) -> dict[str, Any]:
    reader, stream, tensor = origin
    graph, prefix = reader.store.graph(stream), reader.prefix(stream)
    # A gradient has the place of the tensor that it belongs to.
    forward = graph.get(tensor.gradient_of or "") or tensor

    def links(names: Iterable[str]) -> list[dict[str, Any]]:
        kept = list(dict.fromkeys(names))[:_MOST_LINKS]
        return [{"name": prefix + name, "recorded": name in recorded} for name in kept]

    def users(name: str) -> list[str]:
        return [user for user in graph.consumers(name) if graph[user].kind != "gradient"]

    # Where a neighbour was not recorded, the nearest ones that were keep the trail going.
    onward = dict.fromkeys(users(forward.name))
    waiting = [name for name in onward if name not in recorded]
    while waiting:
        new = [user for user in users(waiting.pop()) if user not in onward]
        onward.update(dict.fromkeys(new))
        waiting += [user for user in new if user not in recorded]
    beyond = [name for name in onward if name in recorded]
    return {
        "name": origin.name,
        "op": forward.op,
        "source": forward.source,
        "code": forward.code,
        "inputs": links([*forward.inputs, *graph.nearest_inputs(forward.name, recorded)]),
        "consumers": links([*users(forward.name), *beyond]),
    }


def piece_of(whole: SnapshotData, piece: Piece) -> tuple[Piece, SnapshotData]:
    """That device's part or that loop pass, or the snapshot itself if there is no such piece."""
    if piece is None:
        return None, whole
    kind, index = piece
    pieces = whole.parts if kind == "part" else whole.iterations[:-1]
    return (piece, pieces[index]) if index < len(pieces) else (None, whole)


def describe(
    origin: Origin,
    step: int,
    whole: SnapshotData,
    piece: Piece,
    kept: tuple[int, ...] | None,
    summary_of: Callable[[str], Summary | None],
) -> dict[str, Any]:
    """`kept` is the shape of the values at hand. `summary_of` looks up others at the same step."""
    piece, data = piece_of(whole, piece)
    summary = data.summary
    layout = layout_of(origin, data) if kept is not None else None
    batched = origin.tensor.batch_axis == 0
    covers = kept and layout and _is_map(layout) and _has_whole_tiles(summary.shape, kept, layout)
    return {
        "step": step,
        "piece": piece,
        "summary": _summary(summary),
        "parts": len(whole.parts),
        "iterations": len(whole.iterations),
        "lod": data.lod and _lengths(data.lod[0]),
        "arrangements": [] if layout is None else _arrangements(kept, layout.name, data.lod),
        "partial": _partial(data, kept, layout, batched) if kept and layout else None,
        "image": _image(origin, summary_of) if covers else None,
    }


def layout_of(origin: Origin, data: SnapshotData) -> Layout:
    graph = origin.reader.store.graph(origin.stream)
    return guess_layout(data.summary.shape, origin.tensor, graph, lod=data.lod)


def _summary(summary: Summary) -> dict[str, Any]:
    edges = histogram_edges(summary)
    return {
        **summary._asdict(),
        **{stat: number(getattr(summary, stat)) for stat in ("min", "max", "mean", "std")},
        "size": summary.size,
        "counts": summary.counts.astype(np.float64),
        "range": [number(edges[0]), number(edges[-1])],
    }


def _lengths(lengths: tuple[int, ...]) -> str:
    return ", ".join(map(str, lengths[:_MOST_LENGTHS])) + ", …" * (len(lengths) > _MOST_LENGTHS)


@lru_cache(maxsize=256)
def _arrangements(shape: tuple[int, ...], guess: str, lod: Lod | None) -> list[dict[str, Any]]:
    blank = np.broadcast_to(np.uint8(0), shape)
    arrangements = []
    for name in dict.fromkeys([guess, *layout_names(len(shape))]):
        layout = parse_layout(name, shape)
        tiles = cut(blank, layout, lod=lod)
        arrangements.append(
            {
                "layout": name,
                "view": tiles.view,
                "shape": shape,
                "roles": layout.roles,
                "order": tiles.roles,
                "sizes": tiles.data.shape,
                "words": [layout.tile, layout.slice, tiles.row, tiles.column],
                "samples": tiles.samples,
                "boundaries": tiles.boundaries,
            }
        )
    return arrangements


def _partial(
    data: SnapshotData, kept: tuple[int, ...], layout: Layout, batched: bool
) -> str | None:
    words = dict(zip("NCDHW", ("sample", layout.tile, layout.slice, layout.row, layout.column)))
    cuts = []
    for axis, (some, all_) in enumerate(zip(kept, data.summary.shape)):
        if some == all_:
            continue
        word = words[layout.roles[axis]]
        unit = {"query": "queries", "index": "values"}.get(word, f"{word}s")
        if axis == 0 and batched:
            some, all_ = (count_samples(rows, all_, data.lod) for rows in (some, all_))
            unit = "sequences" if data.lod else "samples"
        cuts.append(f"{some:,} of {all_:,} {unit}")
    return f"first {' and '.join(cuts)}" if cuts else None


def _is_map(layout: Layout) -> bool:
    return layout.tile == "channel" and set(layout.roles) == set("NCHW")


def _has_whole_tiles(shape: tuple[int, ...], kept: tuple[int, ...], layout: Layout) -> bool:
    return all(some == all_ for some, all_, role in zip(kept, shape, layout.roles) if role in "HW")


def is_picture(layout: Layout, shape: tuple[int, ...]) -> bool:
    return _is_map(layout) and shape[layout.roles.index("C")] in _COLOUR_COUNTS and all(shape)


def _image(origin: Origin, summary_of: Callable[[str], Summary | None]) -> str | None:
    """The largest picture among the inputs that the tensor depends on."""
    reader, stream, tensor = origin
    graph = reader.store.graph(stream)
    inputs = [other.name for other in graph if other.kind == "input"]
    forward = tensor.gradient_of if tensor.gradient_of in graph else None
    sizes = {}
    for name in graph.nearest_inputs(forward or tensor.name, set(inputs)) or inputs:
        summary = summary_of(name)
        if summary is None or summary.size <= 0:
            continue
        if is_picture(guess_layout(summary.shape, graph[name], graph), summary.shape):
            sizes[name] = summary.size
    return reader.prefix(stream) + max(sizes, key=sizes.__getitem__) if sizes else None
