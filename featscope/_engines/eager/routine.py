"""The quick way through a skipped step that is just like the one before it.

Between a framework's ops the processor's caches are cold, and each function that runs costs
microseconds. So in a plain training loop the open `Trace` serves the next step too, and the
observer's events are only noted, for it to count later. After each event all other state is as the
usual way would have left it. So that way can take over at any point, which ends the routine.
"""

from __future__ import annotations

from threading import get_ident
from typing import Any, Literal
from weakref import ref

from featscope._engines.patching import thread

from . import event_log
from .call_sites import current_stack, is_current, users_call
from .context import CallContext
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
    #: Whether the output and the loss of the latest step were at once known to be finite.
    _is_finite = False
    _is_cleared = _has_rested = False
    _loss: tuple[Any, ...]

    def __init__(self, steps: Steps, loop: QuietLoop) -> None:
        self.trace = steps.trace
        self.model, self.outside = steps.tree.root, steps.outside_context
        self.steps_left = min(loop.iterations, steps.stream.steps_to_skip())
        #: The model's call and what is inside it. They too serve every step.
        self.call = call = LayerCall(self.trace, None, "model", self.model)
        call.begins_model_call = True
        call.is_builtin = steps.framework.is_builtin(type(self.model()))
        is_leaf = call.is_builtin and not steps.framework.children(self.model())
        call.opaque = is_leaf and steps.hides_ops
        self.inside = CallContext((call,), True, True, call if steps.hides_ops else None)
        self._steps, self._framework, self._recorder = steps, steps.framework, steps.recorder
        self._note, self._optimizer, self._rate_of = loop.note, loop.optimizer, loop.rate_of
        self._stack, self._backward_site = self.trace.calls[0].stack, loop.backward_site
        self._names = steps.input_names(self.model())
        self._first_input = f"[{self._names[0] if self._names else 0}]"

    def take_call(self, layer: Any, args: Any, kwargs: Any) -> bool:
        """Begin the next step with this call of the model, or say that it is not routine."""
        steps, framework, trace = self._steps, self._framework, self.trace
        here = framework.here
        is_due = self.expects == "call" and self.steps_left and not trace.closed
        is_watched = self._recorder.active and here.private is None and not thread.unwatched
        is_training = layer.training and framework.gradients_enabled() and framework.is_eager()
        if not (is_due and is_watched and is_training):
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
        if not (self._is_finite or steps.alarm.is_silent(trace)):
            return False
        if trace.live or trace.naming.by_ref:
            if not self._is_unused:
                return False
            here.count_waiting()
            trace = self.trace = self.call.trace = steps.open_next()
        elif not steps.stream.skip_again():
            return False
        self._is_unused, self._stack, self._is_finite = False, stack, False
        self.expects, steps.running, here.loading = "backward", get_ident(), None
        self.steps_left -= 1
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
        self._note(("call", trace.step.index, call.inputs[0] if tensors else None))
        return True

    def finish_call(self, result: Any) -> None:
        framework, trace, call = self._framework, self.trace, self.call
        if isinstance(result, framework.tensor) and not (trace.live or trace.undecided):
            stamp = framework.quick_stamp(result)
            trace.log.append((call, ref(result), stamp))
            if stamp[3] and not framework.is_leaf(result):
                call.model_call.follow(framework, result)
            finite = framework.check_finite(result)
            self._is_finite = finite is True
            if not (self._is_finite or self._steps.alarm.may_pass(finite)):
                self._steps.alarm.check(trace, (result,))
        else:
            trace.left(call, result)
            outputs = tensors_in(framework.tensor, (result,))
            for tensor in outputs:
                if framework.stamp(tensor)[3] and not framework.is_leaf(tensor):
                    call.model_call.follow(framework, tensor)
            self._steps.alarm.check(trace, outputs)
        trace.suspect = None
        # A step with nothing to write stays at rest when it starts over.
        if not (self._is_finite and self._has_rested):
            trace.step.rest()
            self._has_rested = True

    def take_backward(self, backward: BackwardPass) -> bool:
        """Take on a pass that is about to begin, or say that it is not routine.

        Its loss is looked at now, because the pass leaves the caches cold.
        """
        framework, trace, (losses, site, _) = self._framework, self.trace, backward
        is_due = self.expects == "backward" and site == self._backward_site and len(losses) == 1
        is_hidden = framework.here.private is not None or thread.unwatched
        if not is_due or is_hidden or trace.closed or trace.live or trace.has_op_hooks:
            return False
        try:
            self._loss = None, ref(losses[0]), framework.stamp(losses[0]), site
            finite = framework.check_finite(losses[0])
            if finite is True:
                return True
            self._is_finite = False
            return self._steps.alarm.may_pass(finite)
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
        self._note(("backward",))
        self.expects = "update"
        return True

    def take_update(self, optimizer: Any) -> bool:
        """Note an update that is about to be made, or say that it is not routine."""
        if not (self.expects == "update" and self._is_cleared and optimizer is self._optimizer()):
            return False
        try:
            self._note(("updating", self._rate_of(optimizer)))
        except Exception as error:  # The learning rate may come from the user's own code.
            self.trace.fault(error)
            return False
        return True

    def finish_update(self) -> None:
        self._note(("updated",))
        self.expects, self._is_cleared = "call", False

    def take_clear(self, optimizer: Any) -> bool:
        if self.expects == "update" or optimizer is not self._optimizer():
            return False
        self._note(("clear",))
        self._is_cleared = True
        return True
