"""One watch or fetch from start to stop: the `Recorder` that engines report to."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import warnings
import weakref
from functools import cached_property
from types import TracebackType
from typing import Any, Callable, Iterator

from .. import _engines
from .._analysis import Casebook
from .._engines.protocol import Grads, Namer
from .._model import Failure, FeatscopeError, FeatscopeWarning, Finding, Graph, printable
from .._recording import Reader
from .._store import Store, rank_path
from .._version import __version__
from .budget import Ledger
from .copies import free_spare_memory
from .options import Options
from .stream import Stream

# Late enough for a second model in the same loop to have run, and early enough to save the run.
_STEP_THAT_CHECKS_SELECTORS = 3
LARGE_SUMMARIES = 10**9


def print_failure(failure: Failure) -> None:
    print(f"\nfeatscope: {printable(failure.message)}\n", file=sys.stderr, flush=True)


class Watch:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.selection = options.selection
        self.announce: Callable[[Failure], None] = print_failure
        self.casebook = Casebook()
        self.failed = False
        self.lock = threading.RLock()
        self._streams: list[Stream] = []
        self._process = os.getpid()
        self._stopped = False
        self._has_reader = False
        self._faulted = False
        self._raises_faults = False
        self._detach: Callable[[], None] = lambda: None
        self._notes: set[str] = set()
        self._rules_found: set[str] = set()
        self._selectors_reported = False

    def start(self, target: Any) -> None:
        self._detach = _engines.attach(self, target)
        try:
            self.store  # noqa: B018 - made now, so that a bad path is refused at once
        except BaseException:
            self._detach()
            raise
        atexit.register(self.stop)

    def fetch(self, target: Any, inputs: Any, grads: Grads) -> None:
        self._raises_faults = True  # There is no training to protect.
        try:
            _engines.fetch(self, target, inputs, grads)
            problem = self._unmatched()
            if problem:
                self.note(problem)  # It explains an empty recording, which would else warn too.
                raise FeatscopeError(problem)
        finally:
            self._selectors_reported = True
            self.stop()

    def stop(self) -> None:
        if self._stopped or self._process != os.getpid():
            return
        try:
            with self.guard():
                self._detach()
        finally:
            self._stopped = True
            self._detach = lambda: None
            atexit.unregister(self.stop)
            with self.guard():
                self._finish()
            free_spare_memory()
            self._hand_over_store()

    @cached_property
    def store(self) -> Store:
        """Made on first use, so that a refused selector neither makes nor replaces a file."""
        rank, ranks = _engines.rank()
        path = self.options.path and rank_path(self.options.path, rank)
        meta = {"featscope": __version__, "rank": rank, "ranks": ranks, "every": self.options.every}
        return Store.create(path, overwrite=self.options.overwrite, meta=meta)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.options.budget or 0, self.store.drop_values)

    def reader(self) -> Reader:
        """The one reader, which owns the store once the watch has stopped."""
        reader = Reader(self.store, self._keys_of, self._publish)
        self._has_reader = True
        self._hand_over_store()
        return reader

    def _hand_over_store(self) -> None:
        """A watch lies in reference cycles, and its file must not wait for the collector."""
        if self._stopped and self._has_reader:
            self.store = weakref.proxy(self.store)
            vars(self).pop("ledger", None)

    # What engines use

    @property
    def active(self) -> bool:
        return not (self._stopped or self._faulted) and self._process == os.getpid()

    def stream(self, label: str, namer: Namer, graph: Graph | None = None) -> Stream:
        with self.lock:
            taken = {stream.name for stream in self._streams}
            names = (label, *(f"{label}{number}" for number in range(2, len(taken) + 2)))
            name = next(name for name in names if name not in taken)
            prefix = f"{name}/" if taken else ""
            stream = Stream(self, name, prefix, namer, Graph() if graph is None else graph)
            self.store.add_stream(name)
            self._streams.append(stream)
        return stream

    def check(self, graph: Graph, namer: Namer) -> None:
        problem = self.selection.unmatched([("", graph)], later_streams=not self._raises_faults)
        problem = problem or self._stray_object([namer])
        if problem:
            raise FeatscopeError(problem)

    def guard(self) -> Watch:
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if self._raises_faults or not isinstance(error, Exception) or isinstance(error, Warning):
            return False
        if not self._faulted:
            self._faulted = True
            cause = str(error) if kind is FeatscopeError else f"{type(error).__name__}: {error}"
            self.note(f"featscope stopped recording, and your program goes on. {cause}", warn=True)
        return True

    def note(self, message: str, *, warn: bool = False) -> None:
        if message in self._notes:
            return
        self._notes.add(message)
        with self.guard():
            self.store.add_note(message)
        if warn:
            warnings.warn(printable(message), FeatscopeWarning, _engines.users_stack_level())

    # What streams use

    def find(self, finding: Finding) -> bool:
        """Store a finding, and say whether its step has to keep its values."""
        rules = self._rules_found
        is_first = not rules or (finding.rule == "non-finite" and finding.rule not in rules)
        rules.add(finding.rule)
        self.store.add_finding(finding)
        return is_first

    def fail(self, failure: Failure) -> None:
        self.failed = True
        self.store.set_failure(failure)
        self.store.keep_latest()
        self.announce(failure)

    def step_recorded(self, stream: Stream) -> None:
        if stream.steps_recorded == _STEP_THAT_CHECKS_SELECTORS:
            self._report_selectors(later_streams=True)
        if self.store.summary_bytes > LARGE_SUMMARIES:
            self.note(
                "The recording's summaries have passed 1 GB, and `budget` does not bound them. "
                "Raise `every`, or select fewer tensors.",
                warn=True,
            )

    def _publish(self) -> None:
        if self.active:
            with self.guard():
                for stream in self._streams:
                    if stream.open_step:
                        stream.open_step.publish()

    def _finish(self) -> None:
        if self._raises_faults and "store" not in vars(self):
            return  # A fetch that was refused before anything ran.
        try:
            if not self._faulted:
                for stream in self._streams:
                    stream.store_description()
                self._report_selectors()
                self._explain_if_empty()
        finally:
            self.store.finish()

    def _explain_if_empty(self) -> None:
        streams = [stream.name for stream in self._streams]
        if self._notes or self.failed or any(map(self.store.recorded, streams)):
            return
        if any(map(self.store.skipped, streams)):
            why = "no selected tensor could be captured. `rec.skipped` has the reasons."
        elif any(stream.steps_begun for stream in self._streams):
            why = "`select` left no tensor to record. Widen it, or leave it out."
        else:
            why = (
                "nothing that it watches ran. Run the program, model or Predictor between the "
                "start of the watch and its stop. Startup, save and load programs do not count."
            )
        self.note(f"The recording is empty, because {why}", warn=True)

    def _report_selectors(self, later_streams: bool = False) -> None:
        if self._streams and not self._selectors_reported:
            problem = self._unmatched(later_streams)
            if problem:
                self._selectors_reported = True
                self.note(problem, warn=True)

    def _unmatched(self, later_streams: bool = False) -> str | None:
        graphs = [(stream.prefix, stream.graph) for stream in self._streams]
        # A selector that names one of these is right, and `rec.skipped` has the answer to it.
        graphs += [(stream.prefix, stream.skipped_outside_graph()) for stream in self._streams]
        problem = self.selection.unmatched(graphs, later_streams=later_streams)
        return problem or self._stray_object([stream.namer for stream in self._streams])

    def _stray_object(self, namers: list[Namer]) -> str | None:
        for item in self.selection.objects:
            if not any(namer(item) for namer in namers):
                return (
                    f"The selected {type(item).__name__} belongs to another program or model, or "
                    "did not run. Select one that runs, or use a name: "
                    "featscope.shapes(model) lists them all."
                )
        return None

    def _keys_of(self, item: Any) -> Iterator[str]:
        for stream in self._streams:
            for name in stream.namer(item)[-1:]:
                yield f"{stream.name}/{name}"
