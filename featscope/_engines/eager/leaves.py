"""The quick way for most layer calls: a leaf of the framework's own, from one tensor to one.

Its ops are not intercepted. A skipped step logs one tuple for it, and a recorded step reuses the
name and the place in the graph that an earlier step worked out.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any
from weakref import ref

from .events import LayerCall, OpEvent, Seen, Site, users_site
from .naming import MAX_TENSORS, Naming
from .tape import elements
from .trace import Trace
from .tree import Place

_allocate = object.__new__


class KnownLeaf:
    """A call of a leaf as the graph has it. It holds until the graph or the tree changes."""

    __slots__ = ("count", "is_wanted", "layer", "name", "operand", "path", "revision", "site")

    def __init__(self, place: Place, count: int, operand: str | None, site: Site) -> None:
        self.layer, self.path, self.count = place.ref, place.path, count
        self.name = place.path if count == 1 else f"{place.path}#{count}"
        self.operand, self.site = operand, site
        self.is_wanted, self.revision = False, -1


class LeafOutput(Seen):
    """If it is not finite, the whole layer stands for the op that made it."""

    kind = "activation"
    naming: Naming
    leaf: KnownLeaf
    operand: Seen

    @cached_property
    def maker(self) -> OpEvent | None:  # type: ignore[override]
        naming, leaf, operand = self.naming, self.leaf, self.operand
        layer = leaf.layer()
        if layer is None:
            return None
        framework = naming.framework
        own = {key: one for key, one in framework.own_parameters(layer).items() if one is not None}
        call = LayerCall(None, None, "member", leaf.layer)
        call.path, call.name, call.site = leaf.path, leaf.name, leaf.site
        event = OpEvent(call, type(layer).__name__, (), own, framework.tensor)
        naming.look_up_operands(event)
        event.args, event.refs = [operand.ref], [operand.ref, *event.refs]
        event.operands, event.results = [operand, *event.operands], [self]
        event.op = framework.layer_op(layer, ["x", *own])
        return event


def record_leaf(parent: LayerCall, layer: Any, given: Any, result: Any) -> bool:
    """Record a call that has returned, unless the graph has it otherwise. Say which."""
    trace: Trace = parent.trace
    naming, builder = trace.naming, trace.builder
    operand, order = naming.by_ref.get(id(ref(given))), len(naming.seen)
    if operand is None or order >= MAX_TENSORS or trace.closed:
        return False
    # Between the user's line and the layers of a Sequential, there is only the framework's code.
    site = parent.site if parent.is_builtin else users_site(2)
    leaf = builder.next_leaves.get(builder.last)
    if (
        leaf is None
        or leaf.layer() is not layer
        or leaf.operand != operand.name
        or leaf.count != naming.call_counts.get(leaf.path, 0) + 1
        or leaf.site != site
        or leaf.revision != naming.graph.revision + naming.tree.revision
    ):
        leaf = _look_up(trace, layer, operand, site)
        if leaf is None:
            return False
    # Each Python call costs microseconds here, so `__init__` is left out.
    seen, name = _allocate(LeafOutput), leaf.name
    if leaf.is_wanted:
        stamp, values = trace.framework.stamp_and_bytes(result)
    else:
        stamp, values = trace.framework.stamp(result), None
    seen.ref = weak = ref(result)
    seen.shape, seen.dtype, seen.version, seen.tracked = stamp
    seen.name, seen.order, seen.layer = name, order, leaf.path
    seen.naming, seen.leaf, seen.operand = naming, leaf, operand
    if result is given:
        seen.earlier, seen.maker = operand, None
    naming.by_ref[id(weak)] = naming.seen[name] = seen
    naming.call_counts[leaf.path], builder.last = leaf.count, name
    if values is not None:  # If it is not finite, that is found when the queue is summarised.
        trace.step.queue(name, stamp[0], values)
        return True
    finite = trace.taps.record(name, result) if leaf.is_wanted else None
    if finite:
        seen.is_finite = True
    else:
        trace.tape.hold(seen, max(elements(seen), elements(operand)))
        if finite is False:
            trace.taps.trace_origin(seen)
    return True


def _look_up(trace: Trace, layer: Any, operand: Seen, site: Site) -> KnownLeaf | None:
    """For a call that did not come at this point the last time."""
    naming, builder = trace.naming, trace.builder
    place = naming.tree.place(layer)
    if place is None:
        return None
    leaf = KnownLeaf(place, naming.calls(place.path) + 1, operand.name, site)
    if builder.declared.get(leaf.name) != ([operand.name], site):
        return None
    leaf.is_wanted = trace.stream.wants(leaf.name)
    leaf.revision = naming.graph.revision + naming.tree.revision
    builder.next_leaves[builder.last] = leaf
    return leaf
