"""What the Fluid and PIR engines each provide for a static program."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Iterable, Mapping, Protocol, Sequence

from ..._model import Crash, Graph, StepFacts, Tapped
from ..patching import Patches
from ..protocol import Grads


@dataclass
class Call:
    """One call of `Executor.run`."""

    executor: Any
    #: The arguments that the caller gave, by name: program, feed, fetch_list and so on.
    arguments: dict[str, Any]
    #: Paddle's own `Executor.run`, unbound.
    original: Callable[..., Any]

    def run(self, **changes: Any) -> Any:
        return self.original(self.executor, **{**self.arguments, **changes})


class Run(Protocol):
    """One run with taps, checked and ready. Nothing has been executed yet."""

    @property
    def skipped(self) -> Mapping[str, str]:
        """The taps that this run cannot deliver, with the reason for each."""

    def execute(self) -> Any:
        """Run once, never twice, and return exactly what the user's call would have."""

    def tapped(self) -> Iterable[tuple[str, Tapped]]:
        """The taps, in execution order, after `execute` has returned."""

    def report(self, facts: StepFacts) -> None:
        """Fill in `trained`, and what is known of the reader."""

    def replay(self, error: Exception) -> Crash:
        """After `execute` raised: find the op by running one at a time, on copies."""


class Model(Protocol):
    """A static program as its engine sees it."""

    #: Tensors of the graph that can never be captured, with the reason for each.
    skipped: Mapping[str, str]
    #: False for a startup, save or load program.
    is_step: bool

    @property
    def graph(self) -> Graph: ...

    @property
    def loss(self) -> str | None:
        """The tensor that its own backward pass starts from, if it has one."""

    def lasts(self, name: str) -> bool:
        """Whether a tensor is still there when the run ends, so that an added op can take it."""

    def is_current(self) -> bool:
        """False once the user has changed the program. Asked at every run, so it is cheap."""

    def names_of(self, item: Any) -> Sequence[str]:
        """The names that a Variable, Value or Layer has here: none if it is another program's."""

    def prepare(self, call: Call, taps: tuple[str, ...]) -> Run:
        """Plan the user's call with these taps. With none it must cost next to nothing."""

    def isolate(self, feed: Mapping[str, Any], grads: Grads, scope: Any) -> Isolated:
        """Plan a `fetch`. `scope` holds the parameters, and None means the global one."""

    def infer(self, shapes: Mapping[str, tuple[int, ...]]) -> Graph:
        """The graph with the shapes that these input shapes give. No kernel runs.

        A branch counts as a loop here: it may never run on these shapes, so it need not fit them.
        """

    def close(self) -> None:
        """Free what tapped runs left behind. The model can still name things, and run again."""


class Isolated(Protocol):
    """A private copy of a program, cut to what a feed reaches, that changes nothing when run."""

    #: The model's graph under the same names, with the gradients that were asked for.
    graph: Graph

    @property
    def skipped(self) -> Mapping[str, str]: ...

    def prepare(self, taps: tuple[str, ...]) -> Run: ...


class Format(Protocol):
    """A program format. The packages fluid and pir each meet it."""

    def program_of(self, target: Any) -> Any | None:
        """The Program in a Program, CompiledProgram or ParallelExecutor of this format."""

    def open(self, program: Any) -> Model: ...

    def install(self, patches: Patches) -> None:
        """Add to `patches` whatever else this format has to see while a watch is on."""
