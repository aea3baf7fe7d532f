"""Putting off Ctrl-C until work that must not stop half-way is done."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found] # `signal` wraps it in enums, at 20 times the cost
import sys
import time
from types import FrameType
from typing import Any

#: Their handlers commonly raise: a timeout, a job's end and Ctrl-C. Ctrl-C's handler goes back
#: last, because it can raise as soon as it is back.
_SIGNALS = [
    getattr(_signal, name) for name in ("SIGALRM", "SIGTERM", "SIGINT") if hasattr(_signal, name)
]
#: A signal that is repeated after this many seconds gets through, in case the block hangs.
_PATIENCE = 3.0


class uninterrupted:
    """Inside the block, signals are only noted. Their handlers run when it ends."""

    __slots__ = ("_arrived", "_handlers", "_holding")

    def __enter__(self) -> None:
        self._handlers: dict[int, Any] = {}
        #: When each signal first came.
        self._arrived: dict[int, float] = {}
        self._holding = True
        try:
            for number in _SIGNALS:
                handler = _signal.getsignal(number)
                if callable(handler) and not _is_holding(handler):
                    self._handlers[number] = handler
                    _signal.signal(number, self)
        except ValueError:  # Not the main thread, which alone runs handlers.
            self._handlers.clear()
        except BaseException:
            self.__exit__()
            raise

    def __call__(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        # It is not holding if another signal cut `__exit__` short, and left this handler in place.
        if not self._holding or now - self._arrived.setdefault(number, now) > _PATIENCE:
            self._arrived.pop(number, None)
            self._handlers[number](number, frame)

    def __exit__(self, *exception: object) -> None:
        try:
            for number, handler in self._handlers.items():
                # The user's code may have run in the block, and set a handler of its own.
                if _signal.getsignal(number) is self:
                    _signal.signal(number, handler)
        finally:
            self._holding = False
        for number in self._arrived:
            self._handlers[number](number, sys._getframe(1))


def has_own_handlers() -> bool:
    """Whether a signal may raise anything but a plain KeyboardInterrupt."""
    for number in _SIGNALS:
        handler = _signal.getsignal(number)
        if handler is not _signal.default_int_handler and callable(handler):
            return True
    return False


def is_interrupt_waiting() -> bool:
    """Whether a signal has been put off, so that long work which may be cut short should end."""
    handlers = map(_signal.getsignal, _SIGNALS)
    return any(_is_holding(handler) and handler._arrived for handler in handlers)


def handler_of(number: int) -> Any:
    """The handler that a signal will reach, now or at the end of a block."""
    handler = _signal.getsignal(number)
    while isinstance(handler, uninterrupted):
        handler = handler._handlers[number]
    return handler


def _is_holding(handler: Any) -> bool:
    return isinstance(handler, uninterrupted) and handler._holding
