"""One step of one model: its calls, the ops that lead to its losses, and its backward passes.

A recorded step names each event as it comes. A step that `every` skips only logs them, with shapes
and weak references, and names them if something goes wrong. So a failure is explained from what
really ran, and the user's code never runs twice.
"""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any, Callable, Iterable, Protocol, Sequence

from featscope._core import Crash, Op, OpCall
from featscope._core.interrupts import uninterrupted
from featscope._engines.protocol import Recorder, Stream

from . import crashes, event_log
from .descriptions import SMALL, describe
from .devices import Lookups
from .editor import Editor
from .event_log import MAX_EVENTS, LossEvent, Postponed, Returned
from .events import LayerCall, OpEvent, Seen, users_site
from .framework import Framework, Unreadable
from .gradients import BackwardPass, Gradients
from .graph_builder import GraphBuilder
from .model_calls import ModelCall
from .naming import MAX_TENSORS, Naming
from .nesting import replaced
from .op_settings import slotted_operands
from .origins import LARGEST
from .recording import StepRecording
from .tree import Tree

_NO_ROOM = (
    "Even one sample of a step takes over a third of the budget, so some tensors keep summaries "
    "only. Raise `budget` or select fewer tensors to keep their values."
)


class TraceOwner(Protocol):
    """What the steps of one model in one mode have in common."""

    framework: Framework
    recorder: Recorder
    stream: Stream
    builder: GraphBuilder
    tree: Tree
    training: bool
    #: Whether its latest step is open.
    is_open: bool
    observers: Sequence[Any]
    editor: Editor | None

    def input_names(self, layer: Any) -> list[str]: ...

    @property
    def trace(self) -> Any:
        """The latest step."""

    def guess(self) -> bool:
        """Decide now which step each waiting call belongs to."""

    def postpone(self, seen: Seen) -> None:
        """Keep a copy of a tensor of a call whose step is not decided yet."""

    def ending(self, trace: Any) -> None:
        """Called before a step ends, fails or is given up."""


