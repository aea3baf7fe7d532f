"""What the rules about a loop keep track of in iterations in which none of them has work."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from math import isfinite
from typing import Any, Callable

from featscope._analysis.findings.training.reporter import Reporter
from featscope._core.interrupts import uninterrupted

from .adapter import LoopAdapter
from .label_reader import LabelReader
from .model_use import ModelUse
from .optimizers import Optimizers


class QuietIterations:
    """A `QuietLoop`. It counts its events later, many at a time, as `LoopObserver` would have."""

    def __init__(
        self,
        optimizer: Any,
        count: int,
        adapter: LoopAdapter,
        reporter: Reporter,
        parts: tuple[Optimizers, ModelUse, LabelReader],
        steps: dict[str, int],
    ) -> None:
        self.optimizer, self.iterations = weakref.ref(optimizer), count
        self._events: deque[tuple[Any, ...]] = deque()
        self.note: Callable[[tuple[Any, ...]], None] = self._events.append
        self.rate_of: Callable[[Any], float] = adapter.rate
        self._reporter, self._lock = reporter, threading.RLock()
        self._optimizers, self._use, self._labels = parts
        self.backward_site = self._optimizers.backward_site
        self._followed = self._optimizers.active[0]
        self._log, self._model = self._followed.log, self._followed.models[0]
        assert self._model.stream is not None
        self._stream, self._steps = self._model.stream, steps

    def catch_up(self) -> None:
        """Any thread may call it. An event stays queued until it is counted, so others wait."""
        if self._events:
            with uninterrupted(), self._lock:
                while self._events:
                    kind, *details = self._events[0]
                    getattr(self, f"_{kind}")(*details)
                    self._events.popleft()

    def _call(self, step: int, first_input: weakref.ref[Any] | None) -> None:
        model, use = self._model, self._use
        model.step = self._reporter.step = step
        self._steps[self._stream.prefix] += 1
        model.calls, model.called_in_train_mode, model.trained_on = 1, True, first_input
        model.called_at = use.backwards
        use.called_models.append(model)

    def _backward(self) -> None:
        use = self._use
        self._model.calls = 0
        use.called_models.clear()
        use.backwards += 1
        self._labels.backwards += 1
        self._optimizers.updates.passes = 1

    def _updating(self, rate: float) -> None:
        self._followed.rate.see(rate)

    def _updated(self) -> None:
        log, followed, model = self._log, self._followed, self._model
        rate = followed.rate.rate
        self._optimizers.updates.passes = log.clears = 0
        log.updates += 1
        self._optimizers.wants_loss = log.updates >= followed.next_measurement
        model.called_in_train_mode = False
        if isfinite(rate):
            model.add_to_curves({"learning rate" + followed.suffix: rate})

    def _clear(self) -> None:
        self._log.clears += 1
