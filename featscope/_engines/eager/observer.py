"""What follows a training loop without being part of the recording of tensors."""

from __future__ import annotations

import weakref
from typing import Any, Callable, Protocol

from .events import LayerCall, OpEvent, Site
from .gradients import BackwardPass
from .trace import Trace


class QuietLoop(Protocol):
    """What stands in for an observer during a `Routine`."""

    #: How many iterations it needs no closer look at, and where their `backward()` is.
    iterations: int
    backward_site: Site
    optimizer: weakref.ref[Any]
    rate_of: Callable[[Any], float]
    #: Takes ("call", step, first input), ("backward",), ("updating", learning rate), ("updated",)
    #: and ("clear",).
    note: Callable[[tuple[Any, ...]], None]


class Observer:
    """A watch has one of each kind. It is called with interception muted, and guarded."""

    # On every step

    def step_began(self, trace: Trace) -> bool:
        """Return True to inspect the step, even if `every` skips it."""
        return False

    def call_began(self, trace: Trace, layer: Any, args: Any, kwargs: Any) -> None:
        """An outermost call of the model, or of a part of it."""

    def call_ended(self, trace: Trace, layer: Any, result: Any) -> None: ...

    def backward_began(self, trace: Trace, backward: BackwardPass) -> None:
        """Called for each open step, whether or not the pass will reach it."""

    def backward_ended(self, trace: Trace, backward: BackwardPass, reached: bool) -> None: ...

    def step_ended(self, trace: Trace) -> None:
        """Called before the step is reviewed and written, so its facts may still change."""

    # On inspected steps

    def layer_ran(
        self, trace: Trace, call: LayerCall, layer: Any, args: Any, kwargs: Any, result: Any
    ) -> None: ...

    def op_ran(self, trace: Trace, event: OpEvent, args: Any, kwargs: Any, result: Any) -> None:
        """Any op in the model or a loss layer, and any outside that takes one of its tensors."""
