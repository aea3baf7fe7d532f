"""One stream of a watch: the `Stream` that engines report to."""

from __future__ import annotations

from typing import Callable

from .step import WatchedStep
from .stream_writer import StreamWriter


class WatchedStream(StreamWriter):
    latest: WatchedStep | None = None
    before_step: Callable[[StreamWriter, int], None] | None = None
    _records_next = False

    def begin(self) -> WatchedStep:
        self.end_open_step()
        index = self.steps_begun
        if self.before_step:
            self.before_step(self, index)
        recorded = self._records_next or index % self.run.options.every == 0
        step = WatchedStep(self, index, recorded)
        self.run.store.begin_step(self.name, index)
        self.latest, self.steps_begun, self._records_next = step, index + 1, False
        return step

    def steps_to_skip(self) -> int:
        is_due = self._records_next or self.before_step
        return 0 if is_due else -self.steps_begun % self.run.options.every

    def skip_again(self) -> bool:
        index = self.steps_begun
        if not (self.latest and self.latest.start_over(index)):
            return False
        self.steps_begun = index + 1
        self.run.store.begin_step(self.name, index)
        return True

    def record_next(self) -> None:
        self._records_next = True

    def end_open_step(self) -> None:
        """Ctrl-C can stop an engine just before it ends a step. What the step has is not lost."""
        step = self.latest
        if step and step.is_open:
            if step.recorded and step.is_empty:
                step.cancel()
            else:
                step.end()
