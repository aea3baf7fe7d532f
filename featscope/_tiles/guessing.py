"""Which layout a tensor has, from its shape and its place in the graph."""

from __future__ import annotations

from collections import deque
from typing import Iterator, Sequence

from .._analysis.lineage import users
from .._model import Graph, Lod, Tensor, op_family
from .layouts import Layout, layout_names, parse_layout

_FORMATS = ("NCL", "NLC", "NCHW", "NHWC", "NCDHW", "NDHWC")
_COLOUR_COUNTS = (1, 3, 4)
#: Ops after which an axis no longer means what it meant before.
_RESHAPING = ("reshape", "flatten", "matmul", "bmm", "einsum", "unfold")
#: Ops that attention puts between the product of queries and keys and its weights.
_AROUND_SOFTMAX = (
    *("scale", "add", "subtract", "multiply", "divide"),
    *("cast", "where", "masked_fill", "dropout", "softmax"),
)
#: How many tensors a walk looks at, so that guessing stays quick in a graph of any size.
_REACH = 48


def guess_layout(
    shape: Sequence[int],
    tensor: Tensor | None = None,
    graph: Graph | None = None,
    *,
    lod: Lod | None = None,
    override: str | None = None,
) -> Layout:
    """The layout for values of this shape. `tensor` is None for a plain array."""
    if override is not None:
        return parse_layout(override, shape)
    return parse_layout(_name(tuple(shape), tensor, graph or Graph(), lod), shape)


def _name(shape: tuple[int, ...], tensor: Tensor | None, graph: Graph, lod: Lod | None) -> str:
    rank = len(shape)
    if rank == 0 or rank > 5:
        return layout_names(rank)[0]
    if lod and rank <= 2:
        return "T" if rank == 1 else "TD"
    if tensor is None:
        return _by_shape(shape, batched=rank > 3 or (rank == 3 and shape[0] == 1))
    tensor = graph.get(tensor.gradient_of or "") or tensor
    if tensor.kind == "parameter":
        return _of_parameter(shape, tensor, graph)
    if rank == 3 and tensor.batch_axis == 1:
        return "TND"
    if rank == 4 and _is_attention(shape, tensor, graph):
        return "attention"
    known = _carried(tensor, graph, rank) if rank >= 3 else None
    return known or _by_shape(shape, batched=tensor.batch_axis == 0)


def _by_shape(shape: tuple[int, ...], *, batched: bool) -> str:
    rank = len(shape)
    if rank == 1:
        return "N" if batched else "W"
    if rank == 2:
        return "HW" if not batched else "N1" if shape[1] == 1 else "NC"
    colour_last = shape[-1] in _COLOUR_COUNTS and min(shape[-3:-1]) > max(_COLOUR_COUNTS)
    if rank == 3:
        return "NTD" if batched else "HWC" if colour_last else "CHW"
    if rank == 4:
        return "NHWC" if colour_last else "NCHW"
    return "NDHWC" if colour_last and shape[1] not in _COLOUR_COUNTS else "NCDHW"


def _of_parameter(shape: tuple[int, ...], tensor: Tensor, graph: Graph) -> str:
    convolutions = [op for op in map(_op, users(graph, tensor.name)) if "conv" in op]
    # A learned position embedding has a batch axis of 1, and is no kernel.
    if len(shape) <= 2 or (shape[0] == 1 and not convolutions):
        return _by_shape(shape, batched=len(shape) > 2)
    if len(shape) == 4 and any("transpose" in op for op in convolutions):
        return "IOHW"
    return ("OIL", "OIHW", "OIDHW")[len(shape) - 3]


def _op(tensor: Tensor) -> str:
    """One spelling for an op and for the dygraph layer that runs it."""
    return op_family(tensor.op.lower())


def _sources(tensor: Tensor, graph: Graph) -> list[Tensor]:
    found = (graph.get(name) for name in tensor.inputs)
    return [source for source in found if source is not None and source.kind != "parameter"]


def _is_attention(shape: tuple[int, ...], tensor: Tensor, graph: Graph) -> bool:
    before = [_op(near) for near in _around_softmax(tensor, graph, forward=False)]
    after = [_op(near) for near in _around_softmax(tensor, graph, forward=True)]
    if "matmul" in before:
        return "softmax" in before + after
    # In dygraph the product may have gone unseen, and a square softmax is then the only sign.
    return (
        _op(tensor) == "softmax"
        and tensor.attrs.get("axis", -1) in (-1, 3)
        and shape[2] == shape[3]
        and not any("conv" in op for op in before)
    )


