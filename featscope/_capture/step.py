"""When one step of a stream rests, fails or ends, and how it is then reviewed and written."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from typing import Callable

from featscope._analysis import explain
from featscope._core import Crash, Failure, Finding, Piece
from featscope._core.interrupts import uninterrupted
from featscope._engines.incidents import examined

from .snapshots import part_starts
from .step_tensors import StepTensors
from .stream_writer import StreamWriter

#: A step that rests for this many seconds is written, though it may still grow.
_REST = 0.5


class WatchedStep(StepTensors):
    """The `Step` that engines report to. A step that `every` skips does next to nothing."""

    take_peaks: Callable[..., bool] | None = None
    evidence: Callable[[BaseException], Crash] | None = None

    is_open = True
    #: Whether the engine has said that it may be over.
    has_rested = False
    _rests_since: float | None = None
    _values_written = False
    _pinned = False

    def __init__(self, stream: StreamWriter, index: int, recorded: bool) -> None:
        super().__init__(stream, index)
        self.recorded = recorded
        self.started = time.perf_counter()
        self._thread = threading.get_ident()

    @property
    def keeps_values(self) -> bool:
        return self._pinned or self._stream.run.ledger.is_on_stride(self._stream.steps_recorded)

    # What an engine reports

    def rest(self) -> None:
        self._rests_since = time.perf_counter()
        self.has_rested = True

    def start_over(self, index: int) -> bool:
        """Become a later step, unless this one has anything to write. It stays at rest."""
        if self.recorded or not self.is_open or "facts" in self.__dict__:
            return False
        self.index, self.started, self._thread = index, time.perf_counter(), threading.get_ident()
        self._rests_since = None
        return True

    def end(self) -> None:
        if not self.recorded:
            self._close()
            return
        with uninterrupted(), self._stream.lock:
            if self.is_open:
                try:
                    self.flush()
                    self._finish()
                finally:
                    self._close()

    def fail(self, crash: Crash) -> None:
        stream = self._stream
        with uninterrupted(), stream.lock:
            if not self.is_open:
                return
            self.recorded = self._pinned = True
            try:
                with stream.run.explaining(crash.exception, self.index, stream.name):
                    self.flush()
                    self._add_computed(crash)
                    crash = examined(crash)
                    failure = explain(crash, self.index)
                self._keep_sample(failure.sample, crash.computed.get)
            finally:
                self.end()
            stream.run.fail(stream.own(failure), crash.exception)

    def crash_around(self, error: BaseException) -> Crash | None:
        """What the step has computed, for an exception that was raised outside the model."""
        is_usable = self.is_open and self._thread == threading.get_ident()
        return self.evidence(error) if self.evidence and is_usable else None

    def keep_for(self, failure: Failure, crash: Crash) -> None:
        """Keep the values that show a failure outside the model, though the watch may go on."""
        with uninterrupted(), self._stream.lock:
            if self.is_open and self.recorded and failure.step == self.index:
                self._pinned = True
                self.flush()
                self._keep_sample(failure.sample, crash.computed.get)

    def cancel(self) -> None:
        with self._stream.lock:
            if self.is_open:
                vars(self).pop("facts", None)
                self._stream.steps_begun = self.index
                self._close()

    # Writing a step that is still open

    def publish(self) -> None:
        """Write the step as it stands. Only its own thread can know that it is between ops."""
        alive = (thread.ident for thread in threading.enumerate())
        if self._thread == threading.get_ident() or self._thread not in alive:
            self._write_early(with_values=False)

    def publish_if_resting(self, chores_began: float) -> None:
        """A step stays open until the model's next call, which may never come.

        One that was put to rest during the timer's own chores has waited in its engine already.
        """
        since = self._rests_since
        if since is None:
            return
        rested = time.perf_counter() - since
        if rested > _REST or since >= chores_began:
            # A slow step is only half-way, and its values would be written twice.
            is_over = rested > 2 * self._stream.seconds
            if is_over and self._rests_since == since:
                self._rests_since = None
            self._write_early(with_values=is_over)

    def _write_early(self, with_values: bool) -> None:
        with uninterrupted(), self._stream.lock:
            if self.is_open:
                self._add_to_curves()
                if self.recorded:
                    self.flush()
                    if self._changed or (with_values and self._names):
                        self._review()
                        self._write(with_values)

    # Ending

    def _review(self) -> None:
        run = self._stream.run
        for finding in self._stream.monitor.review(self.facts):
            self._keep_sample(finding.sample)
            self._pinned |= run.add_finding(self._with_device(finding))
        run.add_checked(self.facts.checked)

    def _with_device(self, finding: Finding) -> Finding:
        name = finding.tensor[len(self._stream.prefix) :]
        whole = self.facts.snapshots.get(name)
        snapshot = whole and whole.piece(finding._piece)
        if finding.sample is None or not snapshot or not snapshot.parts:
            return finding
        ends = part_starts(snapshot, self._stream.graph[name])[1:]
        device = next((device for device, end in enumerate(ends) if finding.sample < end), None)
        return replace(finding, _piece=(finding._piece or Piece())._replace(device=device))

    def _finish(self) -> None:
        stream, facts, values = self._stream, self.facts, self._values
        stream.seconds = time.perf_counter() - self.started
        facts.finished = True
        stream.trains |= facts.trained
        if facts.seconds is None:
            facts.seconds = stream.seconds
        if stream.changed_cell():
            facts.waited = None  # That was the user's time, and not the reader's.
        self._review()
        stream.samples = values.for_later_steps
        for note in values.notes():
            stream.run.note(note)
        if values.wanted.others:
            values.keep_only(self._pointed_at)
            self._changed = True
        self._write(with_values=True)
        stream.steps_recorded += 1
        stream.run.step_recorded(stream.steps_recorded)

    def _write(self, with_values: bool) -> None:
        stream, run = self._stream, self._stream.run
        lasts = True
        if run.options.budget is not None:
            with run.lock:
                # Other streams may have pushed out what was written while the step was open.
                self._changed |= not run.ledger.holds(stream.name, self.index)
                ordinal, size = stream.steps_recorded, self._values.size
                lasts = run.ledger.admit(stream.name, self.index, ordinal, size, self._pinned)
        keep = lasts and with_values
        stream.store_description(self.facts.snapshots, self.facts.device)
        if self._changed or keep != self._values_written or not self._names:
            run.store.write_step(stream.name, self.index, self.facts.snapshots, keep=keep)
            self._changed, self._values_written = False, keep

    def _add_to_curves(self) -> None:
        facts = vars(self).get("facts")
        if facts and facts.curves:
            self._stream.add_to_curves(self.index, dict(facts.curves))

    def _close(self) -> None:
        if self.is_open:
            self._add_to_curves()
            self.is_open = False
            # An engine may leave the step in a reference cycle, and no tensor may wait there.
            self.before_flush = self.on_non_finite = self.reread = self.evidence = None
            self._queue, self._queue_memory = [], None
            vars(self).pop("facts", None)
            if vars(self).pop("_values", None):
                self._stream.run.holding.pop(self._stream.name, None)
            self._stream.run.store.end_step(self._stream.name)
