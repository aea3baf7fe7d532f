"""What there is to look at: the tensors, their rows in the list, and the state of the run."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np

from .._model import BINS, Failure, FeatscopeError, Graph, SnapshotData, format_shape
from .._recording import Reader
from .wire import runs

_ROW_BINS = 16


class Listing:
    """The recorded tensors that `select` matches. `update` keeps it in step with a live run."""

    def __init__(self, reader: Reader, select: Sequence[str] = ()) -> None:
        self.reader = reader
        self._select = select
        self._seen: object = None
        #: Grows whenever the outline changes.
        self.version = 0
        #: Bare names by stream.
        self.names: dict[str, list[str]] = {}
        self.update()

    def update(self) -> None:
        reader, store = self.reader, self.reader.store
        graphs = {stream: store.graph(stream) for stream in reader.streams()}
        names = {
            stream: [name for name in store.recorded(stream) if name in graph]
            for stream, graph in graphs.items()
        }
        seen = names, graphs, reader.skipped()
        if seen == self._seen:
            return
        self._seen = seen
        self.version += 1
        self.names = self._selected(names) if self._select else names

    def _selected(self, names: dict[str, list[str]]) -> dict[str, list[str]]:
        try:
            chosen = set(self.reader.select(self._select))
        except FeatscopeError:
            chosen = set()  # What it selects may be recorded later.
        prefixes = {stream: self.reader.prefix(stream) for stream in names}
        return {
            stream: [name for name in names[stream] if prefixes[stream] + name in chosen]
            for stream in names
        }

    def stream(self, index: int) -> str:
        return list(self.names)[index]

    def start(self) -> str:
        """The tensor to open on: the first feature map, or else the first thing computed."""
        for stream, names in self.names.items():
            graph = self.reader.store.graph(stream)
            computed = [name for name in names if graph[name].kind in ("activation", "functional")]
            maps = [name for name in computed if len(graph[name].shape or ()) >= 4]
            if names:
                return self.reader.prefix(stream) + (maps or computed or names)[0]
        return ""

    def outline(self) -> dict[str, Any]:
        return {
            "version": self.version,
            "streams": [self._stream_outline(stream) for stream in self.names],
            "start": self.start(),
            "skipped": list(self.reader.skipped().items()),
        }

    def _stream_outline(self, stream: str) -> dict[str, Any]:
        graph, prefix = self.reader.store.graph(stream), self.reader.prefix(stream)
        tensors = [graph[name] for name in self.names[stream]]
        places = {tensor.name: place for place, tensor in enumerate(tensors)}
        return {
            "name": stream,
            "prefix": prefix,
            "names": [prefix + tensor.name for tensor in tensors],
            "ops": [tensor.op for tensor in tensors],
            "paths": [tensor.path for tensor in tensors],
            "kinds": [tensor.kind for tensor in tensors],
            "inputs": [_input_places(graph, tensor.name, places) for tensor in tensors],
        }

    def rows(self, stream: str, step: int, snapshots: Mapping[str, SnapshotData]) -> dict[str, Any]:
        names = self.names[stream]
        places = [place for place, name in enumerate(names) if name in snapshots]
        summaries = [snapshots[names[place]].summary for place in places]
        shapes: dict[tuple[int, ...], int] = {}
        shape = np.full(len(names), -1, np.int32)
        shape[places] = [shapes.setdefault(each.shape, len(shapes)) for each in summaries]
        nonfinite = np.zeros(len(names), bool)
        nonfinite[places] = [bool(each.nans or each.infs) for each in summaries]
        counts = np.zeros((len(names), _ROW_BINS, BINS // _ROW_BINS))
        if places:
            counts[places] = np.reshape(
                [each.counts for each in summaries], (-1, *counts.shape[1:])
            )
        return {
            "step": step,
            "shapes": [format_shape(each) for each in shapes],
            "shape": shape,
            "bins": heights(counts.sum(axis=2)),
            "nonfinite": nonfinite,
        }

    def status(self) -> dict[str, Any]:
        """With the rows of each stream's latest step, so that the list needs no request."""
        store, failure = self.reader.store, self.reader.failure()
        # Read first: a run that ends meanwhile is still live to the caller, who then looks again.
        ended = store.ended
        return {
            "outline": self.version,
            "ended": ended,
            "streams": [self._stream_status(stream) for stream in self.names],
            "findings": [vars(finding) for finding in self.reader.findings()],
            "failure": failure and _failure(failure),
            "notes": store.notes(),
            "running": None if ended or self.reader.is_live else store.running(),
        }

    def _stream_status(self, stream: str) -> dict[str, Any]:
        store = self.reader.store
        steps = store.steps(stream)
        rows = self.rows(stream, steps[-1], store.snapshots(stream, steps[-1])) if steps else None
        kept = runs(store.value_steps(stream))
        return {"steps": runs(steps), "total": len(steps), "valueSteps": kept, "rows": rows}


def heights(counts: np.ndarray) -> np.ndarray:
    """Each row of counts as bytes with a peak of 255. A single value still gets a 1."""
    peaks = np.maximum(counts.max(axis=-1, keepdims=True), 1)
    return np.ceil(counts / peaks * 255).astype(np.uint8)


def _input_places(graph: Graph, name: str, places: Mapping[str, int]) -> list[int]:
    if graph[name].kind == "gradient":
        return []
    return [places[source] for source in graph.nearest_inputs(name, places)]


def _failure(failure: Failure) -> dict[str, Any]:
    return {
        "op": failure.op,
        "source": failure.source,
        "step": failure.step,
        "iteration": failure.iteration,
        "shapes": [format_shape(shape) for shape in failure.shapes],
        "message": failure.message,
        "tensors": failure._tensors,
    }
