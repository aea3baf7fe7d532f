"""Hearing every layer call. The model itself is never touched, so it copies and saves as before."""

from __future__ import annotations

import functools
import threading
import time
from typing import Any, Callable

import paddle

from ..patching import Patches, thread
from . import loaded
from .events import Function, Lifted, Scope, here, watchers
from .tree import is_wrapper

_in_dynamic_mode = paddle.in_dynamic_mode


def install(patches: Patches, prepare: Callable[[], None], lifted: Lifted) -> None:
    def hook(original: Function) -> Function:
        @functools.wraps(original)
        def call(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            state = here
            outer, in_layer, covered = state.scopes, state.in_layer, state.covered
            children = layer._sub_layers
            if not _in_dynamic_mode() or ("_layers" in children and is_wrapper(layer)):
                return original(layer, *args, **kwargs)
            if covered:
                scopes = [Scope(one.trace, one, "member", layer, args, kwargs) for one in outer]
            elif state.trail is not None:
                return _recomputed(layer, original(layer, *args, **kwargs))
            elif state.muted or not _listeners() or _is_reader_thread():
                return original(layer, *args, **kwargs)
            else:
                prepare()
                scopes = _route(layer, args, kwargs)
            kind = _kind_of(layer.__class__)
            for scope in scopes:
                trace = scope.trace
                scope.opaque = kind == "leaf" and not children and trace.watcher.hides_ops
                if trace.first_layer is None and scope.role == "member":
                    trace.first_layer = id(layer)
                trace.entered(scope)
            state.scopes, state.in_layer = tuple(scopes), True
            state.covered = covered or _covers(scopes)
            try:
                if kind == "loaded":
                    result = loaded.call(layer, original, args, kwargs, lifted)
                else:
                    result = original(layer, *args, **kwargs)
                for scope in scopes:
                    scope.trace.left(scope, result)
                return result
            except BaseException as error:
                for scope in reversed(scopes):
                    scope.returned = True
                    scope.trace.layer_raised(scope, error)
                raise
            finally:
                state.scopes, state.in_layer, state.covered = outer, in_layer, covered
                if not in_layer:
                    listen_outside()
                    state.idle_since = time.perf_counter()

        return call

    patches.wrap(paddle.nn.Layer, "__call__", hook)


def listen_outside() -> None:
    """Between layer calls, each open step hears the ops that may lead to its loss."""
    if not here.in_layer:
        here.traces = tuple([trace for trace in here.traces if not trace.closed])
        here.scopes = tuple([trace.outside for trace in here.traces])


@functools.lru_cache(maxsize=1024)
def _kind_of(kind: type) -> str:
    if loaded.is_loaded(kind):
        return "loaded"
    return "leaf" if kind.__module__.startswith("paddle.nn.layer.") else ""


def _listeners() -> list[Any]:
    if here.private is not None:
        return [here.private]
    return [] if thread.unwatched else [one for one in watchers if one.recorder.active]


def _is_reader_thread() -> bool:
    """A DataLoader with no workers runs the dataset in a thread, and that may call layers."""
    target = getattr(threading.current_thread(), "_target", None)
    return str(getattr(target, "__module__", "")).startswith("paddle.io.")


def _covers(scopes: list[Scope]) -> bool:
    inside = sum(scope.role in ("model", "member") for scope in scopes)
    return inside == len(scopes) == (1 if here.private else len(watchers))


def _route(layer: Any, args: Any, kwargs: Any) -> list[Scope]:
    if not here.in_layer:
        _count_waiting()
    scopes = []
    for watcher in _listeners():
        with watcher.recorder.guard():
            around = [
                scope
                for scope in here.scopes
                if scope.trace.watcher is watcher and scope.role != "outside"
            ]
            in_model = bool(around) and around[0].role in ("model", "member")
            in_loss = bool(around) and around[0].role == "loss" and not watcher.is_model(layer)
            refused = bool(around) and around[0].refused
            if in_model or in_loss or refused:
                role = "member" if in_model else around[0].role
                inner = [Scope(one.trace, one, role, layer, args, kwargs) for one in around]
                for scope in inner:
                    scope.refused = refused
                scopes += inner
            else:
                scopes += watcher.route(layer, args, kwargs)
    return scopes


def _count_waiting() -> None:
    """Time in a DataLoader or, where there is none, the time since Paddle last worked."""
    waited, here.loading = here.loading, None
    if waited is None:
        waited = time.perf_counter() - here.idle_since if here.idle_since else 0.0
    for trace in here.traces:
        facts = trace.step.facts
        facts.waited = (facts.waited or 0.0) + waited


def _recomputed(layer: Any, result: Any) -> Any:
    for watcher in _listeners():
        for trace in watcher.traces:
            if trace.follows_gradients:
                trace.perform(functools.partial(trace.gradients.recomputed, layer, result))
    return result
