"""Telling a layer that runs again on another batch from one that is reused for other work."""

from __future__ import annotations

import re
from typing import Hashable

from featscope._core import Graph, Tensor

_CALL_NUMBER = re.compile(r"#\d+")
_FARTHEST_WEIGHTS = 16


def place_in_model(graph: Graph, tensor: Tensor) -> Hashable:
    """Equal for a tensor in each call of a model, as in the branches of a siamese network.

    One ReLU may serve several layers, so the way back to the nearest weights is part of it.
    """
    forward = graph.get(tensor.gradient_of or "") or tensor
    # An op's number runs on from call to call, and a loss's number may stand for another loss.
    is_told_by_line = forward.kind == "functional" or forward.op.kind == "backward"
    line = forward.source if is_told_by_line else None
    return tensor.kind, line or _CALL_NUMBER.sub("", forward.name), _way_to_weights(graph, forward)


def _way_to_weights(graph: Graph, tensor: Tensor) -> tuple[Hashable, ...]:
    """The ops back along each first operand. They end at some weights, or else at an input."""
    way: list[Hashable] = []
    for _ in range(_FARTHEST_WEIGHTS):
        way.append((tensor.op.name, tensor.path))
        operands = [graph[name] for name in tensor.inputs if name in graph]
        weights = [(one.name, one.shape) for one in operands if one.kind == "parameter"]
        if weights:
            return (*way, *weights)
        if not operands:
            return (*way, _CALL_NUMBER.sub("", tensor.name))
        tensor = operands[0]
    return (*way, tensor.name)
