"""Watching `Executor.run`, through which every static program runs."""

from __future__ import annotations

import functools
import inspect
import threading
import time
from dataclasses import dataclass, field
from typing import Any, Callable, Sequence

from ..patching import Hub, Patches, thread
from ..protocol import Recorder, Stream
from .model import Call, Model
from .programs import FORMATS, default_program, executor_class, open_model, program_of
from .step import Audience, perform, selected

_FROM_DATASET = (
    "train_from_dataset and infer_from_dataset run their whole loop in C++, so they were not "
    "recorded. Give a batch to exe.run, or to featscope.fetch(program, batch)."
)
_NO_BACKWARD = (
    "No gradient was recorded, because no program that ran has a backward pass. Call minimize "
    "first, or use featscope.fetch(program, inputs, grads=True), which adds one to a copy."
)


class _Watched:
    """One program in one watch."""

    def __init__(self, recorder: Recorder, label: str, model: Model) -> None:
        self._model = model
        self.stream: Stream = recorder.stream(label, self._names_of)
        self._describe()

    def taps(self, model: Model) -> tuple[str, ...]:
        if model is not self._model:
            self._model = model
            self._describe()
        return self._taps

    def _names_of(self, item: Any) -> Sequence[str]:
        return self._model.names_of(item)

    def _describe(self) -> None:
        previous = None
        for tensor in self._model.graph:
            self.stream.graph.add(tensor, after=previous)
            previous = tensor.name
        wanted = selected(self.stream, self._model.skipped)
        self._taps = tuple(name for name in wanted if name in self._model.graph)


@dataclass(eq=False)
class _Watcher:
    recorder: Recorder
    target: Any
    label_of: Callable[[Any], str | None]
    watched: dict[int, _Watched] = field(default_factory=dict)
    #: When the last run returned. The time from then to the next goes on getting a batch.
    idle_since: float | None = None

    def covers(self, executor: Any, given: Any, program: Any) -> bool:
        target = self.target
        if target is None or target is executor or target is given or target is program:
            return True
        return given is not None and getattr(target, "_compiled_program", None) is given

    def watch(self, program: Any, model: Model) -> _Watched | None:
        if id(program) not in self.watched:
            label = self.label_of(program)
            if label is None:
                return None
            self.watched[id(program)] = _Watched(self.recorder, label, model)
        return self.watched[id(program)]


# Holding each program keeps its id from being reused while anything is watched.
_models: dict[int, tuple[Any, Model]] = {}
# Runs of one program share its taps, so threads take turns at it.
_turns: dict[int, threading.Lock] = {}


def _model_of(program: Any) -> Model:
    known = _models.get(id(program))
    if known and known[1].is_current():
        return known[1]
    if known:
        known[1].close()
    model = open_model(program)
    if model.is_step:
        _models[id(program)] = program, model
    return model


def _watched_run(call: Call) -> Any:
    watchers = [watcher for watcher in _hub.watchers if watcher.recorder.active]
    if not watchers:
        return call.run()
    given = call.arguments.get("program")
    program = default_program() if given is None else program_of(given)
    with _turns.setdefault(id(program), threading.Lock()):
        return _take_step(call, given, program, watchers)


def _take_step(call: Call, given: Any, program: Any, watchers: list[_Watcher]) -> Any:
    audience: list[Audience] = []
    taps: tuple[str, ...] = ()
    model = run = None
    started = time.perf_counter()
    for watcher in watchers:
        with watcher.recorder.guard():
            if not watcher.covers(call.executor, given, program):
                continue
            if program is None:
                note = f"A {type(given).__name__} with no Program in it ran, and was not recorded."
                watcher.recorder.note(f"{note} Build it from a Program to watch it.", warn=True)
                continue
            model = model or _model_of(program)
            watched = watcher.watch(program, model) if model.is_step else None
            if watched is None:
                continue
            step = watched.stream.begin()
            audience.append(Audience(watcher.recorder, watched.stream, step))
            if step.recorded:
                mine = watched.taps(model)
                taps = tuple(dict.fromkeys(taps + mine)) if taps else mine
                if watcher.idle_since is not None:
                    step.facts.waited = started - watcher.idle_since
    if model is not None and audience:
        with audience[0].recorder.guard():
            run = model.prepare(call, taps)
    try:
        if run is not None:
            return perform(run, audience)
        for recorder, _, step in audience:
            with recorder.guard():
                step.cancel()
        return call.run()
    finally:
        returned = time.perf_counter()
        for watcher in watchers:
            watcher.idle_since = returned


def _hooked(original: Callable[..., Any]) -> Callable[..., Any]:
    names = list(inspect.signature(original).parameters)[1:]

    @functools.wraps(original)
    def run(executor: Any, *args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(names, args), **kwargs)
        # A call that does not fit the signature gets Paddle's own TypeError.
        fits = len(arguments) == len(args) + len(kwargs) and all(key in names for key in kwargs)
        if thread.unwatched or not fits:
            return original(executor, *args, **kwargs)
        thread.unwatched = True
        try:
            return _watched_run(Call(executor, arguments, original))
        finally:
            thread.unwatched = False

    return run


def _noting_datasets(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def run_from_dataset(executor: Any, *args: Any, **kwargs: Any) -> Any:
        given = args[0] if args else kwargs.get("program")
        program = default_program() if given is None else program_of(given)
        for watcher in _hub.watchers:
            if watcher.recorder.active and watcher.covers(executor, given, program):
                watcher.recorder.note(_FROM_DATASET, warn=True)
        return original(executor, *args, **kwargs)

    return run_from_dataset


def _install(patches: Patches) -> None:
    patches.wrap(executor_class(), "run", _hooked)
    patches.wrap(executor_class(), "_run_from_dataset", _noting_datasets)
    for form in FORMATS:
        form.install(patches)


_hub: Hub[_Watcher] = Hub(_install)


def attach(
    recorder: Recorder,
    target: Any,
    label_of: Callable[[Any], str | None] = lambda program: "program",
) -> Callable[[], None]:
    """Watch the target's runs. `label_of` names a program's stream, or ignores it with None."""
    program = program_of(target)
    if program is not None and not recorder.selection.is_default:
        model = open_model(program)
        recorder.check(model.graph, model.names_of)
    watcher = _Watcher(recorder, target, label_of)
    leave = _hub.join(watcher)

    def detach() -> None:
        leave()
        kinds = {t.kind for each in watcher.watched.values() for t in each.stream.graph}
        if recorder.selection.grads and kinds and "gradient" not in kinds:
            recorder.note(_NO_BACKWARD)
        if not _hub.watchers:
            _turns.clear()
        while _models and not _hub.watchers:
            _, (_, model) = _models.popitem()
            model.close()

    return detach
