"""One watched model, and its stream for each mode."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Sequence

import paddle

from ..._model import Graph
from ..protocol import Stream
from .declaring import Known
from .signatures import input_names
from .tree import Tree, unwrapped

if TYPE_CHECKING:
    from .trace import Trace
    from .watcher import Watcher


class Lane(NamedTuple):
    """One model in one mode."""

    stream: Stream
    known: Known
    training: bool


class Model:
    def __init__(self, watcher: Watcher, root: Any) -> None:
        self.watcher = watcher
        self.tree = Tree(root)
        self.trace: Trace | None = None
        self._lanes: dict[bool, Lane] = {}
        self._input_names: dict[type, list[str]] = {}

    def lane(self, training: bool) -> Lane:
        if training not in self._lanes:
            graph, tree = Graph(), self.tree
            stream = self.watcher.recorder.stream(
                "train" if training else "eval", lambda item: names_in(graph, tree, item), graph
            )
            self._lanes[training] = Lane(stream, Known(graph), training)
            self.watcher.streams += 1
        return self._lanes[training]

    def input_names(self, layer: Any) -> list[str]:
        if type(layer) not in self._input_names:
            self._input_names[type(layer)] = input_names(layer)
        return self._input_names[type(layer)]


def names_in(graph: Graph, tree: Tree, item: Any) -> Sequence[str]:
    """A parameter's name, or everything that a layer computes, with its first output last."""
    if not isinstance(item, paddle.nn.Layer):
        parameter = tree.parameter(item)
        return [parameter.path] if parameter and parameter.path in graph else []
    place = tree.place(unwrapped(item))
    if place is None:
        return []
    path = place.path
    inside = [
        tensor
        for tensor in graph
        if tensor.kind == "activation" and (not path or f"{tensor.path}.".startswith(f"{path}."))
    ]
    own = (tensor for tensor in inside if tensor.path == path or path in tensor.aliases)
    output = next(own, None)
    names = [tensor.name for tensor in inside if tensor is not output]
    if output:
        return [*names, output.name]
    return [*names, path] if path in tree.bypassed else names
