"""Turning one step's layer calls and ops into named tensors of the stream's graph."""

from __future__ import annotations

import weakref
from dataclasses import replace
from typing import Any, Callable, NamedTuple

import numpy as np
import paddle

from ..._model import Graph, Kind, Tensor
from .events import Op, Scope, Site, source_of, users_site
from .signatures import layer_attrs, op_attrs, op_name, results_of
from .tensors import Eager, dtype_name, flatten, tensors_in, version_of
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


class Known:
    """What the steps of one stream have in common."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        #: The (name, inputs) that the graph already covers.
        self.described: set[tuple[str, tuple[str, ...]]] = set()
        #: A container's name, and the sublayer's tensor that it returns.
        self.aliases: dict[str, str] = {}


class Naming:
    """`offer` is called with each tensor, and its kind, as soon as it has a name."""

    def __init__(
        self, known: Known, tree: Tree, offer: Callable[[str, Any, Kind], None], live: bool
    ) -> None:
        self.graph = known.graph
        self.seen: dict[str, Seen] = {}
        self._known = known
        self._tree = tree
        self._offer = offer
        #: Whether events arrive as they happen, so that the call stack is theirs.
        self._live = live
        self._by_id: dict[int, Seen] = {}
        self._counts: dict[Any, int] = {}
        self._outside_ops = 0
        self._last: str | None = None
        self._batch: int | None = None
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
            self.declare_parameter(place)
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
                    if (name, ()) not in self._known.described:
                        self._declare(Tensor(name, "input", "data"), tensor, None)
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
        single = isinstance(result, Eager)
        if single and not scope.opaque and scope.role != "model" and self._alias(scope, result):
            return
        outputs = [("", result)] if single else flatten(result)
        # All are looked up first, because a layer may return one tensor twice.
        sources = [None if scope.opaque else self.name_of(tensor) for _, tensor in outputs]
        for (suffix, tensor), source in zip(outputs, sources):
            name = scope.name + suffix
            inputs = (source,) if source else self.names_of(tensors_in(scope.args, scope.kwargs))
            if (name, inputs) not in self._known.described:
                self._declare_layer(scope, name, inputs, tensor)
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
            if (name, inputs) not in self._known.described:
                attrs = op_attrs(kind, op.args, op.kwargs)
                described = Tensor(name, "functional", kind, inputs, path=scope.path, attrs=attrs)
                self._declare(described, tensor, op.site)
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
        if (name, inputs) not in self._known.described:
            self._declare(Tensor(name, "activation", "backward", inputs), tensor, site)
        self.name(name, tensor, "activation")

    def same(self, tensor: Any, twin: Any) -> None:
        """Let `tensor` stand for `twin`, which holds the same values."""
        seen = self.find(twin)
        if seen is not None:
            seen = seen._replace(ref=weakref.ref(tensor), version=version_of(tensor))
            self._by_id[id(tensor)] = self.seen[seen.name] = seen

    # Declaring

    def declare_parameter(self, place: Place) -> None:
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

    def add(self, tensor: Tensor) -> None:
        self.graph.add(tensor, self._last)
        self._last = tensor.name

    def follows(self, name: str) -> None:
        """Put the next new tensor after this one."""
        self._last = name

    def name(self, name: str, tensor: Any, kind: Kind, layer: str | None = None) -> None:
        shape = tensor.shape
        if self._batch is None and len(shape):
            self._batch = shape[0]
        version = version_of(tensor)
        seen = Seen(weakref.ref(tensor), name, version, shape, tensor.dtype, len(self.seen), layer)
        self._by_id[id(tensor)] = self.seen[name] = seen
        self._last = name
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

    def _alias(self, scope: Scope, result: Any) -> bool:
        """Let a container's name lead to its sublayer's tensor, while it always returns that."""
        seen, aliases = self.find(result), self._known.aliases
        from_inside = (
            seen is not None
            and seen.order >= scope.first
            and (seen.layer or "").startswith(f"{scope.path}.")
            and seen.version == version_of(result)
        )
        target = seen.name if seen and from_inside else None
        earlier = aliases.get(scope.name)
        if earlier is None and target and scope.name not in self.graph:
            aliases[scope.name] = earlier = target
            tensor = self.graph[target]
            self.graph.add(replace(tensor, aliases=(*tensor.aliases, scope.name)))
        if earlier is None:
            return False
        if earlier == target:
            self._offer(earlier, result, "activation")  # The alias may be what is selected.
            return True
        tensor = self.graph[aliases.pop(scope.name)]
        others = tuple(alias for alias in tensor.aliases if alias != scope.name)
        self.graph.add(replace(tensor, aliases=others))
        return False

    def _declare_layer(self, scope: Scope, name: str, inputs: tuple[str, ...], value: Any) -> None:
        layer = scope.layer
        self.names_of([one for one in layer._parameters.values() if one is not None])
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
        self._declare(tensor, value, None, scope.parameters)

    def _declare(
        self, tensor: Tensor, value: Any, site: Site, parameters: tuple[str, ...] = ()
    ) -> None:
        if self._live:
            self._known.described.add((tensor.name, tensor.inputs))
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
        if shape and self._batch in (None, shape[0]):
            return 0
        return 1 if len(shape) > 2 and shape[1] == self._batch else None
