"""Intercepting the rest of a step: the backward pass, the optimizer and the data loader."""

from __future__ import annotations

import functools
import threading
from typing import Any

import paddle
from paddle.io.dataloader import dataloader_iter

from featscope._core.interrupts import uninterrupted
from featscope._engines.eager import (
    MUTED,
    BackwardPass,
    Function,
    Trace,
    run_backward,
    tensors_in,
    users_site,
)
from featscope._engines.patching import Patches, with_subclasses

from .adapter import dispatcher
from .context import here


class _Scaling(threading.local):
    #: GradScaler's factor, from the scaling of a loss until its backward pass.
    factor: Any = None


_scaling = _Scaling()


def install(patches: Patches) -> None:
    # Beneath Tensor.backward, paddle.autograd.backward and paddle.grad, however they were imported.
    patches.wrap(paddle.base.core.eager, "run_backward", _hooked_backward)
    patches.wrap(paddle.base.core.eager, "run_partial_grad", _hooked_grad)
    patches.wrap(paddle.amp.AmpScaler, "scale", _hooked_scale)
    for kind in (paddle.amp.AmpScaler, paddle.amp.GradScaler):
        for name in {"step", "minimize", "update", "unscale_"} & vars(kind).keys():
            patches.wrap(kind, name, _hooked_work)
    for kind in with_subclasses(dataloader_iter._DataLoaderIterBase):
        if "__next__" in vars(kind):
            patches.wrap(kind, "__next__", dispatcher.loader_hook)


def install_optimizers(patches: Patches) -> None:
    for kind in with_subclasses(paddle.optimizer.Optimizer):
        for name in {"step", "minimize"} & vars(kind).keys():
            patches.wrap(kind, name, _hooked_update)
    patches.wrap(paddle.optimizer.Optimizer, "clear_grad", _hooked_work)


def _hooked_backward(original: Function) -> Function:
    @functools.wraps(original)
    def backward(*args: Any, **kwargs: Any) -> Any:
        factor, _scaling.factor = _scaling.factor, None
        this_pass = BackwardPass(tensors_in(paddle.Tensor, args[:1]), users_site(), factor)
        return run_backward(dispatcher, this_pass, functools.partial(original, *args, **kwargs))

    return backward


def _hooked_grad(original: Function) -> Function:
    @functools.wraps(original)
    def grad(*args: Any, **kwargs: Any) -> Any:
        with uninterrupted():  # Inside a gradient hook, Ctrl-C would become an OSError.
            return dispatcher.apart(original, *args, **kwargs)

    return grad


def _hooked_scale(original: Function) -> Function:
    @functools.wraps(original)
    def scale(scaler: Any, var: Any) -> Any:
        scaled = original(scaler, var)
        if scaled is not var and isinstance(scaled, paddle.Tensor):
            _scaling.factor = scaler._scale
        return scaled

    return scale


def _hooked_work(original: Function) -> Function:
    """For work that belongs to no step, and is no waiting either."""

    @functools.wraps(original)
    def work(*args: Any, **kwargs: Any) -> Any:
        return dispatcher.apart(original, *args, **kwargs)

    return work


def _hooked_update(original: Function) -> Function:
    @functools.wraps(original)
    def update(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = dispatcher.apart(original, optimizer, *args, **kwargs)
        for trace in () if dispatcher.routine else dispatcher.open_traces():
            if trace.recorded and not trace.step.facts.trained:
                here.run(MUTED, trace.perform, _note_update, trace, optimizer)
        return result

    return update


def _note_update(trace: Trace, optimizer: Any) -> None:
    entries = getattr(optimizer, "_parameter_list", None) or ()
    parameters = (one for entry in entries for one in tensors_in(paddle.Tensor, [entry]))
    if trace.went_backward and any(map(trace.tree.parameter, parameters)):
        # After an overflow GradScaler tells the optimizer to leave the parameters alone.
        overflow = getattr(optimizer, "_auxiliary_vars", {}).get("found_inf")
        trace.step.facts.trained = overflow is None or not overflow
