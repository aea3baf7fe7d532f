"""A graph as a sequence of operations that reads alike in dygraph, PIR and Fluid."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ..._model import Graph, Shape, Tensor
from ..spelling import family, is_layer

#: Numbered by order of creation, so that another model gives the same name to another tensor.
_SERIAL = re.compile(r"(^|[._])\d+(:\d+|#\d+)?$")
_PASSING = {"assign", "cast", "identity", "share_data"}
_ARITHMETIC = {"add", "subtract", "multiply", "divide"}
_WEIGHTED = {"conv", "conv_transpose", "linear"}
_SYNONYMS = {"adaptive_pool": "pool", "swish": "silu", "mean_all": "mean"}


@dataclass(eq=False)
class Node:
    """One operation, with every tensor that holds its result."""

    op: str
    tensors: list[Tensor]
    sources: list[Node]
    parameters: list[Tensor]
    #: The result before a bias was added, where the graph shows that.
    unbiased: list[Tensor] = field(default_factory=list)
    users: list[Node] = field(default_factory=list)

    @property
    def shape(self) -> Shape | None:
        return self.tensors[0].shape

    @property
    def is_input(self) -> bool:
        return self.op == "input"

    @property
    def paths(self) -> list[str]:
        """The layers whose output this is, as the model's author named them."""
        keys = [tensor.name for tensor in self.tensors if is_layer(tensor.op) and tensor.path]
        # A static graph knows a layer for sure only by its parameters.
        keys += [alias for tensor in self.tensors for alias in tensor.aliases if self.parameters]
        return [key for key in keys if not is_serial(key)]


def is_serial(name: str) -> bool:
    return bool(_SERIAL.search(name))


def nodes_of(graph: Graph) -> list[Node]:
    nodes: list[Node] = []
    node_of: dict[str, Node] = {}
    #: For a parameter, and for what is computed from parameters alone.
    parameters_in: dict[str, list[Tensor]] = {
        tensor.name: [tensor] for tensor in graph if tensor.kind == "parameter"
    }
    for tensor in graph:
        if tensor.kind in ("parameter", "gradient"):
            continue
        sources = [node_of[name] for name in tensor.inputs if name in node_of]
        parameters = [each for name in tensor.inputs for each in parameters_in.get(name, ())]
        if not sources and not tensor.is_default:
            parameters_in[tensor.name] = parameters
            continue
        op = _op_of(tensor, len(sources), parameters)
        node = sources[0] if len(sources) == 1 else None
        if node and _passes_on(tensor, graph, parameters):
            node.tensors.append(tensor)
        elif node and op == "add" and parameters and _lacks_bias(node, graph):
            node.unbiased, node.tensors = node.tensors, [tensor]
            node.parameters = [*node.parameters, *parameters]
        else:
            node = Node(op, [tensor], sources, parameters)
            nodes.append(node)
            for source in dict.fromkeys(sources):
                source.users.append(node)
        node_of[tensor.name] = node
    return nodes


def _op_of(tensor: Tensor, sources: int, parameters: list[Tensor]) -> str:
    if tensor.kind == "input":
        return "input"
    op = family(tensor.op)
    if op == "matmul" and parameters:
        return "linear"
    if op in _ARITHMETIC and sources == 1 and not parameters:
        return "scale"
    return canonical(op)


def canonical(op: str) -> str:
    """One name for the families that compute the same."""
    return _SYNONYMS.get(op, op)


def _passes_on(tensor: Tensor, graph: Graph, parameters: list[Tensor]) -> bool:
    """Whether it only gives another name, or another precision, to its input."""
    source = graph.get(tensor.inputs[0])
    op, attrs = family(tensor.op), tensor.attrs
    if source is None:
        return False
    if op == "cast":
        return "float" in tensor.dtype and "float" in source.dtype
    if op in _PASSING or op == "backward":
        return True
    if op == "scale":
        return attrs.get("scale") == 1 and not attrs.get("bias")
    if not is_layer(tensor.op):
        return False
    # A layer's output is that of the last op inside it, and the model's that of its last layer.
    if source.kind == "functional" and source.path == tensor.path:
        return True
    return not tensor.path and not parameters and source.kind != "input"


def _lacks_bias(node: Node, graph: Graph) -> bool:
    users = [graph[name] for name in graph.consumers(node.tensors[-1].name)]
    return (
        node.op in _WEIGHTED
        and len(node.parameters) == 1
        and sum(user.kind != "gradient" for user in users) == 1
    )
