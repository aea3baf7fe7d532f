"""Pairing the operations of two graphs by their structure. No value is looked at."""

from __future__ import annotations

from typing import Callable, Hashable, Sequence

import numpy as np

from ..._model import FeatscopeError
from ..spelling import MOVES, built_in_activation, is_layer
from .nodes import Node, canonical

#: The alignment takes one byte for each pair of operations.
MOST_OPERATIONS = 20_000

_PAIRED, _SKIP_A, _SKIP_B = range(3)
_SAME_OP, _ANCHORED = 8, 1000
_COMMUTATIVE = ("add", "multiply", "maximum", "minimum")


def _sizes(node: Node) -> Hashable:
    """Without the batch, whose size a static program does not know."""
    return node.shape and node.shape[1:]


#: What adds to the score of two operations of one kind, and how much.
_EVIDENCE: list[tuple[Callable[[Node], Hashable], int]] = [
    (lambda node: tuple(sorted(repr(each.shape) for each in node.parameters)), 6),
    (_sizes, 4),
    (lambda node: node.shape and len(node.shape), 2),
    (lambda node: tuple(sorted(source.op for source in node.sources)), 2),
    (lambda node: tuple(sorted(user.op for user in node.users)), 2),
    (lambda node: node.tensors[0].name, 1),
    # A place in a Sequential says more than a serial number, and more than what comes next.
    (lambda node: node.tensors[0].name if is_layer(node.tensors[0].op) else node, 2),
]


def align(a: Sequence[Node], b: Sequence[Node], given: dict[Node, Node]) -> dict[Node, Node]:
    """Each operation of `a` that has a counterpart in `b`. Those in `given` stay as they are."""
    anchors = {**given, **_by_path(a, b, given)}
    taken = set(anchors.values())

    def paired(own: Sequence[Node], theirs: Sequence[Node]) -> dict[Node, Node]:
        pairs = dict(anchors)
        for x, y in _in_order(own, theirs, anchors):
            if x not in anchors and y not in taken:
                pairs[x] = y
        for x, y in list(pairs.items()):
            if x not in given:
                _move_to_the_result(x, y, pairs)
        _pair_substitutes(a, pairs)
        return pairs

    # Parallel branches may run in any order, so the order in which they are used is tried too.
    as_run, as_used = (list(a), list(b)), (_as_used(a), _as_used(b))
    orders = [as_run] if as_used == as_run else [as_run, as_used]
    return max((paired(*order) for order in orders), key=_edges_kept)


def _as_used(nodes: Sequence[Node]) -> list[Node]:
    """Each operation after its sources, first operand first, however the model ordered them."""
    ordered: dict[Node, None] = {}
    waiting = [node for node in reversed(nodes) if not node.users]
    while waiting:
        source = next((each for each in waiting[-1].sources if each not in ordered), None)
        if source:
            waiting.append(source)
        else:
            ordered[waiting.pop()] = None
    return list(ordered)


def _edges_kept(pairs: dict[Node, Node]) -> int:
    """An edge that both graphs have counts two, and three if it is the same operand in both."""
    total = 0
    for x, y in pairs.items():
        for place, source in enumerate(x.sources):
            if pairs.get(source) in y.sources:
                in_place = y.sources[place : place + 1] == [pairs[source]]
                total += 2 + (in_place or x.op in _COMMUTATIVE)
    return total


def _by_path(a: Sequence[Node], b: Sequence[Node], given: dict[Node, Node]) -> dict[Node, Node]:
    taken = set(given.values())
    in_b = {path: node for node in b for path in node.paths}
    pairs = {}
    # A layer's own path goes before that of a container which happens to end in it.
    ranked = [(rank, node, path) for node in a for rank, path in enumerate(node.paths)]
    for _, x, path in sorted(ranked, key=lambda each: each[0]):
        y = in_b.get(path)
        if y and x not in given and x not in pairs and y not in taken:
            pairs[x] = y
            taken.add(y)
    return pairs


