"""`fetch`: one step of a layer, hidden from every watch, that leaves no mark."""

from __future__ import annotations

import math
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator, Mapping

import paddle

from ..._model import FeatscopeError, closest, format_shape
from ..patching import unwatched
from ..protocol import Grads, Recorder
from . import hooks
from .arguments import arguments_for, blaming_names, map_nested
from .events import here, muted, users_site
from .gradients import Pass
from .isolation import preserved
from .models import names_in
from .targets import is_static, network_of
from .tensors import Eager, flatten, tensors_in, version_of
from .trace import Trace
from .training import backward_pass
from .watcher import Watcher


def eager_network(target: Any) -> Any:
    layer = network_of(target)
    if is_static(layer):
        raise FeatscopeError(
            f"This {type(layer).__name__} was built in static mode, so it cannot run by itself. "
            "Give the Program that it is part of."
        )
    return layer


@contextmanager
def privately(watcher: Watcher, layer: Any) -> Iterator[None]:
    """In dygraph mode, with only this watcher listening, and everything put back afterwards."""
    outer = dict(vars(here))
    with ExitStack() as stack:
        stack.callback(vars(here).update, outer)
        stack.callback(vars(here).clear)
        vars(here).clear()
        here.private = watcher
        if not paddle.in_dynamic_mode():
            stack.enter_context(paddle.base.dygraph.guard())
        stack.enter_context(unwatched())
        stack.enter_context(preserved([layer]))
        stack.callback(hooks.join(watcher))
        yield


def fetch(recorder: Recorder, target: Any, inputs: Any, grads: Grads) -> None:
    layer = eager_network(target)
    watcher = Watcher(recorder, layer)
    if grads:
        watcher.tape_elements = math.inf  # Any tensor may be the one to differentiate.
    with privately(watcher, layer), paddle.set_grad_enabled(bool(grads)):
        args, kwargs = arguments_for(layer, inputs, recorder.note)
        leaves = [one for one in tensors_in(args, kwargs) if grads and one.is_floating_point()]
        for leaf in leaves:
            leaf.stop_gradient = False
        # An in-place op on an input is fine in a real step, and Paddle refuses one on a leaf.
        twins = {id(leaf): leaf.clone() for leaf in leaves}
        with blaming_names(layer, inputs):
            result = layer(*_swapped(args, twins), **_swapped(kwargs, twins))
        if grads:
            with muted():
                objective = _objective(watcher.traces[-1], result, grads)
            leaves += [one for one in layer.parameters() if not one.stop_gradient]
            _differentiate(objective, leaves, is_loss=grads is True)


def _swapped(values: Any, twins: dict[int, Any]) -> Any:
    return map_nested(lambda value: twins.get(id(value), value), values)


def _objective(trace: Trace, result: Any, grads: Grads) -> Any:
    if not isinstance(grads, tuple):
        if isinstance(result, Mapping) and isinstance(result.get("loss"), Eager):
            result = result["loss"]
        outputs = [tensor for _, tensor in flatten(result)]
        scalars = [one for one in outputs if math.prod(one.shape) == 1 and not one.stop_gradient]
        if not scalars:
            shapes = ", ".join(format_shape(one.shape) for one in outputs) or "no tensor"
            raise FeatscopeError(
                f"grads=True needs a loss or a scalar output, and the model returns {shapes}. "
                'Give grads=("output", index) to differentiate output[:, index].sum().'
            )
        return scalars[0]
    key, index = grads
    graph = trace.stream.graph
    keys = [key] if isinstance(key, str) else names_in(graph, trace.model.tree, key)[-1:]
    found = graph.find(keys[0]) if keys else None
    seen = found and trace.naming.seen.get(found.name)
    if not seen:
        hint = closest(key, trace.naming.seen) if isinstance(key, str) else ""
        given = f'"{key}"' if isinstance(key, str) else f"this {type(key).__name__}"
        raise FeatscopeError(f"grads names {given}, which is no tensor of the model.{hint}")
    tensor = seen.ref()
    if len(seen.shape) < 2 or not -seen.shape[1] <= index < seen.shape[1]:
        valid = f"Give one from 0 to {seen.shape[1] - 1}." if len(seen.shape) > 1 else ""
        raise FeatscopeError(
            f'grads asks for index {index} on axis 1 of "{seen.name}", whose shape is '
            f"{format_shape(seen.shape)}. {valid or 'Choose a tensor with two axes or more.'}"
        )
    if not isinstance(tensor, Eager) or version_of(tensor) != seen.version or tensor.stop_gradient:
        raise FeatscopeError(
            f'"{seen.name}" cannot be differentiated: it has no gradient, or an in-place op '
            "overwrote it. Choose a later tensor."
        )
    return tensor[:, index].sum()


def _differentiate(objective: Any, leaves: list[Any], is_loss: bool) -> None:
    """paddle.grad leaves `.grad` alone, except for recompute, which runs a backward() inside."""
    with muted():
        gradients = [leaf._grad_ivar() for leaf in leaves]
        kept = {
            id(leaf): gradient if gradient is None else gradient.clone()
            for leaf, gradient in zip(leaves, gradients)
            if gradient is None or gradient.is_dense()
        }
    dense = [leaf for leaf in leaves if id(leaf) in kept]
    for leaf in dense:
        leaf.clear_gradient(False)
    try:
        with backward_pass(Pass([objective] if is_loss else [], users_site())) as found:
            results = paddle.grad([objective], leaves, allow_unused=True)
            found.update({id(leaf): result for leaf, result in zip(leaves, results)})
    finally:
        for leaf in dense:
            leaf.clear_gradient(False)
            if kept[id(leaf)] is not None:
                leaf._copy_gradient_from(kept[id(leaf)])
