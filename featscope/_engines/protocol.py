"""What an engine offers, and what it reports to."""

from __future__ import annotations

from typing import Any, Callable, ContextManager, Iterable, Mapping, Protocol

import numpy as np

from featscope._analysis import Reported
from featscope._core import (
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
)

#: Up to this many elements, `Step.queue` is quicker than `Step.add`.
SMALL_TENSOR = 1 << 14


class Step(Protocol):
    """One run of a stream. It ends with exactly one of `end`, `fail` and `cancel`.

    The callbacks run under the step's lock. After `rest`, that may be on another thread.
    """

    index: int
    #: False on a step that `every` skips: run it with no taps, and still report a failure.
    #: An engine sets it to record such a step after all, as when its loss is NaN.
    recorded: bool
    #: Called before the step is read or ends, to `add` the summaries that wait on a device.
    before_flush: Callable[[], None] | None
    #: Called in order for each tensor with a NaN or Inf, before the rules review the step.
    on_non_finite: Callable[[str, Summary], None] | None
    #: Set by a scan, which is offered each tensor on an accelerator: its name, its shape, and a
    #: function from its channels' axis to their peaks. If it returns True, no more is needed.
    take_peaks: Callable[[str, tuple[int, ...], Callable[[int], list[np.ndarray]]], bool] | None
    #: Gives a tensor again if it is alive and unchanged, so that one more sample can be kept.
    reread: Callable[[str], Tapped | None] | None
    #: Describes the open step, for an exception outside the model. It ends nothing.
    evidence: Callable[[BaseException], Crash] | None

    @property
    def facts(self) -> StepFacts:
        """The engine fills in what it knows."""

    @property
    def samples(self) -> int | None:
        """How many samples keep their values now. None is all."""

    @property
    def room(self) -> int:
        """The bytes of values that it may still keep."""

    @property
    def keeps_values(self) -> bool:
        """False if its values will last only while it is the latest step."""

    def __contains__(self, name: object) -> bool:
        """Whether that tensor was added or queued."""

    def add(self, name: str, tapped: Tapped) -> Summary:
        """Summarise a tensor of the graph and copy what is kept, before returning."""

    def queue(self, name: str, shape: tuple[int, ...], values: bytes | memoryview) -> None:
        """Copy the bytes of a small float32 tensor. One call of the kernel summarises all."""

    def expect(self, name: str) -> None:
        """Count a tensor as added, though it comes only with `before_flush`."""

    def flush(self) -> None:
        """Summarise what is queued, or waits on a device, now."""

    def rest(self) -> None:
        """The step may be over. If it is still open half a second later, it is written."""

    def end(self) -> None: ...

    def fail(self, crash: Crash) -> None:
        """Record the selected tensors of `crash.computed`, and explain the failure."""

    def cancel(self) -> None:
        """Take the step back: the data ran out, or Ctrl-C came before anything was added."""


class Stream(Protocol):
    """One program, or one model in one mode."""

    #: The engine adds to it, each tensor before its first `Step.add`.
    graph: Graph
    name: str
    #: What its names start with in a recording, such as "eval/". The first stream has none.
    prefix: str

    @property
    def latest(self) -> Step | None:
        """The step that began last. It may have ended."""

    def add_to_curves(self, step: int, points: Mapping[str, float]) -> None:
        """As `facts.curves`, for numbers that are known only after their step has ended."""

    def wants(self, name: str) -> bool:
        """Whether this tensor of the graph is selected. Cached, so cheap to ask at every step."""

    def skip(self, name: str, reason: str) -> None:
        """List a tensor in `rec.skipped`, until it is recorded."""

    def begin(self) -> Step: ...

    def steps_to_skip(self) -> int:
        """How many of the coming steps are skipped, with nothing to be done before them."""

    def skip_again(self) -> bool:
        """Let the open step stand for the next skipped one, if it has nothing to write."""

    def record_next(self) -> None:
        """Record the next step, whatever `every` says."""


class Recorder(Protocol):
    """One watch or fetch, as its engines see it."""

    selection: Selection
    #: The findings so far, for the rules that follow a training loop.
    reported: Reported

    @property
    def active(self) -> bool:
        """False after a stop or a fault, and in a forked child: hooks then only pass through."""

    def stream(
        self, label: str, namer: Namer, graph: Graph | None = None, target: Any = None
    ) -> Stream:
        """Open a stream. `label` is "program", "train" or "eval"; repeats are numbered.

        `target` is the model or program that it runs, as `fetch` would take it.
        """

    def stands_for(self, given: Any, target: Any) -> None:
        """Say which `target` the streams of a wrapper will have, so that they get its name."""

    def check(self, graph: Graph, namer: Namer) -> None:
        """Raise FeatscopeError if a selector matches nothing in a target's whole graph."""

    def guard(self) -> ContextManager[None]:
        """Wrap featscope's own work: an Exception inside warns once and ends the recording."""

    def note(self, message: str, *, warn: bool = False) -> None:
        """Say in the recording, once, what was left out or done differently, and why."""

    def add_finding(self, finding: Finding) -> object:
        """Store a finding that no step's review made."""

    def add_checked(self, checks: Iterable[str]) -> None:
        """Add to the short phrases that say what was checked."""

    def fail(self, failure: Failure) -> None:
        """Store and print a failure that came outside any step."""

    def before_writing(self, callback: Callable[[bool], None]) -> None:
        """Call this before open steps are written: with True for a reader, and else on a timer."""

    def when_idle(self, callback: Callable[[], None]) -> None:
        """Call this, on another thread, whenever no step has begun for 5 s and 20 steps' time."""

    @property
    def ranks(self) -> int:
        """How many processes the distributed run has."""

    def share(self, value: Any) -> None:
        """Put a JSON value in this rank's file for the other ranks, in place of the last one."""

    def shared_by_others(self) -> dict[int, Any]:
        """By rank, what the others have shared so far. It opens their files, and never waits."""

    def at_end(self, callback: Callable[[], None]) -> None:
        """Call this when the watch stops, after its last step and before the file is closed."""


class Engine(Protocol):
    """One way in which a framework runs a model. Each package in `_ENGINES` meets it."""

    def accepts(self, target: Any) -> bool: ...

    def attach(self, recorder: Recorder, target: Any) -> Callable[[], None]:
        """Hook `target`, or whatever runs if it is None, and return what unhooks it."""

    def fetch(self, recorder: Recorder, target: Any, request: FetchRequest) -> None:
        """Record one step and change nothing. If the model fails, report that and re-raise."""

    def shapes(self, target: Any, inputs: Any) -> Graph:
        """Describe the target, with the shapes that `inputs` (arrays or shapes) would give."""
