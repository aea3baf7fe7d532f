"""What lasts from one step of a stream to the next: its graph, its selection and its rules."""

from __future__ import annotations

import sys
import threading
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Iterable, Mapping, Sequence

from featscope._analysis import Monitor
from featscope._core import Failure, Graph, Namer, Op, Tensor
from featscope._core.samples import sample_axis

from .snapshots import Wanted
from .writer import RunWriter


class StreamWriter:
    def __init__(self, run: RunWriter, name: str, prefix: str, namer: Namer, graph: Graph) -> None:
        self.run = run
        self.name = name
        self.prefix = prefix
        #: What a selector starts with to mean this stream alone.
        self.selector_prefix = prefix
        #: Whether it is a model in train mode, or an optimizer has been seen to step in it.
        self.trains = False
        #: The model or program, given only where a probe needs it.
        self.target: Any = None
        self.namer = namer
        self.graph = graph
        self.monitor = Monitor(graph, prefix, run.reported)
        #: Held while a step is changed or written, which the watch's timer also does.
        self.lock = threading.RLock()
        self.samples = Wanted(run.options.samples)
        self.steps_begun = 0
        self.steps_recorded = 0
        #: How long the latest recorded step took.
        self.seconds = 0.0
        self._wanted: dict[str, bool] = {}
        self._wanted_revision = -1
        self._rank_of = lru_cache(maxsize=None)(partial(_batch_rank, graph))
        self._ranks_revision = -1
        self._chosen: frozenset[str] = frozenset()
        self._skipped: dict[str, str] = {}
        self._recorded: set[str] = set()
        self._stored_skipped: dict[str, str] = {}
        self._stored_revision = -1
        self._device = ""
        self._cell: int | None = None

    def wants(self, name: str) -> bool:
        if self._wanted_revision != self.graph.revision:
            objects = self.run.selection.objects
            self._wanted.clear()
            self._chosen = frozenset(name for item in objects for name in self.namer(item))
            self._wanted_revision = self.graph.revision
        wanted = self._wanted.get(name)
        if wanted is None:
            selection = self.run.selection
            wanted = selection.wants(
                self.graph[name], self.graph, self.selector_prefix, self._chosen
            )
            self._wanted[name] = wanted
        return wanted

    def batch_ranks(self, names: Sequence[str]) -> list[int | None]:
        """The rank from which each one's first axis counts samples. An input has None."""
        if self._ranks_revision != self.graph.revision:
            self._ranks_revision = self.graph.revision
            self._rank_of.cache_clear()
        return list(map(self._rank_of, names))

    def skip(self, name: str, reason: str) -> None:
        if name not in self._recorded:
            self._skipped[name] = reason

    def add_to_curves(self, step: int, points: Mapping[str, float]) -> None:
        self.run.store.add_to_curves(self.name, step, points)

    def own(self, failure: Failure) -> Failure:
        """The failure as this stream's, with the full names of its tensors."""
        tensors = tuple(self.prefix + name for name in failure._tensors)
        return replace(failure, _tensors=tensors, stream=self.name)

    def skipped_outside_graph(self) -> Graph:
        names = (name for name in self._skipped if name not in self.graph)
        return Graph(Tensor(name, "activation", Op(), path=name) for name in names)

    def changed_cell(self) -> bool:
        """Whether another notebook cell is running than when this was last asked."""
        before, self._cell = self._cell, running_cell()
        return before != self._cell

    def store_description(self, recorded: Iterable[str] = (), device: str = "") -> None:
        """Write the graph, the device and the skipped tensors, if they changed."""
        store, revision = self.run.store, self.graph.revision
        if self._stored_revision != revision:
            store.set_graph(self.name, self.graph)
            self._stored_revision = revision
        self._recorded.update(recorded)
        if device and device != self._device:
            store.set_device(self.name, device)
            self._device = device
        # A copy, because the engine's thread may be adding to it.
        reasons = dict(self._skipped)
        reasons = {name: why for name, why in reasons.items() if name not in self._recorded}
        if reasons != self._stored_skipped:
            store.set_skipped(self.name, reasons)
            self._stored_skipped = reasons


def _batch_rank(graph: Graph, name: str) -> int | None:
    tensor = graph[name]
    if tensor.kind == "input":
        return None
    rank = max(len(tensor.shape or ()), 1)
    return rank if sample_axis(tensor, [1] * rank) == 0 else sys.maxsize


def running_cell() -> int | None:
    """The number of the notebook cell that is running, if one is."""
    return getattr(notebook_shell(), "execution_count", None)


def notebook_shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
