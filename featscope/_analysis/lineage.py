"""Where a tensor, and one of its sizes, came from."""

from __future__ import annotations

from collections import deque
from math import prod
from typing import Callable, Iterator, Mapping, NamedTuple, Sequence

from .._model import Graph, Shape, Tensor, format_shape
from .spelling import (
    BROADCASTS,
    POINTWISE,
    RESHAPES,
    attr,
    built_in_activation,
    family,
    integers,
    is_flipped,
    is_layer,
)
from .windows import Window, is_adaptive, windows_of
from .wording import named


class Hop(NamedTuple):
    """How one axis of a tensor follows from one axis of an input."""

    tensor: Tensor
    source: str
    source_axis: int
    before: int
    after: int
    #: The smallest `before` that gives this `after`, with or without windows that overhang.
    smallest: Callable[[int, bool], int] = lambda size, overhang: size
    #: The stride of the window that made this size.
    stride: int = 1


def smallest_source(size: int, hops: Sequence[Hop], *, overhang: bool = False) -> int:
    """The least size at the far end of these hops that gives `size` at the near end."""
    for hop in hops:
        size = hop.smallest(size, overhang)
    return size


def ancestors(graph: Graph, name: str) -> Iterator[Tensor]:
    """Everything that a tensor depends on, nearest first."""
    return _spread(graph, name, lambda tensor: tensor.inputs)


def descendants(graph: Graph, name: str) -> Iterator[Tensor]:
    """Every forward tensor that depends on this one, nearest first."""
    return _spread(graph, name, lambda tensor: tuple(u.name for u in users(graph, tensor.name)))


def users(graph: Graph, name: str) -> list[Tensor]:
    """The forward tensors that consume this one."""
    found = (graph[user] for user in graph.consumers(name))
    return [user for user in found if user.kind != "gradient"]


def is_copy(graph: Graph, tensor: Tensor) -> bool:
    """Whether this is a dygraph layer's output, or loss, that an op inside it has already made."""
    inner = graph.get(tensor.inputs[0]) if tensor.inputs else None
    if inner is None or inner.kind not in ("activation", "functional"):
        return False
    if not is_layer(tensor.op):
        return tensor.op == "backward"
    if inner.path == tensor.path:
        return inner.kind == "functional"
    return not tensor.path or inner.path.startswith(f"{tensor.path}.")


def maker(graph: Graph, tensor: Tensor) -> Tensor:
    """The tensor whose op really computed this one's value."""
    seen = {tensor.name}
    while is_copy(graph, tensor) and tensor.inputs[0] not in seen:
        tensor = graph[tensor.inputs[0]]
        seen.add(tensor.name)
    return tensor


def activation_input(made: Tensor) -> str | None:
    """What an activation was applied to. One that is built into another op does not show it."""
    return made.inputs[0] if made.inputs and not built_in_activation(made.attrs) else None


def real_users(graph: Graph, name: str) -> list[Tensor]:
    """The ops that compute something from this value, under any of its names."""
    found = []
    names = [name]
    for current in names:
        for user in users(graph, current):
            if not (is_copy(graph, user) and user.inputs[0] == current):
                found.append(user)
            elif user.name not in names:
                names.append(user.name)
    return found


def _spread(graph: Graph, name: str, near: Callable[[Tensor], tuple[str, ...]]) -> Iterator[Tensor]:
    seen = {name}
    waiting = deque([graph[name]] if name in graph else [])
    while waiting:
        for other in near(waiting.popleft()):
            if other not in seen and other in graph:
                seen.add(other)
                waiting.append(graph[other])
                yield graph[other]


