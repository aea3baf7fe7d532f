"""Which tensor of one side stands for which of the other."""

from __future__ import annotations

import re
from typing import Iterator, Mapping, Sequence

from ..._model import GRAD, Tensor
from ..spelling import built_in_activation, is_layer
from .aligning import align, sizes_agree
from .nodes import Node, is_serial, nodes_of
from .side import Side, last_tensors

_WRAPPERS = re.compile(r"^((module|_layers|_orig_mod)\.)+")
_RESULT = re.compile(r"@?(output|loss)(\[.*\])?")
_BIAS = re.compile(r"(bias|offset|\.b_\d+)[^.]*$")


def match(a: Side, b: Side, by_hand: Mapping[str, str]) -> list[tuple[str, str]]:
    """Pairs of recorded names. A tensor is in two if the other side has two names for it."""
    if not (a.has_ops and b.has_ops):
        found = _by_name(a, b)
    elif _outline(a) == _outline(b):
        found = [(name, name) for name in a.recorded]
    else:
        found = _by_structure(a, b, by_hand)
    used = set(by_hand.values())
    pairs = [*by_hand.items(), *((x, y) for x, y in found if x not in by_hand and y not in used)]
    pairs += [(x + GRAD, y + GRAD) for x, y in pairs if x + GRAD not in by_hand]
    in_a, in_b = set(a.recorded), set(b.recorded)
    return [(x, y) for x, y in dict.fromkeys(pairs) if x in in_a and y in in_b]


def _outline(side: Side) -> list[tuple[str, str, tuple[str, ...]]]:
    recorded = set(side.recorded)
    return [
        (tensor.name, tensor.op, tensor.inputs)
        for tensor in side.graph
        if tensor.is_default or (tensor.kind == "functional" and tensor.name in recorded)
    ]


def _plain(name: str) -> str:
    """As another framework would have it."""
    argument = re.fullmatch(r"input\[(\w+)\]", name)
    name = _WRAPPERS.sub("", argument.group(1) if argument else name)
    return name.replace(".running_mean", "._mean").replace(".running_var", "._variance")


def _by_name(a: Side, b: Side) -> list[tuple[str, str]]:
    if b.has_ops or not a.has_ops:
        keys = _keys(b)
        found = [(name, keys.get(name) or keys.get(_plain(name))) for name in a.recorded]
        exact = set(a.recorded) & set(b.recorded)
        return [(x, y) for x, y in found if y and (x == y or b.has_ops or y not in exact)]
    return [(x, y) for y, x in _by_name(b, a)]


def _keys(side: Side) -> dict[str, str]:
    """Every key that leads to a recorded tensor. Later entries replace weaker ones."""
    tensors = [side.graph[name] for name in side.recorded]
    keys = {}
    inputs = [tensor.name for tensor in tensors if tensor.kind == "input"]
    for key, names in (("input", inputs), ("output", last_tensors(side))):
        if len(names) == 1:
            keys[key] = names[0]
    keys.update({_plain(tensor.name): tensor.name for tensor in tensors})
    keys.update({alias: tensor.name for tensor in tensors for alias in tensor.aliases})
    keys.update({tensor.name: tensor.name for tensor in tensors})
    return keys


def _by_structure(a: Side, b: Side, by_hand: Mapping[str, str]) -> list[tuple[str, str]]:
    nodes_a, nodes_b = nodes_of(a.graph), nodes_of(b.graph)
    of_a, of_b = (
        {tensor.name: node for node in nodes for tensor in node.tensors}
        for nodes in (nodes_a, nodes_b)
    )
    given = {of_a[x]: of_b[y] for x, y in by_hand.items() if x in of_a and y in of_b}
    given.update(_inputs(nodes_a, nodes_b, given))
    pairs = align(nodes_a, nodes_b, given)
    # Any two models have some op in common. That alone does not make them one model.
    if not by_hand and not any(_is_convincing(x, y) for x, y in pairs.items()):
        pairs = given
    in_a, in_b = set(a.recorded), set(b.recorded)

    def same(own: Sequence[Tensor], theirs: Sequence[Tensor]) -> list[tuple[str, str]]:
        return _spread(
            [tensor.name for tensor in own if tensor.name in in_a],
            [tensor.name for tensor in theirs if tensor.name in in_b],
        )

    found = []
    for x, y in pairs.items():
        found += same(x.tensors, y.tensors) + same(x.unbiased, y.unbiased)
        found += [(own.name, theirs.name) for own, theirs in _parameters(x, y)]
    used = {name for pair in found for name in pair}
    for name in filter(in_b.__contains__, a.recorded):
        own, theirs = a.graph[name], b.graph[name]
        is_twin = own.kind == "functional" and (own.op, own.shape) == (theirs.op, theirs.shape)
        left_over = name not in used and (is_twin or not (name in of_a or is_serial(name)))
        # Whatever led up to them, two models' outputs and losses are meant to be the same.
        if _RESULT.fullmatch(name) or (left_over and not name.endswith(GRAD)):
            found.append((name, name))
    return found


