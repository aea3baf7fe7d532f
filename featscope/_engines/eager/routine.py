"""The quick way through a skipped step that is just like the one before it.

Between a framework's ops the processor's caches are cold, and each function that runs costs
microseconds. So in a plain training loop the open `Trace` serves the next step too, and the
observer only counts. After each event all state is as the usual way would have left it. So that
way can take over at any point, which ends the routine.
"""

from __future__ import annotations

from threading import get_ident
from typing import Any, Literal, Sequence
from weakref import ref

from featscope._engines.patching import thread

from . import event_log
from .call_sites import current_stack, is_current, users_call
from .context import CallContext
from .event_log import LossEvent
from .events import LayerCall, Seen
from .gradients import BackwardPass
from .model_calls import ModelCall
from .nesting import tensors_in
from .observer import QuietLoop
from .steps import Steps


class Routine:
    """Iterations that each have one call of one model, one backward pass and one update."""

    expects: Literal["call", "backward", "update"] = "call"
    #: Until its first step. Only then is `call` free of names, so that it can serve a new trace.
    _is_unused = True
    _loss: LossEvent

    def __init__(self, steps: Steps, loop: QuietLoop) -> None:
        self.loop = loop
        self.trace = steps.trace
        self.model, self.outside = steps.tree.root, steps.outside_context
        #: The model's call and what is inside it. They too serve every step.
        self.call = call = LayerCall(self.trace, None, "model", self.model)
        call.begins_model_call = True
        call.is_builtin = steps.framework.is_builtin(type(self.model()))
        is_leaf = call.is_builtin and not steps.framework.children(self.model())
        call.opaque = is_leaf and steps.hides_ops
        self.inside = CallContext((call,), True, True, call if steps.hides_ops else None)
        self._steps, self._framework = steps, steps.framework
        self._stack = self.trace.calls[0].stack
        self._names = steps.input_names(self.model())
        self._first_input = f"[{self._names[0] if self._names else 0}]"

    def _is_watched(self) -> bool:
        is_hidden = self._framework.here.private is not None or thread.unwatched
        return self.trace.recorder.active and not (is_hidden or self.trace.closed)

    def take_call(self, layer: Any, args: Any, kwargs: Any) -> bool:
        """Begin the next step with this call of the model, or say that it is not routine."""
        steps, framework, trace = self._steps, self._framework, self.trace
        is_due = self.expects == "call" and self.loop.iterations_left > 0 and self._is_watched()
        is_training = layer.training and framework.gradients_enabled() and framework.is_eager()
        if not (is_due and is_training):
            return False
        stack = self._stack if is_current(self._stack, 3) else current_stack()
        if stack is not self._stack and users_call(stack) != users_call(self._stack):
            return False
        is_simple = len(args) == 1 and not kwargs and isinstance(args[0], framework.tensor)
        tensors = args if is_simple else tensors_in(framework.tensor, args, kwargs)
        for tensor in tensors:
            stamp = framework.stamp(tensor)
            if stamp[3] and not framework.is_leaf(tensor):  # Its gradient goes on to another model.
                return False
        if not steps.alarm.is_silent(trace):
            return False
        if trace.live or trace.naming.by_ref:
            if not (self._is_unused and steps.stream.skips_next()):
                return False
            framework.here.count_waiting()
            trace = self.trace = self.call.trace = steps.open_next()
        elif not steps.stream.skip_again():
            return False
        self._is_unused, self._stack = False, stack
        self.expects, steps.running, framework.here.loading = "backward", get_ident(), None
        call = self.call
        call.model_call = ModelCall(stack, False, True)
        if is_simple:
            call.inputs = (ref(tensor),)
            call.model_inputs = ((self._first_input, Seen(call.inputs[0], stamp)),)
        else:
            keyed = event_log.keyed_arguments(self._names, args, kwargs)
            call.inputs = list(map(ref, tensors))
            call.model_inputs = event_log.model_inputs(framework, keyed)
        trace.start_over(call)
        self.loop.called(trace.step.index, call.inputs[0] if tensors else None)
        return True

    def finish_call(self, result: Any) -> None:
        framework, trace, call = self._framework, self.trace, self.call
        outputs: Sequence[Any] = (result,)
        if isinstance(result, framework.tensor) and not (trace.live or trace.undecided):
            stamp = framework.stamp(result)
            trace.log.append((call, ref(result), stamp))
            tracked = outputs if stamp[3] else ()
        else:
            trace.left(call, result)
            outputs = tensors_in(framework.tensor, outputs)
            tracked = [one for one in outputs if framework.stamp(one)[3]]
        for tensor in tracked:
            if not framework.is_leaf(tensor):
                call.model_call.follow(framework, tensor)
        trace.suspect = None
        self._steps.alarm.check(trace, outputs)
        trace.step.rest()

    def take_backward(self, backward: BackwardPass) -> bool:
        """Take on a pass that is about to begin, or say that it is not routine.

        Its loss is looked at now, because the pass leaves the caches cold.
        """
        trace, losses = self.trace, backward.losses
        is_due = self.expects == "backward" and backward.site == self.loop.backward_site
        if (
            not (is_due and len(losses) == 1 and self._is_watched())
            or trace.live
            or trace.has_op_hooks
        ):
            return False
        try:
            self._loss = LossEvent(
                Seen(ref(losses[0]), self._framework.stamp(losses[0])), backward.site
            )
            return self._steps.alarm.finds_none(losses)
        except Exception as error:
            trace.fault(error)
            return False

    def finish_backward(self) -> bool:
        """False if the pass has turned out not to be routine."""
        trace, call = self.trace, self.call.model_call
        if trace.closed or not call.reached:
            return False
        trace.log.append(self._loss)
        trace.went_backward = call.precedes_backward = True
        self.loop.went_backward()
        self.expects = "update"
        return True

    def take_update(self, optimizer: Any) -> bool:
        """Count an update that is about to be made, or say that it is not routine."""
        if self.expects != "update":
            return False
        try:
            is_routine = self.loop.update(optimizer)
        except Exception as error:  # The learning rate may come from the user's own code.
            self.trace.fault(error)
            return False
        if is_routine:
            self.expects = "call"
        return is_routine

    def take_clear(self, optimizer: Any) -> bool:
        return self.expects != "update" and self.loop.clear(optimizer)
