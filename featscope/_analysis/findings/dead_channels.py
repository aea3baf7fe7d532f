"""dead-channels: most channels of a ReLU give zero for every sample."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from featscope._analysis.lineage import activation_input, maker, real_users, users
from featscope._analysis.wording import listed, number
from featscope._core import (
    Finding,
    StepFacts,
    Summary,
    Tapped,
    Tensor,
    Trait,
    kinds_with,
)
from featscope._summary import histogram_edges

from .context import Context

RULE = "dead-channels"

#: The dead share that is an alarm by itself. In an untrained network up to half can be silent.
MOST = 0.75
#: Smaller shares that are enough where as many values lie far below zero, and how many times far.
FAR_SHARES = {0.5: 1, 0.25: 4}
#: Far below zero is below minus this, and below minus the layer's largest value.
FAR = 3.0
#: A wide layer is selective: one photograph leaves up to 80% of a trained ResNet's last one silent.
WIDE = 256
MOST_IF_WIDE = 0.95
FURTHER_IF_WIDE = 3.0
#: Training pushes units that it has no use for well below zero, while the rest learn.
FURTHER_IF_LATE = 2.0
LEAST_CHANNELS = 4
#: The values that each channel must have had, over one step or several.
LEAST_VALUES = 16
FAR_VALUES = 2

_ADVICE = "Check the bias and the initial weights, lower the learning rate, or use a leaky ReLU."
_ALL_ZERO = "The weights before it seem to start at 0, and so stay there. Start them at random."
#: A layer with fewer zeros than this is healthy.
_QUIET = 0.5
#: Training on after one of these findings kills channels, which is then no news.
_KILLERS = (
    "input-range",
    "eval-input",
    "saturated",
    "uncleared-gradients",
    "unshuffled-data",
    "vanishing-gradient",
)
_FIRST_LOOK = 1 << 14
_LARGEST_LOOK = 1 << 22
_LONGEST_REST = 256
#: The ops between a layer's weights and its ReLU that leave the channels where they are.
_BETWEEN = kinds_with(Trait.NORM) | frozenset(
    {"add", "cast", "dropout", "pool", "relu", "relu6", "scale", "squeeze", "subtract"}
)


@dataclass
class _Activity:
    """What is known of one tensor since its channels last looked healthy."""

    axis: int | None
    #: A healthy tensor is left alone until this step, unless it falls much quieter.
    next_step: int = 0
    rest: int = 1
    quietness: float = 0.0
    alive: np.ndarray | None = None
    first_step: int = 0
    last_look: tuple[float, float] | None = None
    values: int = 0
    #: Whether a fault that kills channels had been reported before these fell silent.
    is_explained: bool = False


def may_be_silent(summary: Summary) -> bool:
    """Whether it looks like a ReLU's output, or like values that one would mostly cut off."""
    return (summary.min == 0 and summary.zeros > 0) or summary.mean < -0.5 * summary.std


