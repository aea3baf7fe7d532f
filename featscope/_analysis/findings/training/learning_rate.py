"""learning-rate and weight-decay: updates that are stuck, too small, too large or only shrink."""

from __future__ import annotations

from math import inf, isfinite
from statistics import median
from typing import Mapping, NamedTuple

from featscope._analysis.wording import number

from .reporter import PATIENCE, Reporter
from .updates import OptimizerLog

RULE = "learning-rate"

#: Updates that all had a rate of 0.
ZERO_UPDATES = 16
#: The least updates for any other verdict.
LEAST_UPDATES = 50
#: A rate under this share of its peak is nothing. It is just under the last stage of three
#: tenfold drops, which is a common schedule.
NOTHING = 0.0009
#: An update that changes the weights by less than this share, at a rate no higher, is too small.
TINY = 1e-5
#: An update that changes the weights by this share of their size overwrites them.
HUGE = 0.5
#: A rate may decay to nothing once the loss is under this share of the first.
CONVERGED = 0.05
#: A warm-up of at most this many steps may count epochs, if its updates are at least this large.
WARMUP_EPOCHS = 10
USEFUL = 1e-4
#: Weights have collapsed if each matrix falls under this share of its size within so many updates.
COLLAPSED = 0.1
COLLAPSE_UPDATES = 1000

_KEPT = 64


class Schedule(NamedTuple):
    """A learning rate scheduler at one moment."""

    name: str
    #: How often it has been stepped.
    position: int
    #: How many steps its warm-up takes, if it has one.
    warmup: int = 0
    #: Whether it lowers the rate because learning has stopped, and not at set times.
    follows_loss: bool = False


