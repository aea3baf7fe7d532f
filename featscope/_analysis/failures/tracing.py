"""Following a bad value back to the input that it came from."""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate
from math import prod
from typing import NamedTuple, Sequence

import numpy as np

from featscope._analysis.lineage import ancestors, is_copy, users
from featscope._analysis.wording import given, listed, made_at, position
from featscope._core import Op, Trait

from .scene import Argument, Scene

#: Larger tensors are named without their values.
SHOWN_VALUES = 8
_MOST_SEARCHED = 1 << 22


class ValuePath(NamedTuple):
    """The earliest tensor that holds a value, and the tensors from there on, nearest first."""

    path: list[str]
    place: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.path[-1]


class _Step(NamedTuple):
    """A way back to an earlier tensor, with its shape and where it has the value."""

    names: list[str]
    shape: tuple[int, ...]
    flat_index: int


def values_of(scene: Scene, name: str) -> np.ndarray | None:
    data = scene.values.get(name)
    if data is None or np.prod(data.shape) > _MOST_SEARCHED or _is_outdated(scene, name):
        return None
    return np.asarray(data)


def _is_outdated(scene: Scene, name: str) -> bool:
    """Whether this is how a Fluid loop's variable began, which earlier passes have overwritten."""
    graph = scene.lineage.graph
    if not scene.iteration or name not in graph or graph[name].in_loop:
        return False
    return any(user.op.kind == "loop" for user in users(graph, name))


def trace(scene: Scene, argument: Argument, flat_index: int) -> ValuePath:
    """Walk back for as long as some input of the op still holds the value."""
    assert argument.values is not None
    shape, value = argument.values.shape, argument.values.flat[flat_index]
    path = [argument.name]
    seen = {argument.name}
    while True:
        # The op may have been given a reshaped view that has no name of its own.
        own = _known_shape(scene, path[-1])
        shape = own if own is not None and prod(own) == prod(shape) else shape
        place = tuple(int(index) for index in np.unravel_index(flat_index, shape))
        if path[-1] not in scene.lineage.graph:
            return ValuePath(path, place)
        step = _moved_from(scene, path[-1], shape, place, value, seen)
        step = step or _holder(scene, path[-1], shape, flat_index, value, seen)
        if step is None:
            return ValuePath(path, place)
        names, shape, flat_index = step
        path += names
        seen.update(names)


def _known_shape(scene: Scene, name: str) -> tuple[int, ...] | None:
    shape = scene.lineage.shape(name)
    return None if shape is None else tuple(size or 0 for size in shape)


def _moved_from(
    scene: Scene,
    name: str,
    shape: tuple[int, ...],
    place: tuple[int, ...],
    value: np.generic,
    seen: set[str],
) -> _Step | None:
    """Through an op that only moves or joins values, the place alone tells the source."""
    graph = scene.lineage.graph
    tensor = graph[name]
    op, sources = tensor.op, [one for one in tensor.inputs if one in graph]
    if scene.iteration is not None or not sources:  # A loop overwrites its variables.
        return None
    if op.kind in ("concat", "stack"):
        sources = [one for at, one in enumerate(sources) if op.role(at) != "axis"]
        found = _part_at(op, shape, place, [_known_shape(scene, one) for one in sources])
    elif is_copy(graph, tensor) or (op.has(Trait.MOVES) and op.kind != "transpose"):
        found = 0, int(np.ravel_multi_index(place, shape)) if shape else 0, prod(shape)
    else:
        return None
    if found is None:
        return None
    source, flat_index = sources[found[0]], found[1]
    earlier, values = _known_shape(scene, source), values_of(scene, source)
    is_data = source not in seen and graph[source].kind != "parameter"
    if not is_data or earlier is None or prod(earlier) != found[2]:
        return None
    if values is None:
        is_same = "float" not in graph[source].dtype
    else:
        is_same = values.size == prod(earlier) and values.flat[flat_index] == value
    return _Step([source], earlier, flat_index) if is_same else None


def _part_at(
    op: Op, shape: tuple[int, ...], place: tuple[int, ...], parts: Sequence[tuple[int, ...] | None]
) -> tuple[int, int, int] | None:
    """Which of the joined parts has this place, the flat index in it, and its size."""
    axis = op.integer("axis", 0)
    if axis is None or not -len(shape) <= axis < len(shape):
        return None
    axis %= len(shape)
    across = prod(shape) // shape[axis]
    starts = [0, *accumulate(prod(part or ()) // across for part in parts)]
    if None in parts or starts[-1] != shape[axis]:  # A part is not in the graph.
        return None
    part = bisect_right(starts, place[axis]) - 1
    inner = (*shape[:axis], starts[part + 1] - starts[part], *shape[axis + 1 :])
    within = (*place[:axis], place[axis] - starts[part], *place[axis + 1 :])
    return part, int(np.ravel_multi_index(within, inner)), prod(inner)


def _holder(
    scene: Scene,
    name: str,
    shape: tuple[int, ...],
    flat_index: int,
    value: np.generic,
    seen: set[str],
) -> _Step | None:
    """The nearest source that holds `value`, looking through those whose values are unknown."""
    graph = scene.lineage.graph
    inputs = graph[name].inputs if graph[name].op.kind != "shape" else ()
    waiting = [[source] for source in inputs]
    found = []
    for route in waiting:
        source = route[-1]
        if source in seen or source not in graph or graph[source].kind == "parameter":
            continue
        seen.add(source)
        values = values_of(scene, source)
        if values is None:
            if "float" not in graph[source].dtype:
                waiting += [[*route, earlier] for earlier in graph[source].inputs]
        elif values.size == prod(shape) and values.flat[flat_index] == value:
            # It keeps the place, which matters when the value occurs twice.
            found.append(_Step(route, values.shape, flat_index))
        elif (values == value).any():
            found.append(_Step(route, values.shape, int(np.argmax(values == value))))
    # A constant that happens to hold the same number is the weaker lead.
    return min(found, key=lambda step: graph[step.names[-1]].kind == "constant", default=None)


def origin_line(scene: Scene, value: int, found: ValuePath) -> str | None:
    """Where a value came from, as a sentence, if the graph knows."""
    graph = scene.lineage.graph
    tensor = graph.get(found.name)
    if tensor is None or (tensor.op.has(Trait.MOVES) and not tensor.inputs):
        return None  # It has only handed on something that is not in the graph, such as a label.
    if scene.iteration and (tensor.op.kind == "loop_variable" or _is_outdated(scene, tensor.name)):
        return f"The {value} was carried over from the loop's previous pass."
    if tensor.kind == "input":
        place = f", at position {position(found.place)}" if found.place else ""
        return f"The {value} comes from {given('input', tensor.name)}{place}."
    line = f"The {value} was computed by {made_at(tensor)}"
    if tensor.inputs:
        line += f" from {listed(with_values(scene, source) for source in tensor.inputs)}"
    roots = [root.name for root in ancestors(graph, tensor.name) if root.kind == "input"]
    if set(roots) - set(tensor.inputs):
        line += f", and depends on {listed(given('input', root) for root in roots)}"
    return line + "."


def with_values(scene: Scene, name: str) -> str:
    values = values_of(scene, name)
    if values is None or not 0 < values.size <= SHOWN_VALUES:
        return scene.lineage.describe(name)
    return f"{name} = {show_values(values)}"


def show_values(values: np.ndarray) -> str:
    if values.ndim:
        return f"[{', '.join(show_values(np.asarray(row)) for row in values)}]"
    return f"{values.item():.4g}" if values.dtype.kind in "fc" else str(values.item())
