"""Which tensors a `select` argument asks for."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Collection, Iterable, Iterator, Pattern

from .errors import FeatscopeError, closest
from .graph import GRAD, Graph, Tensor

_OP = "op:"
_PARAMETERS = "op:parameter"
# A printed program puts its dialect before each op, and users copy that.
_NAMESPACE = re.compile(r"^\w+\.(?=[^.]+$)")
_CALL_OR_ITEM = re.compile(r"(#\d+)?(\[.*\])?$")


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> Pattern[str]:
    pieces = re.split(r"\*+", pattern)
    if len(pieces) == 1:
        return re.compile(re.escape(pattern))
    # Each middle piece takes its first match and keeps it, so that many stars cannot blow up.
    middle = "".join(
        f"(?=(?P<p{n}>.*?{re.escape(piece)}))(?P=p{n})" for n, piece in enumerate(pieces[1:-1])
    )
    return re.compile(f"{re.escape(pieces[0])}{middle}.*{re.escape(pieces[-1])}", re.DOTALL)


def _any_match(pattern: str, keys: Iterable[str], prefix: str) -> bool:
    matches = _compile(pattern).fullmatch
    # A bare "e*" is about names, and must not match the whole of the stream "eval/".
    prefixed = bool(prefix) and "/" in pattern
    return any(matches(key) or (prefixed and matches(prefix + key)) for key in keys)


def _layer_keys(tensor: Tensor) -> Iterator[str]:
    """The keys besides its name: its aliases, and the path of each layer around it."""
    yield from tensor.aliases
    yield _CALL_OR_ITEM.sub("", tensor.name)
    path = tensor.path
    while path:
        yield path
        path = path.rpartition(".")[0]


def _names(pattern: str, tensor: Tensor, prefix: str) -> bool:
    """Whether the pattern matches the tensor by its op, its name or a layer around it."""
    if pattern.startswith(_OP):
        wanted = _NAMESPACE.sub("", pattern[len(_OP) :])
        return _any_match(wanted, tensor.op.selectors, "")
    return _any_match(pattern, (tensor.name, *_layer_keys(tensor)), prefix)


@dataclass(frozen=True)
class Selection:
    """A parsed `select`, with the `grads` and `params` options that widen it."""

    patterns: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    #: Variables, Values and Layers, which only an engine can turn into names.
    objects: tuple[Any, ...] = ()
    grads: bool = False
    params: bool = False

    @staticmethod
    def parse(select: Any, *, grads: bool = False, params: bool = False) -> Selection:
        if select is None:
            select = []
        items = list(select) if isinstance(select, (list, tuple, set, frozenset)) else [select]
        texts = [item for item in items if isinstance(item, str)]
        objects = tuple(item for item in items if not isinstance(item, str))
        for text in texts:
            if text in ("", "!", _OP, "!" + _OP):
                raise FeatscopeError(
                    f'The selector "{text}" names nothing. Give a pattern such as "conv*", '
                    '"op:conv2d" or "!*.relu".'
                )
        for item in objects:
            if isinstance(item, type):
                raise FeatscopeError(
                    f'select cannot take a class. For every such layer, give "op:{item.__name__}".'
                )
            if not any(
                kind.__module__.startswith(("paddle", "torch")) for kind in type(item).__mro__
            ):
                raise FeatscopeError(
                    f"select cannot take a value of type {type(item).__name__}. Give a pattern "
                    'such as "conv*", a Paddle Variable, Value or Layer, or a list of these.'
                )
        return Selection(
            tuple(text for text in texts if not text.startswith("!")),
            tuple(text[1:] for text in texts if text.startswith("!")),
            objects,
            grads,
            params,
        )

    @property
    def is_default(self) -> bool:
        return not self.patterns and not self.objects

    @property
    def needs_ops(self) -> bool:
        """Whether it can match a functional op, which dygraph has to do extra work to see."""
        return any(
            pattern.startswith(_OP) or re.search(rf"_\d+(:\d+)?({GRAD})?$", pattern)
            for pattern in self.patterns
            if pattern != _PARAMETERS
        )

    @property
    def needs_grads(self) -> bool:
        return self.grads or any(GRAD in pattern for pattern in self.patterns)

    def wants(
        self, tensor: Tensor, graph: Graph, prefix: str = "", chosen: Collection[str] = ()
    ) -> bool:
        """Whether to record `tensor`. `chosen` holds the names that `objects` stand for."""
        if any(_names(pattern, tensor, prefix) for pattern in self.excluded):
            return False
        if tensor.name in chosen or any(self._reaches(p, tensor, prefix) for p in self.patterns):
            return True
        if tensor.kind == "gradient":
            base = graph.get(tensor.gradient_of or "")
            return self.grads and base is not None and self.wants(base, graph, prefix, chosen)
        if tensor.kind == "parameter":
            users = (graph[name] for name in graph.consumers(tensor.name))
            return self.params and (
                self.is_default
                or any(
                    self.wants(user, graph, prefix, chosen)
                    for user in users
                    if user.kind not in ("parameter", "gradient")
                )
            )
        return self.is_default and tensor.is_default

    def unmatched(
        self,
        graphs: Iterable[tuple[str, Graph]],
        *,
        later_streams: bool = False,
        how_to_list: str = "To list the names, use featscope.shapes(model), or give no selector.",
    ) -> str | None:
        """Explain the first pattern that matches nothing in these (prefix, graph) pairs.

        With `later_streams`, a pattern that names a stream may yet match, and passes.
        """
        tensors = [(prefix, tensor) for prefix, graph in graphs for tensor in graph]
        for pattern in self.patterns:
            if later_streams and "/" in pattern:
                continue
            if not any(self._reaches(pattern, tensor, prefix) for prefix, tensor in tensors):
                return _explain(pattern, tensors, how_to_list)
        return None

    def _reaches(self, pattern: str, tensor: Tensor, prefix: str) -> bool:
        """Wide patterns stay with the forward pass: "conv*" brings in no weight or gradient."""
        if pattern == _PARAMETERS:
            return tensor.kind == "parameter"
        if tensor.is_default or (tensor.kind == "parameter" and self.params):
            return _names(pattern, tensor, prefix)
        if pattern.startswith(_OP):
            return tensor.kind in ("constant", "functional") and _names(pattern, tensor, prefix)
        if tensor.kind == "gradient":
            specific = GRAD in pattern
        else:
            specific = tensor.kind == "constant" or not pattern.endswith("*")
        return specific and _any_match(pattern, (tensor.name, *tensor.aliases), prefix)


def _explain(pattern: str, tensors: list[tuple[str, Tensor]], how_to_list: str) -> str:
    start = f'No tensor matches "{pattern}".'
    if any(t.kind == "parameter" and _names(pattern, t, prefix) for prefix, t in tensors):
        return (
            f"{start} It matches only parameters. If it is a layer, it was not called. To record "
            'parameters, name them ("*.weight") or watch with params=True (--params).'
        )
    forward = [tensor for _, tensor in tensors if tensor.kind != "gradient"]
    if pattern.startswith(_OP):
        known = [_OP + tensor.op.name for tensor in forward if tensor.kind != "parameter"]
    else:
        if pattern.endswith("*"):
            forward = [tensor for tensor in forward if tensor.kind != "parameter"]
        known = [key for tensor in forward for key in (tensor.name, *tensor.aliases)]
    return f"{start}{closest(pattern, known)} {how_to_list}"
