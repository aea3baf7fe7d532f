"""Evidence for a failure: the op, its real inputs, and the tensors computed before it."""

from __future__ import annotations

import inspect
import re
import sys
import traceback
from dataclasses import replace
from math import prod
from types import FrameType
from typing import TYPE_CHECKING, Any

from ..._model import Crash, OpCall, Operand, Tapped
from ..sources import is_users
from .events import Op, Scope, source_of, users_site
from .naming import Seen
from .signatures import layer_attrs, op_attrs, op_name, operands_of
from .tensors import Unreadable, copy, dtype_name, tensors_in, version_of

if TYPE_CHECKING:
    from .trace import Trace

#: Tensors up to this many elements come with their values, and so do all ids and labels.
SMALL = 64
_FUNCTIONS = re.compile(r"paddle[/\\](tensor|nn[/\\]functional)[/\\]")
_GONE = (
    "The step that failed was one that `every` skips, and this tensor had been overwritten or "
    "freed by then. Use every=1 to record it."
)


class LayerCall(Op):
    """Stands for a layer in which Python raised, outside any op."""


def led_to(cause: BaseException, error: BaseException | None) -> bool:
    """Whether `error` is `cause`, or was raised in its place."""
    seen = set()
    while error is not None and id(error) not in seen:
        if error is cause:
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def op_from_traceback(scope: Scope, error: BaseException) -> Op:
    """Where no op raised: the Paddle function that the user called, or else the layer."""
    frames = list(traceback.walk_tb(error.__traceback__))
    # Beneath a Paddle function there may be a library that it uses, such as opt_einsum.
    depth = next((n for n, (one, _) in enumerate(frames) if _is_paddles_function(one)), None)
    users = [step for step in frames[:depth] if is_users(step[0].f_code.co_filename)]
    function = frames[depth][0] if users and depth is not None else None
    op: Op
    if function is None:
        op = LayerCall(scope, type(scope.layer).__name__, scope.args, scope.kwargs)
    else:
        names, rest, _, values = inspect.getargvalues(function)
        named = {name: values.get(name) for name in names}
        op = Op(scope, function.f_code.co_name, values.get(rest or "", ()), named)
    if users:
        frame, line = users[-1]
        op.site = frame.f_code.co_filename, line
    else:
        op.site = users_site()
    if isinstance(op, LayerCall):
        op.kwargs = {**op.kwargs, **scope.layer._parameters, **layer_attrs(scope.layer)}
    return op


def _is_paddles_function(frame: FrameType) -> bool:
    code = frame.f_code
    return bool(_FUNCTIONS.search(code.co_filename)) and not code.co_name.startswith(("_", "<"))


def build(trace: Trace, error: BaseException, op: Op | None, backward: bool) -> Crash:
    computed = {name: _computed(trace, seen) for name, seen in trace.naming.seen.items()}
    graph = trace.stream.graph
    for place in trace.model.tree.parameters:
        is_due = place.path in graph and place.path not in trace.step.facts.snapshots
        if is_due and place.ref() is not None and trace.stream.wants(place.path):
            computed[place.path] = copy(place.ref())
    computed = {**(op.inside if op else {}), **computed}
    call = describe(trace, op, SMALL, backward) if op else None
    return Crash(f"{type(error).__name__}: {error}", graph, call, computed)


def _computed(trace: Trace, seen: Seen) -> Tapped:
    shape, dtype = tuple(seen.shape), dtype_name(seen.dtype)
    is_due = seen.name not in trace.step.facts.snapshots and trace.stream.wants(seen.name)
    tensor = seen.ref()
    if tensor is None or version_of(tensor) != seen.version:
        if is_due:
            trace.stream.skip(seen.name, _GONE)
    elif is_due or _is_telling(shape, dtype, SMALL):
        try:
            return copy(tensor)
        except Unreadable as reason:
            if is_due:
                trace.stream.skip(seen.name, str(reason))
    return Tapped(None, dtype, shape)


def _is_telling(shape: tuple[int, ...], dtype: str, largest: int) -> bool:
    return largest > 0 and (prod(shape) <= largest or dtype.startswith("int"))


def describe(trace: Trace, op: Op, largest: int, backward: bool = False) -> OpCall:
    """The op with its inputs. Those of up to `largest` elements come with their values."""
    call = op.sketch or _call_of(trace, op, largest)
    return replace(call, op=f"{call.op}_grad", backward=True) if backward else call


def _call_of(trace: Trace, op: Op, largest: int) -> OpCall:
    name = op_name(op.name, op.args)
    source, code = source_of(op.site)
    layer = trace.stream.graph.get(op.scope.name) or trace.stream.graph.get(f"{op.scope.name}[0]")
    if source is None and layer is not None:
        source, code = layer.source, layer.code
    inputs = tuple(
        _operand(trace, op, slot, tensor, largest)
        for slot, tensor in operands_of(name, op.args, op.kwargs)
    )
    attrs = op_attrs(name, op.args, op.kwargs)
    return OpCall(name, inputs, attrs, op.outputs, source, code, op.scope.path)


def _operand(trace: Trace, op: Op, slot: str, tensor: Any, largest: int) -> Operand:
    shape, dtype = tuple(tensor.shape), dtype_name(tensor.dtype)
    values = None
    if _is_telling(shape, dtype, largest):
        try:
            values = copy(tensor).data
        except Unreadable:
            values = None
    name = trace.naming.name_of(tensor, op.order)
    if name is None and largest:
        name = _unnamed(trace, op, tensor)
    return Operand(name or slot or "a tensor", shape, dtype, slot, values)


def _unnamed(trace: Trace, op: Op, tensor: Any) -> str | None:
    """What to call a tensor that is not in the graph: a label, or a layer's intermediate result."""
    for earlier in reversed(trace.tape):
        if earlier is not op and any(one is tensor for one in tensors_in((earlier.result,))):
            origins = tensors_in(earlier.args, earlier.kwargs)
            kind = op_name(earlier.name, earlier.args)
            if kind not in ("unsqueeze", "reshape", "cast", "assign") or not origins:
                return f"the result of {kind}"
            tensor = origins[0]
            name = trace.naming.name_of(tensor)
            if name is not None:
                return name
    return _variable_holding(tensor)


def _variable_holding(tensor: Any) -> str | None:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    for frame in [frame for frame in frames if is_users(frame.f_code.co_filename)][:3]:
        for name, value in list(frame.f_locals.items()):
            if value is tensor and not name.startswith("_"):
                return name
    return None
