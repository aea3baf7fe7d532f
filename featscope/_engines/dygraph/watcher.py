"""One watch's view of dygraph: which layers are models, and which step a call is in."""

from __future__ import annotations

import re
import sys
import threading
import traceback
import weakref
from typing import Any, Callable

import paddle

from ..protocol import Recorder
from .events import Op, Role, Scope, here
from .models import Model
from .trace import TAPE_ELEMENTS, Trace
from .tree import parameters_of, unwrapped, walk

#: Models that `watch()` finds by itself. One that is built afresh at every step would never end.
MAX_MODELS = 64
# Open steps of one thread. The oldest ends when there are more, as its model is no longer in use.
_MAX_OPEN = 8
_LOSS = re.compile("loss|criterion", re.IGNORECASE)


def could_be_loss(layer: Any) -> bool:
    return bool(_LOSS.search(type(layer).__name__)) or not parameters_of(layer)


class Watcher:
    tape_elements: float = TAPE_ELEMENTS
    #: Asked before each op runs, and may raise to stop it.
    inspect: Callable[[Op], None] | None = None

    def __init__(self, recorder: Recorder, target: Any) -> None:
        self.recorder = recorder
        self.hides_ops = not recorder.selection.needs_ops
        self.streams = 0
        self.traces: tuple[Trace, ...] = ()
        self._finds_models = target is None
        self._models = [] if target is None else [Model(self, target)]
        self._roles: dict[int, tuple[weakref.ref[Any], Role]] = {}
        self._reported: tuple[int, str] | None = None
        self._lock = threading.RLock()

    def is_model(self, layer: Any) -> bool:
        return any(model.tree.root() is layer for model in self._models)

    def route(self, layer: Any, args: Any, kwargs: Any) -> list[Scope]:
        """The scopes for a call that is not inside one of this watch's models."""
        with self._lock:
            model = self._model_of(layer)
            if model is None:
                role = self._role_of(layer, args, kwargs)
                if role != "model":
                    traces = [trace for trace in self.traces if trace in here.traces]
                    return [Scope(one, one.outside, role, layer, args, kwargs) for one in traces]
                model = self._model_of(layer)
            assert model is not None
            return self._enter(model, layer, args, kwargs)

    def is_news(self, error: BaseException) -> bool:
        """A loss may belong to two models' steps, and its failure is told once."""
        before, self._reported = self._reported, (id(error), str(error))
        return before != self._reported

    def closed(self, trace: Trace) -> None:
        self.traces = tuple(other for other in self.traces if other is not trace)
        if trace.model.trace is trace:
            trace.model.trace = None

    def stop(self) -> None:
        for trace in self.traces:
            if self.recorder.active:
                trace.end()
            else:
                trace.abandon()

    def _model_of(self, layer: Any) -> Model | None:
        for model in self._models:
            if model.tree.root() is layer:
                return model
        return next((model for model in self._models if model.tree.owns(layer)), None)

    def _enter(self, model: Model, layer: Any, args: Any, kwargs: Any) -> list[Scope]:
        root, trace = model.tree.root(), model.trace
        training = bool((layer if root is None else root).training)
        is_running = trace is not None and trace.opening is not None and not trace.opening.returned
        if layer is root and is_running:
            self.recorder.note(
                "The model was called from two threads at once. The calls that began while "
                "another was running are not recorded, and are not counted as steps.",
                warn=True,
            )
            assert trace is not None
            scope = Scope(trace, trace.outside, "foreign", layer, args, kwargs)
            scope.refused = True
            return [scope]
        # A layer that is called on its own, as by model.forward(x), begins a step if it began one.
        if layer is not root and trace is not None:
            is_over = trace.went_backward or trace.first_layer == id(layer)
            if is_running or (trace.training == training and not is_over):
                return [Scope(trace, trace.outside, "member", layer, args, kwargs)]
        if trace is not None:
            trace.end()
        for stale in [other for other in self.traces if other in here.traces][: 1 - _MAX_OPEN]:
            stale.end()
        if not self.recorder.active:
            return []
        trace = model.trace = Trace(model, model.lane(training))
        self.traces += (trace,)
        self._reported = None
        here.traces = (*(other for other in here.traces if not other.closed), trace)
        role: Role = "model" if layer is root else "member"
        trace.opening = Scope(trace, trace.outside, role, layer, args, kwargs)
        return [trace.opening]

    def _role_of(self, layer: Any, args: Any, kwargs: Any) -> Role:
        """Decide what an unknown layer is. A new model joins the list."""
        known = self._roles.get(id(layer))
        if known is not None and known[0]() is layer:
            return known[1]
        owner = _calling_layer(layer)
        for model in self._models:
            if owner is not None and model.tree.root() is owner:
                model.tree.refresh()
                return "model"
        if owner is not None and self._finds_models and not here.in_layer:
            return self._found(owner)
        layers = [one for _, one in walk(layer)]
        is_bare = not parameters_of(layer)
        is_named_so = bool(_LOSS.search(type(layer).__name__))
        is_paddles = all(type(one).__module__.startswith("paddle.nn.") for one in layers)
        may_be_loss = is_named_so or (is_bare and not here.in_layer)
        if may_be_loss and not any(map(self.is_model, layers)):
            if is_bare and (is_named_so or is_paddles):
                self._explain_if_alone(layer)
                return self._remember(layer, "loss")
            if self._follows_a_model(args, kwargs):
                return self._remember(layer, "loss")
            if not self._finds_models:
                return "foreign"
        if is_bare and here.in_layer:
            return "foreign"  # A part of something that was not taken for a model.
        return self._found(layer) if self._finds_models else self._remember(layer, "foreign")

    def _follows_a_model(self, args: Any, kwargs: Any) -> bool:
        for trace in self.traces:
            trace.perform(trace.catch_up)
        return any(trace.naming.knows_any(args, kwargs) for trace in self.traces)

    def _explain_if_alone(self, layer: Any) -> None:
        if self._finds_models and not self._models:
            self.recorder.note(
                f"{type(layer).__name__} has no parameters, so it was not taken for a model. "
                "To record it, pass it to watch as the target."
            )

    def _found(self, layer: Any) -> Role:
        if len(self._models) < MAX_MODELS:
            self._models.append(Model(self, layer))
            return "model"
        self.recorder.note(
            f"More than {MAX_MODELS} models ran, and the later ones are not recorded. "
            "Pass the one that matters to watch as the target.",
            warn=True,
        )
        return self._remember(layer, "foreign")

    def _remember(self, layer: Any, role: Role) -> Role:
        key, roles = id(layer), self._roles
        roles[key] = weakref.ref(layer, lambda _: roles.pop(key, None)), role
        return role


def _calling_layer(layer: Any) -> Any:
    """The outermost Layer that owns this one and whose method, such as `forward`, is calling it."""
    if here.in_layer:
        return None
    owner = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if code.co_argcount and code.co_varnames[0] == "self" and "self" in frame.f_locals:
            caller = frame.f_locals["self"]
            is_other = isinstance(caller, paddle.nn.Layer) and caller is not layer
            if is_other and any(one is layer for _, one in walk(caller)):
                owner = unwrapped(caller)
    return owner