def _in_order(
    a: Sequence[Node], b: Sequence[Node], anchors: dict[Node, Node]
) -> list[tuple[Node, Node]]:
    """The best-scoring pairs that keep both orders, as a diff of two texts finds them."""
    if max(len(a), len(b)) > MOST_OPERATIONS:
        raise FeatscopeError(
            f"The graphs differ, and one has {max(len(a), len(b)):,} operations. The limit for "
            f"matching by structure is {MOST_OPERATIONS:,}. Record a part of the model."
        )
    ops_a, ops_b = _coded(a, b, lambda node: node.op.replace("_", ""))
    evidence = [(*_coded(a, b, feature), weight) for feature, weight in _EVIDENCE]
    place_in_b = {node: place for place, node in enumerate(b)}
    moves = np.empty((len(a), len(b)), np.uint8)
    best = np.zeros(len(b) + 1, np.int64)
    for row, x in enumerate(a):
        alike = sum(weight * (theirs == own[row]) for own, theirs, weight in evidence)
        score = np.where((ops_b == ops_a[row]) & (not x.is_input), _SAME_OP + alike, -1)
        if x in anchors:
            score[place_in_b[anchors[x]]] = _ANCHORED
        paired, skipped = best[:-1] + score, best[1:].copy()
        best[1:] = np.maximum.accumulate(np.maximum(paired, skipped))
        # Of equal choices the earliest wins, since the way back starts at the end.
        moves[row] = np.select([best[1:] == skipped, best[1:] == best[:-1]], [_SKIP_A, _SKIP_B])

    found = []
    row, column = len(a) - 1, len(b) - 1
    while row >= 0 and column >= 0:
        move = moves[row, column]
        if move == _PAIRED:
            found.append((a[row], b[column]))
        row -= int(move != _SKIP_B)
        column -= int(move != _SKIP_A)
    return found[::-1]


def _coded(
    a: Sequence[Node], b: Sequence[Node], feature: Callable[[Node], Hashable]
) -> tuple[np.ndarray, np.ndarray]:
    codes: dict[Hashable, int] = {}
    own, theirs = (
        np.array([codes.setdefault(feature(node), len(codes)) for node in side]) for side in (a, b)
    )
    return own, theirs


def _move_to_the_result(x: Node, y: Node, pairs: dict[Node, Node]) -> None:
    """Where one operation does the work of a run of them, pair it with the last of the run."""
    taken = set(pairs.values())
    last_x = _end_of_run(x, y, lambda node: node not in pairs)
    last_y = y if last_x is not x else _end_of_run(y, x, lambda node: node not in taken)
    del pairs[x]
    pairs[last_x] = last_y


def _end_of_run(start: Node, whole: Node, is_free: Callable[[Node], bool]) -> Node:
    tensor = whole.tensors[0]
    activation = built_in_activation(tensor.attrs)
    is_fused = "fus" in tensor.op
    node = start
    while len(node.users) == 1 and is_free(node.users[0]):
        following = node.users[0]
        if not (
            (following.op == "batch_norm" and whole.op in ("conv", "conv_transpose", "linear"))
            or (following.op in MOVES and _rank(node) != _rank(whole))
            or (following.op == "add" and is_fused and len(whole.sources) > 1)
            or (activation and following.op == canonical(activation))
        ):
            break
        node = following
    return node


def _rank(node: Node) -> int | None:
    return None if node.shape is None else len(node.shape)


def _pair_substitutes(a: Sequence[Node], pairs: dict[Node, Node]) -> None:
    """Pair two different ops that stand in the same place, such as a ReLU and a GELU."""
    taken = set(pairs.values())
    for x in a:
        if x in pairs or not x.sources or not all(node in pairs for node in x.sources + x.users):
            continue
        sources, users = ({pairs[node] for node in nodes} for nodes in (x.sources, x.users))
        for y in pairs[x.sources[0]].users:
            fits = set(y.sources) == sources and set(y.users) == users
            if fits and y not in taken and sizes_agree(x, y):
                pairs[x] = y
                taken.add(y)
                break


def sizes_agree(x: Node, y: Node) -> bool:
    if x.shape is None or y.shape is None:
        return True
    return len(x.shape) == len(y.shape) and all(
        None in sizes or sizes[0] == sizes[1] for sizes in zip(x.shape[1:], y.shape[1:])
    )
