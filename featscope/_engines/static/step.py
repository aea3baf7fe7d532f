"""One run of a static program, reported to the streams that watch it."""

from __future__ import annotations

import time
import traceback
from dataclasses import replace
from typing import Any, Mapping, NamedTuple, Sequence

from ..._model import Crash, Tapped
from ..protocol import Recorder, Step, Stream
from ..sources import Frame, locate
from .model import Run


class Audience(NamedTuple):
    recorder: Recorder
    stream: Stream
    step: Step


def selected(stream: Stream, unreachable: Mapping[str, str]) -> tuple[str, ...]:
    """The stream's selected tensors that can be tapped. The others are listed as skipped."""
    _list_skipped(stream, unreachable)
    return tuple(t.name for t in stream.graph if t.name not in unreachable and stream.wants(t.name))


def _list_skipped(stream: Stream, reasons: Mapping[str, str]) -> None:
    for name, reason in reasons.items():
        if stream.wants(name):
            stream.skip(name, reason)


def perform(run: Run, audience: Sequence[Audience]) -> Any:
    """Execute a run once, and end each step with its taps, its failure or nothing."""
    started = time.perf_counter()
    try:
        result = run.execute()
    except BaseException as error:
        ran_out = type(error).__name__ == "EOFException" or isinstance(error, StopIteration)
        if isinstance(error, Exception) and not ran_out:
            _report_failure(run, error, audience)
        raise
    else:
        _report_taps(run, audience, time.perf_counter() - started)
        return result
    finally:
        # Ended steps ignore this. It takes back those that Ctrl-C or the data's end cut short.
        for recorder, _, step in audience:
            with recorder.guard():
                step.cancel()


def _report_taps(run: Run, audience: Sequence[Audience], seconds: float) -> None:
    tapped: list[tuple[str, Tapped]] | None = None
    for recorder, stream, step in audience:
        with recorder.guard():
            if step.recorded:
                if tapped is None:
                    tapped = list(run.tapped())
                for name, value in tapped:
                    if stream.wants(name):
                        step.add(name, value)
                _list_skipped(stream, run.skipped)
                step.facts.seconds = seconds + (step.facts.waited or 0)
                run.report(step.facts)
            step.end()


def _report_failure(run: Run, error: Exception, audience: Sequence[Audience]) -> None:
    crash = None
    for recorder, stream, step in audience:
        with recorder.guard():
            if crash is None:
                try:
                    crash = _with_feeding_line(run.replay(error))
                except Exception as fault:
                    # Paddle's own summary is still worth giving.
                    recorder.note(f"The failed step could not be replayed: {fault!r}"[:300])
                    crash = Crash(str(error), stream.graph)
            step.fail(crash)


def _with_feeding_line(crash: Crash) -> Crash:
    """A feed is no op, so its line is the user's call that supplied it."""
    if crash.call is None or crash.call.op != "feed":
        return crash
    stack = reversed(traceback.extract_stack())
    source, code = locate(Frame(f.filename, f.lineno or 0, f.line or "") for f in stack)
    return replace(crash, call=replace(crash.call, source=source, code=code))
