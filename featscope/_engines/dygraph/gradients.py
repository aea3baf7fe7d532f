"""One step's share of a backward pass: its loss, and the gradients of its tensors."""

from __future__ import annotations

import weakref
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._model import GRAD, Kind
from ..static.gradients import gradient_of
from . import births, crashes
from .events import Op, Site, here
from .tensors import Eager, dtype_name, nonfinite

if TYPE_CHECKING:
    from .trace import Trace

_NOT_REACHED = (
    "No backward() reached it before the model's next call. If the loss does not depend on it, it "
    "has no gradient. If the model is called twice for one loss, only the last call has gradients."
)
_LATER_PASS = (
    "Several backward() calls of one step reached the same tensor, and its gradient is that of the "
    "last. Add the losses up first to get their sum."
)


class Pass(NamedTuple):
    """A call of `backward()`."""

    losses: list[Any]
    site: Site = None
    #: GradScaler's factor, as a tensor.
    scale: Any = None


class Gradients:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._followed: dict[str, weakref.ref[Any]] = {}
        #: A leaf outlives the step, so its hook has to be taken off.
        self._leaf_hooks: list[tuple[weakref.ref[Any], int]] = []
        self._parameters: set[str] = set()
        self._pass: Pass | None = None
        self._joined = False
        self._sick: Op | None = None
        self._birth_sought = True

    def follow(self, name: str, tensor: Any, kind: Kind) -> None:
        if name in self._followed or not isinstance(tensor, Eager) or tensor.stop_gradient:
            return
        trace = self._trace
        if kind == "functional" and not trace.recorder.selection.patterns:
            return
        if trace.stream.graph[name].op == "backward":
            return

        def hook(gradient: Any) -> None:
            # The user's own paddle.grad calls it too, and that is no backward pass of the step.
            if self._pass is not None and here.trail is not None and gradient is not None:
                trace.perform(lambda: self._arrive(name, kind, gradient))

        self._followed[name] = weakref.ref(tensor)
        handle = tensor._register_grad_hook(hook)
        if tensor.is_leaf:
            self._leaf_hooks.append((self._followed[name], handle))

    def recomputed(self, layer: Any, result: Any) -> None:
        """Under recompute, a layer's tensor joins the graph only when it runs again."""
        naming = self._trace.naming
        place = self._trace.model.tree.place(layer)
        if place and naming.calls(place.path) == 1 and place.path in naming.seen:
            self.follow(place.path, result, "activation")

    def unhook(self) -> None:
        for ref, handle in self._leaf_hooks:
            tensor = ref()
            if tensor is not None:
                tensor._remove_grad_hook(handle)
        self._leaf_hooks, self._pass = [], None

    def begin(self, backward: Pass) -> None:
        self._pass, self._joined, self._sick = backward, False, None

    def join(self) -> None:
        """Record the loss, once it is known to depend on this step."""
        trace = self._trace
        if self._joined or self._pass is None:
            return
        self._joined = trace.went_backward = True
        if trace.recorded and self._pass.scale is not None:
            trace.step.facts.loss_scale = float(self._pass.scale.numpy().ravel()[0])
            trace.recorder.note("GradScaler is on, so `loss` and the gradients carry its factor.")
        for loss in self._pass.losses:
            trace.naming.loss(loss, self._pass.site)

    def finish(self, reached: bool, found: dict[int, Any]) -> None:
        """`found` has parameters' gradients by id, where they were not put in `.grad`."""
        trace = self._trace
        if reached and trace.recorded:
            self.join()
        for name, ref in reversed(self._followed.items()) if self._joined else ():
            tensor = ref()
            gradient = found.get(id(tensor))
            if gradient is None and name in self._parameters and tensor is not None:
                gradient = tensor._grad_ivar()
            self._record(name, gradient)
        self._parameters, self._pass, self._sick = set(), None, None
        if reached or self._joined:
            trace.went_backward = True
            trace.release()

    def op_reached(self, op: Op, gradient: Any) -> None:
        if self._birth_sought and self._sick is None and any(nonfinite(gradient)):
            self._sick = op

    def list_missing(self) -> None:
        trace = self._trace
        if not (trace.training or trace.went_backward or trace.watcher.streams == 1):
            return
        graph, selection = trace.stream.graph, trace.recorder.selection
        for name in self._followed:
            gradient = name + GRAD
            if gradient in graph or "int" in graph[name].dtype:  # Such as topk's indices.
                continue
            if (selection.grads and trace.stream.wants(name)) or gradient in selection.patterns:
                trace.stream.skip(gradient, _NOT_REACHED)

    def _arrive(self, name: str, kind: Kind, gradient: Any) -> None:
        self.join()
        if kind == "parameter":
            self._parameters.add(name)  # More may be added to it before the pass ends.
            return
        if name + GRAD in self._trace.step.facts.snapshots:
            self._trace.recorder.note(_LATER_PASS)
        self._record(name, gradient)

    def _record(self, name: str, gradient: Any) -> None:
        trace = self._trace
        if gradient is None:
            return
        graph = trace.stream.graph
        if name + GRAD not in graph:
            described = gradient_of(graph[name])
            trace.declaring.add(replace(described, dtype=dtype_name(gradient.dtype), in_loop=False))
        trace.declaring.last = name + GRAD
        if trace.stream.wants(name + GRAD):
            trace.record(name + GRAD, gradient)
            snapshot = trace.step.facts.snapshots.get(name + GRAD)
            if snapshot and self._birth_sought and (snapshot.summary.nans or snapshot.summary.infs):
                self._find_birth(name)

    def _find_birth(self, name: str) -> None:
        self._birth_sought = False
        trace = self._trace
        trail = [op for op in here.trail or () if op.scope.trace is trace]
        op = births.backward(trail, self._sick, self._followed[name]())
        if op is not None:
            call = crashes.describe(trace, op, births.LARGEST, backward=True)
            trace.step.facts.births[name + GRAD] = call
