"""One step of one model, from its call until its next.

A recorded step names each event as it comes. A step that `every` skips only lists them, and names
them if something fails. Either way the latest ops stay on a tape with their tensors, so that a
failure or a NaN is explained from what really ran, and the user's code never runs twice.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections import deque
from math import prod
from typing import TYPE_CHECKING, Any, Callable, TypeVar, cast

from ..._model import Kind, Tapped
from . import births, crashes
from .bypassing import list_bypassed
from .declaring import Declaring
from .events import Op, Scope, muted, users_site
from .gradients import Gradients
from .naming import MAX_TENSORS, Naming
from .tensors import Eager, Unreadable, copy, read, tensors_in, version_of

if TYPE_CHECKING:
    from .models import Lane, Model

#: Elements that the tape may keep alive: 256 MB of float32.
TAPE_ELEMENTS = 1 << 26
# What an op counts for besides its result, which bounds the tape's length too.
_OP_ELEMENTS = 1 << 11
# Keeping this many elements alive costs more, in fresh pages for later ops, than a sketch does.
_LARGE = 1 << 18

_Method = TypeVar("_Method", bound=Callable[..., None])


def guarded(method: _Method) -> _Method:
    """For what hooks call: nothing once the step is over, and no fault reaches the user."""

    @functools.wraps(method)
    def call(trace: Trace, *args: Any) -> None:
        if not trace.closed:
            try:
                with trace.lock:
                    method(trace, *args)
            except Exception:
                trace.abandon()
                with trace.recorder.guard():
                    raise

    return cast(_Method, call)


class Trace:
    def __init__(self, model: Model, lane: Lane) -> None:
        self.model = model
        self.watcher = model.watcher
        self.recorder = model.watcher.recorder
        self.stream = lane.stream
        self.training = lane.training
        self.step = lane.stream.begin()
        self.recorded = self.step.recorded
        self.lock = threading.RLock()
        self.closed = False
        self.declaring = Declaring(lane.known, self.recorded, lambda: list_bypassed(self))
        self.naming = Naming(self.declaring, model.tree, self._offer)
        self.gradients = Gradients(self)
        self.follows_gradients = self.recorded and self.recorder.selection.needs_grads
        self.outside = Scope(self, None, "outside")
        #: The call that began the step, and the first of the model's layers to run in it.
        self.opening: Scope | None = None
        self.first_layer: int | None = None
        self.went_backward = False
        #: While a compiled function's eager twin runs: its tensors, not yet known to be right.
        self.staged: dict[str, Tapped] | None = None
        #: The exception in flight, and the op at which it began.
        self.suspect: tuple[BaseException, Op] | None = None
        self.tape: deque[Op] = deque()
        self._pending: list[Op | tuple[Scope, bool]] = []
        self._held = 0
        self._kept: list[Any] = []
        self._inputs: list[Any] = []
        self._births_sought = {"nans", "infs"}

    # Events

    @guarded
    def entered(self, scope: Scope) -> None:
        if self.recorded:
            self._enter(scope)
        else:
            self._pending.append((scope, False))

    @guarded
    def left(self, scope: Scope, result: Any) -> None:
        scope.result, scope.returned = result, True
        if self.recorded:
            self._leave(scope)
        else:
            self._pending.append((scope, True))

    @guarded
    def ran(self, op: Op) -> None:
        result = op.result
        size = _OP_ELEMENTS
        for tensor in (result,) if isinstance(result, Eager) else tensors_in((result,)):
            size += abs(prod(tensor.shape))
            if not tensor.stop_gradient and not tensor.is_leaf:
                tensor._register_grad_hook(op.reached)
        op.size = size
        self._held += size
        if not op.scope.opaque:
            op.site = users_site()
        if self.recorded:
            self._tape(op)
        else:
            self._pending.append(op)
        if self._held > self.watcher.tape_elements:
            self._shorten_tape()

    @guarded
    def will_overwrite(self, tensor: Any) -> None:
        """On a skipped step, keep what an in-place op is about to destroy."""
        if self.recorded or not isinstance(tensor, Eager):
            return
        self.catch_up()
        seen = self.naming.find(tensor)
        if seen and seen.version == version_of(tensor) and self.stream.wants(seen.name):
            size = prod(seen.shape)
            if self._held + size <= self.watcher.tape_elements:
                with muted():
                    twin = tensor.detach().clone()
                self._held += size
                self._kept.append(twin)
                self.naming.seen[seen.name] = seen._replace(
                    ref=weakref.ref(twin), version=twin.inplace_version
                )

    @guarded
    def op_raised(self, op: Op, error: Exception) -> None:
        """The user's code may still catch it, unless it is outside every layer."""
        if op.scope.role != "outside":
            self.suspect = (error, op)
            return
        self.catch_up()
        if any(map(self.naming.find, tensors_in(op.args, op.kwargs))):
            self.fail(error, op)

    @guarded
    def layer_raised(self, scope: Scope, error: BaseException) -> None:
        is_outermost = scope.parent is self.outside
        if not isinstance(error, Exception) or isinstance(error, StopIteration):
            if scope is self.opening and not self.step.facts.snapshots:
                self._close(self.step.cancel)
            return
        self.catch_up()
        if self.suspect is None or not crashes.led_to(self.suspect[0], error):
            self.suspect = (error, crashes.op_from_traceback(scope, error))
        if is_outermost:
            (_, op), self.suspect = self.suspect, None
            if not scope.ignored:
                self.fail(error, op)

    @guarded
    def op_reached(self, op: Op, gradient: Any) -> None:
        self.gradients.op_reached(op, gradient)

    @guarded
    def perform(self, work: Callable[[], None]) -> None:
        work()

    # Ending

    def fail(self, error: BaseException, op: Op | None, backward: bool = False) -> None:
        if not self.watcher.is_news(error):
            return
        self.catch_up()
        self._offer_parameters()
        with muted():
            crash = crashes.build(self, error, op, backward)
        self._close(lambda: self.step.fail(crash))

    @guarded
    def end(self) -> None:
        if self.recorded:
            self.gradients.list_missing()
            if len(self.naming.seen) >= MAX_TENSORS:
                self.recorder.note(
                    f"A step went past {MAX_TENSORS:,} layer calls and ops. "
                    "The later ones are left out.",
                    warn=True,
                )
        self._close(self.step.end)

    def abandon(self) -> None:
        self._close(lambda: None)

    def _close(self, finish: Callable[[], None]) -> None:
        self.closed = True
        self.release()
        self.gradients.unhook()
        self.watcher.closed(self)
        finish()

    def release(self) -> None:
        """Let go of every tensor. Paddle's graph holds ops through hooks that Python cannot see."""
        for event in (*self.tape, *self._pending):
            if isinstance(event, Op):
                event.forget()
            else:
                _forget(event[0])
        self.tape.clear()
        self._pending, self._kept, self._inputs = [], [], []
        self._held, self.suspect = 0, None

    # Naming and recording

    def catch_up(self) -> None:
        """Name the events that a skipped step has only listed."""
        pending, self._pending = self._pending, []
        for event in pending:
            if isinstance(event, Op):
                self._tape(event)
            elif event[1]:
                self._leave(event[0])
            else:
                self._enter(event[0])

    def _enter(self, scope: Scope) -> None:
        if scope is self.opening:
            self._inputs = tensors_in(scope.args, scope.kwargs)
            self.naming.inputs(scope, self.model.input_names(scope.layer))
            self._offer_parameters()
        self.naming.entered(scope)

    def _leave(self, scope: Scope) -> None:
        self.naming.left(scope)
        _forget(scope)
        if scope.parent is self.outside and self.recorded:
            self._offer_parameters()  # Those that are selected through the ops that used them.

    def _tape(self, op: Op) -> None:
        self.tape.append(op)
        if self.naming.ran(op):
            op.belongs = True
        elif all(tensor.stop_gradient for tensor in tensors_in((op.result,))):
            self._held -= self.tape.pop().size

    def _shorten_tape(self) -> None:
        self.catch_up()
        while self.tape and self._held > self.watcher.tape_elements * 3 // 4:
            self._let_go(self.tape.popleft())

    def _let_go(self, op: Op) -> None:
        self._held -= op.size
        if not all(tensor.stop_gradient for tensor in tensors_in((op.result,))):
            op.sketch = crashes.describe(self, op, largest=0)
        op.forget()

    def _offer(self, name: str, tensor: Any, kind: Kind) -> None:
        if not self.recorded:
            return
        if self.stream.wants(name) and name not in self.step.facts.snapshots:
            self.record(name, tensor)
        if self.follows_gradients and self.staged is None:
            self.gradients.follow(name, tensor, kind)

    def _offer_parameters(self) -> None:
        selection = self.recorder.selection
        if not (
            selection.params or selection.needs_grads or selection.patterns or selection.objects
        ):
            return
        places = [place for place in self.model.tree.parameters if place.ref() is not None]
        for place in places:
            self.declaring.parameter(place)
        for place in places:
            self._offer(place.path, place.ref(), "parameter")

    def record(self, name: str, tensor: Any) -> None:
        try:
            if self.staged is not None:
                self.staged[name] = copy(tensor)
                return
            summary = self.step.add(name, read(tensor))
        except Unreadable as reason:
            self.stream.skip(name, str(reason))
            return
        if summary.nans or summary.infs:
            self._seek_birth(name, tensor, "nans" if summary.nans else "infs")
        elif self._held >= _LARGE and not self.follows_gradients:
            # No NaN will be traced to the ops of a layer whose output is finite.
            tape = self.tape
            while tape and tape[-1].size >= _LARGE and _is_inside(tape[-1], name):
                self._let_go(tape.pop())

    def _seek_birth(self, name: str, tensor: Any, what: str) -> None:
        if what in self._births_sought and self.stream.graph[name].kind != "gradient":
            op = births.forward(self.tape, tensor)
            if op is not None:
                self.step.facts.births[name] = crashes.describe(self, op, births.LARGEST)
                if not births.is_deliberate(op):
                    self._births_sought.discard(what)


def _is_inside(op: Op, layer: str) -> bool:
    return op.scope.opaque and op.scope.name == layer


def _forget(scope: Scope) -> None:
    scope.layer, scope.args, scope.kwargs, scope.result = None, (), {}, None
