"""One step of a stream, from the first tensor that an engine reports to the write."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any, Callable

from featscope._analysis import explain
from featscope._core import Crash, Failure, Finding, Piece, StepFacts, Summary, Tapped, Tensor
from featscope._core.interrupts import uninterrupted
from featscope._engines.incidents import examined

from .queued import QUEUE_BYTES, Queued, queue_memory
from .snapshots import KEPT_PASSES, is_same, join, part_starts, summarized
from .step_values import StepValues
from .stream_writer import StreamWriter

#: Samples that are kept in case a finding points at them.
_MOST_SUSPECTS = 8
#: A step that rests for this many seconds is written, though it may still grow.
_REST = 0.5


class WatchedStep:
    """The `Step` that engines report to. A step that `every` skips does next to nothing."""

    before_flush: Callable[[], None] | None = None
    on_non_finite: Callable[[str, Summary], None] | None = None
    take_peaks: Callable[..., bool] | None = None
    reread: Callable[[str], Tapped | None] | None = None
    evidence: Callable[[BaseException], Crash] | None = None

    is_open = True
    #: Whether the engine has said that it may be over.
    has_rested = False
    _rests_since: float | None = None
    _changed = False
    _values_written = False
    _pinned = False
    #: The values of the tensors in `_queue`.
    _queue_memory: Any = None

    def __init__(self, stream: StreamWriter, index: int, recorded: bool) -> None:
        self.index = index
        self.recorded = recorded
        self._stream = stream
        #: The entries for a `Queued`. Tuples would be work for the garbage collector.
        self._queue: list[Any] = []
        self._names: set[str] = set()
        self.started = time.perf_counter()
        self._thread = threading.get_ident()

    @cached_property
    def facts(self) -> StepFacts:
        return StepFacts(self.index)

    @cached_property
    def _values(self) -> StepValues:
        stream = self._stream
        budget = stream.run.budget_for_step(stream.name, self._shrink)
        return StepValues(self.facts.snapshots, stream.graph, stream.samples, budget)

    @cached_property
    def _pointed_at(self) -> set[int]:
        """The samples that this step's findings and failure name."""
        return set()

    # What an engine asks

    def __contains__(self, name: object) -> bool:
        return name in self._names

    @property
    def is_empty(self) -> bool:
        return not self._names and self.before_flush is None

    @property
    def samples(self) -> int | None:
        return self._values.wanted.first

    @property
    def room(self) -> int:
        return self._values.room

    @property
    def keeps_values(self) -> bool:
        return self._pinned or self._stream.run.ledger.is_on_stride(self._stream.steps_recorded)

    # What an engine reports

    def add(self, name: str, tapped: Tapped) -> Summary:
        with self._stream.lock:
            self._summarize_queue()
            self._names.add(name)
            tensor = self._stream.graph[name]
            if tapped.parts or tapped.iterations:
                tapped = join(tapped, tensor)
            return self._take(tensor, tapped)

    def queue(self, name: str, shape: tuple[int, ...], values: bytes | memoryview) -> None:
        with self._stream.lock:
            queue = self._queue
            start = queue[-1] if queue else 0
            stop = start + len(values)
            if stop > QUEUE_BYTES:
                self._summarize_queue()
                self.queue(name, shape, values)
                return
            if not queue:
                self._queue_memory = queue_memory()
            self._queue_memory[start:stop] = values
            queue += name, shape, stop
            self._names.add(name)

    def expect(self, name: str) -> None:
        self._names.add(name)

    def flush(self) -> None:
        with self._stream.lock:
            if self.before_flush:
                with uninterrupted():
                    self.before_flush()
            self._summarize_queue()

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

    # Tensors

    def _summarize_queue(self) -> None:
        if not self._queue:
            return
        with uninterrupted():
            entries, memory = self._queue, self._queue_memory
            self._queue, self._queue_memory = [], None
            queued = Queued(entries, memory)
            self._take_small(queued)
            queued.release()
            self._changed = True

    def _take_small(self, queued: Queued) -> None:
        """In their order. Those between two that need a closer look are taken together."""
        stream, names = self._stream, queued.names
        ranks = stream.batch_ranks(names)
        unusual = [
            index
            for index, (one, rank) in enumerate(zip(queued.summaries, ranks))
            if rank is None or one.nans or one.infs or one.min != one.min
        ]
        start = 0
        for stop in [*unusual, len(names)]:
            if start < stop and self._values.put_small(queued, slice(start, stop), ranks):
                summaries = queued.summaries
                wanted = stream.monitor.wants_to_see(summaries[start:stop])
                for index in compress(range(start, stop), wanted):
                    tensor = stream.graph[names[index]]
                    stream.monitor.see(self.facts, tensor, summaries[index], queued.tapped(index))
                start = stop
            for index in range(start, min(stop + 1, len(names))):
                self._take(stream.graph[names[index]], queued.tapped(index))
            start = stop + 1

    def _take(self, tensor: Tensor, tapped: Tapped) -> Summary:
        facts, values = self.facts, self._values
        snapshot = summarized(tapped)
        is_cut = tapped.samples is not None
        values.put(tensor, snapshot, is_cut=is_cut)
        self._changed = True
        summary = snapshot.summary
        if tapped.iterations:
            self._note_passes(len(tapped.iterations))
            # The rules look at one pass: the first that is not finite, or else the last.
            passes = [(one.summary, t) for one, t in zip(snapshot.iterations, tapped.iterations)]
            summary, tapped = next((p for p in passes if p[0].nans or p[0].infs), passes[-1])
        self._stream.monitor.see(facts, tensor, summary, tapped)
        if summary.nans or summary.infs:
            # Whether this is a fault is known only at the review, when the tensor may be gone.
            suspect = facts.suspects.get(tensor.name)
            has_room = len(values.wanted.others) < _MOST_SUSPECTS
            if suspect is not None and has_room and values.keep_also(suspect) and not is_cut:
                values.put(tensor, snapshot)
            if self.on_non_finite:
                self.on_non_finite(tensor.name, snapshot.summary)
        return snapshot.summary

    def _shrink(self, budget: int) -> None:
        """Another stream's step calls this, and must not wait for a lock while it holds its own."""
        lock = self._stream.lock
        with uninterrupted():
            if lock.acquire(blocking=False):
                try:
                    if "_values" in vars(self):
                        self._changed |= self._values.shrink(budget)
                finally:
                    lock.release()

    def _note_passes(self, count: int) -> None:
        if count > KEPT_PASSES:
            self._stream.run.note(
                f"A loop went past the cap of {KEPT_PASSES} passes that keep values. The first "
                f"{KEPT_PASSES - 1} and the last keep them, and the others keep summaries.",
                warn=True,
            )

    def _add_computed(self, crash: Crash) -> None:
        stream = self._stream
        for name, tapped in crash.computed.items():
            is_new = name in stream.graph and name not in self._names
            is_known = _has_values(tapped) or min(tapped.shape, default=0) < 0
            if is_new and is_known and stream.wants(name):
                self.add(name, tapped)

    def _keep_sample(
        self, sample: int | None, *sources: Callable[[str], Tapped | None] | None
    ) -> None:
        """Add a sample to the tensors that came before anything pointed at it."""
        if sample is None or sample in self._pointed_at:
            return
        self._pointed_at.add(sample)
        values = self._values
        values.keep_also(sample)
        if sample not in values.wanted.others:
            return
        for name, snapshot in list(values.snapshots.items()):
            tensor = self._stream.graph[name]
            if snapshot.values is None or snapshot.values.shape == snapshot.summary.shape:
                continue
            if sample in (snapshot.samples or ()):
                continue
            found = (read(name) for read in (*sources, self.reread) if read)
            tapped = next((one for one in found if one and _has_values(one)), None)
            if tapped and tapped.samples is None:
                again = summarized(join(tapped, tensor))
                # The memory of a batch can be filled anew without the framework noticing.
                if is_same(again.summary, snapshot.summary):
                    values.put(tensor, again._replace(summary=snapshot.summary))
                    self._changed = True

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


def _has_values(tapped: Tapped) -> bool:
    return tapped.data is not None or bool(tapped.parts or tapped.iterations)
