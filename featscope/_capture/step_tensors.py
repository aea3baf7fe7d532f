"""Taking in the tensors of one step: their summaries, their samples, and the rules' first look."""

from __future__ import annotations

from functools import cached_property
from itertools import compress
from typing import Any, Callable

from featscope._core import Crash, StepFacts, Summary, Tapped, Tensor
from featscope._core.interrupts import uninterrupted

from .queued import QUEUE_BYTES, Queued, queue_memory
from .snapshots import KEPT_PASSES, is_same, join, summarized
from .step_values import StepValues
from .stream_writer import StreamWriter

#: Samples that are kept in case a finding points at them.
_MOST_SUSPECTS = 8


class StepTensors:
    """The part of a `WatchedStep` that holds tensors. It never writes them."""

    before_flush: Callable[[], None] | None = None
    on_non_finite: Callable[[str, Summary], None] | None = None
    reread: Callable[[str], Tapped | None] | None = None

    _changed = False
    #: The values of the tensors in `_queue`.
    _queue_memory: Any = None

    def __init__(self, stream: StreamWriter, index: int) -> None:
        self.index = index
        self._stream = stream
        #: The entries for a `Queued`. Tuples would be work for the garbage collector.
        self._queue: list[Any] = []
        self._names: set[str] = set()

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

    # Summaries and samples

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


def _has_values(tapped: Tapped) -> bool:
    return tapped.data is not None or bool(tapped.parts or tapped.iterations)