def _around_softmax(tensor: Tensor, graph: Graph, *, forward: bool) -> Iterator[Tensor]:
    """The tensors reached through scaling, masking and dropout, and the first ones beyond."""
    waiting = deque(users(graph, tensor.name) if forward else [tensor])
    for _ in range(_REACH):
        if not waiting:
            return
        near = waiting.popleft()
        yield near
        if _op(near) in _AROUND_SOFTMAX:
            waiting.extend(users(graph, near.name) if forward else _sources(near, graph))


def _carried(tensor: Tensor, graph: Graph, rank: int) -> str | None:
    """The data_format of the nearest op that has one, upstream or else downstream."""
    for forward in (False, True):
        # With each tensor goes, for each axis of ours, which of its axes that is.
        waiting = deque([(tensor, tuple(range(rank)))])
        seen = {tensor.name}
        while waiting and len(seen) < _REACH:
            near, axes = waiting.popleft()
            stated = _stated_format(near, graph, rank)
            if stated:
                return _reordered(stated, axes)
            for other in users(graph, near.name) if forward else _sources(near, graph):
                moved = _through(other if forward else near, axes, forward=forward)
                same_rank = other.shape is None or len(other.shape) == rank
                if moved and same_rank and other.name not in seen:
                    seen.add(other.name)
                    waiting.append((other, moved))
    return None


def _stated_format(tensor: Tensor, graph: Graph, rank: int) -> str | None:
    op = _op(tensor)
    if rank == 4 and op in ("reshape", "matmul"):
        return _of_heads(tensor, graph)
    stated = tensor.attrs.get("data_format") or tensor.attrs.get("data_layout")
    # Old programs give these ops a data_format too, which they ignore.
    if stated not in _FORMATS or op in ("softmax", "transpose", "concat"):
        stated = "NC" if op.startswith("conv") else None
    if stated:
        return _FORMATS[2 * (rank - 3) + (not stated.startswith("NC"))]
    return _of_signal(tensor, graph) if rank == 3 else None


def _of_heads(tensor: Tensor, graph: Graph) -> str | None:
    """Attention splits features into heads by a reshape, and mixes positions by a product."""
    if _op(tensor) == "matmul":
        weighted = (_around_softmax(near, graph, forward=False) for near in _sources(tensor, graph))
        return "NHTD" if any(_op(near) == "softmax" for walk in weighted for near in walk) else None
    *_, heads, width = (None, None, *(tensor.shape or ()))
    if not (heads and width):
        return None
    splits = any((near.shape or ())[2:] == (heads * width,) for near in _sources(tensor, graph))
    # Turning positions back into rows and columns has the same shapes, but no product follows.
    turned = (user for user in users(graph, tensor.name) if _op(user) == "transpose")
    after = (_op(near) for user in turned for near in _around_softmax(user, graph, forward=True))
    return "NTHD" if splits and "matmul" in after else None


def _of_signal(tensor: Tensor, graph: Graph) -> str | None:
    """Paddle runs a 1-D convolution or pooling as a 2-D one between an unsqueeze and a squeeze."""
    planar = [user for user in users(graph, tensor.name) if _op(user) == "unsqueeze"]
    if _op(tensor) == "squeeze":
        planar = _sources(tensor, graph)
    found = (_carried(near, graph, 4) for near in planar if len(near.shape or ()) == 4)
    return {"NCHW": "NCL", "NHWC": "NLC"}.get(next(found, None) or "")


def _through(tensor: Tensor, axes: tuple[int, ...], *, forward: bool) -> tuple[int, ...] | None:
    """Where `axes` are on the other side of the op that makes `tensor`, if they survive it."""
    op = _op(tensor)
    if op != "transpose":
        return None if op in _RESHAPING else axes
    given = tensor.attrs.get("perm") or tensor.attrs.get("axis")
    order = [axis % len(axes) for axis in given] if isinstance(given, (list, tuple)) else []
    if sorted(order) != list(range(len(axes))):
        return None
    return tuple(order.index(axis) if forward else order[axis] for axis in axes)


def _reordered(stated: str, axes: tuple[int, ...]) -> str:
    letters = "".join(stated[axis] for axis in axes)
    if letters in layout_names(len(axes)):
        return letters
    roles = parse_layout(stated, axes).roles
    return "".join(roles[axis] for axis in axes)