class LearningRate:
    """Follows one optimizer."""

    def __init__(self, reporter: Reporter, log: OptimizerLog) -> None:
        self._reporter = reporter
        self._log = log
        self.rate = 0.0
        #: Whether the weights start from their first, random values.
        self.from_scratch = False
        self._peak = 0.0
        self._was_negative = False
        self._first_step = reporter.step
        #: The updates in a row with next to no rate, and the step at which they began.
        self._low = 0
        self._low_step = 0
        self._first: Schedule | None = None
        self._schedule: Schedule | None = None
        self._ratios: list[float] = []
        self._losses: list[float] = []
        self._measured_at = 0
        self._first_sizes: Mapping[int, float] = {}
        #: The share of its first size that the least shrunken matrix still has.
        self._kept = 1.0
        self._collapsed_at = 0

    def see(self, rate: float) -> None:
        """At every update."""
        self.rate = rate
        if not isfinite(rate):
            self._note_non_finite()
        elif rate > self._peak:
            self._peak = rate
        self._was_negative |= rate < 0
        if rate >= NOTHING * self._peak:
            self._low = 0
        else:
            if not self._low:
                self._low_step = self._reporter.step
            self._low += 1

    def _note_non_finite(self) -> None:
        log, reported = self._log, self._reporter.reported
        reported.non_finite_rate = reported.non_finite_rate or (
            f"The cause is the learning rate of {log.name}{log.stepped.at}, which was "
            f"{'NaN' if self.rate != self.rate else 'infinite'} at step {self._reporter.step}. "
            "Check how it is set, and the arguments of any scheduler."
        )

    def measured(self, schedule: Schedule | None, ratio: float | None, loss: float | None) -> None:
        self._first, self._schedule = self._first or schedule, schedule
        self._measured_at = self._log.updates
        for kept, value in ((self._ratios, ratio), (self._losses, loss)):
            if value is not None:
                kept.append(value)
                del kept[_KEPT // 2 : -_KEPT // 2]
        if ratio is not None and HUGE <= ratio < inf and self._log.updates <= 3:
            reported = self._reporter.reported
            reported.large_rate = reported.large_rate or (
                f"the learning rate of {number(self.rate)}: one update of "
                f"{self._log.name}{self._log.stepped.at} changed the weights by {ratio:,.0%} of "
                "their size, where 0.1% is usual. Lower the learning rate a hundredfold."
            )

    def see_sizes(self, sizes: Mapping[int, float]) -> None:
        """Each matrix counts alone, because the unused rows of an embedding rightly decay."""
        first = self._first_sizes = self._first_sizes or sizes
        shares = [size / first[key] for key, size in sizes.items() if first.get(key)]
        self._kept = max(shares) if len(shares) == len(sizes) > 1 else 1.0
        if not self._collapsed_at and self._kept < COLLAPSED:
            self._collapsed_at = self._log.updates

    def review(self, *, is_only: bool, settled: bool) -> None:
        """`is_only` says that no other optimizer has made an update."""
        log = self._log
        if (not settled and log.updates < PATIENCE) or self._reporter.reported.non_finite_rate:
            return
        if not self._peak:
            # A fixed rate of 0 is one way to freeze the weights of one optimizer among several.
            if log.updates >= ZERO_UPDATES and (self._schedule or is_only):
                self._report(*(self._negative() if self._was_negative else self._zero()))
            return
        if log.updates < LEAST_UPDATES:
            return
        is_unexplained = is_only and not self._reporter.reported.first
        if lines := self._decayed(settled):
            self._report(*lines, step=self._low_step)
        elif settled and (lines := self._stuck_in_warmup()):
            self._report(*lines)
        elif is_unexplained and (lines := self._too_small() or self._too_large()):
            self._report(*lines, stops_learning=False)
        elif is_unexplained and (lines := self._collapsed()):
            self._reporter.report(
                "weight-decay", *lines, step=self._first_step, stops_learning=True
            )

    def _report(self, *lines: str, step: int | None = None, stops_learning: bool = True) -> None:
        step = self._first_step if step is None else step
        self._reporter.report(
            RULE, *lines, step=step, key=self._log.stepped, stops_learning=stops_learning
        )

    def _moves(self) -> int:
        return (
            self._schedule.position - self._first.position if self._schedule and self._first else 0
        )

    def _negative(self) -> list[str]:
        log = self._log
        return [
            f"The learning rate of {log.name}{log.stepped.at} was below 0, and never above it, in "
            f"{log.updates} updates. Such updates make the loss rise.",
            f"Give the optimizer{log.made.at} a learning rate above 0.",
        ]

    def _zero(self) -> list[str]:
        log, schedule = self._log, self._schedule
        evidence = (
            f"The learning rate was 0 in all {log.updates} updates of {log.name}{log.stepped.at}, "
            "so the weights did not change."
        )
        if schedule is None:
            return [
                evidence,
                f"Give the optimizer{log.made.at} a learning rate above 0. If there is a "
                "scheduler, pass the scheduler itself, and not its present rate.",
            ]
        if self._moves():
            return [evidence, f"Check the arguments of its {schedule.name} scheduler."]
        return [
            evidence,
            f"Its {schedule.name} scheduler starts at 0, and was never stepped.",
            "Call scheduler.step() after each optimizer.step().",
        ]

    def _stuck_in_warmup(self) -> list[str]:
        log, schedule, moves = self._log, self._schedule, self._moves()
        if not schedule or schedule.position > schedule.warmup / 10 or not schedule.warmup:
            return []
        if moves and (log.updates < schedule.warmup or moves > log.updates / 10):
            return []
        if schedule.warmup <= WARMUP_EPOCHS and median(self._ratios or [0]) >= USEFUL:
            return []
        how = f"stepped only {moves} times" if moves else "never stepped"
        return [
            f"The learning rate is still {number(self.rate)} after {log.updates} updates of "
            f"{log.name}{log.stepped.at}. Its {schedule.name} scheduler needs {schedule.warmup} "
            f"steps to warm up, and was {how}.",
            "Call scheduler.step() after each optimizer.step().",
        ]

    def _decayed(self, settled: bool) -> list[str]:
        log, schedule = self._log, self._schedule
        share = 1 / 3 if settled else 1 / 2
        if self._low < max(30, share * log.updates) or schedule is None or schedule.follows_loss:
            return []
        if self._loss_has_fallen(CONVERGED):
            return []
        return [
            f"The learning rate of {log.name}{log.stepped.at} has decayed from "
            f"{number(self._peak)} to {number(self.rate)}. The last {self._low} of {log.updates} "
            "updates had less than a thousandth of its peak, and hardly changed the weights.",
            f"Its {schedule.name} scheduler was stepped {self._moves()} times in the first "
            f"{self._measured_at} updates. If its settings count epochs, call scheduler.step() "
            "once for each epoch, and not for each batch. Otherwise make its decay longer.",
        ]

    def _loss_has_fallen(self, share: float) -> bool:
        losses = self._losses
        return bool(losses) and 0 <= median(losses[-8:]) < share * losses[0]

    def _collapsed(self) -> list[str]:
        """Only a pull towards 0 shrinks all layers so soon, and a model that learns resists it."""
        log, losses = self._log, self._losses
        is_collapsed = self._kept < COLLAPSED and self._collapsed_at <= COLLAPSE_UPDATES
        if not is_collapsed or len(losses) < 8:
            return []
        if min(losses) <= 0 or self._loss_has_fallen(0.5):
            return []
        return [
            f"The weights shrink towards 0. In {self._measured_at} updates of "
            f"{log.name}{log.stepped.at}, they fell to {number(self._kept)} of their first size "
            f"or less, and the loss is still about {number(median(losses[-8:]))}.",
            f"Lower the weight_decay of the optimizer{log.made.at}, or any other penalty on the "
            "weights. A usual weight_decay is 0.0001, or 0.01 for AdamW.",
        ]

    def _too_small(self) -> list[str]:
        if self._schedule or not (self.from_scratch and self._ratios):
            return []
        if self._peak > TINY or max(self._ratios) >= TINY:
            return []
        return [
            f"The learning rate of {number(self.rate)} is too small for a model that starts from "
            f"random weights. An update of {self._log.name}{self._log.stepped.at} changes them by "
            f"about {number(median(self._ratios))} of their size, where 0.001 is usual.",
            "Raise the learning rate a hundredfold or more.",
        ]

    def _too_large(self) -> list[str]:
        ratios, losses = self._ratios, self._losses
        if len(losses) < 16 or max(ratios[:3], default=0) < HUGE or losses[0] <= 0:
            return []
        late = median(losses[-8:])
        if late < 0.9 * losses[0] or max(losses) < 3 * losses[0]:
            return []
        return [
            f"The learning rate of {number(self._peak)} is too large. One update of "
            f"{self._log.name}{self._log.stepped.at} changed the weights by "
            f"{max(ratios[:3]):.0%} of their size, where 0.1% is usual. The loss went from "
            f"{number(losses[0])} up to {number(max(losses))}, and is now about {number(late)}.",
            "Lower the learning rate a hundredfold.",
        ]
