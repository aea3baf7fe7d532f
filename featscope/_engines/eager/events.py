"""The layer calls, ops and tensors of a step. None of them keeps a user's tensor alive."""

from __future__ import annotations

import linecache
import sys
import weakref
from types import FrameType, MappingProxyType
from typing import Any, Callable, Literal, Mapping, Optional, Sequence, Tuple

from featscope._core import Kind, Op, OpCall, Tapped
from featscope._engines.sources import Frame, is_users, locate

from .nesting import weakened

#: A file and a line. The text is looked up only when it is needed.
Site = Optional[Tuple[str, int]]

#: One of the framework's functions, or the hook that stands in for it.
Function = Callable[..., Any]

#: A weak reference. Python gives the same one each time, so its id tells tensors apart even after
#: they were freed.
Ref = Callable[[], Any]

#: The name of an event that is no op: its result is its operand, as another object.
SAME_TENSOR = ""

CallRole = Literal[
    "outside",  # the code around the model, where the loss is computed
    "model",  # the model's own call
    "member",  # a layer of the model
    "loss",  # a layer with no model of its own, which counts if it takes one of the step's tensors
    "refused",  # a call of the model that overlaps another, and all that is inside it
]


class Seen:
    """A tensor as it was when an op or a layer returned it."""

    name: str | None = None
    kind: Kind = "functional"
    #: Its place among the step's named tensors, and the path of the layer that returned it.
    order = 0
    layer: str | None = None
    #: The op that made it, or else how the same tensor was seen before.
    maker: OpEvent | None = None
    earlier: Seen | None = None
    #: A tensor with its values and no autograd graph. Unless it is a copy, it shares the memory.
    held: Any = None
    is_copy = False
    #: Whether it is known to hold no NaN or Inf that matters.
    is_finite = False
    #: Whether an op that encloses others made it.
    is_from_program = False
    is_hooked = False
    on_gradient: Callable[[Seen, Any], None] | None = None

    def __init__(self, ref: Ref, stamp: tuple[Any, Any, int, bool]) -> None:
        self.ref = ref
        #: `tracked` says that a gradient can flow from it into the model.
        self.shape, self.dtype, self.version, self.tracked = stamp

    def receive(self, gradient: Any) -> None:
        """A gradient hook."""
        if self.on_gradient is not None:
            self.on_gradient(self, gradient)


class LayerCall:
    """One call of a layer, as one step sees it."""

    #: The user's line. A skipped step does not look for it.
    site: Site = None
    #: One of the framework's own leaf layers, whose ops stay out of the graph.
    opaque = False
    is_builtin = False
    inputs: Sequence[Ref] = ()
    #: Each tensor with its place in the result, as in "[0][maps]".
    outputs: Sequence[tuple[str, Seen]] = ()
    #: For the call that hands the model its inputs: each with its place among the arguments.
    model_inputs: Sequence[tuple[str, Seen]] = ()
    #: For an outermost call of the model or of a part of it: the `ModelCall` that it belongs to.
    model_call: Any = None
    begins_model_call = False
    #: How many tensors had been put on the tape before it.
    tape_mark = 0

    # Set by `naming`, which on a skipped step runs only if something goes wrong.
    path = ""
    name = ""
    operands: Sequence[Seen] = ()
    parameters: tuple[str, ...] = ()
    first = 0
    ignored = False

    def __init__(self, trace: Any, parent: LayerCall | None, role: CallRole, layer: Ref) -> None:
        #: The `Trace` of its step.
        self.trace = trace
        self.parent = parent
        self.role = role
        self.layer = layer


class OpEvent:
    """One op that ran, or that failed."""

    site: Site = None
    results: Sequence[Seen] = ()
    #: Its tensor arguments, in the order of `refs`. Set by `naming`.
    operands: Sequence[Seen] = ()
    in_place = False
    #: It ran ops of its own and has one backward for them all, as a compiled function does.
    encloses = False
    #: Given where this stands for a whole layer.
    op: Op | None = None
    #: For the op at which a compiled program failed: the op, and the program's tensors before it.
    description: OpCall | None = None
    inside: Mapping[str, Tapped] = MappingProxyType({})
    on_reached: Callable[[OpEvent, Any], None] | None = None

    def __init__(self, call: LayerCall, name: str, args: Any, kwargs: Any, kinds: Any = ()) -> None:
        self.call = call
        self.name = name
        self.refs: list[Ref] = []
        self.args = weakened(args, kinds, self.refs)
        self.kwargs = (
            dict(zip(kwargs, weakened(kwargs.values(), kinds, self.refs))) if kwargs else {}
        )

    def reached(self, gradient: Any) -> None:
        """A gradient hook on a result. It is called just before this op's backward runs."""
        if self.on_reached is not None:
            self.on_reached(self, gradient)


def is_ref(value: Any) -> bool:
    return isinstance(value, weakref.ref)


def users_site(own_frames: int = 1) -> Site:
    """`own_frames` counts callers that are known to be ours. Looking at a frame takes time."""
    frame: FrameType | None = sys._getframe(own_frames + 1)
    while frame is not None:
        file = frame.f_code.co_filename
        if is_users(file):
            return file, frame.f_lineno
        frame = frame.f_back
    return None


def source_of(site: Site) -> tuple[str | None, str]:
    """The `source` and `code` of a site."""
    return locate([Frame(*site, linecache.getline(*site).strip())] if site else [])
