"""What a comparison needs from each of its two sides."""

from __future__ import annotations

from typing import Mapping, Protocol, Sequence

import numpy as np

from ..._model import Failure, Graph, Piece, SnapshotData


class Side(Protocol):
    """One stream of a recording, or a set of named arrays. Its names carry no prefix."""

    prefix: str
    graph: Graph
    #: False for plain arrays, whose `graph` has names and nothing else.
    has_ops: bool
    #: Whether dropout and batch norm ran in training mode, where only the stream tells.
    training: bool | None
    recorded: Sequence[str]
    failure: Failure | None

    def steps(self, name: str | None = None) -> Sequence[int]: ...

    def value_steps(self) -> Sequence[int]: ...

    def snapshots(self, step: int) -> Mapping[str, SnapshotData]: ...

    def values(self, step: int, name: str, piece: Piece = None) -> np.ndarray | None: ...

    def history(self, name: str, stat: str) -> np.ndarray: ...

    def channel_axis(self, name: str, shape: Sequence[int]) -> int | None: ...


def last_tensors(side: Side) -> list[str]:
    """The recorded tensors in which the forward pass ends."""
    graph = side.graph
    return [
        name
        for name in side.recorded
        if side.has_ops
        and graph[name].kind == "activation"
        and all(graph[user].kind == "gradient" for user in graph.consumers(name))
    ]
