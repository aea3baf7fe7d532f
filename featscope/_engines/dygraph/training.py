"""Hearing the rest of a training step: the backward pass, the optimizer and the data loader."""

from __future__ import annotations

import functools
import re
import time
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Iterator

import paddle
from paddle.io.dataloader import dataloader_iter

from ..patching import Patches, thread
from .events import Function, Op, here, muted, users_site, watchers
from .gradients import Pass
from .tensors import Eager, tensors_in

if TYPE_CHECKING:
    from .trace import Trace


_FREED = re.compile(r"The TensorWrappers of (\w+)GradNode do not exist")
_EARLIER_CALL = (
    "A backward() went through several calls of one model. Each call is a step, and only the last "
    "has the loss and gradients. To get them all, call the model from inside one Layer."
)


def install(patches: Patches) -> None:
    # Beneath Tensor.backward, paddle.autograd.backward and paddle.grad, however they were imported.
    patches.wrap(paddle.base.core.eager, "run_backward", _hooked_backward)
    patches.wrap(paddle.base.core.eager, "run_partial_grad", _hooked_work)
    patches.wrap(paddle.amp.AmpScaler, "scale", _hooked_scale)
    for kind in (paddle.amp.AmpScaler, paddle.amp.GradScaler):
        for name in {"step", "minimize", "update", "unscale_"} & vars(kind).keys():
            patches.wrap(kind, name, _hooked_work)
    for kind in _with_subclasses(dataloader_iter._DataLoaderIterBase):
        if "__next__" in vars(kind):
            patches.wrap(kind, "__next__", _hooked_loading)


def install_optimizers(patches: Patches) -> None:
    for kind in _with_subclasses(paddle.optimizer.Optimizer):
        for name in {"step", "minimize"} & vars(kind).keys():
            patches.wrap(kind, name, _hooked_update)
    patches.wrap(paddle.optimizer.Optimizer, "clear_grad", _hooked_work)


def _with_subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_with_subclasses, kind.__subclasses__()))


def _open_traces() -> list[Trace]:
    if here.private is not None:
        return list(here.private.traces)
    if thread.unwatched:
        return []
    return [trace for one in watchers if one.traces and one.recorder.active for trace in one.traces]


@contextmanager
def backward_pass(backward: Pass) -> Iterator[dict[int, Any]]:
    """Around a backward pass. Parameters' gradients that are not in `.grad` go in the dict."""
    traces = _open_traces()
    for trace in traces:
        trace.perform(functools.partial(trace.gradients.begin, backward))
    trail: list[Op] = []
    found: dict[int, Any] = {}
    here.trail = trail
    try:
        with muted():
            yield found
    except Exception as error:
        _failed(traces, backward, trail, error)
        raise
    finally:
        reached = {op.scope.trace for op in trail if op.scope.role in ("model", "member")}
        for trace in traces:
            trace.perform(functools.partial(trace.gradients.finish, trace in reached, found))
        for trace in reached:
            if trace.closed and trace.follows_gradients and trace.recorder.active:
                trace.recorder.note(_EARLIER_CALL)
        here.trail = None
        here.idle_since = time.perf_counter()


def _failed(traces: list[Trace], backward: Pass, trail: list[Op], error: Exception) -> None:
    """The op that the pass came to last is the one that failed."""
    for trace in traces:
        trace.perform(trace.catch_up)
    owners = {op.scope.trace for op in trail if op.belongs}
    owners |= {trace for trace in traces if any(map(trace.naming.find, backward.losses))}

    def fail(trace: Trace) -> None:
        # Each step that listened has its own copy of an op, and their hooks fire in a row.
        last = [op for op in trail[-len(traces) :] if op.name == trail[-1].name]
        op = next((op for op in reversed(last) if op.scope.trace is trace), None)
        op = op or (last[-1] if last else None)
        freed = _FREED.search(str(error))
        if freed:  # Paddle checks that before it calls the op's hooks.
            op = Op(trace.outside, re.sub("(?<!^)(?=[A-Z])", "_", freed[1]).lower(), (), {})
            op.site = backward.site
        trace.gradients.join()
        trace.fail(error, op, backward=True)

    blamed = [op.scope.trace for op in trail[-1:] if op.belongs]
    for trace in dict.fromkeys([*blamed, *reversed(traces)]):
        if trace in owners:
            trace.perform(functools.partial(fail, trace))


def _hooked_backward(original: Function) -> Function:
    @functools.wraps(original)
    def backward(*args: Any, **kwargs: Any) -> Any:
        if here.trail is not None or here.muted:  # Recompute runs a pass inside the pass.
            return original(*args, **kwargs)
        losses = tensors_in(args[:1])
        scaled, here.scaled = here.scaled, None
        with backward_pass(Pass(losses, users_site(), scaled)):
            return original(*args, **kwargs)

    return backward


def _hooked_scale(original: Function) -> Function:
    @functools.wraps(original)
    def scale(scaler: Any, var: Any) -> Any:
        scaled = original(scaler, var)
        if scaled is not var and isinstance(scaled, Eager):
            here.scaled = scaler._scale
        return scaled

    return scale


def _hooked_work(original: Function) -> Function:
    """For work that belongs to no step, and is no waiting either."""

    @functools.wraps(original)
    def work(*args: Any, **kwargs: Any) -> Any:
        outer, here.scopes = here.scopes, ()
        try:
            return original(*args, **kwargs)
        finally:
            # LBFGS calls the model from its step, so other steps may be open by now.
            here.scopes = here.scopes or outer
            here.idle_since = time.perf_counter()

    return work


def _hooked_update(original: Function) -> Function:
    work = _hooked_work(original)

    @functools.wraps(original)
    def update(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = work(optimizer, *args, **kwargs)
        for trace in _open_traces():
            if trace.recorded and not trace.step.facts.trained:
                trace.perform(functools.partial(_note_update, trace, optimizer))
        return result

    return update


def _note_update(trace: Trace, optimizer: Any) -> None:
    parameters = tensors_in([getattr(optimizer, "_parameter_list", None)])
    if trace.went_backward and any(map(trace.model.tree.parameter, parameters)):
        # After an overflow GradScaler tells the optimizer to leave the parameters alone.
        overflow = getattr(optimizer, "_auxiliary_vars", {}).get("found_inf")
        trace.step.facts.trained = overflow is None or not overflow


def _hooked_loading(original: Function) -> Function:
    @functools.wraps(original)
    def load(iterator: Any) -> Any:
        start = time.perf_counter()
        try:
            with muted():
                return original(iterator)
        finally:
            here.loading = (here.loading or 0.0) + time.perf_counter() - start

    return load
