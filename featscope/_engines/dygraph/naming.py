"""Turning one step's layer calls and ops into named tensors."""

from __future__ import annotations

import weakref
from typing import Any, Callable, NamedTuple

import numpy as np

from ..._model import Kind, Tensor
from .declaring import Declaring
from .events import Op, Scope, Site
from .signatures import op_attrs, op_name, results_of
from .tensors import Eager, flatten, tensors_in, version_of
from .tree import Place, Tree, join

#: Tensors named in one step. A loop that generates text or boxes could otherwise go on for ever.
MAX_TENSORS = 20_000
_MAX_OUTSIDE_OPS = 1_000


class Seen(NamedTuple):
    """A tensor as it was when it got its name."""

    ref: Callable[[], Any]
    name: str
    version: int
    shape: Any
    dtype: Any
    #: Its place in the step, and the path of the layer that returned it, if one did.
    order: int
    layer: str | None


class Naming:
    """`offer` is called with each tensor, and its kind, as soon as it has a name."""

    def __init__(
        self, declaring: Declaring, tree: Tree, offer: Callable[[str, Any, Kind], None]
    ) -> None:
        self.graph = declaring.graph
        self.seen: dict[str, Seen] = {}
        self._declaring = declaring
        self._described = declaring.described
        self._tree = tree
        self._offer = offer
        self._by_id: dict[int, Seen] = {}
        self._counts: dict[Any, int] = {}
        self._outside_ops = 0
        self._refreshed = False

    # Looking up

    def find(self, tensor: Any) -> Seen | None:
        seen = self._by_id.get(id(tensor))
        return seen if seen is not None and seen.ref() is tensor else None

    def name_of(self, tensor: Any, order: int | None = None) -> str | None:
        """Its name now, or at that place in the step: an in-place op may have renamed it since."""
        seen = self.find(tensor)
        if seen is not None and order is not None and seen.order >= order:
            earlier = (one for one in reversed(self.seen.values()) if one.order < order)
            seen = next((one for one in earlier if one.ref() is tensor), seen)
        if seen is not None:
            return seen.name
        place = self._tree.parameter(tensor)
        if place is not None and place.path not in self.graph:
            self._declaring.parameter(place)
        return place and place.path

    def names_of(self, tensors: list[Any]) -> tuple[str, ...]:
        return tuple([name for name in map(self.name_of, tensors) if name is not None])

    def knows_any(self, args: Any, kwargs: Any) -> bool:
        """Whether these arguments hold something that the model computed in this step."""
        found = filter(None, map(self.find, tensors_in(args, kwargs)))
        return any(self.graph[seen.name].kind != "input" for seen in found)

    def calls(self, path: str) -> int:
        return self._counts.get(path, 0)

    def ours(self, name: str) -> str:
        """One of featscope's names, with an @ where the model has taken it."""
        if name not in self._tree.taken:
            return name
        path, _, last = name.rpartition(".")
        return join(path, f"@{last}")

    # Events

    def inputs(self, scope: Scope, names: list[str]) -> None:
        keys = [*names, *range(len(names), len(scope.args))]
        for key, value in (*zip(keys, scope.args), *scope.kwargs.items()):
            for suffix, tensor in flatten(value, (Eager, np.ndarray)):
                if isinstance(tensor, Eager) or tensor.dtype.kind in "biufc":
                    name = f"input[{key}]{suffix}"
                    if (name, ()) not in self._described:
                        self._declaring.tensor(Tensor(name, "input", "data"), tensor, None)
                    self.name(name, tensor, "input")

    def entered(self, scope: Scope) -> None:
        parent = scope.parent
        assert parent is not None
        if scope.role == "loss" and parent.role != "loss":
            scope.ignored = not self.knows_any(scope.args, scope.kwargs)
        else:
            scope.ignored = parent.ignored or scope.role == "foreign"
        if scope.ignored:
            return
        place = self._tree.place(scope.layer) or self._new_place(scope.layer, parent)
        scope.parameters, scope.first = place.parameters, len(self.seen)
        if scope.role == "model":
            scope.name = self.ours("output")
        else:
            scope.path = place.path or type(scope.layer).__name__  # The model may call itself.
            scope.name = self._numbered(scope.path)

    def left(self, scope: Scope) -> None:
        if scope.ignored or len(self.seen) >= MAX_TENSORS:
            return
        result = scope.result
        if not isinstance(result, Eager):
            outputs = flatten(result)
            # All are looked up first, because a layer may return one tensor twice.
            sources = [None if scope.opaque else self.name_of(tensor) for _, tensor in outputs]
            for (suffix, tensor), source in zip(outputs, sources):
                self._output(scope, scope.name + suffix, tensor, source)
        elif scope.opaque:
            self._output(scope, scope.name, result, None)
        elif scope.role == "model" or not self._is_alias(scope, result):
            self._output(scope, scope.name, result, self.name_of(result))

    def _output(self, scope: Scope, name: str, tensor: Any, source: str | None) -> None:
        args = scope.args
        seen = self._by_id.get(id(args[0])) if len(args) == 1 and not scope.kwargs else None
        if source:
            inputs: tuple[str, ...] = (source,)
        elif seen is not None and seen.ref() is args[0]:  # The usual case, made quick.
            inputs = (seen.name,)
        else:
            inputs = self.names_of(tensors_in(args, scope.kwargs))
        if (name, inputs) not in self._described:
            self.names_of([one for one in scope.layer._parameters.values() if one is not None])
            self._declaring.layer(scope, name, inputs, tensor)
        self.name(name, tensor, "activation", scope.path)

    def ran(self, op: Op) -> bool:
        """Name an op's results, and say whether it belongs to this step."""
        scope, op.order = op.scope, len(self.seen)
        if scope.opaque or scope.ignored or len(self.seen) >= MAX_TENSORS:
            return not scope.ignored
        operands = tensors_in(op.args, op.kwargs)
        if scope.role == "outside":
            if self._outside_ops == _MAX_OUTSIDE_OPS or not any(map(self.find, operands)):
                return False
            self._outside_ops += 1
        kind = op_name(op.name, op.args)
        results = results_of(kind, op.result)
        if op.encloses and all(map(self.find, results)):
            return True
        count = self._counts[scope.path, kind] = self._counts.get((scope.path, kind), -1) + 1
        stem = self.ours(join(scope.path, f"{kind}_{count}"))
        inputs = self.names_of(operands)
        for place, tensor in enumerate(results):
            name = f"{stem}:{place}" if place else stem
            if (name, inputs) not in self._described:
                attrs = op_attrs(kind, op.args, op.kwargs)
                described = Tensor(name, "functional", kind, inputs, path=scope.path, attrs=attrs)
                self._declaring.tensor(described, tensor, op.site)
            op.outputs += (name,)
            self.name(name, tensor, "functional")
        return True

    def loss(self, tensor: Any, site: Site) -> None:
        name = self._numbered(self.ours("loss"))
        # Through another model, such as a GAN's discriminator, only the outputs are known.
        output = self.ours("output")
        inputs = self.names_of([tensor]) or tuple(
            other for other in self.seen if other.partition("[")[0] == output
        )
        if (name, inputs) not in self._described:
            self._declaring.tensor(Tensor(name, "activation", "backward", inputs), tensor, site)
        self.name(name, tensor, "activation")

    def same(self, tensor: Any, twin: Any) -> None:
        """Let `tensor` stand for `twin`, which holds the same values."""
        seen = self.find(twin)
        if seen is not None:
            seen = seen._replace(ref=weakref.ref(tensor), version=version_of(tensor))
            self._by_id[id(tensor)] = self.seen[seen.name] = seen

    def name(self, name: str, tensor: Any, kind: Kind, layer: str | None = None) -> None:
        shape, declaring = tensor.shape, self._declaring
        if declaring.batch is None and len(shape):
            declaring.batch = shape[0]
        version = version_of(tensor)
        seen = Seen(weakref.ref(tensor), name, version, shape, tensor.dtype, len(self.seen), layer)
        self._by_id[id(tensor)] = self.seen[name] = seen
        declaring.last = name
        self._offer(name, tensor, kind)

    def _numbered(self, path: str) -> str:
        count = self._counts[path] = self._counts.get(path, 0) + 1
        return path if count == 1 else f"{path}#{count}"

    def _new_place(self, layer: Any, parent: Scope) -> Place:
        """For a layer added since the last look, or one that the model does not own."""
        if not self._refreshed:
            self._refreshed = True
            self._tree.refresh()
        path = self.ours(join(parent.path, type(layer).__name__))
        return self._tree.place(layer) or self._tree.adopt(layer, path)

    def _is_alias(self, scope: Scope, result: Any) -> bool:
        """Whether a container returns a sublayer's tensor, and needs none of its own."""
        seen = self.find(result)
        from_inside = (
            seen is not None
            and seen.order >= scope.first
            and (seen.layer or "").startswith(f"{scope.path}.")
            and seen.version == version_of(result)
        )
        if not self._declaring.alias(scope.name, seen.name if seen and from_inside else None):
            return False
        assert seen is not None
        self._offer(seen.name, result, "activation")  # The alias may be what is selected.
        return True
