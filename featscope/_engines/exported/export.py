"""An exported model, loaded apart from everything of the user's."""

from __future__ import annotations

import weakref
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from ..._model import Crash, FeatscopeError, Graph, Tapped
from ..patching import unwatched
from ..protocol import Grads, Recorder
from ..static import fetch_program, shapes_of
from ..static.programs import open_model
from .files import EXPORT_ADVICE, OTHER_JSON, PROGRAM_JSON, WEIGHTS, Files, identify
from .fluid_file import load_fluid
from .pir_file import load_pir
from .runtime import internal, reads_json, static_mode, version
from .strict import misfit, strict
from .weights import Weight, read_weights

MAX_GRAPH_BYTES = 256 * 2**20


class Export:
    def __init__(self, files: Files) -> None:
        self.files = files
        self._is_json = _is_json(files)
        with self._mode():
            self._file = (load_pir if self._is_json else load_fluid)(files.graph)
            self.model = open_model(self._file.program)
            self.graph: Graph = self.model.graph
            #: The tensor behind each name that a Predictor gives an output.
            self.outputs = {
                name: next(reversed(self.model.names_of(item)), name)
                for name, item in self._file.outputs.items()
            }
        self.inputs = self._file.inputs
        self.weights = self._file.weights

    @cached_property
    def scope(self) -> Any:
        """A scope of its own with the weights, which are read when first needed."""
        core = internal("core")
        scope = core.Scope()
        # Paddle keeps every scope for good, and its executors point into them: free just the data.
        weakref.finalize(self, _empty, scope, self.weights).atexit = False
        for name, array in read_weights(self.files, self.weights):
            scope.var(name).get_tensor().set(array, core.CPUPlace())
        return scope

    def fetch(self, recorder: Recorder, inputs: Any, grads: Grads) -> None:
        with self._mode():
            fetch_program(recorder, strict(self.model), inputs, grads, self.scope)

    def shapes(self, inputs: Any) -> Graph:
        with self._mode():
            return shapes_of(self.model, inputs)

    def accept_any_size(self) -> None:
        """Run inputs of other sizes than the declared ones, as a Predictor does."""
        if not self._is_json:
            for name in self.inputs:
                self._file.program.global_block().var(name).desc.set_need_check_feed(False)

    def misfit(self, feed: Mapping[str, Any]) -> str | None:
        with self._mode():
            return misfit(self.model, feed)

    def compute(self, feed: Mapping[str, Tapped]) -> dict[str, Tapped]:
        """Every tensor that the files give for this feed."""
        with self._mode():
            isolated = strict(self.model).isolate(_as_feed(feed), False, self.scope)
            run = isolated.prepare(
                tuple(t.name for t in self.graph if t.name not in isolated.skipped)
            )
            run.execute()
            return {name: _owned(tapped) for name, tapped in run.tapped()}

    def replay(self, feed: Mapping[str, Tapped], error: Exception) -> Crash | None:
        """Where the files fail on this feed, or None if they do not."""
        with self._mode():
            run = self.model.isolate(_as_feed(feed), False, self.scope).prepare(())
            crash = run.replay(error)
        return crash if crash.call else None

    @contextmanager
    def _mode(self) -> Iterator[None]:
        with unwatched(), static_mode(pir=self._is_json):
            yield


def _empty(scope: Any, weights: Sequence[Weight]) -> None:
    for weight in weights:
        scope.var(weight.name).get_tensor()._clear()


def _is_json(files: Files) -> bool:
    """Tell the format by the content, and refuse a file that is no graph at all."""
    path = files.graph
    kind = identify(path)
    if kind == WEIGHTS:
        raise FeatscopeError(
            f'"{path}" should be the graph, but it holds weights. '
            "Check whether the graph and the weights were swapped."
        )
    if kind not in (None, PROGRAM_JSON) or (kind is None and path.suffix == ".json"):
        advice = f" {EXPORT_ADVICE}" if kind in (None, OTHER_JSON) else ""
        raise FeatscopeError(f'"{path}" is not a Paddle graph. It is {kind or "not JSON"}.{advice}')
    if path.stat().st_size > MAX_GRAPH_BYTES:
        raise FeatscopeError(
            f'"{path}" is over the limit of {MAX_GRAPH_BYTES // 2**20} MiB for a graph. '
            "Check that it is the graph and not the weights."
        )
    if kind == PROGRAM_JSON and not reads_json():
        raise FeatscopeError(
            f'"{path}" is {PROGRAM_JSON}, which Paddle {version()} cannot read. Install Paddle 3.0 '
            "or later, or export a .pdmodel there by setting FLAGS_enable_pir_api=0."
        )
    return kind == PROGRAM_JSON


def _as_feed(feed: Mapping[str, Tapped]) -> dict[str, Any]:
    def fed(tapped: Tapped) -> Any:
        if not tapped.lod:
            return tapped.data
        lengths = [list(level) for level in tapped.lod]
        place = internal("core").CPUPlace()
        return internal("lod_tensor").create_lod_tensor(tapped.data, lengths, place)

    return {name: fed(tapped) for name, tapped in feed.items()}


def _owned(tapped: Tapped) -> Tapped:
    """A copy that outlives the run whose memory the tap may alias."""
    data = None if tapped.data is None else np.array(tapped.data)
    return tapped._replace(data=data, iterations=tuple(map(_owned, tapped.iterations)))
