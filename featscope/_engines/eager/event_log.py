"""Making events from live tensors, cheaply, so that they can be named now or later."""

from __future__ import annotations

import inspect
import weakref
from typing import Any, Callable, Iterable, Iterator, NamedTuple

import numpy as np

from .events import LayerCall, OpEvent, Seen, Site, users_site
from .framework import Framework
from .naming import MAX_TENSORS
from .nesting import flatten, tensors_in, weakened

#: Events that a skipped step logs. Each layer call takes one or two.
MAX_EVENTS = 2 * MAX_TENSORS


class Returned(NamedTuple):
    """The end of a layer call. The `LayerCall` itself stands for its start."""

    call: LayerCall


class LossEvent(NamedTuple):
    seen: Seen
    site: Site


class Postponed(NamedTuple):
    """Work that needs the names of what came before it."""

    call: LayerCall
    work: Callable[[Any, LayerCall], None]


def see(framework: Framework, tensor: Any) -> Seen:
    if isinstance(tensor, np.ndarray):
        return Seen(weakref.ref(tensor), (tensor.shape, tensor.dtype, 0, False))
    return Seen(weakref.ref(tensor), framework.stamp(tensor))


def note_inputs(framework: Framework, call: LayerCall, args: Any, kwargs: Any) -> None:
    if len(args) == 1 and not kwargs and isinstance(args[0], framework.tensor):
        call.inputs = (weakref.ref(args[0]),)
    else:
        call.inputs = [weakref.ref(one) for one in tensors_in(framework.tensor, args, kwargs)]


def note_outputs(framework: Framework, call: LayerCall, result: Any) -> None:
    if isinstance(result, framework.tensor):
        call.outputs = (("", Seen(weakref.ref(result), framework.stamp(result))),)
    else:
        found = flatten(result, framework.tensor)
        call.outputs = [(suffix, see(framework, tensor)) for suffix, tensor in found]


def keyed_arguments(names: list[str], args: Any, kwargs: Any) -> dict[Any, Any]:
    return {**dict(zip([*names, *range(len(names), len(args))], args)), **kwargs}


def model_inputs(framework: Framework, arguments: dict[Any, Any]) -> list[tuple[str, Seen]]:
    found = []
    for key, argument in arguments.items():
        for place, value in flatten(argument, (framework.tensor, np.ndarray), f"[{key}]"):
            if not isinstance(value, np.ndarray) or value.dtype.kind in "biufc":
                found.append((place, see(framework, value)))
    return found


def input_names(framework: Framework, layer: Any) -> list[str]:
    """The names of `forward`'s positional arguments."""
    try:
        arguments = framework.signature(layer).parameters.values()
    except (TypeError, ValueError):
        return []
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [one.name for one in arguments if one.kind in positional and one.name != "self"]


def op_event(
    framework: Framework, call: LayerCall, name: str, args: Any, kwargs: Any, result: Any
) -> tuple[OpEvent, list[Any]]:
    """The event, and the live tensors of its results."""
    event = OpEvent(call, name, args, kwargs, framework.tensor)
    if isinstance(result, framework.tensor):
        tensors = [result]
    else:
        tensors = framework.results(framework.op_name(name, args), result)
    event.results = [Seen(weakref.ref(tensor), framework.stamp(tensor)) for tensor in tensors]
    event.in_place = framework.is_in_place(name)
    return event, tensors


def log_op(
    framework: Framework, call: LayerCall, name: str, args: Any, kwargs: Any, result: Any
) -> None:
    """The quick way for an op with one result on a skipped step. Only `run_op` calls it."""
    trace = call.trace
    if len(trace.log) < MAX_EVENTS:
        refs: list[Any] = []
        args, stamp = weakened(args, framework.tensor, refs), framework.stamp(result)
        named = (list(kwargs), weakened(kwargs.values(), framework.tensor, refs)) if kwargs else ()
        trace.log.append((call, name, args, named, refs, weakref.ref(result), stamp, users_site(3)))
        if stamp[3] and call.role == "outside" and trace.calls:
            trace.calls[-1].is_used = True


def unpacked(framework: Framework, entries: Iterable[Any]) -> Iterator[Any]:
    """The events of a log. For speed, a skipped step logs the commonest ones as plain tuples."""
    for entry in entries:
        if type(entry) is not tuple:
            yield entry
        elif entry[0] is None:
            _, loss, stamp, site = entry
            yield LossEvent(Seen(loss, stamp), site)
        elif isinstance(entry[1], str):
            call, name, args, named, refs, result, stamp, site = entry
            event = OpEvent(call, name, (), {})
            event.args, event.refs, event.results = args, refs, [Seen(result, stamp)]
            event.kwargs = dict(zip(*named))
            event.site, event.in_place = site, framework.is_in_place(name)
            yield event
        else:
            call, *leaf, result, stamp = entry
            if leaf:
                call = LayerCall(call.trace, call, "member", leaf[0])
                call.opaque, call.inputs = True, leaf[1:]
                yield call
            call.outputs = (("", Seen(result, stamp)),)
            yield Returned(call)