def _inputs(a: Sequence[Node], b: Sequence[Node], given: Mapping[Node, Node]) -> dict[Node, Node]:
    """By name, then by shape, then by position."""
    own = [node for node in a if node.is_input and node not in given]
    theirs = [node for node in b if node.is_input and node not in given.values()]
    pairs = {}
    for fits in (
        lambda x, y: _plain(x.tensors[0].name) == _plain(y.tensors[0].name),
        lambda x, y: sizes_agree(x, y) and x.tensors[0].dtype == y.tensors[0].dtype,
        lambda x, y: bool(x.users and y.users),
    ):
        for x in list(own):
            y = next((y for y in theirs if fits(x, y)), None)
            if y:
                pairs[x] = y
                own.remove(x)
                theirs.remove(y)
    return pairs


def _is_convincing(x: Node, y: Node) -> bool:
    if x.is_input:
        return False
    shapes = [{each.shape for each in node.parameters} for node in (x, y)]
    return bool(set(x.paths) & set(y.paths) or shapes[0] & shapes[1]) or sizes_agree(x, y)


def _spread(own: list[str], theirs: list[str]) -> list[tuple[str, str]]:
    """Pair two lists of names for one value, so that none is left over."""
    if not own or not theirs:
        return []
    shared = [name for name in own if name in theirs and not is_serial(name)]
    left, right = ([name for name in names if name not in shared] for names in (own, theirs))
    count = max(len(left), len(right))
    left += [(left or own)[-1]] * (count - len(left))
    right += [(right or theirs)[-1]] * (count - len(right))
    return [*zip(shared, shared), *zip(left, right)]


def _parameters(x: Node, y: Node) -> Iterator[tuple[Tensor, Tensor]]:
    """By their places in the op, since a user may give a parameter any name."""
    x, y = _counterpart(y, x), _counterpart(x, y)
    if x.op != y.op:
        return
    if x.op == "batch_norm":
        own, theirs = _statistics_first(x), _statistics_first(y)
        yield from zip(own if len(own) == len(theirs) else own[:2], theirs)
    elif x.op != "rnn" and len(x.parameters) == len(y.parameters):
        yield from zip(x.parameters, y.parameters)
    else:  # One has no bias, or lists all its weights before its biases.
        for biases in (False, True):
            own, theirs = ([p for p in n.parameters if _is_bias(p) == biases] for n in (x, y))
            yield from zip(own, theirs)


def _counterpart(node: Node, paired: Node) -> Node:
    """A batch norm that ends in an activation is paired with the op after the other side's."""
    has_activation = node.op == "batch_norm" and built_in_activation(node.tensors[0].attrs)
    is_later = has_activation and paired.op != node.op and paired.sources
    return paired.sources[0] if is_later else paired


def _statistics_first(norm: Node) -> list[Tensor]:
    """As Paddle 3's op takes them. A layer and a Fluid op have the mean and the variance last."""
    made, parameters = norm.tensors[0], norm.parameters
    if is_layer(made.op) or "data_layout" in made.attrs:
        return [*parameters[-2:], *parameters[:-2]]
    return parameters


def _is_bias(parameter: Tensor) -> bool:
    return bool(_BIAS.search(next(iter(parameter.aliases), parameter.name)))
