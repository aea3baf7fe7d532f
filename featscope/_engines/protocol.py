"""What an engine offers, and what it reports to."""

from __future__ import annotations

from typing import Any, Callable, ContextManager, Protocol, Sequence, Union

from .._model import Crash, Graph, Selection, StepFacts, Summary, Tapped

#: False, True for the loss, or (tensor key, index) for `tensor[:, index].sum()`.
Grads = Union[bool, "tuple[Any, int]"]

#: The names in one stream that a Variable, Value or Layer stands for. A Layer's output is last.
Namer = Callable[[Any], Sequence[str]]


class Step(Protocol):
    """One run of a stream. It ends with exactly one of `end`, `fail` and `cancel`."""

    index: int
    #: False on a step that `every` skips: run it with no taps, and still report a failure.
    recorded: bool
    #: The engine fills in what it knows: `trained`, `waited`, `queue` and `births`.
    facts: StepFacts

    def add(self, name: str, tapped: Tapped) -> Summary:
        """Summarise a tensor of the graph and copy what is kept, before returning."""

    def end(self) -> None: ...

    def fail(self, crash: Crash) -> None:
        """Record the selected tensors of `crash.computed`, and explain the failure."""

    def cancel(self) -> None:
        """Take the step back: the data ran out, or Ctrl-C came before anything was added."""


class Stream(Protocol):
    """One program, or one model in one mode."""

    #: The engine adds to it, each tensor before its first `Step.add`.
    graph: Graph
    #: What its names start with in a recording, such as "eval/". The first stream has none.
    prefix: str

    def wants(self, name: str) -> bool:
        """Whether this tensor of the graph is selected. Cached, so cheap to ask at every step."""

    def skip(self, name: str, reason: str) -> None:
        """List a tensor in `rec.skipped`, until it is recorded."""

    def begin(self) -> Step: ...


class Recorder(Protocol):
    """One watch or fetch, as its engines see it."""

    selection: Selection

    @property
    def active(self) -> bool:
        """False after a stop or a fault, and in a forked child: hooks then only pass through."""

    def stream(self, label: str, namer: Namer, graph: Graph | None = None) -> Stream:
        """Open a stream. `label` is "program", "train" or "eval"; repeats are numbered."""

    def check(self, graph: Graph, namer: Namer) -> None:
        """Raise FeatscopeError if a selector matches nothing in a target's whole graph."""

    def guard(self) -> ContextManager[None]:
        """Wrap featscope's own work: an Exception inside warns once and ends the recording."""

    def note(self, message: str, *, warn: bool = False) -> None:
        """Say in the recording, once, what was left out or done differently, and why."""


class Engine(Protocol):
    """One way in which Paddle runs. The packages static, dygraph and exported each meet it."""

    def accepts(self, target: Any) -> bool: ...

    def attach(self, recorder: Recorder, target: Any) -> Callable[[], None]:
        """Hook `target`, or whatever runs if it is None, and return what unhooks it."""

    def fetch(self, recorder: Recorder, target: Any, inputs: Any, grads: Grads) -> None:
        """Record one step and change nothing. If the model fails, report that and re-raise."""

    def shapes(self, target: Any, inputs: Any) -> Graph:
        """Describe the target, with the shapes that `inputs` (arrays or shapes) would give."""
