"""Layers that run as `layer.forward(x)`, which no hook hears."""

from __future__ import annotations

import sys
from types import FrameType
from typing import TYPE_CHECKING, Any, Iterator

import paddle

from ..._model import Tensor
from .events import Scope, here

if TYPE_CHECKING:
    from .trace import Trace

_REASON = "It ran as layer.forward(x), which is no layer call. Write layer(x) to record it."
_PADDLES_CALLER = paddle.nn.Layer.forward.__code__.co_filename


def list_bypassed(trace: Trace) -> None:
    """List as skipped each selected layer that is running now without having been called."""
    selection, stream = trace.recorder.selection, trace.stream
    for layer in _in_direct_forward():
        place = trace.model.tree.place(layer)
        if place is None or not place.path or any(layer is one for one in _called()):
            continue
        trace.model.tree.bypassed.add(place.path)
        output = Tensor(place.path, "activation", type(layer).__name__, path=place.path)
        chosen = [place.path for item in selection.objects if item is layer]
        if selection.wants(output, stream.graph, stream.prefix, chosen):
            stream.skip(place.path, _REASON)


def _in_direct_forward() -> Iterator[Any]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        caller = frame.f_back
        is_direct = caller is not None and caller.f_code.co_filename != _PADDLES_CALLER
        if is_direct and frame.f_code.co_name == "forward":
            yield frame.f_locals.get("self")
        frame = caller


def _called() -> Iterator[Any]:
    """These reach a `forward` through `super()` or a decorator, and are heard all the same."""
    for innermost in here.scopes:
        scope: Scope | None = innermost
        while scope is not None:
            yield scope.layer
            scope = scope.parent
