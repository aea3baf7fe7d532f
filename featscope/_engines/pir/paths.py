"""Giving tensors the paths of their layers, such as `layer1.0.conv1`.

A program stores only the classes of its layers. Attribute names come from matching its calls with
the live Layers, and where there are none, as in an exported model, the path is made of classes.
"""

from __future__ import annotations

import re
import weakref
from collections import Counter
from dataclasses import replace
from typing import Any, List, Tuple

import paddle

from .calls import LayerCall, read_calls
from .description import Description
from .listing import Key
from .owners import Owners, children, descendants

_Candidates = List[Tuple[str, Any]]
_CALLED = re.compile(r"\bself\.([\w.\[\]'\"]+)\(")


class Paths:
    """Writes paths and aliases into a description, and remembers each Layer's tensors."""

    def __init__(self, description: Description, parameters: dict[Key, str]) -> None:
        self._description = description
        self._tensors: dict[int, tuple[weakref.ref[Any], list[str]]] = {}
        self._turns: Counter[str] = Counter()
        self._prefixes: dict[int, str] = {}
        self._first_parts: set[str] = set()
        roots = read_calls(description).children
        if roots:
            self._name_roots(roots, Owners(parameters))

    def tensors_of(self, layer: Any) -> list[str]:
        """The tensors that a Layer made, with its output last."""
        reference, names = self._tensors.get(id(layer), (None, []))
        return names if reference is not None and reference() is layer else []

    def _name_roots(self, roots: list[LayerCall], owners: Owners) -> None:
        layers = {call: _owner(call, owners) for call in roots if call.parameters}
        tops = {id(top): top for top in map(owners.top, layers.values()) if top is not None}
        known = [pair for top in tops.values() for pair in descendants(top)]
        loose = [("", layer) for layer in owners.layers if owners.top(layer) is layer]
        for call in roots:
            if not call.parameters:
                found = _pick(call, roots, known, owners) or _pick(call, [], loose, owners)
                layers[call] = found[1] if found else None
        # Paddle numbers these calls across the whole process, so count them afresh.
        counts: Counter[str] = Counter()
        only_model = sum(bool(call.children) for call in roots) == 1
        for call in roots:
            layer = layers[call]
            kind = call.class_and_turn[0] if layer is None else type(layer).__name__
            label = f"{kind}_{counts[kind]}" if counts[kind] else kind
            counts[kind] += 1
            if layer is None:
                path = "" if only_model and call.children else label
            else:
                path = self._root_path(layer, owners.top(layer), label)
            self._name(call, layer, path, owners)

    def _root_path(self, layer: Any, top: Any, label: str) -> str:
        if id(top) not in self._prefixes:
            parts = {name for name, _ in children(top)}
            bare = bool(parts) and parts.isdisjoint(self._first_parts)
            self._first_parts |= parts
            self._prefixes[id(top)] = "" if bare else label if top is layer else type(top).__name__
        prefix = self._prefixes[id(top)]
        return next((path for path, each in descendants(top, prefix) if each is layer), prefix)

    def _name(self, call: LayerCall, layer: Any, path: str, owners: Owners) -> None:
        description = self._description
        names = [name for node in call.nodes for name in description.outputs(node)]
        for name in (*names, *call.parameters):
            description.tensors[name] = replace(description.tensors[name], path=path)
        for child in call.children:
            if layer is None:
                if child.label:
                    self._name(child, None, _join(path, child.label), owners)
                continue
            found = _sublayer(child, call.children, layer, owners)
            if found is not None:
                self._name(child, found[1], _join(path, found[0]), owners)
        output = self._output(call)
        if path:
            self._turns[path] += 1
            self._alias(output, path if self._turns[path] == 1 else f"{path}#{self._turns[path]}")
        if layer is not None:
            for name, attribute in owners.own(layer).items():
                if name in description.tensors:
                    self._alias(name, _join(path, attribute))
            made = self._tensors.setdefault(id(layer), (weakref.ref(layer), []))[1]
            made += [*(name for name in names if name != output), output]

    def _output(self, call: LayerCall) -> str:
        """Of the last op's results, the first that is used afterwards."""
        description = self._description
        names = description.outputs(call.nodes[-1])
        for name in names:
            users = description.listing.users.get(description.sites[name].key, ())
            if any(description.roles[user] == "forward" for user in users):
                return name
        return names[-1] if "cross_entropy" in call.nodes[-1].name else names[0]

    def _alias(self, name: str, alias: str) -> None:
        tensors = self._description.tensors
        if alias not in tensors and alias not in tensors[name].aliases:
            tensors[name] = replace(tensors[name], aliases=(*tensors[name].aliases, alias))


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _owner(call: LayerCall, owners: Owners) -> Any | None:
    """The Layer behind an outermost call, told by its parameters."""

    def fit(layer: Any) -> tuple[int, int, int]:
        held = owners.within(layer)
        return len(held & call.parameters), owners.certainty(layer), -len(held)

    candidates = [
        layer
        for layer in owners.layers
        if call.may_be(layer) and not call.parameters.isdisjoint(owners.within(layer))
    ]
    return max(candidates, key=fit, default=None)


