"""One watch or fetch from start to stop: the `Recorder` that engines report to."""

from __future__ import annotations

import atexit
import os
import time
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

from featscope import _engines
from featscope._core import FeatscopeError, FetchRequest, Graph, Namer
from featscope._core.interrupts import uninterrupted
from featscope._engines.sources import Frame, locate
from featscope._recording import Reader, shared_by_other_ranks

from .copies import free_spare_memory
from .crashes import CrashRecorder
from .files import is_being_spawned, move_to_rank_file
from .names import free_name, names_by_id
from .options import Options
from .stream import WatchedStream
from .stream_writer import StreamWriter, running_cell
from .timer import IdleClock, Timer
from .writer import RunWriter

# Late enough for a second model in the same loop to have run, and early enough to save the run.
_STEP_THAT_CHECKS_SELECTORS = 3
#: Seconds between writes of the curves, each of which costs as much as several skipped steps.
_CURVES_WAIT = 0.7

#: The watches that a notebook started with a path, by that path and the text of their line.
_from_cells: dict[tuple[Path, str], Watch] = {}
#: Not a WeakSet, whose callback would swallow a Ctrl-C that came during a garbage collection.
_running: set[Watch] = set()


def _deactivate_all() -> None:
    for watch in _running:
        watch.active = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_deactivate_all)