class Lineage:
    """A graph, with the shapes that its tensors had in one run."""

    def __init__(self, graph: Graph, shapes: Mapping[str, Shape], prefix: str = "") -> None:
        self.graph = graph
        self._shapes = shapes
        self._prefix = prefix

    def shape(self, name: str) -> Shape | None:
        """A declared shape will do only for a parameter: any other may differ at run time."""
        tensor = self.graph.get(name)
        if name not in self._shapes and tensor and tensor.kind == "parameter":
            return tensor.shape
        return self._shapes.get(name)

    def with_inferred(self, name: str) -> Lineage:
        """With the shapes on the way to `name` that were not recorded, but follow from others."""
        inferred = Lineage(self.graph, shapes := dict(self._shapes), self._prefix)
        for current in reversed(self.chain(name)):
            tensor = self.graph[current]
            given = [inferred.shape(source) for source in tensor.inputs]
            if current in shapes or not given or given[0] is None:
                continue
            shape = list(given[0])
            windows = windows_of(tensor.op, tensor.attrs, given)
            if is_copy(self.graph, tensor) or family(tensor.op) in POINTWISE | BROADCASTS:
                shapes[current] = given[0]
            elif windows and tensor.shape and family(tensor.op) in ("conv", "pool"):
                channels = -1 if windows[0].axis == 1 else 1
                shape[channels] = tensor.shape[channels]
                for window in windows:
                    shape[window.axis] = window.output(shape[window.axis] or 0)
                shapes[current] = tuple(shape)
        return inferred

    def label(self, name: str) -> str:
        return named(self._prefix + name)

    def describe(self, name: str) -> str:
        shape = self.shape(name)
        return self.label(name) + ("" if shape is None else f" {format_shape(shape)}")

    def chain(self, name: str) -> list[str]:
        """The main path of data into a tensor: itself first, and an input last."""
        names = [name]
        seen = {name}
        while names[-1] in self.graph:
            sources = [self.graph.get(source) for source in self.graph[names[-1]].inputs]
            data = [
                source.name
                for source in sources
                if source and source.kind not in ("parameter", "constant")
                if source.name not in seen
            ]
            if not data:
                break
            names.append(data[0])
            seen.add(data[0])
        return names

    def hops(self, name: str, axis: int) -> list[Hop]:
        """Follow one size back, nearest first, for as long as each op's effect on it is known."""
        found: list[Hop] = []
        seen = {name}
        while (hop := self._hop(name, axis)) and hop.source not in seen:
            found.append(hop)
            name, axis = hop.source, hop.source_axis
            seen.add(name)
        return found

    def _hop(self, name: str, axis: int) -> Hop | None:
        tensor, shape = self.graph.get(name), self.shape(name)
        if tensor is None or shape is None or axis >= len(shape):
            return None
        size = shape[axis]
        if size is None or not tensor.inputs:
            return None
        if is_copy(self.graph, tensor):
            return Hop(tensor, tensor.inputs[0], axis, size, size)
        shapes = [self.shape(source) for source in tensor.inputs]
        for window in windows_of(tensor.op, tensor.attrs, shapes):
            if window.axis == axis and shapes[0] and len(shapes[0]) == len(shape):
                return _through_window(tensor, window, shapes[0][axis], size)
        if family(tensor.op) == "matmul" and axis == len(shape) - 1:
            return _through_columns(tensor, shapes, size)
        for source, source_shape in zip(tensor.inputs, shapes):
            known = self.graph.get(source)
            if source_shape is not None and not (known and known.kind in ("parameter", "constant")):
                hop = _through_op(tensor, shape, axis, source, source_shape)
                if hop:
                    return hop
        return None


def _through_window(tensor: Tensor, window: Window, before: int | None, after: int) -> Hop | None:
    if before is None or window.output(before) != after:
        return None  # an op that the graph does not show ran in between

    def smallest(size: int, overhang: bool) -> int:
        return window.smallest(size, overhang=overhang)

    return Hop(tensor, tensor.inputs[0], window.axis, before, after, smallest, window.stride)


def _through_columns(tensor: Tensor, shapes: Sequence[Shape | None], size: int) -> Hop | None:
    """A product has the columns of its second input."""
    right = shapes[1] if len(shapes) == 2 else None
    if not right or len(right) < 2:
        return None
    axis = len(right) - 1 - is_flipped(tensor.attrs, "y")
    return Hop(tensor, tensor.inputs[1], axis, size, size) if right[axis] == size else None


def _through_op(tensor: Tensor, shape: Shape, axis: int, source: str, given: Shape) -> Hop | None:
    kind = family(tensor.op)
    source_axis = _source_axis(tensor, shape, axis, given)
    if source_axis is None:
        return None
    before, after = given[source_axis], shape[axis]
    if before is None or after is None:
        return None
    smallest: Callable[[int, bool], int]
    spatial = len(shape) > 2 and axis > 0
    if spatial and kind == "pad":
        smallest = lambda size, _: max(1, size - (after - before))  # noqa: E731
    elif spatial and kind == "conv_transpose" and axis > 1:
        strides = integers(attr(tensor.attrs, "strides", "stride")) or [1]
        stride = strides[min(axis - 2, len(strides) - 1)]
        smallest = lambda size, _: max(1, before - (after - size) // stride)  # noqa: E731
    elif spatial and kind == "interpolate" and before != after:
        scale = attr(tensor.attrs, "scale", "scale_factor", default=0)
        if not scale or min(before, after) < 1:
            return None
        smallest = lambda size, _: -(-size * before // after)  # noqa: E731
    elif before == after and not (axis > 1 and is_adaptive(tensor.op, tensor.attrs)):
        return Hop(tensor, source, source_axis, before, after)
    else:
        return None
    return Hop(tensor, source, source_axis, before, after, smallest)


def _source_axis(tensor: Tensor, shape: Shape, axis: int, given: Shape) -> int | None:
    kind = family(tensor.op)
    if kind == "transpose":
        order = integers(attr(tensor.attrs, "perm", "axis"))
        return order[axis] % len(given) if order and len(order) == len(given) > axis else None
    if kind in RESHAPES:
        # An axis survives a reshape if as many elements come before it as did.
        leading = prod(size or 1 for size in shape[:axis])
        for index, size in enumerate(given):
            if size == shape[axis] and prod(size or 1 for size in given[:index]) == leading:
                return index
        return None
    sets_features = (kind in ("linear", "matmul", "embedding") and axis == len(shape) - 1) or (
        kind in ("conv", "conv_transpose")
        and axis == 1
        and tensor.attrs.get("data_format") != "NHWC"
    )
    if sets_features:
        return None
    return axis if len(given) == len(shape) or (axis == 0 and given) else None
