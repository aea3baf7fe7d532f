"""Wrappers for a framework's methods, which tell each watch's `LoopObserver` of the call."""

from __future__ import annotations

import functools
import inspect
import threading
from typing import Any, Callable

from featscope._engines.eager.context import MUTED
from featscope._engines.eager.dispatcher import Dispatcher
from featscope._engines.eager.events import Function
from featscope._engines.eager.routine import Routine

from .adapter import LoopAdapter
from .observer import LoopObserver

#: A method of `LoopObserver`, or a function that takes one first.
Event = Callable[..., None]


class _Nesting(threading.local):
    #: The optimizer whose method is running. It may call the same method of its base class.
    optimizer: Any = None

    def __init__(self) -> None:
        #: By the id of each optimizer between its two hooks: the routine that took the update.
        self.updates: dict[int, Routine | None] = {}


class LoopHooks:
    """Each framework has one."""

    def __init__(self, dispatcher: Dispatcher, adapter: LoopAdapter) -> None:
        self._dispatcher, self._here, self._adapter = dispatcher, dispatcher.here, adapter
        self._nesting = _Nesting()
        dispatcher.observers.append(functools.partial(LoopObserver, adapter))

    def announce(self, event: Event, *args: Any) -> None:
        here = self._here
        if here.now.muted or not self._adapter.framework.is_eager():
            return
        self._dispatcher.routine = None
        for watcher in self._dispatcher.listeners():
            for observer in watcher.observers:
                if isinstance(observer, LoopObserver):
                    try:
                        observer.catch_up()
                        here.run(MUTED, event, observer, *args)
                    except Exception:
                        with observer.recorder.guard():
                            raise

    def before_update(self, optimizer: Any) -> None:
        """With `after_update`, for a framework that has hooks of its own around an update.

        They run twice if a subclass calls its base class, and the update counts once.
        """
        updates = self._nesting.updates
        # An update that raised has left its entry, but then a model has run since.
        if id(optimizer) not in updates or self._here.now.scopes:
            updates[id(optimizer)] = self._begin_update(optimizer)

    def after_update(self, optimizer: Any) -> None:
        if id(optimizer) in self._nesting.updates:
            self._end_update(optimizer, self._nesting.updates.pop(id(optimizer)))

    def _begin_update(self, optimizer: Any) -> Routine | None:
        routine = self._dispatcher.routine
        if routine and not self._here.now.muted and routine.take_update(optimizer):
            return routine
        self._announce_if_followed(LoopObserver.updating, optimizer)
        return None

    def _end_update(self, optimizer: Any, routine: Routine | None) -> None:
        if routine:
            routine.finish_update()
        else:
            self._announce_if_followed(self._updated, optimizer)

    def _announce_if_followed(self, event: Event, optimizer: Any) -> None:
        if self._adapter.is_followed(optimizer):
            self.announce(event, optimizer)

    def _updated(self, observer: LoopObserver, optimizer: Any) -> None:
        observer.updated(optimizer)
        steps = self._dispatcher.plain_loop()
        if steps is not None and (loop := observer.quiet_iterations(optimizer, steps.trace)):
            self._dispatcher.routine = Routine(steps, loop)

    def optimizer_made(self, original: Function) -> Function:
        def made(optimizer: Any, _: None) -> None:
            self._announce_if_followed(LoopObserver.optimizer_made, optimizer)

        return self._around(original, None, made)

    def update(self, original: Function) -> Function:
        return self._around(original, self._begin_update, self._end_update)

    def optimizer_clears(self, original: Function) -> Function:
        def cleared(optimizer: Any, _: None) -> None:
            routine = self._dispatcher.routine
            if not (routine and not self._here.now.muted and routine.take_clear(optimizer)):
                self._announce_if_followed(LoopObserver.cleared, optimizer)

        return self._around(original, None, cleared)

    def _around(self, original: Function, before: Function | None, after: Function) -> Function:
        """`after` is given what `before` returned. It is not called if the method raises."""
        nesting = self._nesting

        @functools.wraps(original)
        def method(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
            outer = nesting.optimizer
            if outer is optimizer:
                return original(optimizer, *args, **kwargs)
            begun = before(optimizer) if before else None
            try:
                nesting.optimizer = optimizer
                result = original(optimizer, *args, **kwargs)
                nesting.optimizer = outer
            except BaseException:
                nesting.optimizer = outer
                raise
            after(optimizer, begun)
            return result

        return method

    def layer_clears(self, original: Function) -> Function:
        @functools.wraps(original)
        def clear(*args: Any, **kwargs: Any) -> Any:
            self.announce(LoopObserver.cleared, None)
            return original(*args, **kwargs)

        return clear

    def eval(self, original: Function) -> Function:
        @functools.wraps(original)
        def evaluate(layer: Any) -> Any:
            self.announce(LoopObserver.set_to_eval, layer)
            return original(layer)

        return evaluate

    def numpy(self, original: Function) -> Function:
        here = self._here

        @functools.wraps(original)
        def numpy(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
            now, routine = here.now, self._dispatcher.routine
            # Only an inspected step follows the tensors that are read.
            if now.scopes and not now.muted and (routine is None or routine.trace.inspected):
                self.announce(LoopObserver.exported, tensor, now.in_layer)
            return original(tensor, *args, **kwargs)

        return numpy

    def load(self, name: str, original: Function) -> Function:
        @functools.wraps(original)
        def load(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = original(layer, *args, **kwargs)
            self.announce(self._note_load, name, layer, args, kwargs)
            return result

        return load

    def _note_load(
        self, observer: LoopObserver, name: str, layer: Any, args: Any, kwargs: Any
    ) -> None:
        state = args[0] if args else kwargs.get("state_dict")
        if hasattr(state, "items"):
            weights = self._adapter.slots(layer, args, kwargs)
            observer.loaded(
                name,
                {key: one for key, one in weights.items() if _shape(one) is not None},
                {str(key): _shape(value) for key, value in state.items()},
            )


def _shape(value: Any) -> tuple[int, ...] | None:
    shape = getattr(value, "shape", None)
    return None if shape is None else tuple(shape() if inspect.isroutine(shape) else shape)
