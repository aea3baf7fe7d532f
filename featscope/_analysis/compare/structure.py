"""A graph as a sequence of operations that reads alike in every framework.

Tensors that only give another name to a value share its node. What does not depend on the values
of the model's inputs gets no node, and is a constant of the nodes that use it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping

from featscope._analysis.lineage import is_copy
from featscope._core import KINDS, Graph, Role, Shape, Summary, Tensor, Trait

from .layouts import same_shape, size_of
from .nodes import QUANTISERS, WEIGHTED, Constant, Node, affine, look_alike

_ARITHMETIC = ("add", "subtract", "multiply", "divide")
_SIZES = ("shape", "size")
_GAIN_AND_BIAS: tuple[tuple[str, Role], ...] = (("multiply", "weight"), ("add", "bias"))
#: Bounds the work for a long chain of constants.
_MOST_PARAMETERS = 8


class Structure:
    """The nodes of one graph. `summaries` are those of one step, for the recorded tensors."""

    def __init__(
        self, graph: Graph, summaries: Mapping[str, Summary], training: bool | None
    ) -> None:
        self._graph, self._summaries, self._training = graph, summaries, training
        self.scales = quantised_scales(graph)
        self.nodes: list[Node] = []
        # An eager run does not show where a buffer comes from, nor data that went through NumPy.
        # Such a tensor is taken for a constant, unless that cuts the outputs off from the inputs.
        self._read(unseen_is_data=False)
        ends = [self.node_of.get(tensor.name) for tensor in graph.outputs()]
        if not all(node and node.is_fed for node in ends):
            self._read(unseen_is_data=True)
        self.nodes = [node for node in self.nodes if not self._merge_bias(node)]
        merged = {each for node in self.nodes for each in self._merge_group_norm(node)}
        self.nodes = [node for node in self.nodes if node not in merged]
        for place, node in enumerate(self.nodes):
            node.place = place
            depths = [source.depth for source in node.sources] or [0]
            # A second operand of a convolution is added to its result, and is not convolved.
            convolved = depths[:1] if node.kind == "conv" else depths
            node.depth = max(*depths, max(convolved) + node.made.op.has(Trait.LEARNED))

    def _read(self, *, unseen_is_data: bool) -> None:
        self._unseen_is_data = unseen_is_data
        self.nodes = []
        self.node_of: dict[str, Node] = {}
        self.constants = {
            tensor.name: Constant(tensor, parameters=(tensor,))
            for tensor in self._graph
            if tensor.kind == "parameter"
        }
        for tensor in self._graph:
            if tensor.kind not in ("parameter", "gradient"):
                self._add(tensor)

    def shape_of(self, tensor: Tensor) -> Shape | None:
        summary = self._summaries.get(tensor.name)
        return tensor.shape if summary is None else tuple(summary.shape)

    def _add(self, tensor: Tensor) -> None:
        op = tensor.op
        is_wrapper = is_copy(self._graph, tensor)
        inputs = tensor.inputs[:1] if is_wrapper else tensor.inputs
        sources = [self.node_of[name] for name in inputs if name in self.node_of]
        constants = [
            self.constants[name]._replace(role=op.role(place))
            for place, name in enumerate(inputs)
            if name in self.constants
        ]
        # A quantiser's further outputs, such as the scale that it measured, hold no data.
        is_scale = op.kind == "quantize_state" or (
            op.kind in QUANTISERS
            and sources
            and not same_shape(self.shape_of(tensor), sources[0].shape)
        )
        if op.kind in _SIZES or is_scale or (not sources and self._is_constant(tensor, is_wrapper)):
            self.constants[tensor.name] = _computed(tensor, constants)
            return
        is_alias = len(sources) == 1 and (is_wrapper or self._changes_nothing(tensor, sources[0]))
        node = sources[0] if is_alias else self._twin(tensor)
        if node:
            node.tensors.append(tensor)
        else:
            node = Node(
                self._kind(tensor, sources, constants), [tensor], sources, constants, tensor
            )
            node.shape, node.is_quantised = tensor.shape, tensor.name in self.scales
            node.is_fed = tensor.kind == "input" or any(source.is_fed for source in sources)
            self.nodes.append(node)
            for source in dict.fromkeys(sources):
                source.users.append(node)
        self.node_of[tensor.name] = node
        if node.summary is None and tensor.name in self._summaries:
            node.summary, node.shape = self._summaries[tensor.name], self.shape_of(tensor)

    def _is_constant(self, tensor: Tensor, is_wrapper: bool) -> bool:
        """For a tensor with no node among its inputs."""
        if tensor.kind == "input" or tensor.in_loop or tensor.output is not None:
            return False
        if is_wrapper or tensor.kind == "constant":
            return True
        operands = [self.constants[name] for name in tensor.inputs if name in self.constants]
        if tensor.op.has(Trait.LEARNED | Trait.NORM):
            return any(not operand.parameters or operand.layer for operand in operands)
        takes_data = tensor.op.kind in KINDS and "data" in KINDS[tensor.op.kind].roles
        return bool(operands) or not ((takes_data and self._unseen_is_data) or tensor.is_default)

    def _twin(self, tensor: Tensor) -> Node | None:
        """The node of another output of the same call that is the same tensor, as a cell's h is."""
        summary = self._summaries.get(tensor.name)
        for node in self.nodes[-3:] if tensor.op.is_layer and "[" in tensor.name else ():
            same_call = node.made.name.partition("[")[0] == tensor.name.partition("[")[0]
            if same_call and look_alike(summary, node.summary, 0) and node.made.op.is_layer:
                return node
        return None

    def _changes_nothing(self, tensor: Tensor, source: Node) -> bool:
        op, attrs, shape = tensor.op, tensor.op.attrs, self.shape_of(tensor)
        if op.kind in ("identity", "detach", "backward"):
            return True
        if op.kind == "cast":
            return ("float" in tensor.dtype) == ("float" in source.tensors[0].dtype)
        if op.kind == "dropout":
            drops = attrs.get("training", self._training) or not attrs.get("upscale", True)
            return not drops or attrs.get("p") == 0
        if op.has(Trait.RESHAPES) or op.kind == "expand":
            return size_of(shape) is not None and shape == source.shape
        if op.kind in ("scale", *_ARITHMETIC):
            return affine(tensor) == (1, 0)
        # A layer of the user's own that returns its input, as stochastic depth does in evaluation.
        summary = self._summaries.get(tensor.name)
        is_own = op.is_layer and op.kind not in KINDS and len(tensor.inputs) == 1
        return is_own and look_alike(summary, source.summary, 0) and shape == source.shape

    def _kind(self, tensor: Tensor, sources: list[Node], constants: list[Constant]) -> str:
        kind = tensor.op.kind
        if tensor.kind == "input":
            return "input"
        if tensor.op.has(Trait.RESHAPES):
            return "reshape"
        if len(sources) != 1:
            return kind
        if kind == "dequantize" and not sources[0].root.is_float:
            return "cast"  # It ends an op on integers, such as a look-up in a quantised table.
        if kind == "matmul" and any(self._is_matrix(each.tensor) for each in constants):
            return "linear"
        if kind in ("getitem", "split", "gather", "unstack"):
            return "slice"
        sizes = {size_of(self.shape_of(each.tensor)) for each in constants}
        is_number = sizes == {1} or (not sizes and bool({"x", "y"} & set(tensor.op.attrs)))
        return "scale" if kind in _ARITHMETIC and is_number else kind

    def _is_matrix(self, tensor: Tensor) -> bool:
        return len(self.shape_of(tensor) or (0, 0)) >= 2

    def _merge_bias(self, add: Node) -> bool:
        """Make a convolution or a product one node with the addition of its bias."""
        if add.made.op.kind != "add" or len(add.sources) != 1 or len(add.constants) != 1:
            return False
        node, (bias,) = add.sources[0], add.constants
        if node.kind not in WEIGHTED or len(node.users) != 1 or len(node.weights) > 1:
            return False
        sizes = [size for size in self.shape_of(bias.tensor) or () if size != 1]
        channels = (node.shape or (1,))[1:] or (1,)
        if len(sizes) > 1 or not same_shape(node.shape, add.shape) or not node.is_float:
            return False
        if not sizes and 1 not in (channels[0], channels[-1]):
            return False
        node.unbiased = node.tensors
        node.constants = [*node.constants, bias._replace(role="bias")]
        self._extend(node, add)
        return True

    def _merge_group_norm(self, node: Node) -> list[Node]:
        """Make one node of an instance norm over groups, with the gain and the bias after it."""
        if node.kind != "instance_norm" or not node.sources or len(node.users) != 1:
            return []
        split, back = node.sources[0], node.users[0]
        if not (split.kind == back.kind == "reshape" and split.is_move and len(split.users) == 1):
            return []
        (source,), groups = split.sources, (node.shape or ())[1:2]
        is_plain = all(map(self._is_plain, node.weights))
        if not (is_plain and groups and same_shape(source.shape, back.shape)):
            return []
        run, node.constants = [back], []
        for kind, role in _GAIN_AND_BIAS:
            (user, *others) = run[-1].users or [back]
            if user.kind == kind and not others and len(user.sources) == len(user.constants) == 1:
                node.constants.append(user.constants[0]._replace(role=role))
                run.append(user)
        op = node.made.op
        op = replace(op, kind="group_norm", attrs={**op.attrs, "groups": groups[0]})
        node.kind, node.made, node.sources = op.kind, replace(node.made, op=op), [source]
        source.users = [node if user is split else user for user in source.users]
        self.node_of.update({each.name: node for part in (split, *run) for each in part.tensors})
        self._extend(node, run[-1])
        return [split, *run]

    def _is_plain(self, weight: Constant) -> bool:
        """Whether a gain is all ones or a bias all zeros, unless it was not recorded."""
        summary = self._summaries.get(weight.tensor.name)
        return summary is None or summary.min == summary.max == (weight.role == "weight")

    def _extend(self, node: Node, last: Node) -> None:
        """Give a node the result and the users of a later one."""
        node.tensors, node.users = last.tensors, last.users
        node.shape, node.summary = last.shape, last.summary
        for user in last.users:
            user.sources = [node if source is last else source for source in user.sources]
        self.node_of.update({tensor.name: node for tensor in last.tensors})


def quantised_scales(graph: Graph) -> dict[str, tuple[float, float]]:
    """The scale and the zero point of each tensor of quantised integers."""
    scales = {}
    for tensor in graph:
        op = tensor.op
        keeps = op.has(Trait.MOVES) or op.kind in ("pool", "slice", "split", "interpolate", "pad")
        if "quantized" in op.attrs:
            scale, zero = op.attrs["quantized"]
            scales[tensor.name] = scale, zero
        elif (
            keeps
            and tensor.dtype.endswith("int8")
            and tensor.inputs[:1]
            and (tensor.inputs[0] in scales)
        ):
            scales[tensor.name] = scales[tensor.inputs[0]]
    return scales


def _computed(tensor: Tensor, operands: list[Constant]) -> Constant:
    if tensor.op.kind in _SIZES:
        return Constant(tensor)
    data = [each for each in operands if each.role not in ("shape", "axis", "setting")]
    parameters = {each.name: each for operand in data for each in operand.parameters}
    layer = data[0].layer if data and tensor.op.has(Trait.MOVES) else None
    return Constant(
        tensor,
        parameters=tuple(parameters.values())[:_MOST_PARAMETERS],
        layer=tensor if tensor.op.is_layer else layer,
    )
