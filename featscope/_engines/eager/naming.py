"""Turning one step's layer calls and ops into named tensors."""

from __future__ import annotations

import weakref
from typing import Any, Callable, Iterable, Sequence

from featscope._core import BACKWARD, INPUT, Kind, Op, Tensor, Trait

from .events import SAME_TENSOR, LayerCall, OpEvent, Ref, Seen, Site
from .framework import Framework
from .graph_builder import GraphBuilder
from .op_settings import op_of_event, slotted_operands
from .tree import Place, Tree, join

#: Tensors named in one step. A loop that generates text or boxes could otherwise go on for ever.
MAX_TENSORS = 20_000
_MAX_OUTSIDE_OPS = 1_000
_UNKNOWN = (None, None, 0, False)


class Naming:
    """Events come in the order in which they happened, perhaps after their tensors were freed."""

    #: Called for each tensor that the graph did not cover, with the layer call that it is from.
    on_new: Callable[[LayerCall], None] | None = None
    #: Whether a container needs a tensor of its own, though it returns a sublayer's.
    needs_own_tensor: Callable[[LayerCall], bool] | None = None

    def __init__(self, framework: Framework, builder: GraphBuilder, tree: Tree) -> None:
        self.framework = framework
        self.builder = builder
        self.graph = builder.graph
        self.tree = tree
        self.seen: dict[str, Seen] = {}
        #: The step's in-place ops.
        self.writes: list[OpEvent] = []
        #: Set when a layer turns up that the tree did not have.
        self.tree_changed = False
        #: How each tensor was last seen, by the id of its weak reference.
        self.by_ref: dict[int, Seen] = {}
        self._events: list[OpEvent] = []
        #: Held so that no other reference takes their ids.
        self._wrappers: list[Ref] = []
        self.call_counts: dict[str, int] = {}
        self._ops: dict[tuple[str, str], int] = {}
        self._outside_ops = 0
        self._refreshed = False

    def forget(self) -> None:
        """At the step's end. Its events refer back to it, and would wait for the collector."""
        for event in self._events:
            event.results = ()
        self.seen, self.by_ref, self.writes, self._events = {}, {}, [], []

    # Looking up

    def find(self, tensor: Any) -> Seen | None:
        return self.by_ref.get(id(weakref.ref(tensor)))

    def name_of(self, tensor: Any) -> str | None:
        """The name that a tensor has now. Anything else has none."""
        if not isinstance(tensor, self.framework.tensor):
            return None
        seen = self.find(tensor)
        return (seen and seen.name) or self._parameter_name(tensor)

    def operand(self, ref: Ref) -> Seen:
        """How a tensor was last seen. One from elsewhere, such as a label, is looked at now."""
        seen = self.by_ref.get(id(ref))
        if seen is None:
            tensor = ref()
            seen = Seen(ref, _UNKNOWN if tensor is None else self.framework.stamp(tensor))
            seen.tracked = False
            if tensor is not None and (name := self._parameter_name(tensor)):
                seen.name, seen.kind = name, "parameter"
        return seen

    def computed_any(self, refs: Iterable[Ref]) -> bool:
        """Whether one of these was computed from the model's results, or by the model."""
        found = (self.by_ref.get(id(ref)) for ref in refs)
        return any(seen is not None and seen.name and seen.kind != "input" for seen in found)

    def knows_any(self, refs: Iterable[Ref]) -> bool:
        return any(id(ref) in self.by_ref for ref in refs)

    def tracks_any(self, ref_ids: Iterable[int]) -> bool:
        """Whether a gradient can flow from one of these tensors into the model."""
        return any(key in self.by_ref and self.by_ref[key].tracked for key in ref_ids)

    def calls(self, path: str) -> int:
        return self.call_counts.get(path, 0)

    def ours(self, name: str) -> str:
        """One of featscope's names, with an @ where the model has taken it."""
        if name not in self.tree.taken:
            return name
        path, _, last = name.rpartition(".")
        return join(path, f"@{last}")

    def next_call(self, path: str) -> str:
        """Count a call of the layer at this path, and give its name, as "fc#2"."""
        count = self.call_counts[path] = self.call_counts.get(path, 0) + 1
        return path if count == 1 else f"{path}#{count}"

    def next_op(self, path: str, op: str) -> str:
        """Count an op in the layer at this path, and give its name, as "block.add_0"."""
        count = self._ops[path, op] = self._ops.get((path, op), -1) + 1
        return self.ours(f"{path}.{op}_{count}" if path else f"{op}_{count}")

    # Events. Each returns the tensors that it has named.

    def entered(self, call: LayerCall) -> Sequence[Seen]:
        named = self._inputs(call) if call.begins_model_call else ()
        parent = call.parent
        if call.role == "loss" and (parent is None or parent.role != "loss"):
            call.ignored = not self.computed_any(call.inputs)
        elif parent is not None and parent.ignored:
            call.ignored = True
        if parent is not None and parent.opaque:  # A hook of the user's has called it.
            self.builder.calling_leaves.add(id(parent.layer()))
        layer = call.layer()
        if call.ignored or layer is None:
            call.ignored = call.role == "loss" or call.ignored
            return named
        place = self.tree.place(layer) or self._new_place(layer, parent)
        call.parameters, call.first = place.parameters, len(self.seen)
        call.operands = [self.operand(ref) for ref in call.inputs]
        if call.role == "model":
            call.name = self.next_call(self.ours("output"))
        else:
            call.path = place.path or type(layer).__name__  # The model may call itself.
            call.name = self.next_call(call.path)
        return named

    def left(self, call: LayerCall) -> Sequence[Seen]:
        if not call.name or len(self.seen) >= MAX_TENSORS:
            return ()
        outputs = call.outputs
        if call.opaque:
            sources: list[Seen | None] = [None] * len(outputs)
        else:
            # All are looked up first, because a layer may return one tensor twice.
            sources = [self.operand(seen.ref) for _, seen in outputs]
            is_single = len(outputs) == 1 and not outputs[0][0]
            if is_single and call.role != "model" and self._is_alias(call, outputs[0][1]):
                return [self.by_ref[id(outputs[0][1].ref)]]
        for position, (suffix, seen) in enumerate(outputs):
            source = sources[position]
            operands = call.operands if source is None or source.name is None else (source,)
            inputs = [operand.name for operand in operands if operand.name]
            name = call.name + suffix
            if seen.dtype is None:
                seen.dtype = self._dtype_of(seen, name, operands)
            # A compiled program is seen as one op only on the steps that do not look inside it.
            is_opaque = source is not None and source.is_from_program and name in self.graph
            if self.builder.declared.get(name) != (inputs, call.site) and not is_opaque:
                self._declare_layer(call, name, inputs, position)
            if call.role == "loss":
                seen.tracked = seen.tracked and any(one.tracked for one in call.operands)
            seen.layer = call.path
            self.name(name, seen, "activation")
        return [seen for _, seen in outputs]

    def ran(self, event: OpEvent) -> bool:
        """Name an op's results, unless its layer is opaque. Say whether it belongs to this step."""
        call = event.call
        if call.ignored or len(self.seen) >= MAX_TENSORS:
            return False
        if event.name == SAME_TENSOR:
            self._wrappers.append(event.results[0].ref)
            self.by_ref[id(self._wrappers[-1])] = self.operand(event.refs[0])
            return False
        if call.role == "outside":
            if self._outside_ops == _MAX_OUTSIDE_OPS or not self.knows_any(event.refs):
                return False
            self._outside_ops += 1
        self.look_up_operands(event)
        if event.encloses and all(id(seen.ref) in self.by_ref for seen in event.results):
            # They were named from within, where they had no gradient yet.
            inner = [self.by_ref[id(seen.ref)] for seen in event.results]
            for seen, outer in zip(inner, event.results):
                seen.tracked = seen.tracked or (outer.tracked and event.op is None)
            event.results = inner
            return True
        self._events.append(event)
        if event.in_place:
            self.writes.append(event)
        is_cut_off = call.role in ("outside", "loss") and not any(
            operand.tracked for operand in event.operands
        )
        for seen in event.results:
            seen.maker, seen.tracked = event, seen.tracked and not is_cut_off
            seen.is_from_program = event.encloses
        if call.opaque:
            for seen in event.results:
                self.bind(seen)
            return True
        stem = self.next_op(call.path, self.framework.op_name(event.name, event.args))
        inputs = [operand.name for operand in event.operands if operand.name]
        for position, seen in enumerate(event.results):
            name = f"{stem}:{position}" if position else stem
            if self.builder.declared.get(name) != (inputs, event.site):
                self._declare_op(event, name, inputs, seen)
            self.name(name, seen, "functional")
        return True

    def loss(self, seen: Seen, site: Site) -> None:
        name, source = self.next_call(self.ours("loss")), self.operand(seen.ref).name
        # Through code that is not intercepted, only the outputs are known.
        inputs = [source] if source else [one for one in self.seen if self._is_output(one)]
        if self.builder.declared.get(name) != (inputs, site):
            self._declare(Tensor(name, "activation", BACKWARD, tuple(inputs)), seen, site, inputs)
        self.name(name, seen, "activation")

    def look_up_operands(self, event: OpEvent) -> None:
        event.operands = [self.operand(ref) for ref in event.refs]

    def name(self, name: str, seen: Seen, kind: Kind) -> None:
        builder = self.builder
        if builder.first_shape is None and len(seen.shape):
            builder.first_shape = seen.shape
        seen.name, seen.kind, seen.order = name, kind, len(self.seen)
        seen.earlier = self.by_ref.get(id(seen.ref))
        self.by_ref[id(seen.ref)] = self.seen[name] = seen
        builder.last = name

    def bind(self, seen: Seen) -> None:
        """Make this the way in which its tensor was last seen."""
        seen.earlier = self.by_ref.get(id(seen.ref))
        self.by_ref[id(seen.ref)] = seen

    def unbind(self, seen: Seen) -> None:
        if seen.earlier is None:
            self.by_ref.pop(id(seen.ref), None)
        else:
            self.by_ref[id(seen.ref)] = seen.earlier

    def _inputs(self, call: LayerCall) -> list[Seen]:
        number = self.next_call("input[]")[len("input[]") :]
        self.builder.first_shape = None
        for place, seen in call.model_inputs:
            name = f"input{place}{number}"
            if name not in self.graph:
                self.builder.tensor(Tensor(name, "input", INPUT), seen, None)
            if self.builder.declared.get(name) != ((), call.site):
                self._declare(self.graph[name], seen, call.site, ())
            self.name(name, seen, "input")
            seen.tracked = seen.earlier is not None and seen.earlier.tracked
        return [seen for _, seen in call.model_inputs]

    # Adding to the graph

    def _declare(self, tensor: Tensor, seen: Seen, site: Site, inputs: Any) -> None:
        self.builder.tensor(tensor, seen, site)
        self.builder.declared[tensor.name] = inputs, site

    def _declare_layer(self, call: LayerCall, name: str, inputs: list[str], position: int) -> None:
        layer, framework = call.layer(), self.framework
        own = {} if layer is None else framework.own_parameters(layer)
        slots = {self.name_of(one): slot for slot, one in own.items() if one is not None}
        parameters = [path for path in call.parameters if path not in inputs]
        names = ["x"] * len(inputs) + [slots.get(path, "") for path in parameters]
        is_first_call = call.role == "model" and "#" not in call.name
        op = Op() if layer is None else framework.layer_op(layer, names)
        shapes = [seen.shape for seen in call.operands]
        if op.has(Trait.LOSS) and None not in shapes:
            op = op.with_attrs(operand_shapes=[list(shape) for shape in shapes])
        tensor = Tensor(
            name,
            "activation",
            op,
            (*inputs, *parameters),
            path=call.path,
            batch_axis=framework.sample_axis(layer, position) or 0,
            output=position if is_first_call else None,
        )
        if self.on_new is not None:
            self.on_new(call)
        self._declare(tensor, call.outputs[position][1], call.site, inputs)

    def _declare_op(self, event: OpEvent, name: str, inputs: list[str], seen: Seen) -> None:
        known = self.graph.get(name)
        if known is not None:
            op = known.op
        else:
            slots = [slot for slot, one in slotted_operands(self.framework, event) if one.name]
            op = op_of_event(self.framework, event, slots)
        if self.on_new is not None:
            self.on_new(event.call)
        tensor = Tensor(name, "functional", op, tuple(inputs), path=event.call.path)
        self._declare(tensor, seen, event.site, inputs)

    def _parameter_name(self, tensor: Any) -> str | None:
        place = self.tree.parameter(tensor)
        if place is not None and place.path not in self.graph:
            self.builder.parameter(place)
        return None if place is None else place.path

    def _dtype_of(self, seen: Seen, name: str, operands: Sequence[Seen]) -> Any:
        """For a tensor that was logged without one. It follows its input if it did at first."""
        tensor, known = seen.ref(), self.graph.get(name)
        if tensor is not None:
            return tensor.dtype
        for operand in operands[:1]:
            first = self.graph.get(operand.name or "")
            if first and (not known or known.dtype == first.dtype or operand.ref is seen.ref):
                return operand.dtype
        return known.dtype if known else ""

    def _is_output(self, name: str) -> bool:
        return name.partition("[")[0].partition("#")[0] == self.ours("output")

    def _new_place(self, layer: Any, parent: LayerCall | None) -> Place:
        """For a layer added since the last look, or one that the model does not own."""
        self.tree_changed = True
        if not self._refreshed:
            self._refreshed = True
            self.tree.refresh()
        path = self.ours(join(parent.path if parent else "", type(layer).__name__))
        return self.tree.place(layer) or self.tree.adopt(layer, path)

    def _is_alias(self, call: LayerCall, output: Seen) -> bool:
        """Whether a container returns a sublayer's tensor, and needs none of its own."""
        seen = self.by_ref.get(id(output.ref))
        from_inside = (
            seen is not None
            and seen.order >= call.first
            and (seen.layer or "").startswith(f"{call.path}.")
            and seen.version == output.version
            and not (self.needs_own_tensor and self.needs_own_tensor(call))
        )
        return self.builder.alias(call.name, seen.name if seen and from_inside else None)
