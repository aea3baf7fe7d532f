"""Each tensor's part in a model, as the rules need to know it."""

from __future__ import annotations

from functools import cached_property
from typing import Hashable

from featscope._analysis.lineage import activation_input, maker, users
from featscope._core import Graph, Tensor, Trait, kinds_with

from .repeats import place_in_model


class Roles:
    """What the rules need to know of one revision of a graph, worked out when first asked."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.revision = graph.revision
        self._places: dict[str, Hashable] = {}

    def place(self, name: str) -> Hashable:
        """The same for a tensor in each call of its model."""
        if name not in self._places:
            self._places[name] = place_in_model(self._graph, self._graph[name])
        return self._places[name]

    @cached_property
    def order(self) -> dict[str, int]:
        return {tensor.name: index for index, tensor in enumerate(self._graph)}

    @cached_property
    def kinds(self) -> dict[str, str]:
        """For each computed forward tensor, the kind of the op that really made it."""
        return {
            tensor.name: maker(self._graph, tensor).op.kind
            for tensor in self._graph
            if tensor.kind in ("activation", "functional")
        }

    @cached_property
    def last_ops(self) -> dict[str, str]:
        """As `kinds`, but an op with an activation built in counts as that activation."""
        return {name: maker(self._graph, self._graph[name]).op.last_kind for name in self.kinds}

    @cached_property
    def learned(self) -> list[str]:
        """The outputs of convolutions, linear layers, embeddings and their like."""
        return [
            name
            for name, kind in self.kinds.items()
            if kind == "embedding"
            or (
                kind in kinds_with(Trait.LEARNED)
                and self.has_weights(maker(self._graph, self._graph[name]))
            )
        ]

    @cached_property
    def inputs(self) -> list[Tensor]:
        """Those that hold measurements, rather than ids or labels."""
        inputs = [tensor for tensor in self._graph if tensor.kind == "input"]
        return [tensor for tensor in inputs if "float" in tensor.dtype or tensor.dtype == "uint8"]

    @cached_property
    def parameters(self) -> list[Tensor]:
        """Those that training is meant to change."""
        return [
            t for t in self._graph if t.kind == "parameter" and t.op.attrs.get("trainable", True)
        ]

    @cached_property
    def losses(self) -> list[str]:
        """The scalars that nothing else is computed from."""
        return [
            name
            for name in self.kinds
            if self._graph[name].shape in ((), (1,)) and "float" in self._graph[name].dtype
            if not users(self._graph, name)
        ]

    @cached_property
    def squashed(self) -> list[tuple[str, str, str | None]]:
        """Each sigmoid and tanh, with its kind and what it is applied to."""
        return [
            (name, kind, activation_input(maker(self._graph, self._graph[name])))
            for name, kind in self.last_ops.items()
            if kind in ("sigmoid", "tanh")
        ]

    @cached_property
    def has_backward(self) -> bool:
        """Whether `backward()` was called on one of its tensors."""
        return any(tensor.op.kind == "backward" for tensor in self._graph)

    @cached_property
    def has_batch_norm(self) -> bool:
        return "batch_norm" in self.kinds.values()

    def has_weights(self, tensor: Tensor) -> bool:
        """Whether the op takes a parameter, perhaps cast or transposed on the way."""
        if tensor.op.is_layer and tensor.op.has(Trait.LEARNED):
            return True
        waiting = list(tensor.inputs)
        for name in waiting:
            source = self._graph.get(name)
            if source and source.kind == "parameter":
                return True
            if source and source.op.has(Trait.MOVES):
                waiting += [earlier for earlier in source.inputs if earlier not in waiting]
        return False
