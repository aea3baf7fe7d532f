"""Running a backward pass, with each open step taking its share."""

from __future__ import annotations

import time
from typing import Any, Callable, Sequence

from featscope._core.interrupts import has_own_handlers, uninterrupted

from . import crashes
from .context import IN_BACKWARD, MUTED
from .dispatcher import Dispatcher
from .gradients import BackwardPass
from .trace import Trace
from .watcher import Watcher


def run_backward(
    dispatcher: Dispatcher,
    backward: BackwardPass,
    run: Callable[[], Any],
    found: dict[int, Any] | None = None,
) -> Any:
    """`run` may fill `found` with the gradients of leaves by id, if they do not accumulate."""
    here = dispatcher.here
    now, routine = here.now, dispatcher.routine
    if now.muted:  # Recompute runs a pass inside the pass.
        return run()
    if routine is None:
        return _run_in_full(dispatcher, backward, run, found)
    is_running = False
    try:
        here.now = IN_BACKWARD
        is_running = routine.take_backward(backward)
        if is_running:
            # Putting off signals is dear, and a plain Ctrl-C can be told from the pass's errors.
            if has_own_handlers():
                with uninterrupted():
                    result = run()
            else:
                result = run()
            # Another thread may have ended the routine.
            if not (dispatcher.routine is routine and routine.finish_backward()):
                is_running = False
                _leave_routine(dispatcher, routine.trace, backward, None)
            here.now = now
            return result
        here.now = now
    except BaseException as error:
        try:
            is_interrupt = dispatcher.framework.wraps_interrupt(error)
            if is_running:
                _leave_routine(dispatcher, routine.trace, backward, None if is_interrupt else error)
        finally:
            here.now = now
        if is_interrupt:
            raise KeyboardInterrupt from None
        raise
    return _run_in_full(dispatcher, backward, run, found)


def _run_in_full(
    dispatcher: Dispatcher,
    backward: BackwardPass,
    run: Callable[[], Any],
    found: dict[int, Any] | None,
) -> Any:
    here, watchers = dispatcher.here, dispatcher.listeners()
    if not watchers:
        return run()
    # Inside a gradient hook, Ctrl-C would come out of the framework as some other error.
    with uninterrupted():
        now = here.now
        try:
            here.now, dispatcher.routine = MUTED, None
            traces = _begin(watchers, backward)
            try:
                here.now = IN_BACKWARD
                result = run()
            except BaseException as error:
                _end_all(dispatcher, traces, backward, found, error)
                raise
            _end_all(dispatcher, traces, backward, found, None)
            return result
        finally:
            here.now, here.idle_since = now, time.perf_counter()


def _leave_routine(
    dispatcher: Dispatcher, trace: Trace, backward: BackwardPass, error: BaseException | None
) -> None:
    """The pass takes the usual way after all."""
    with uninterrupted():
        dispatcher.here.now, dispatcher.routine = MUTED, None
        _begin_step(trace, backward)
        _end_all(dispatcher, [trace], backward, None, error)
        dispatcher.here.idle_since = time.perf_counter()


def _end_all(
    dispatcher: Dispatcher,
    traces: list[Trace],
    backward: BackwardPass,
    found: dict[int, Any] | None,
    error: BaseException | None,
) -> None:
    dispatcher.here.now = MUTED
    if isinstance(error, Exception):
        _fail(dispatcher, traces, backward, error)
    for trace in traces:
        trace.perform(_end, trace, backward, found or {})


def _begin(watchers: Sequence[Watcher], backward: BackwardPass) -> list[Trace]:
    traces = []
    for watcher in watchers:
        for steps in watcher.steps:
            if steps.is_open:
                with watcher.lock:
                    steps.trace.perform(steps.before_backward, backward.losses)
            if steps.is_open:
                traces.append(steps.trace)
    for trace in traces:
        for call in trace.calls:
            call.forget_pass()
        _begin_step(trace, backward)
    return traces


def _begin_step(trace: Trace, backward: BackwardPass) -> None:
    trace.perform(trace.begin_backward, backward)
    for observer in trace.observers:
        trace.perform(observer.backward_began, trace, backward)


def _end(trace: Trace, backward: BackwardPass, found: dict[int, Any]) -> None:
    steps: Any = trace.owner
    steps.after_backward()
    reached = trace.is_reached()
    if reached:
        trace.reached()
        steps.alarm.check(trace, backward.losses)
    for observer in trace.observers:
        observer.backward_ended(trace, backward, reached)
    trace.end_backward(found)


def _fail(
    dispatcher: Dispatcher, traces: list[Trace], backward: BackwardPass, error: Exception
) -> None:
    """Of several steps, the one whose op the pass came to last has the failure."""

    def fail(trace: Trace) -> None:
        trace.catch_up()
        if trace.is_reached():
            trace.reached()
            trace.catch_up()
            trail = trace.gradients.trail
            last = trail[-1][0] if trail else None
            call = crashes.backward_call(
                trace.naming, str(error), last, trace.hooks_ops, backward.site
            )
            dispatcher.fail(trace, error, None, call)

    for trace in sorted(traces, key=lambda trace: trace.gradients.moment)[::-1]:
        trace.perform(fail, trace)
