"""Cutting the calls of one model in one mode into steps, each an iteration of the user's loop.

A call that comes while a backward pass could still reach an earlier one may be a second view for
the same loss, or plain inference. The first time, its events wait with copies of their tensors
until that is known. From then on, the answer for that place in the code is remembered.
"""

from __future__ import annotations

import time
import weakref
from typing import Any, Sequence

import numpy as np

from featscope._core import Graph
from featscope._core.interrupts import uninterrupted
from featscope._engines.protocol import Recorder

from .call_sites import Stack, is_in_loop
from .context import CallContext
from .editor import Editor
from .event_log import input_names
from .events import LayerCall, Seen
from .framework import Framework
from .graph_builder import GraphBuilder
from .model_calls import ModelCall, awaits_backward, continuation, look_like_one_iteration
from .observer import Observer
from .skipped_steps import NonFiniteAlarm
from .tape import TAPE_ELEMENTS, elements
from .trace import Trace
from .tree import Tree

# What a waiting tensor counts for besides its elements, which bounds their number too.
_OVERHEAD = 1 << 12
_MOST_REMEMBERED = 256
#: Seconds after which waiting calls are decided by a guess, so that they reach the file.
_PATIENCE = 0.5
_EARLIER_STEP = (
    "A backward() went through a call of the model that had been taken for inference, and counted "
    "as a step of its own. That step has no loss. From here on, such calls make one step."
)


