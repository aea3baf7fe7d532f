"""A `Recorder` that hands each tensor to a function, and summarises and stores nothing."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, Callable, ContextManager, Iterable, Mapping

import numpy as np

from featscope import _engines
from featscope._analysis import Reported, explain
from featscope._core import (
    BINS,
    Crash,
    Failure,
    FetchRequest,
    Finding,
    Graph,
    Namer,
    Selection,
    StepFacts,
    Summary,
    Tapped,
    Tensor,
)

#: What engines are told of each tensor. It has no NaN, so that they search for none.
_NO_SUMMARY = Summary((), "", 0, 0, 0, 0, 0, 0, 0, np.zeros(BINS, np.int64))


class Collector:
    """One fetch. It is its own only stream, and that stream's only step.

    `selection` tells the engine how closely to look, and `wants` picks the tensors. What `take` is
    given may alias the model's memory.
    """

    active = recorded = keeps_values = True
    name = prefix = ""
    index = 0
    ranks = 1
    samples = None
    room = 2**62
    before_flush: Callable[[], None] | None = None
    on_non_finite: Callable[[str, Summary], None] | None = None
    take_peaks: Callable[..., bool] | None = None
    reread: Callable[[str], Tapped | None] | None = None
    evidence: Callable[[BaseException], Crash] | None = None

    def __init__(
        self,
        selection: Selection,
        wants: Callable[[Tensor], bool],
        take: Callable[[Tensor, Tapped], None],
    ) -> None:
        self.selection = selection
        self.reported = Reported()
        self.graph = Graph()
        self.namer: Namer = lambda item: ()
        self.facts = StepFacts(0)
        self.notes: list[str] = []
        self.skipped: dict[str, str] = {}
        #: Why the model raised, if it did.
        self.failure: Failure | None = None
        self._wants = wants
        self._take = take
        self._taken: set[str] = set()

    def fetch(self, target: Any, request: FetchRequest) -> None:
        try:
            _engines.fetch(self, target, request)
        finally:
            self.before_flush = self.on_non_finite = self.reread = self.evidence = None
            # An engine may leave this in a reference cycle, and no array may wait there.
            self._take, self.take_peaks = lambda tensor, tapped: None, None

    # As a recorder

    def stream(
        self, label: str, namer: Namer, graph: Graph | None = None, target: Any = None
    ) -> Collector:
        self.namer, self.graph = namer, self.graph if graph is None else graph
        return self

    def stands_for(self, given: Any, target: Any) -> None: ...

    def check(self, graph: Graph, namer: Namer) -> None: ...

    def guard(self) -> ContextManager[None]:
        return nullcontext()

    def note(self, message: str, *, warn: bool = False) -> None:
        if message not in self.notes:
            self.notes.append(message)

    def add_finding(self, finding: Finding) -> None: ...

    def add_checked(self, checks: Iterable[str]) -> None: ...

    def before_writing(self, callback: Callable[[bool], None]) -> None: ...

    def when_idle(self, callback: Callable[[], None]) -> None: ...

    def share(self, value: Any) -> None: ...

    def shared_by_others(self) -> dict[int, Any]:
        return {}

    def at_end(self, callback: Callable[[], None]) -> None: ...

    def fail(self, failure: Failure | Crash) -> None:
        self.failure = explain(failure, 0) if isinstance(failure, Crash) else failure

    # As a stream

    @property
    def latest(self) -> Collector:
        return self

    def wants(self, name: str) -> bool:
        return self._wants(self.graph[name])

    def skip(self, name: str, reason: str) -> None:
        self.skipped[name] = reason

    def begin(self) -> Collector:
        return self

    def steps_to_skip(self) -> int:
        return 0

    def skip_again(self) -> bool:
        return False

    def add_to_curves(self, step: int, points: Mapping[str, float]) -> None: ...

    def record_next(self) -> None: ...

    # As a step

    def __contains__(self, name: object) -> bool:
        return name in self._taken

    def add(self, name: str, tapped: Tapped) -> Summary:
        self._taken.add(name)
        if tapped.iterations or tapped.parts or tapped.lod:
            self.skip(name, "it is inside a loop, on several devices, or a ragged batch")
        elif tapped.data is not None:
            self._take(self.graph[name], tapped)
        return _NO_SUMMARY

    def queue(self, name: str, shape: tuple[int, ...], values: bytes | memoryview) -> None:
        self.add(name, Tapped.of(np.frombuffer(values, np.float32).reshape(shape)))

    def expect(self, name: str) -> None:
        pass

    def flush(self) -> None:
        if self.before_flush:
            self.before_flush()

    def end(self) -> None:
        self.flush()

    def rest(self) -> None: ...

    def cancel(self) -> None: ...
