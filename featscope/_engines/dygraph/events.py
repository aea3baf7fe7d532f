"""What the hooks hear, and what each thread is in the middle of."""

from __future__ import annotations

import linecache
import os
import sys
import threading
from contextlib import contextmanager
from types import FrameType, MappingProxyType
from typing import (
    TYPE_CHECKING,
    Any,
    Callable,
    ContextManager,
    Iterator,
    Literal,
    Mapping,
    Optional,
    Tuple,
)

from ..._model import OpCall, Tapped
from ..sources import Frame, is_users, locate

if TYPE_CHECKING:
    from .trace import Trace
    from .watcher import Watcher

#: A file and a line. The text is looked up only when it is needed.
Site = Optional[Tuple[str, int]]

#: One of Paddle's functions, or the hook that stands in for it.
Function = Callable[..., Any]
#: Takes every hook off for the length of a block.
Lifted = Callable[[], ContextManager[None]]

Role = Literal[
    "outside",  # the code around the model, where the loss is computed
    "model",  # the model's own call
    "member",  # a layer of the model
    "loss",  # a layer with no model of its own, which counts if it takes one of the step's tensors
    "foreign",  # a layer of a model that is not watched
]


class Scope:
    """One layer call, as one step sees it."""

    # Set by `naming`, which on a skipped step runs only if something fails.
    path = ""
    name = ""
    parameters: tuple[str, ...] = ()
    first = 0
    ignored = False

    #: One of Paddle's own leaf layers, whose ops stay out of the graph.
    opaque = False
    #: A call of the model that overlaps another, and all that is inside it.
    refused = False
    result: Any = None
    returned = False

    def __init__(
        self,
        trace: Trace,
        parent: Scope | None,
        role: Role,
        layer: Any = None,
        args: Any = (),
        kwargs: Any = None,
    ) -> None:
        self.trace = trace
        self.parent = parent
        self.role = role
        self.layer = layer
        self.args = args
        self.kwargs = kwargs


class Op:
    """One op that ran, holding its tensors until `forget`."""

    site: Site = None
    size = 0
    #: Whether it is part of the step, and how many tensors had been named before it.
    belongs = False
    order: int | None = None
    outputs: tuple[str, ...] = ()
    #: What is left of it once its tensors are let go.
    sketch: OpCall | None = None
    #: A PyLayer or a compiled function, whose results may already be named from within.
    encloses = False
    #: For the op at which a loaded program failed: that program's tensors before it.
    inside: Mapping[str, Tapped] = MappingProxyType({})

    def __init__(self, scope: Scope, name: str, args: Any, kwargs: Any, result: Any = None) -> None:
        self.scope = scope
        self.name = name
        self.args = args
        self.kwargs = kwargs
        self.result = result

    def reached(self, gradient: Any) -> None:
        """A gradient hook. Paddle calls it just before it runs this op's backward."""
        trail = here.trail
        if trail is not None:
            trail.append(self)
            trace = self.scope.trace
            if trace.follows_gradients and gradient is not None:
                trace.op_reached(self, gradient)

    def forget(self) -> None:
        self.args, self.kwargs, self.result = (), {}, None


class Here(threading.local):
    #: Where the next op belongs, for each step that listens.
    scopes: tuple[Scope, ...] = ()
    #: Whether a layer call is under way, and whether `scopes` covers every watch for it.
    in_layer = False
    covered = False
    #: In an optimizer, a DataLoader or featscope itself, where nothing belongs to a step.
    muted = False
    #: During a backward pass: the ops that it has come to.
    trail: list[Op] | None = None
    #: The watcher of a `fetch` or `shapes`, which hides its run from all others.
    private: Watcher | None = None
    #: Whether a compiled function's Python is running as its twin.
    in_twin = False
    #: GradScaler's factor, from the scaling of a loss until its backward pass.
    scaled: Any = None
    #: The open steps that began in this thread, oldest first.
    traces: tuple[Trace, ...] = ()
    #: When Paddle last worked, and the seconds spent in DataLoaders since the last model call.
    idle_since: float | None = None
    loading: float | None = None


here = Here()
#: Every watch and fetch that is on, in any thread.
watchers: list[Watcher] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(here).clear())


@contextmanager
def muted() -> Iterator[None]:
    before = here.scopes, here.covered, here.muted
    here.scopes, here.covered, here.muted = (), False, True
    try:
        yield
    finally:
        here.scopes, here.covered, here.muted = before


def users_site() -> Site:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        file = frame.f_code.co_filename
        if is_users(file):
            return file, frame.f_lineno
        frame = frame.f_back
    return None


def source_of(site: Site) -> tuple[str | None, str]:
    """The `source` and `code` of a site."""
    return locate([Frame(*site, linecache.getline(*site).strip())] if site else [])