class Steps:
    def __init__(
        self,
        framework: Framework,
        recorder: Recorder,
        tree: Tree,
        training: bool,
        observers: Sequence[Observer],
        editor: Editor | None,
        hides_ops: bool,
    ) -> None:
        self.framework, self.recorder, self.tree, self.training = (
            framework,
            recorder,
            tree,
            training,
        )
        self.observers, self.editor, self.hides_ops = observers, editor, hides_ops
        self.builder = GraphBuilder(framework)
        graph = self.builder.graph
        self.namer = lambda item: names_in(framework, graph, tree, item)
        label = "train" if training else "eval"
        self.stream = recorder.stream(label, self.namer, graph, target=tree.root())
        self.alarm = NonFiniteAlarm(framework)
        #: The latest step, which may have ended, and the scope of its ops outside the model.
        self.trace: Any = None
        self.outside = LayerCall(None, None, "outside", lambda: None)
        self.outside_context = CallContext((self.outside,))
        self.is_open = False
        #: The thread in which a call of the whole model is under way.
        self.running: int | None = None
        #: When its model was last called, as a count of outermost calls.
        self.serial = 0
        self._input_names: dict[type, list[str]] = {}
        self._undecided: list[ModelCall] = []
        self._copies: list[Seen] = []
        self._copied = 0
        self._start: Stack = ()
        self._last_event = 0.0
        #: By the places of a step's first call and of a later one: whether they share the step.
        self._joins: dict[Any, tuple[bool, Any]] = {}
        self._parted: tuple[ModelCall, ModelCall] | None = None

    @property
    def calls(self) -> list[ModelCall]:
        """Those of the open step, and then those that may yet prove to be part of it."""
        return [*self.trace.calls, *self._undecided] if self.is_open else []

    def input_names(self, layer: Any) -> list[str]:
        if type(layer) not in self._input_names:
            self._input_names[type(layer)] = input_names(self.framework, layer)
        return self._input_names[type(layer)]

    def add_call(self, call: ModelCall, start: Stack) -> None:
        """Put a call in the open step or in a new one, or let it wait. See `continuation`."""
        calls, self._start = self.calls, start
        answer = continuation(calls, call, start) if calls else "no"
        if self._undecided and answer != "unknown":
            if answer == "no" and not self.trace.calls[0].precedes_backward:
                self._remember(self.trace.calls[0], self._undecided, False)
            self.decide(0 if answer == "yes" else len(self._undecided))
            answer = continuation(self.trace.calls, call, start) if self.is_open else "no"
        if answer == "unknown" and not self._undecided:
            known = self._joins.get(_places(self.trace.calls[0], call))
            answer = answer if known is None else "yes" if known[0] else "no"
        if answer == "unknown":
            self._let_wait(call)
            return
        if answer == "no":
            self._begin(call)
        self.trace.calls.append(call)

    def postpone(self, seen: Seen) -> None:
        framework, tensor = self.framework, seen.ref()
        if not self._undecided:
            return
        self._last_event = time.monotonic()
        self._copied += elements(seen) + _OVERHEAD
        if self._copied > TAPE_ELEMENTS:
            first, waiting = self.trace.calls[0], self._undecided
            self._remember(first, waiting, self.guess(is_running=True))
            return
        is_array = isinstance(tensor, np.ndarray)
        seen.held, seen.is_copy = tensor.copy() if is_array else framework.snapshot(tensor), True
        self._copies.append(seen)
        if seen.tracked and self.recorder.selection.needs_grads and not framework.is_leaf(tensor):
            framework.add_hook(tensor, seen.receive)
            seen.is_hooked = True

    def decide(self, new_steps: int) -> None:
        """Let this many of the waiting calls begin a step each. The rest join the last step."""
        with uninterrupted():
            waiting, self._undecided = self._undecided, []
            copies, self._copies, self._copied = self._copies, [], 0
            if waiting:
                self.trace.log_into(None)
            for position, call in enumerate(waiting):
                if position < new_steps and self.recorder.active:
                    self._begin(call)
                self.trace.calls.append(call)
                self.trace.perform(self.trace.adopt, call.events)
                call.events, call.statistics = (), None
            if waiting and self.is_open:
                self.trace.step.rest()
            if not (self.is_open and self.trace.recorded):
                for seen in copies:
                    seen.held, seen.is_copy = None, False

    def guess(self, is_running: bool = False) -> bool:
        """Decide without a backward pass, and say whether the waiting calls joined the step."""
        if not self._undecided:
            return False
        joins = self.training and look_like_one_iteration(self.calls, is_running)
        self.decide(0 if joins else len(self._undecided))
        return joins

    def guess_before_program(self) -> None:
        """The inside of a compiled program cannot wait. Calls in a loop are most often views."""
        if self._undecided:
            self.guess(is_running=is_in_loop(self.trace.calls[0].stack, self._start))

    def has_waited_long(self) -> bool:
        return bool(self._undecided) and time.monotonic() - self._last_event > _PATIENCE

    def before_backward(self, losses: Sequence[Any]) -> None:
        if self._parted:
            self._parted[0].forget_pass()
        if self._undecided and self.is_open:
            refs = [weakref.ref(loss) for loss in losses]
            tensors, calls = set(map(id, refs)), [self.trace.calls[0], *self._undecided]
            is_reached = [call.leads_to(tensors) for call in reversed(self._undecided)]
            self.trace.catch_up()
            is_reached = [self.trace.naming.tracks_any(tensors), *reversed(is_reached)]
            if any(is_reached):
                first = is_reached.index(True)
                self._remember(calls[first], calls[first + 1 :], True)
                self.decide(first)
            for call in self._undecided:
                call.precedes_backward = True
                call.forget_pass()

    def after_backward(self) -> None:
        # That is so only by way of an op that has no hook.
        if self._undecided and any(call.reached for call in self._undecided):
            self._remember(self.trace.calls[0], self._undecided, True)
            self.decide(0)
        parted, self._parted = self._parted, None
        if parted and parted[0].reached and parted[1].reached:
            self._remember(parted[0], [parted[1]], True)
            self.recorder.note(_EARLIER_STEP)

    def end(self) -> None:
        if self.is_open:
            self.decide(len(self._undecided))
            self.trace.end()

    def ending(self, trace: Trace) -> None:
        if len(trace.calls) > 1 and not trace.calls[0].precedes_backward:
            for call in trace.calls[1:]:  # No backward pass came, so the answer was wrong.
                self._joins.pop(_places(trace.calls[0], call), None)
        self.alarm.step_ending(trace)
        for observer in self.observers:
            observer.step_ended(trace)

    def open_next(self) -> Trace:
        """End the open step and begin the next, of which the observers are not told yet."""
        if self.is_open:
            self.trace.end()
        trace = Trace(self)
        self.trace, self.outside.trace, self.is_open = trace, trace, True
        return trace

    def _begin(self, call: ModelCall) -> None:
        if self.is_open:
            calls = self.trace.calls
            is_waiting = calls and not calls[-1].precedes_backward and awaits_backward(calls)
            self._parted = (calls[0], call) if is_waiting else None
        trace = self.open_next()
        for observer in self.observers:
            if observer.step_began(trace):
                trace.live = trace.inspected = True

    def _let_wait(self, call: ModelCall) -> None:
        selection = self.recorder.selection
        events: list[Any] = []
        call.events, call.statistics = events, {}
        if selection.params or not selection.is_default:
            for place in self.tree.parameters:
                shape, _, _, is_trained = self.framework.stamp(place.ref())
                if not is_trained and len(shape) == 1:
                    call.statistics[place.path] = self.framework.snapshot(place.ref())
        with uninterrupted():
            self._undecided.append(call)
            self._last_event = time.monotonic()
            self.trace.log_into(events)

    def _remember(self, first: ModelCall, later: Sequence[ModelCall], joins: bool) -> None:
        if len(self._joins) > _MOST_REMEMBERED:
            self._joins.clear()
        for call in later:
            # The stacks keep their code alive, so that no other code can take its ids.
            self._joins[_places(first, call)] = joins, (first.stack, call.stack)


def _places(*calls: ModelCall) -> Any:
    return tuple(tuple([(id(code), offset) for code, offset in call.stack]) for call in calls)


def names_in(framework: Framework, graph: Graph, tree: Tree, item: Any) -> Sequence[str]:
    """A parameter's name, or everything that a layer computes, with its first output last."""
    if not isinstance(item, framework.layer):
        parameter = tree.parameter(item)
        return [parameter.path] if parameter and parameter.path in graph else []
    place = tree.place(framework.unwrapped(item))
    if place is None:
        return []
    path = place.path
    inside = [
        tensor
        for tensor in graph
        if tensor.kind == "activation" and (not path or f"{tensor.path}.".startswith(f"{path}."))
    ]
    own = (tensor for tensor in inside if tensor.path == path or path in tensor.aliases)
    output = next(own, None)
    names = [tensor.name for tensor in inside if tensor is not output]
    if output:
        return [*names, output.name]
    return [*names, path] if path in tree.bypassed else names