class Trace(StepRecording):
    closed = False
    #: Whether an observer has asked for this step's layers and ops.
    inspected = False
    went_backward = False
    #: Whether any op has a gradient hook.
    has_op_hooks = False
    #: The exception in flight, and the op at which it began.
    suspect: tuple[BaseException, OpEvent] | None = None
    _pass: BackwardPass | None = None
    _has_loss = False

    def __init__(self, owner: TraceOwner) -> None:
        naming = Naming(owner.framework, owner.builder, owner.tree)
        super().__init__(naming, owner.recorder, owner.stream, owner.stream.begin(), owner.editor)
        self.owner, self.training, self.observers = owner, owner.training, owner.observers
        self.root, self.name_of = owner.tree.root, naming.name_of
        #: Whether events are named as they come. If not, they go to `log`.
        self.live = self.recorded
        self.log: list[Any] = []
        #: By place in the log, a layer's call and what is inside it, for use after `start_over`.
        self.logged_layers: dict[int, Any] = {}
        self.calls: list[ModelCall] = []
        self.lookups = Lookups(self.framework)
        self.gradients = Gradients(naming, self.taps, self.recorder, self.perform, self.reached)
        self._skipped_log = self.log
        self.step.evidence = self._evidence
        if self.recorded:
            self._start_recording()

    def start_over(self, call: LayerCall) -> None:
        """Serve the next step too, which begins with this call. Nothing may have been named."""
        self.log = self._skipped_log = [call]
        self.calls, self.went_backward = [call.model_call], False
        self.lookups.sent.clear()

    # Events as they happen

    def entered(self, call: LayerCall, layer: Any, args: Any, kwargs: Any) -> Any:
        """Return other arguments and keywords for the layer if an input was edited, or None."""
        framework, is_live = self.framework, self.live and not self.undecided
        if is_live or self.undecided:
            call.site = users_site()
        event_log.note_inputs(framework, call, args, kwargs)
        if call.begins_model_call:
            keyed = event_log.keyed_arguments(self.owner.input_names(layer), args, kwargs)
            call.model_inputs = event_log.model_inputs(framework, keyed)
        if not is_live:
            if self.undecided or self.tree.place(layer) is None:
                call.layer = lambda: layer  # It may have been made for this one call.
            self._postpone(call, call.model_inputs)
            return None
        changes = self._enter(call)
        if not changes:
            return None
        values = list(replaced(keyed, changes).values())
        return values[: len(args)], dict(zip(kwargs, values[len(args) :]))

    def left(self, call: LayerCall, result: Any) -> Any:
        """Return the result, which an edit may have replaced."""
        event_log.note_outputs(self.framework, call, result)
        if not self.live or self.undecided:
            self._postpone(Returned(call), call.outputs)
            return result
        changes = self._leave(call)
        return replaced(result, changes) if changes else result

    def ran(
        self,
        call: LayerCall,
        name: str,
        args: Any,
        kwargs: Any,
        result: Any,
        encloses: bool = False,
        op: Op | None = None,
    ) -> tuple[OpEvent, dict[int, Any]]:
        """Return the event and, by a result's id, what an edit puts in its place."""
        framework = self.framework
        event, tensors = event_log.op_event(framework, call, name, args, kwargs, result)
        if not call.opaque:
            event.site = users_site()
        if encloses:
            event.encloses, event.op, event.in_place = True, op, False
        for seen, tensor in zip(event.results, tensors):
            if seen.tracked:
                if call.role == "outside" and self.calls:
                    self.calls[-1].is_used = True
                if (self.hooks_ops or (encloses and not op)) and not framework.is_leaf(tensor):
                    framework.add_hook(tensor, event.reached)
                    event.on_reached, self.has_op_hooks = self.gradients.op_reached, True
        if self.live and not self.undecided:
            return event, self._name_op(event)
        self._postpone(event, enumerate(event.results))
        return event, {}

    def when_named(self, call: LayerCall, work: Callable[[Trace, LayerCall], None]) -> None:
        """Do work that needs names: now if there are names, or else when there will be."""
        if self.live and not self.undecided:
            self.perform(work, self, call)
        else:
            self._postpone(Postponed(call, work), ())

    def perform(self, work: Callable[..., Any], *args: Any) -> None:
        """Do nothing once the step is over, and let no fault of ours reach the user."""
        if not self.closed:
            try:
                work(*args)
            except Exception as error:
                self.fault(error)

    def fault(self, error: Exception) -> None:
        if isinstance(error, Unreadable) and error.__cause__ is not None:
            self.taps.device_error = error.__cause__  # The device's fault, and none of ours.
            return
        self.abandon()
        with self.recorder.guard():
            raise error

    # For observers and compiled programs

    @property
    def wants_values(self) -> bool:
        return self.recorded or self.undecided

    def describe(self, event: OpEvent) -> OpCall:
        return describe(self.naming, event)

    def operands(self, event: OpEvent) -> list[Any]:
        return [seen.ref() for _, seen in slotted_operands(self.framework, event)]

    # The backward pass

    def begin_backward(self, backward: BackwardPass) -> None:
        if self.recorded and self.step.before_flush is None:
            self.step.flush()  # A NaN is traced while the tape and the weights are as they were.
            if self.tape.is_large and not self.hooks_ops and self._are_sound(backward.losses):
                self.tape.release_large()  # The pass needs the memory, and no NaN is left to trace.
        self._pass, self._has_loss = backward, False
        self.gradients.in_pass = True

    def _are_sound(self, losses: Sequence[Any]) -> bool:
        """Whether these are this step's losses, and known to be finite."""
        is_ours = self.naming.tracks_any(id(weakref.ref(loss)) for loss in losses)
        return is_ours and all(self.framework.check_finite(loss) is True for loss in losses)

    def is_reached(self) -> bool:
        """Whether the running backward pass belongs to this step."""
        for call in self.calls:
            if call.reached:
                return True
        losses = map(self.naming.find, self._pass.losses if self._pass else ())
        return self._has_loss or any(seen is not None and seen.tracked for seen in losses)

    def reached(self) -> None:
        """Name the loss, now that it is known to depend on this step."""
        backward = self._pass
        if self._has_loss or backward is None:
            return
        self._has_loss = self.went_backward = True
        if self.recorded and backward.scale is not None:
            self.step.facts.loss_scale = float(self.framework.copy(backward.scale).data.ravel()[0])
            self.recorder.note("GradScaler is on, so `loss` and the gradients carry its factor.")
        for loss in backward.losses:
            event = LossEvent(event_log.see(self.framework, loss), backward.site)
            self.adopt([event])

    def end_backward(self, found: dict[int, Any]) -> None:
        if self._has_loss:
            if self.recorded:
                self.gradients.finish(found)
            # On a device, a NaN is found when the step ends, and is traced then.
            if self.step.before_flush is None:
                self.tape.clear()
                self.gradients.trail = []
            self.step.rest()
        self._pass, self._has_loss, self.gradients.in_pass = None, False, False
        for call in self.calls:
            call.precedes_backward = True

    # Ending

    def fail(self, error: BaseException, event: OpEvent | None, call: OpCall | None = None) -> None:
        """The op that failed is given as an event, or already described."""
        self.catch_up()
        self._take_parameters(declare_only=True)
        if event is not None:
            self.naming.look_up_operands(event)
            call = describe(self.naming, event, SMALL)
            if call.op.kind == "bce_loss":  # It fails on the values of floats.
                call = describe(self.naming, event, LARGEST)
        inside = event.inside if event else ()
        crash = self._crash(error, call, inside)
        self.step.facts.was_skipped |= not self.recorded
        self._close(partial(self.step.fail, crash))

    def end(self) -> None:
        self.perform(self._end)

    def cancel_if_empty(self) -> None:
        """Take the step back: the data ran out, or Ctrl-C came before anything was recorded."""
        if len(self.calls) <= 1 and not any(name in self.step for name in self.naming.seen):
            self.perform(self._close, self.step.cancel)

    def abandon(self) -> None:
        if not self.closed:
            self._close(None)

    def _end(self) -> None:
        if self.recorded and len(self.naming.seen) >= MAX_TENSORS:
            self.recorder.note(
                f"A step went past {MAX_TENSORS:,} layer calls and ops. "
                "The later ones are left out.",
                warn=True,
            )
        if self.recorded and (self.training or self.went_backward or not self.stream.prefix):
            self.gradients.list_missing()
        self._close(self._finish)

    def _finish(self) -> None:
        """The user's code may have caught the error of a device, or not have met it yet."""
        device = self.taps.device
        if device is not None:
            self.step.flush()
            if device.ran_out_of_room:
                self.recorder.note(_NO_ROOM)
        error = self.taps.device_error
        if error is not None and self.framework.arrays.has_failed():
            self.catch_up()
            self.step.fail(self._crash(error))
        else:
            self.step.end()

    def _crash(self, error: BaseException, call: OpCall | None = None, inside: Any = ()) -> Crash:
        if self.framework.arrays.has_failed():
            call = self.lookups.culprit(self.naming) or call
        return crashes.build(self.naming, self.stream, self.step, error, call, inside)

    def _close(self, finish: Callable[[], None] | None) -> None:
        # If Ctrl-C cuts the end of a skipped step short, nothing is lost.
        if self.recorded or self.live or self.taps.device_error:
            with uninterrupted():
                self._close_now(finish)
        else:
            self._close_now(finish)

    def _close_now(self, finish: Callable[[], None] | None) -> None:
        self.owner.is_open, self.closed = False, True
        try:
            if finish is not None:
                self.owner.ending(self)
                finish()
        finally:
            self.log, self._skipped_log, self.suspect, self._pass = [], [], None, None
            self.step.evidence, self.logged_layers = None, {}
            self.gradients.unhook()
            if self.naming.by_ref or self.recorded:
                self.taps.release()
                self.tape.clear()
                self.naming.forget()

    def _evidence(self, error: BaseException) -> Crash:
        with self.framework.here.muted():
            self.owner.guess()  # Calls that still wait for their step may begin new ones.
            latest = self.owner.trace
            latest.catch_up()
            return latest._crash(error)

    # Naming and recording

    def log_into(self, events: list[Any] | None) -> None:
        """Keep the coming events apart until their step is decided or, given None, stop that."""
        self.undecided = events is not None
        self.log = self._skipped_log if events is None else events

    def adopt(self, events: Sequence[Any]) -> None:
        """Take in the events of a call that has turned out to belong to this step."""
        for event in events:
            if isinstance(event, LayerCall):
                event.trace = self
            elif isinstance(event, OpEvent) and event.on_reached is not None:
                event.on_reached = self.gradients.op_reached
        if self.live:
            self.replay(events)
        else:
            self._skipped_log.extend(events)

    def record_after_all(self) -> None:
        """Record what is still there of a step that `every` skipped, and all that follows."""
        self.step.recorded = self.recorded = self.live = self.step.facts.was_skipped = True
        self.step.on_non_finite = self._found_non_finite
        # Running statistics have changed since the step began, so no parameter is taken now.
        self.taps.takes_parameters = False
        self.catch_up()

    def catch_up(self) -> None:
        """Name the events that a skipped step has only logged."""
        events = self._skipped_log[:]
        del self._skipped_log[: len(events)]
        self.logged_layers = {}
        self.replay(events)

    def _postpone(self, event: Any, tensors: Iterable[tuple[Any, Seen]]) -> None:
        if self.undecided:
            self.log.append(event)
            for _, seen in tensors:
                self.owner.postpone(seen)
        elif len(self.log) < MAX_EVENTS:
            self.log.append(event)