class DeadChannels:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._activities: dict[str, _Activity] = {}
        self._suspects: set[str] = set()
        self._seen: set[str] = set()
        self._step = -1

    def see(self, facts: StepFacts, tensor: Tensor, summary: Summary, tapped: Tapped) -> None:
        activity = self._activities.get(tensor.name)
        if activity is None:
            activity = self._activities[tensor.name] = _Activity(
                self._channel_axis(tensor, summary)
            )
        if activity.axis is None or len(summary.shape) < 2:
            return
        if summary.min == 0:
            quietness = summary.zeros / summary.size
            if quietness < _QUIET:
                return
        else:
            quietness = min(-summary.mean / (4 * summary.std or 1e-30), 1.0)
        is_silent = summary.max <= 0
        if (
            facts.step < activity.next_step
            and quietness < activity.quietness + 0.1
            and not is_silent
        ):
            return
        if self._step != facts.step:
            self._step, self._seen = facts.step, set()
        self._look(facts, tensor.name, activity, summary, tapped)
        activity.quietness = quietness

    def _look(
        self, facts: StepFacts, name: str, activity: _Activity, summary: Summary, tapped: Tapped
    ) -> None:
        assert activity.axis is not None
        shape = summary.shape
        axis, channels = activity.axis % len(shape), shape[activity.axis]
        # Channels that were alive at an earlier look say nothing for a layer that has since died.
        has_died = summary.max <= 0 and activity.alive is not None and activity.alive.any()
        if activity.alive is None or len(activity.alive) != channels or has_died:
            activity.alive, activity.values, activity.first_step = (
                np.zeros(channels, bool),
                0,
                facts.step,
            )
            activity.last_look = None
            activity.is_explained = any(rule in self._context.reported.first for rule in _KILLERS)
        others = tuple(other for other in range(len(shape)) if other != axis)
        per_row = summary.size // shape[0]
        rows = min(shape[0], max(_LARGEST_LOOK // per_row, 1))
        if tapped.summary is not None:  # On an accelerator, only the kept samples are at hand.
            rows = 0 if tapped.data is None else min(rows, tapped.data.shape[0])
        # One sample usually shows that a layer is healthy.
        first = min(rows, max(_FIRST_LOOK // per_row, 1))
        for start, stop in ((0, first), (first, rows)):
            if start < stop and tapped.data is not None:
                activity.alive |= tapped.data[start:stop].max(axis=others) > 0
                if 1 - activity.alive.mean() < min(FAR_SHARES):
                    self._rest(activity, facts.step)
                    self._suspects.discard(name)
                    return
        # The same batch again, or a blank one, is no more evidence.
        if activity.last_look != (summary.mean, summary.std) or summary.max <= 0:
            activity.values += rows * per_row // channels
        activity.last_look = summary.mean, summary.std
        self._suspects.add(name)
        self._seen.add(name)

    @staticmethod
    def _rest(activity: _Activity, step: int) -> None:
        activity.alive = None
        activity.next_step = step + activity.rest
        activity.rest = min(activity.rest * 4, _LONGEST_REST)

    def _channel_axis(self, tensor: Tensor, summary: Summary) -> int | None:
        """The axis of the nearest weights before this tensor, if it may be or feed a ReLU."""
        graph = self._context.graph
        if tensor.kind not in ("activation", "functional") or "float" not in summary.dtype:
            return None
        for _ in range(8):
            tensor = maker(graph, tensor)
            kind = tensor.op.kind
            if kind in ("conv", "conv_transpose"):
                return -1 if tensor.op.attrs.get("channels_last") else 1
            if kind in kinds_with(Trait.LEARNED):
                return -1
            if kind not in _BETWEEN or not tensor.inputs or tensor.inputs[0] not in graph:
                return None
            tensor = graph[tensor.inputs[0]]
        return None

    def review(self, facts: StepFacts) -> list[Finding]:
        if not self._suspects:
            return []
        context = self._context
        found = []
        blank = self._is_blank(facts)
        for name in context.in_order(self._suspects):
            activity = self._activities[name]
            if self._step != facts.step or name not in self._seen:
                if name in facts.snapshots:  # it was too lively to be looked at
                    activity.alive = None
                    self._suspects.discard(name)
                continue
            relu = self._relu_of(facts, name)
            if blank:
                activity.alive = None
            elif relu is None or context.follows_report(RULE, relu):
                if relu or users(context.graph, name):
                    activity.axis = None
            elif (is_dead := self._is_dead(facts, name, activity)) is None:
                continue
            elif is_dead:
                if activity.is_explained:
                    context.reported.blocked = True
                else:
                    found.append(self._report(facts, name, relu, activity))
                activity.axis = None
            else:
                self._rest(activity, facts.step)
            self._suspects.discard(name)
        return found

    def _is_blank(self, facts: StepFacts) -> bool:
        """A constant input, as in a dry run, leaves each channel with a single value."""
        given = (facts.snapshots.get(tensor.name) for tensor in self._context.roles.inputs)
        spreads = [snapshot.summary.std for snapshot in given if snapshot]
        return bool(spreads) and not any(spreads)

    def _relu_of(self, facts: StepFacts, name: str) -> str | None:
        """The ReLU that this tensor is, or that it stands in for because that is not recorded."""
        graph = self._context.graph
        if maker(graph, graph[name]).op.last_kind in kinds_with(Trait.RELU):
            return name
        next_ops = real_users(graph, name)
        if next_ops and all(op.op.has(Trait.RELU) for op in next_ops):
            return None if next_ops[0].name in facts.snapshots else next_ops[0].name
        return None

    def _before_relu(self, facts: StepFacts, name: str) -> Summary | None:
        graph = self._context.graph
        made = maker(graph, graph[name])
        source = activation_input(made) if made.op.last_kind in kinds_with(Trait.RELU) else name
        return facts.snapshots[source].summary if source and source in facts.snapshots else None

    def _is_far(self, facts: StepFacts, name: str, dead: int, activity: _Activity) -> bool:
        """Whether values before the ReLU lie lower than chance would put them."""
        before = self._before_relu(facts, name)
        if before is None or activity.alive is None:
            return False
        channels = len(activity.alive)
        further = FURTHER_IF_LATE if activity.first_step else 1
        far = -max(FAR, before.max) * (FURTHER_IF_WIDE if channels >= WIDE else further)
        tops = histogram_edges(before)[1:]
        return before.max <= far or any(
            dead >= share * channels
            and before.counts[tops <= far * times].sum() >= 0.9 * share * before.size
            for share, times in FAR_SHARES.items()
        )

    def _is_dead(self, facts: StepFacts, name: str, activity: _Activity) -> bool | None:
        """None while there have been too few values to tell."""
        assert activity.alive is not None
        channels = len(activity.alive)
        dead = channels - int(activity.alive.sum())
        # Training has judged these channels. Cleaner or fewer inputs rightly wake fewer of them.
        if self._context.evaluates_training and dead < channels:
            return False
        # In a narrow layer a few silent channels are chance, above all behind a new batch norm.
        least = min(channels, 8) if self._context.is_uncalibrated(facts) else 0
        judged = activity.values >= FAR_VALUES and dead >= max(least, 2)
        if judged and self._is_far(facts, name, dead, activity):
            return True
        # With few channels, chance alone silences most of them.
        beyond_chance = dead == channels or dead >= channels / 2 + 1.5 * channels**0.5
        most = dead >= (MOST_IF_WIDE if channels >= WIDE else MOST) * channels
        if channels < LEAST_CHANNELS or not (most and beyond_chance):
            return False
        return True if activity.values >= LEAST_VALUES else None

    def _report(self, facts: StepFacts, name: str, relu: str, activity: _Activity) -> Finding:
        assert activity.alive is not None
        context = self._context
        dead = np.flatnonzero(~activity.alive)
        if not activity.alive.any():
            context.reported.blocked = True
        steps = (
            ""
            if activity.first_step == facts.step
            else f" of steps {activity.first_step} to {facts.step}"
        )
        before = self._before_relu(facts, name)
        finding = context.report(
            RULE,
            name,
            activity.first_step,
            f"{len(dead)} of {len(activity.alive)} channels of {context.describe(relu)} are zero "
            f"for every sample{steps}: {listed(map(str, dead), 10)}. They pass no gradient back.",
            before
            and f"Before the ReLU, values run from {number(before.min)} to {number(before.max)}.",
            _ALL_ZERO
            if before and before.min == before.max == 0
            else context.advice(_ADVICE, activity.first_step),
            *context.see_first("exploding"),
        )
        context.mark(RULE, relu)
        return finding
