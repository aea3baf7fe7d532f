"""The calls of a model in one step, and whether the next call is part of the same iteration."""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any, Literal, Sequence

from .call_sites import Stack, comes_later_in_pass, is_assigned, is_in_loop, users_call
from .event_log import Returned
from .events import OpEvent, Seen
from .framework import Framework

#: Unless one uses another's result, more calls than this are taken for inference.
_MOST_VIEWS = 16


class ModelCall:
    """One call of a model, or one run of its parts through a method such as `encode`."""

    #: Whether a backward pass, of any model, has run since it was made.
    precedes_backward = False
    #: Whether an op that has a gradient ran outside the model after it.
    is_used = False
    #: The first layer to run in it, by id.
    first_layer: int | None = None
    #: What happened in it and after it, while it is not known which step it belongs to.
    events: Sequence[Any] = ()
    #: Running statistics as they were before it, for the same case.
    statistics: dict[str, Any] | None = None

    def __init__(self, stack: Stack, takes_gradient: bool, may_train: bool) -> None:
        self.stack = stack
        #: False under no_grad.
        self.may_train = may_train
        #: Whether an input was computed by something that has a gradient, such as a generator.
        self.takes_gradient = takes_gradient
        self._results: list[weakref.ref[Any]] = []
        #: A gradient that comes to one of its results empties it.
        self._unreached = [True]

    def follow(self, framework: Framework, result: Any) -> None:
        """Only the autograd graph holds the hook, so it lives as long as that does.

        It is no Python function, which would cost more in every pass. The gradient becomes the
        unused default of `next`, and the None that comes back leaves the gradient as it is.
        """
        hook = partial(next, iter(self._unreached.clear, True))
        framework.add_hook(result, hook)
        self._results.append(weakref.ref(hook))

    @property
    def reached(self) -> bool:
        """Whether the running backward pass, or else the last one, came to its results."""
        return not self._unreached

    def forget_pass(self) -> None:
        self._unreached[:] = [True]

    @property
    def has_gradient(self) -> bool:
        return bool(self._results)

    @property
    def is_alive(self) -> bool:
        """Whether its autograd graph is still there, so that a backward pass could reach it."""
        return any(hook() is not None for hook in self._results)

    def leads_to(self, tensors: set[int]) -> bool:
        """Whether its waiting events computed one of these, which are ids of weak references.

        What they were computed from is added to them.
        """
        found = False
        for event in reversed(self.events):
            if isinstance(event, Returned):
                call, refs = event.call, event.call.inputs
                results: Sequence[Seen] = [seen for _, seen in call.outputs]
            elif isinstance(event, OpEvent):
                call, results, refs = event.call, event.results, event.refs
            else:
                continue
            if any(seen.tracked and id(seen.ref) in tensors for seen in results):
                tensors.update(map(id, refs))
                found = found or call.role in ("model", "member")
        return found


def awaits_backward(calls: Sequence[ModelCall]) -> bool:
    for call in calls:
        if call.has_gradient and not call.precedes_backward:
            return call.is_alive
    return False


def continuation(
    calls: Sequence[ModelCall], call: ModelCall, start: Stack
) -> Literal["yes", "no", "unknown"]:
    """Whether a call is in the same iteration as those before it. The watch began at `start`."""
    first, last = calls[0], calls[-1]
    if not first.precedes_backward:
        # Until a backward pass comes, a second view looks like inference without no_grad.
        if awaits_backward(calls):
            return "unknown"
        # A target that the model itself computes under no_grad may come first.
        is_trained = call.may_train and not any(one.may_train for one in calls)
        return "yes" if is_trained and _is_next_in_loop(calls, call, start) else "no"
    for one in calls:
        if one.precedes_backward and one.stack == call.stack:
            return "no"
    if not last.precedes_backward and last.is_alive:
        return "yes"
    if not call.may_train:
        return "no"
    # A discriminator is given a generator's results with their gradient, and data without.
    if call.takes_gradient > first.takes_gradient:
        return "yes"
    if call.takes_gradient < first.takes_gradient:
        return "yes" if comes_later_in_pass(last.stack, call.stack) else "no"
    return "yes" if _is_next_in_loop(calls, call, start) else "no"


def _is_next_in_loop(calls: Sequence[ModelCall], call: ModelCall, start: Stack) -> bool:
    """Whether it is on another line than the step's first call, later in the same pass."""
    return (
        users_call(call.stack) != users_call(calls[0].stack)
        and comes_later_in_pass(calls[-1].stack, call.stack)
        and is_in_loop(calls[0].stack, start)
    )


def look_like_one_iteration(calls: Sequence[ModelCall], is_running: bool) -> bool:
    """A guess for calls in training mode that cannot wait for a backward pass to decide."""
    if any(one.is_used for one in calls[:-1]) or calls[-1].takes_gradient > calls[0].takes_gradient:
        return True
    if not is_running or len(calls) > _MOST_VIEWS:
        return calls[-1].is_used and calls[0].stack != calls[-1].stack
    return calls[0].stack != calls[-1].stack or not is_assigned(calls[0].stack)
