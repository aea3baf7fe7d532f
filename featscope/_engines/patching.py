"""Replacing attributes of Paddle's classes and modules, and putting them back."""

from __future__ import annotations

import threading
from contextlib import contextmanager
from typing import Any, Callable, Generic, Iterator, TypeVar

_Watcher = TypeVar("_Watcher")
_INHERITED = object()


class Patches:
    """A set of replaced attributes."""

    def __init__(self) -> None:
        self._replaced: list[tuple[Any, str, Any, Any]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[[Any], Any]) -> None:
        """Replace `owner.name` with `wrapper(original)`."""
        replacement = wrapper(getattr(owner, name))
        self._replaced.append((owner, name, vars(owner).get(name, _INHERITED), replacement))
        setattr(owner, name, replacement)

    def restore(self) -> None:
        self.lift()
        self._replaced.clear()

    def lift(self) -> None:
        """Put the originals back until `lower`."""
        for owner, name, original, replacement in reversed(self._replaced):
            if vars(owner).get(name) is not replacement:
                continue  # Someone wrapped ours since. Theirs stays, and ours passes through.
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

    def lower(self) -> None:
        for owner, name, original, replacement in self._replaced:
            if vars(owner).get(name, _INHERITED) is original:
                setattr(owner, name, replacement)


class Hub(Generic[_Watcher]):
    """One set of patches for any number of watches, which may stop in any order."""

    def __init__(self, install: Callable[[Patches], None]) -> None:
        self._install = install
        self._patches = Patches()
        self.watchers: tuple[_Watcher, ...] = ()

    def join(self, watcher: _Watcher) -> Callable[[], None]:
        """Add a watcher, patching Paddle if it is the first, and return what removes it."""
        if not self.watchers:
            try:
                self._install(self._patches)
            except BaseException:
                self._patches.restore()
                raise
        self.watchers += (watcher,)

        def leave() -> None:
            self.watchers = tuple(other for other in self.watchers if other is not watcher)
            if not self.watchers:
                self._patches.restore()

        return leave


class _Thread(threading.local):
    unwatched = False


#: Every hook passes straight through while `thread.unwatched` is set.
thread = _Thread()


@contextmanager
def unwatched() -> Iterator[None]:
    """Hide from every watch the runs that featscope starts, and those nested in a hooked one."""
    before, thread.unwatched = thread.unwatched, True
    try:
        yield
    finally:
        thread.unwatched = before