class Watch(RunWriter):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._streams: list[WatchedStream] = []
        self.crashes = CrashRecorder(self, self._streams)
        self._process = os.getpid()
        self._cell = running_cell()
        self._awaits_rank = is_being_spawned()
        self._stopped = False
        self._has_reader = False
        self._detach: Callable[[], None] = lambda: None
        self._timer = Timer()
        self._selectors_reported = False
        self._before_writing: list[Callable[[bool], None]] = []
        self._at_end: list[Callable[[], None]] = []
        self._when_idle: list[Callable[[], None]] = []
        self._idle_clock = IdleClock()
        self._curves_written = time.perf_counter()
        #: The names that the user gave to models, by each model's id.
        self._given_names: dict[int, str] = {}
        #: Called before each step begins, with its stream and its index.
        self.before_step: Callable[[StreamWriter, int], None] | None = None

    def start(self, target: Any) -> None:
        hooks = ExitStack()
        self._detach = hooks.close
        try:
            targets = [target]
            if isinstance(target, Mapping):
                self._given_names = names_by_id(target)
                targets = list(target.values())
                hooks.callback(targets.clear)  # An id stands for its model only while that lives.
            for one in targets:
                hooks.callback(_engines.attach(self, one))
            self.crashes.start(hooks)
            self._stop_earlier_run_of_cell()
            self.store  # noqa: B018 - made now, so that a bad path is refused at once
            self._timer.start(self._do_chores)
            atexit.register(self.stop)
            _running.add(self)
        except BaseException:
            self._timer.stop()
            self._forget()
            self._detach()
            raise

    def _stop_earlier_run_of_cell(self) -> None:
        """A cell that is run again with overwrite=True replaces the watch that it left running."""
        if self.options.path is None or self._cell is None:
            return
        stack = reversed(traceback.extract_stack())
        _, line = locate(Frame(one.filename, one.lineno or 0, one.line or "") for one in stack)
        earlier = _from_cells.get((self.options.path, line))
        if earlier:
            if not self.options.overwrite or earlier._cell == self._cell:
                return
            earlier.stop()
        _from_cells[self.options.path, line] = self

    def fetch(self, target: Any, request: FetchRequest) -> None:
        self._raises_faults = True  # There is no training to protect.
        _running.add(self)
        try:
            _engines.fetch(self, target, request)
            problem = self._unmatched()
            if problem:
                self.note(problem)  # It explains an empty recording, which would else warn too.
                raise FeatscopeError(problem)
        finally:
            self._selectors_reported = True
            self.stop()

    def stop(self, error: BaseException | None = None) -> None:
        """`error` is the exception that ends the watched block, if one does."""
        if self._stopped or self._process != os.getpid():
            return
        with uninterrupted():
            try:
                self.crashes.block_ended(error)
                self.crashes.check_script()
                self._timer.stop()
                with self.guard():
                    self._detach()
            finally:
                self._stopped, self.active = True, False
                self._detach = lambda: None
                self._forget()
                with self.guard():
                    self._finish()
                self._before_writing, self._when_idle = [], []
                self.before_step = None
                for stream in self._streams:
                    stream.before_step = stream.target = None
                free_spare_memory()
                self._hand_over_store()

    def _forget(self) -> None:
        atexit.unregister(self.stop)
        _running.discard(self)
        for key in [key for key, watch in _from_cells.items() if watch is self]:
            del _from_cells[key]

    def reader(self) -> Reader:
        """The one reader, which owns the store once the watch has stopped."""
        reader = Reader(self.store, self._keys_of, self._publish)
        self._has_reader = True
        self._hand_over_store()
        return reader

    def _hand_over_store(self) -> None:
        if self._stopped and self._has_reader:
            self._hold_store_weakly()

    # What engines use

    @property
    def ranks(self) -> int:
        return _engines.rank()[1]

    def stream(
        self, label: str, namer: Namer, graph: Graph | None = None, target: Any = None
    ) -> WatchedStream:
        with uninterrupted(), self.lock:
            if self._awaits_rank:
                self._awaits_rank = False
                move_to_rank_file(self.store, self.options)
            taken = {stream.name for stream in self._streams}
            given = self._given_names.get(id(target))
            name = free_name(label, given, taken)
            prefix = f"{name}/" if taken else ""
            stream = WatchedStream(self, name, prefix, namer, Graph() if graph is None else graph)
            stream.trains = label == "train"
            if given:
                stream.selector_prefix = f"{name}/"
            if self.before_step:
                stream.before_step, stream.target = self.before_step, target
            self.store.add_stream(name)
            self._streams.append(stream)
        return stream

    def stands_for(self, given: Any, target: Any) -> None:
        if target is not None and id(given) in self._given_names:
            self._given_names[id(target)] = self._given_names[id(given)]

    def at_end(self, callback: Callable[[], None]) -> None:
        self._at_end.append(callback)

    def before_writing(self, callback: Callable[[bool], None]) -> None:
        self._before_writing.append(callback)

    def when_idle(self, callback: Callable[[], None]) -> None:
        self._when_idle.append(callback)

    def share(self, value: Any) -> None:
        if self.ranks > 1 and not self.store.temporary:
            with uninterrupted():
                self.store.add_to_meta(shared=value)

    def shared_by_others(self) -> dict[int, Any]:
        return {} if self.store.temporary else shared_by_other_ranks(self.store)

    def check(self, graph: Graph, namer: Namer) -> None:
        problem = self.selection.unmatched([("", graph)], later_streams=not self._raises_faults)
        problem = problem or self._stray_object([namer])
        if problem:
            raise FeatscopeError(problem)

    # Steps

    def step_recorded(self, count: int) -> None:
        super().step_recorded(count)
        if count == _STEP_THAT_CHECKS_SELECTORS:
            self._report_selectors(later_streams=True)

    def _publish(self) -> None:
        if self.active:
            with self.guard():
                for callback in self._before_writing:
                    callback(True)
                for stream in self._streams:
                    if stream.latest:
                        stream.latest.publish()
                with uninterrupted():
                    self.store.write_curves()

    def _do_chores(self) -> None:
        with self.guard():
            self.store.heartbeat()
            if self.active:
                began = time.perf_counter()
                for callback in self._before_writing:
                    callback(False)
                for stream in self._streams:
                    if stream.latest:
                        stream.latest.publish_if_resting(began)
                if began - self._curves_written > _CURVES_WAIT:
                    self._curves_written = began
                    self.store.write_curves()
                self._tell_if_idle()

    def _tell_if_idle(self) -> None:
        steps = [stream.latest for stream in self._streams if stream.latest]
        if not any(step.is_open and not step.has_rested for step in steps):
            begun = sum(stream.steps_begun for stream in self._streams)
            if self._idle_clock.has_gone_idle(begun, time.monotonic()):
                for callback in self._when_idle:
                    callback()

    def _finish(self) -> None:
        if self._raises_faults and "store" not in vars(self):
            return  # A fetch that was refused before anything ran.
        try:
            if not self._faulted:
                for stream in self._streams:
                    stream.end_open_step()
                    stream.store_description()
                while self._at_end:
                    self._at_end.pop(0)()
                self._report_selectors()
                self._explain_if_empty()
        finally:
            self.store.finish()

    def _explain_if_empty(self) -> None:
        streams = [stream.name for stream in self._streams]
        if self._notes or self.failed or any(map(self.store.recorded, streams)):
            return
        if self._raises_faults and not any(stream.steps_begun for stream in self._streams):
            return  # The fetch raises, and its error says why.
        if self._awaits_rank or self.store.was_replaced:
            return  # This process only loads data, or it has spawned the ranks that record.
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
        graphs = [(stream.selector_prefix, stream.graph) for stream in self._streams]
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