def _sublayer(
    call: LayerCall, siblings: list[LayerCall], parent: Any, owners: Owners
) -> tuple[str, Any] | None:
    direct = list(children(parent))
    if type(parent).forward is paddle.nn.Sequential.forward:
        if call.label:
            direct, turn = [pair for pair in direct if call.may_be(pair[1])], call.class_and_turn[1]
            return direct[turn] if turn < len(direct) else None
        if len(direct) == len(siblings):
            return direct[siblings.index(call)]
    everything = list(descendants(parent))
    # A LayerList is never called: its parent calls what it holds.
    lists = [path for path, layer in everything if type(layer).forward is paddle.nn.Layer.forward]
    near = [
        (path, layer)
        for path, layer in everything
        if path not in lists and path.rpartition(".")[0] in ("", *lists)
        if "." not in path or path.partition(".")[0] in lists
    ]
    return _pick(call, siblings, near, owners) or _pick(call, siblings, everything, owners)


def _pick(
    call: LayerCall, siblings: list[LayerCall], candidates: _Candidates, owners: Owners
) -> tuple[str, Any] | None:
    """The one candidate that fits a call's class, its parameters and the line that made it."""
    candidates = [pair for pair in candidates if call.may_be(pair[1])]
    if call.parameters:
        owning = [pair for pair in candidates if call.parameters & owners.within(pair[1])]
        candidates = owning or [pair for pair in candidates if not owners.within(pair[1])]
    else:
        candidates = [pair for pair in candidates if not owners.within(pair[1])]
    by_path = dict(candidates)
    written = [path for path in _called_in(call.site.code if call.site else "") if path in by_path]
    if written:
        candidates = [(path, by_path[path]) for path in written]
    if len(candidates) == 1 and (written or call.label or call.parameters):
        return candidates[0]
    # Several calls in one line, or a loop over a list: they come in order.
    kind = call.class_and_turn[0]
    alike = [c for c in siblings if c.site == call.site and c.class_and_turn[0] == kind]
    if call.label and call in alike and len(alike) == len(candidates):
        return candidates[alike.index(call)]
    return None


def _called_in(code: str) -> list[str]:
    """The attribute paths that a line calls, in the order in which the calls are made."""

    def closing(found: re.Match[str]) -> tuple[int, int]:
        depth = 0
        for position in range(found.end() - 1, len(code)):
            depth += {"(": 1, ")": -1}.get(code[position], 0)
            if depth == 0:
                return position, 0
        return len(code), -found.start()

    calls = sorted(_CALLED.finditer(code), key=closing)
    return [re.sub(r"['\"\]]", "", found.group(1)).replace("[", ".") for found in calls]
