"""Noticing a NaN or an Inf in the output or the loss of a step that `every` skips."""

from __future__ import annotations

from typing import Any, Iterable

from .framework import Framework, Unreadable
from .trace import Trace


class NonFiniteAlarm:
    """One for each stream. It goes off when the values turn bad, and not while they stay so.

    An output may hold -Inf on purpose now and then, so each alarm doubles the number of finite
    steps that the next one waits for.
    """

    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._steps_held_off = 0
        self._steps_to_wait = 1
        self._waiting: list[Any] = []
        self._found = False

    def check(self, trace: Trace, tensors: Iterable[Any]) -> None:
        if trace.recorded or trace.undecided or self._finds_none(tensors):
            return
        # A spoiled weight stays so, and the next step explains it better.
        if self._goes_off(trace) and _has_finite_weights(trace):
            trace.record_after_all()

    def _finds_none(self, tensors: Iterable[Any]) -> bool:
        return all(map(self.may_pass, map(self._framework.check_finite, tensors)))

    def may_pass(self, finite: Any) -> bool:
        """Given what `check_finite` said. On a device, the answer comes only when the step ends."""
        if not isinstance(finite, bool):
            self._waiting.append(finite)
        return finite is not False

    def is_silent(self, trace: Trace) -> bool:
        """When a skipped step is over: whether `step_ending` would have nothing to do."""
        if self._waiting:
            self._read_answers(trace)
        return not (self._found or self._steps_held_off or trace.taps.device_error)

    def step_ending(self, trace: Trace) -> None:
        self._read_answers(trace)
        if trace.recorded:
            tensors = [trace.naming.graph[name] for name in trace.taps.non_finite]
            if any(one.output is not None or one.op.kind == "backward" for one in tensors):
                self._steps_held_off = max(self._steps_held_off, 1)
        elif not self._found:
            self._steps_held_off = max(self._steps_held_off - 1, 0)
        self._found = False

    def _read_answers(self, trace: Trace) -> None:
        waiting, self._waiting = self._waiting, []
        try:
            if not all(waiting):
                self._goes_off(trace)
        except Unreadable as reason:
            trace.taps.device_error = reason.__cause__

    def _goes_off(self, trace: Trace) -> bool:
        self._found = True
        if self._steps_held_off:
            return False
        self._steps_held_off, self._steps_to_wait = self._steps_to_wait, 2 * self._steps_to_wait
        trace.stream.record_next()
        trace.recorder.note(
            f"Step {trace.step.index}, which `every` skips, had a NaN or an Inf in its "
            f"{trace.stream.prefix}output or loss. So the next step is recorded."
        )
        return True


def _has_finite_weights(trace: Trace) -> bool:
    framework, parameters = trace.framework, [place.ref() for place in trace.tree.parameters]
    return all(framework.check_finite(one) for one in parameters if framework.stamp(one)[3])
