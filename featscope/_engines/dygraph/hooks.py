"""The one set of hooks that all dygraph watches share, and which of them is in place when."""

from __future__ import annotations

import threading
from contextlib import contextmanager
from typing import Callable, Iterator

from ..patching import Patches
from . import compiled, layer_calls, op_calls, training
from .events import watchers
from .watcher import Watcher

_patches = Patches()
_lock = threading.RLock()


class _State:
    #: Ops and optimizers are hooked once a layer has run eagerly. A static program has no use for
    #: that, and by then the user's script has defined its own optimizers.
    ops_hooked = False
    lifts = 0


def join(watcher: Watcher) -> Callable[[], None]:
    """Add a watcher, hooking Paddle if it is the first, and return what removes it."""
    with _lock:
        if not watchers:
            layer_calls.install(_patches, _hook_the_rest, _lifted)
            compiled.install(_patches, _lifted)
            op_calls.install_losses(_patches)
            training.install(_patches)
        watchers.append(watcher)

    def leave() -> None:
        try:
            watcher.stop()
        finally:
            with _lock:
                if watcher in watchers:
                    watchers.remove(watcher)
                if not watchers:
                    _patches.restore()
                    _State.ops_hooked = False
            layer_calls.listen_outside()

    return leave


def _hook_the_rest() -> None:
    if not _State.ops_hooked:
        with _lock:
            if watchers and not _State.ops_hooked:
                _State.ops_hooked = True
                op_calls.install(_patches)
                training.install_optimizers(_patches)


@contextmanager
def _lifted() -> Iterator[None]:
    """Give Paddle's compiler its own functions back, as it tells them apart by identity."""
    with _lock:
        _State.lifts += 1
        if _State.lifts == 1:
            _patches.lift()
    try:
        yield
    finally:
        with _lock:
            _State.lifts -= 1
            if not _State.lifts:
                _patches.lower()
