"""One stream of a watch, and its steps: the `Stream` and `Step` that engines report to."""

from __future__ import annotations

import sys
import threading
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from .._analysis import Monitor, explain
from .._engines.protocol import Namer
from .._model import Crash, Graph, StepFacts, Summary, Tapped, Tensor
from .budget import shrink, step_bytes
from .snapshots import KEPT_PASSES, join, take

if TYPE_CHECKING:
    from .watch import Watch


class Stream:
    def __init__(self, watch: Watch, name: str, prefix: str, namer: Namer, graph: Graph) -> None:
        self.watch = watch
        self.name = name
        self.prefix = prefix
        self.namer = namer
        self.graph = graph
        self.samples = watch.options.samples
        self.monitor = Monitor(graph, prefix, watch.casebook)
        self.open_step: Step | None = None
        self.steps_begun = 0
        self.steps_recorded = 0
        self._wanted: dict[str, bool] = {}
        self._wanted_revision = -1
        self._chosen: frozenset[str] = frozenset()
        self._skipped: dict[str, str] = {}
        self._recorded: set[str] = set()
        self._stored_skipped: dict[str, str] = {}
        self._stored_revision = -1
        self._cell: int | None = None

    def wants(self, name: str) -> bool:
        selection = self.watch.selection
        if self._wanted_revision != self.graph.revision:
            self._wanted_revision = self.graph.revision
            self._wanted.clear()
            self._chosen = frozenset(n for item in selection.objects for n in self.namer(item))
        wanted = self._wanted.get(name)
        if wanted is None:
            wanted = selection.wants(self.graph[name], self.graph, self.prefix, self._chosen)
            self._wanted[name] = wanted
        return wanted

    def skip(self, name: str, reason: str) -> None:
        if name not in self._recorded:
            self._skipped[name] = reason

    def skipped_outside_graph(self) -> Graph:
        names = (name for name in self._skipped if name not in self.graph)
        return Graph(Tensor(name, "activation", "", path=name) for name in names)

    def begin(self) -> Step:
        self.watch.store.begin_step(self.name, self.steps_begun)
        self.open_step = Step(self, self.steps_begun)
        self.steps_begun += 1
        return self.open_step

    def changed_cell(self) -> bool:
        """Whether another notebook cell is running than when this was last asked."""
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        before, self._cell = self._cell, getattr(shell, "execution_count", None)
        return before != self._cell

    def store_description(self, facts: StepFacts | None = None) -> None:
        """Write the graph and the skipped tensors, if they changed."""
        if self._stored_revision != self.graph.revision:
            self._stored_revision = self.graph.revision
            self.watch.store.set_graph(self.name, self.graph)
        if facts:
            self._recorded.update(facts.snapshots)
        self._skipped = {n: why for n, why in self._skipped.items() if n not in self._recorded}
        if self._skipped != self._stored_skipped:
            self._stored_skipped = dict(self._skipped)
            self.watch.store.set_skipped(self.name, self._stored_skipped)


class Step:
    def __init__(self, stream: Stream, index: int) -> None:
        self.index = index
        self.recorded = index % stream.watch.options.every == 0
        self.facts = StepFacts(index)
        self._stream = stream
        self._started = time.perf_counter()
        self._thread = threading.get_ident()
        self._unpublished = False
        self._pinned = False

    def add(self, name: str, tapped: Tapped) -> Summary:
        stream = self._stream
        tensor = stream.graph[name]
        if tapped.parts or tapped.iterations:
            tapped = join(tapped, tensor)
        snapshot = self.facts.snapshots[name] = take(tapped, tensor, stream.samples)
        self._unpublished = True
        summary = snapshot.summary
        if tapped.iterations:
            if len(tapped.iterations) > KEPT_PASSES:
                stream.watch.note(
                    f"A loop went past the cap of {KEPT_PASSES} passes that keep values. The first "
                    f"{KEPT_PASSES - 1} and the last keep them, and the others keep summaries.",
                    warn=True,
                )
            # The rules look at one pass: the first that is not finite, or else the last.
            passes = [(one.summary, t) for one, t in zip(snapshot.iterations, tapped.iterations)]
            summary, tapped = next((p for p in passes if p[0].nans or p[0].infs), passes[-1])
        stream.monitor.see(self.facts, tensor, summary, tapped)
        return snapshot.summary

    def publish(self) -> None:
        """Write the step as it stands. Only its own thread can know that it is between ops."""
        if self._unpublished and self._thread == threading.get_ident():
            self._review()
            self._write(keep=False)

    def end(self) -> None:
        if self._close() and self.recorded:
            if self.facts.seconds is None:
                self.facts.seconds = time.perf_counter() - self._started
            if self._stream.changed_cell():
                self.facts.waited = None  # That was the user's time, and not the reader's.
            self._review()
            self._write(keep=self._fit_budget())
            # An engine may leave the step in a reference cycle, and its values must not wait there.
            self.facts = StepFacts(self.index)
            self._stream.steps_recorded += 1
            self._stream.watch.step_recorded(self._stream)

    def fail(self, crash: Crash) -> None:
        stream = self._stream
        if stream.open_step is not self:
            return
        for name, tapped in crash.computed.items():
            has_values = tapped.data is not None or tapped.parts or tapped.iterations
            is_new = name in stream.graph and name not in self.facts.snapshots
            if is_new and stream.wants(name) and (has_values or min(tapped.shape, default=0) < 0):
                self.add(name, tapped)
        self.recorded = self._pinned = True
        self.end()
        failure = explain(crash, self.index)
        tensors = tuple(stream.prefix + name for name in failure._tensors)
        stream.watch.fail(replace(failure, _tensors=tensors))

    def cancel(self) -> None:
        if self._close():
            self._stream.steps_begun = self.index

    def _close(self) -> bool:
        stream = self._stream
        if stream.open_step is not self:
            return False
        stream.open_step = None
        stream.watch.store.end_step(stream.name)
        return True

    def _review(self) -> None:
        for finding in self._stream.monitor.review(self.facts):
            self._pinned |= self._stream.watch.find(finding)

    def _fit_budget(self) -> bool:
        """Cut the step to the budget, and say whether its values are to be written."""
        stream, watch = self._stream, self._stream.watch
        snapshots, budget = self.facts.snapshots, watch.options.budget
        if budget is None:
            return True
        size = step_bytes(snapshots)
        if size > budget // 4:
            fewer = shrink(snapshots, stream.graph, budget, watch.note)
            stream.samples = fewer or stream.samples
            size = step_bytes(snapshots)
        with watch.lock:
            ordinal = stream.steps_recorded
            return watch.ledger.admit(stream.name, self.index, ordinal, size, self._pinned)

    def _write(self, keep: bool) -> None:
        stream = self._stream
        self._unpublished = False
        stream.store_description(self.facts)
        stream.watch.store.write_step(stream.name, self.index, self.facts.snapshots, keep=keep)
