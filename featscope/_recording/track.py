"""One tensor over all steps."""

from __future__ import annotations

import numpy as np

from .._model import GRAD, STATS, FeatscopeError, format_steps, printable
from .._store import Store
from .snapshot import Origin, Snapshot


class Track:
    """One tensor over all the steps at which it was recorded."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    @property
    def name(self) -> str:
        return self._origin.name

    @property
    def op(self) -> str:
        """The op that produces it, or a dygraph layer's class."""
        return self._origin.tensor.op

    @property
    def source(self) -> str | None:
        """The line that made it, as "train.py:41", where that is known."""
        return self._origin.tensor.source

    @property
    def inputs(self) -> list[str]:
        """The names of what it consumes.

        Parameters, constants and the ops inside dygraph layers appear only if they were recorded.
        """
        reader, stream, tensor = self._origin
        store = self._store
        graph = store.graph(stream)
        shown = {*store.recorded(stream), *(other.name for other in graph if other.is_default)}
        return [reader.prefix(stream) + name for name in graph.nearest_inputs(tensor.name, shown)]

    @property
    def steps(self) -> list[int]:
        return self._store.steps(self._origin.stream, self._origin.tensor.name)

    @property
    def grad(self) -> Track | None:
        """The track of its gradient, if that was recorded."""
        reader, stream, tensor = self._origin
        store = self._store
        gradient = store.graph(stream).get(tensor.name + GRAD)
        if gradient is None or store.last_step(stream, gradient.name) is None:
            return None
        return Track(Origin(reader, stream, gradient))

    @property
    def last(self) -> Snapshot:
        """The snapshot at the latest step that has one."""
        step = self._store.last_step(self._origin.stream, self._origin.tensor.name)
        assert step is not None  # A track exists only once it has a snapshot.
        return self.at(step)

    def at(self, step: int) -> Snapshot:
        """The snapshot at one of `steps`."""
        data = None
        if isinstance(step, (int, np.integer)) and 0 <= step < 2**63:
            data = self._store.snapshot(self._origin.stream, int(step), self._origin.tensor.name)
        if data is None:
            raise FeatscopeError(
                f"{self.name} has no snapshot at step {step!r}. Its steps are "
                f"{format_steps(self.steps)}, and `.last` gives the latest."
            )
        return Snapshot(self._origin, int(step), data)

    def history(self, stat: str) -> np.ndarray:
        """One of min, max, mean, std, zeros, nans and infs, for each of `steps`."""
        if stat not in STATS:
            raise FeatscopeError(f"There is no statistic {stat!r}. Use one of {', '.join(STATS)}.")
        return self._store.history(self._origin.stream, self._origin.tensor.name, stat)

    def __repr__(self) -> str:
        count = len(self.steps)
        source = f" at {self.source}" if self.source else ""
        return printable(
            f"<Track {self.name}: {self.op}{source}, {self.last.dtype} {self.last.shape}, "
            f"{count} step{'s' * (count != 1)}>"
        )

    @property
    def _store(self) -> Store:
        return self._origin.reader.refreshed().store


def origin(item: Track | Snapshot) -> Origin:
    return item._origin
