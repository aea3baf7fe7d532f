"""What a comparison needs from each of its two sides."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Mapping, Sequence

import numpy as np

from featscope._core import Failure, Graph, Piece, SnapshotData, Summary, Tensor

from .structure import Structure, quantised_scales

_OUTPUT = re.compile(r"@?output(\[.*\])?")


class Side(ABC):
    """One stream of a recording, or a set of named arrays. Its names carry no prefix."""

    prefix: str
    graph: Graph
    recorded: Sequence[str]
    #: False for plain arrays, whose `graph` has names and nothing else.
    has_ops = True
    #: Whether dropout and batch norm ran in training mode, where only the stream tells.
    training: bool | None = None
    failure: Failure | None = None
    #: Where it ran, such as "cpu" or "gpu". Empty if that is not known.
    device = ""

    @abstractmethod
    def steps(self, name: str | None = None) -> Sequence[int]: ...

    @abstractmethod
    def value_steps(self) -> Sequence[int]: ...

    @abstractmethod
    def snapshots(self, step: int) -> Mapping[str, SnapshotData]: ...

    @abstractmethod
    def stored(self, step: int, name: str, piece: Piece | None) -> np.ndarray | None:
        """The kept values, as the model had them."""

    @abstractmethod
    def history(self, name: str, stat: str) -> np.ndarray: ...

    @abstractmethod
    def channel_axis(self, name: str, shape: Sequence[int]) -> int | None: ...

    def values(self, step: int, name: str, piece: Piece | None = None) -> np.ndarray | None:
        """The kept values, with quantised integers as the floats that they stand for."""
        values = self.stored(step, name, piece) if name in self.snapshots(step) else None
        quantised = self.scales.get(name)
        if values is None or not quantised:
            return values
        scale, zero = quantised
        return (values.astype(np.float32) - np.float32(zero)) * np.float32(scale)

    @cached_property
    def scales(self) -> dict[str, tuple[float, float]]:
        return quantised_scales(self.graph)

    @cached_property
    def first_step(self) -> int:
        """The step whose shapes and values help to pair the tensors."""
        return (self.value_steps() or self.steps() or [0])[0]

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        """Each recorded tensor's summary at `first_step`."""
        return {name: data.summary for name, data in self.snapshots(self.first_step).items()}

    @cached_property
    def structure(self) -> Structure:
        return Structure(self.graph, self.summaries, self.training)

    @cached_property
    def has_edges(self) -> bool:
        """False where the engine sees each op's result, and not what it read."""
        return any(tensor.inputs for tensor in self.graph)

    @cached_property
    def places(self) -> dict[str, int]:
        """Each tensor's place in execution order."""
        return {tensor.name: place for place, tensor in enumerate(self.graph)}

    @cached_property
    def stated_outputs(self) -> list[Tensor]:
        """The outputs that the model declares, or that an older recording names as such."""
        if any(tensor.output is not None for tensor in self.graph):
            return self.graph.outputs()
        return [tensor for tensor in self.graph if _OUTPUT.fullmatch(tensor.name)]

    @cached_property
    def outputs(self) -> list[Tensor]:
        """The recorded tensors in which the forward pass ends."""
        ends = (self.stated_outputs or self.graph.outputs()) if self.has_ops else []
        ends = ends if self.has_edges else ends[-1:]
        recorded = set(self.recorded)
        return [tensor for tensor in ends if tensor.name in recorded]

    @cached_property
    def is_quantised(self) -> bool:
        return self.has_ops and any(
            tensor.op.kind in ("quantize", "dequantize", "fake_quantize") for tensor in self.graph
        )
