"""Adding to a stream's graph the tensors that a step meets for the first time."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable

import paddle

from ..._model import Graph, Tensor
from .events import Scope, Site, source_of, users_site
from .signatures import layer_attrs
from .tensors import dtype_name
from .tree import Place


class Known:
    """What the steps of one stream have in common."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        #: The (name, inputs) that the graph already covers.
        self.described: set[tuple[str, tuple[str, ...]]] = set()
        #: A container's name, and the sublayer's tensor that it returns.
        self.aliases: dict[str, str] = {}


class Declaring:
    """One step's additions.

    `live` is whether events arrive as they happen, on their own stack. If so, `on_new` is called
    on that stack for each tensor that is new.
    """

    def __init__(self, known: Known, live: bool, on_new: Callable[[], None]) -> None:
        self.graph = known.graph
        self.described = known.described
        #: The next new tensor goes after this one.
        self.last: str | None = None
        #: The size of the step's first axis of samples.
        self.batch: int | None = None
        self._aliases = known.aliases
        self._live = live
        self._on_new = on_new

    def add(self, tensor: Tensor) -> None:
        self.graph.add(tensor, self.last)
        self.last = tensor.name

    def parameter(self, place: Place) -> None:
        parameter: Any = place.ref()
        known = self.graph.get(place.path)
        if known is not None and known.attrs.get("trainable") != parameter.stop_gradient:
            return
        self.add(
            Tensor(
                place.path,
                "parameter",
                "parameter",
                shape=tuple(parameter.shape),
                dtype=dtype_name(parameter.dtype),
                path=place.path.rpartition(".")[0],
                batch_axis=None,
                attrs={"trainable": not parameter.stop_gradient},
            )
        )

    def alias(self, name: str, target: str | None) -> bool:
        """Let a container's name lead to its sublayer's tensor, while it always returns that."""
        earlier = self._aliases.get(name)
        if earlier is None and target and name not in self.graph:
            self._aliases[name] = earlier = target
            tensor = self.graph[target]
            self.graph.add(replace(tensor, aliases=(*tensor.aliases, name)))
        if earlier is not None and earlier != target:
            tensor = self.graph[self._aliases.pop(name)]
            others = tuple(alias for alias in tensor.aliases if alias != name)
            self.graph.add(replace(tensor, aliases=others))
        return earlier is not None and earlier == target

    def layer(self, scope: Scope, name: str, inputs: tuple[str, ...], value: Any) -> None:
        layer = scope.layer
        tensor = Tensor(
            name,
            "activation",
            type(layer).__name__,
            inputs,
            path=scope.path,
            attrs=layer_attrs(layer),
        )
        if isinstance(layer, paddle.nn.layer.rnn.RNNBase):
            is_state = not name.endswith(f"{scope.name}[0]")
            tensor = replace(tensor, batch_axis=int(is_state or layer.time_major))
        self.tensor(tensor, value, None, scope.parameters)

    def tensor(
        self, tensor: Tensor, value: Any, site: Site, parameters: tuple[str, ...] = ()
    ) -> None:
        if self._live:
            self.described.add((tensor.name, tensor.inputs))
            self._on_new()
        source, code = source_of(site or (users_site() if self._live else None))
        inputs = (*tensor.inputs, *(name for name in parameters if name not in tensor.inputs))
        earlier = self.graph.get(tensor.name)
        if earlier is not None:  # Another branch ran, and gave it other inputs.
            more = tuple(name for name in inputs if name not in (*earlier.inputs, tensor.name))
            tensor = replace(earlier, inputs=earlier.inputs + more)
            self.add(tensor if earlier.source else replace(tensor, source=source, code=code))
            return
        shape = tuple(value.shape)
        self.add(
            replace(
                tensor,
                inputs=inputs,
                shape=shape,
                dtype=dtype_name(value.dtype),
                source=source,
                code=code,
                batch_axis=tensor.batch_axis or self._batch_axis(shape),
            )
        )

    def _batch_axis(self, shape: tuple[int, ...]) -> int | None:
        if shape and self.batch in (None, shape[0]):
            return 0
        return 1 if len(shape) > 2 and shape[1] == self.batch else None
