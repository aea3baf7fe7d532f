"""Findings and failures, and the evidence that engines gather for them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping

import numpy as np

from .graph import Graph
from .snapshot import SnapshotData, Tapped


@dataclass(frozen=True)
class Finding:
    """Something that looks wrong in a run that goes on."""

    rule: str
    tensor: str
    step: int
    message: str

    def __str__(self) -> str:
        return f"{self.rule} at step {self.step}: {self.message}"


@dataclass(frozen=True)
class Failure:
    """The op at which a run raised, and why."""

    op: str
    source: str | None
    step: int
    #: The loop pass, counted from 0, or None outside a loop.
    iteration: int | None
    #: The run-time shapes of the op's inputs.
    shapes: list[tuple[int, ...]]
    message: str
    #: The tensors that led there, nearest first, for the explorer to link to.
    _tensors: tuple[str, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Operand:
    """One input of an op, or one array of a feed, as it was at run time."""

    #: Its name in the graph, or a short description if it has none there.
    name: str
    shape: tuple[int, ...]
    dtype: str
    #: Paddle's name for the argument, such as "Ids", "x" or "shape".
    slot: str = ""
    values: np.ndarray | None = None


@dataclass(frozen=True)
class OpCall:
    """One op about to run, or that has run, with its real inputs."""

    op: str
    #: Its tensor arguments. Sizes that the user wrote as plain numbers belong in `attrs`.
    inputs: tuple[Operand, ...] = ()
    #: Under Paddle's own names for that op.
    attrs: Mapping[str, Any] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    source: str | None = None
    code: str = ""
    #: The layer that it ran in.
    path: str = ""
    iteration: int | None = None
    backward: bool = False


@dataclass(frozen=True)
class Crash:
    """What an engine found out about a run that raised."""

    #: The text of Paddle's exception, whole.
    error: str
    graph: Graph
    #: The op that failed: "feed" or "read" for a bad batch, and None if it was not found.
    call: OpCall | None = None
    #: Every tensor computed before it. `data` may be None where only the shape is known.
    computed: Mapping[str, Tapped] = field(default_factory=dict)
    #: What the feed or the reader supplied, when the engine knows.
    supplied: tuple[Operand, ...] | None = None
    #: The names of the inputs that the feed or the reader has to supply.
    declared: tuple[str, ...] = ()


@dataclass
class StepFacts:
    """What is known about one recorded step, for the rules that look for findings."""

    step: int
    snapshots: dict[str, SnapshotData] = field(default_factory=dict)
    #: Whether an optimizer updated parameters in this step.
    trained: bool = False
    #: Seconds from this step's start to the next one's, and how many went on waiting for data.
    seconds: float | None = None
    waited: float | None = None
    #: Batches in the reader's queue as the step began, and its capacity.
    queue: tuple[int, int] | None = None
    #: GradScaler's factor, which the loss and every gradient of this step carry.
    loss_scale: float | None = None
    #: By tensor: the op inside a layer where its NaN or Inf was born, if the engine traced it.
    births: dict[str, OpCall] = field(default_factory=dict)
