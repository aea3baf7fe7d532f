"""The explorer as a widget."""

from __future__ import annotations

import threading
import time
from numbers import Integral
from typing import Any, Hashable, Mapping, Sequence

import traitlets

from .._model import FeatscopeError
from .._recording import Reader
from . import pulse
from .ranks import Ranks
from .view import View, explain
from .wire import pack

#: Seconds between updates. They come less often where they would take more than `_SHARE` of a core.
_FASTEST, _SLOWEST = 0.25, 5.0
_SHARE = 0.08


class _Tensor(traitlets.Unicode):
    def validate(self, explorer: Any, key: Any) -> str:
        return explorer._name_of(key)


class _Step(traitlets.Int):
    def validate(self, explorer: Any, step: Any) -> int:
        if isinstance(step, bool) or not isinstance(step, Integral) or int(step) < 0:
            raise FeatscopeError(f"step must be a whole number from 0 up, not {step!r}.")
        return int(step)


class Explorer(View):
    """Browses a recording. `tensor` and `step` follow the user's clicks, and can be set."""

    mode = traitlets.Unicode("explore", read_only=True).tag(sync=True)
    tensor = _Tensor("").tag(sync=True)
    step = _Step(0).tag(sync=True)

    #: While `step` equals this, the view moves on with the run. Setting `step` ends that.
    _followed = traitlets.Int(-1).tag(sync=True)
    # Pushed, so that the list works even where no request gets through to a busy kernel.
    _outline = traitlets.Bytes().tag(sync=True)
    _status = traitlets.Bytes().tag(sync=True)
    _problem = traitlets.Unicode().tag(sync=True)

    def __init__(self, reader: Reader, select: Sequence[str] = ()) -> None:
        self._ranks: Ranks | None = None
        #: traitlets cannot have two threads change one object at once.
        self._changing = threading.RLock()
        self._pushed: Hashable = None
        self._pushed_outline = 0
        self._pushes = 0
        self._pushed_at = self._spent = 0.0
        self._from_front_end = False
        ranks = Ranks(reader, select)
        super().__init__()
        self._ranks = ranks
        start = ranks.own.listing.start()
        if start:
            self.tensor = start
            self.step = reader.store.last_step(reader.locate(start)[0]) or 0
        self._followed = self.step
        if self.refresh():
            pulse.follow(self)

    def __repr__(self) -> str:
        return "<featscope explorer>"

    def refresh(self) -> bool:
        """Show what was recorded since the last update. Returns whether more may come."""
        with self._changing, self._answering:
            ranks, began = self._ranks, time.thread_time()
            if ranks is None:
                return False
            try:
                ended, revision = ranks.ended, ranks.revision()
                if revision != self._pushed:
                    self._push(ranks)
                    self._pushed, self._pushed_at = revision, time.monotonic()
                    self._spent = time.thread_time() - began
            except Exception as error:  # Such as a file that was damaged. The run must go on.
                self._problem = explain(error)
                return False
            return not ended

    def _push(self, ranks: Ranks) -> None:
        status = ranks.answer("status", {})
        if status["outline"] != self._pushed_outline:
            self._pushed_outline = status["outline"]
            self._outline = pack(ranks.own.listing.outline())
        self._pushes += 1
        self._status = pack({**status, "revision": self._pushes})

    def _poll(self) -> bool:
        pause = min(max(self._spent / _SHARE, _FASTEST), _SLOWEST)
        return time.monotonic() < self._pushed_at + pause or self.refresh()

    def _answer(self, kind: str, query: Mapping[str, Any]) -> Any:
        if self._ranks is None:
            raise FeatscopeError("This explorer was closed.")
        began = time.thread_time()
        try:
            return self._ranks.answer(kind, query)
        finally:
            self._spent += time.thread_time() - began
            if query.get("rank") is not None and not self._ranks.ended:
                pulse.follow(self)

    def _name_of(self, key: Any) -> str:
        # The front end may be showing another rank, which has tensors of its own.
        if self._ranks is None or (isinstance(key, str) and (self._from_front_end or not key)):
            return key
        return self._ranks.own.reader.refreshed().track(key).name

    def set_state(self, sync_data: Any) -> None:
        with self._changing:
            self._from_front_end = True
            try:
                super().set_state(sync_data)
            finally:
                self._from_front_end = False

    def close(self) -> None:
        with self._changing, self._answering:
            self._ranks = None
        super().close()
