"""dead-channels: most channels of a ReLU give zero for every sample."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..._model import Finding, StepFacts, Summary, Tapped, Tensor
from ..._summary import histogram_edges
from ..lineage import activation_input, maker, real_users, users
from ..spelling import LEARNED, NORMS, RELUS, channels_last, families, family, last_op
from ..wording import listed, number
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

#: A layer with fewer zeros than this is healthy.
_QUIET = 0.5
#: Training on after one of these findings kills channels, which is then no news.
_KILLERS = ("input-range", "saturated", "vanishing-gradient")
_FIRST_LOOK = 1 << 14
_LARGEST_LOOK = 1 << 22
_LONGEST_REST = 256
#: The ops between a layer's weights and its ReLU that leave the channels where they are.
_BETWEEN = NORMS | families("add cast dropout pool relu relu6 scale squeeze subtract")


@dataclass
class _Probe:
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


class DeadChannels:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._probes: dict[str, _Probe] = {}
        self._suspects: set[str] = set()
        self._seen: set[str] = set()
        self._step = -1

    def see(self, facts: StepFacts, tensor: Tensor, summary: Summary, tapped: Tapped) -> None:
        probe = self._probes.get(tensor.name)
        if probe is None:
            probe = self._probes[tensor.name] = _Probe(self._channel_axis(tensor, summary))
        if probe.axis is None or len(summary.shape) < 2:
            return
        if summary.min == 0:
            quietness = summary.zeros / summary.size
            if quietness < _QUIET:
                return
        else:
            quietness = min(-summary.mean / (4 * summary.std or 1e-30), 1.0)
        if facts.step < probe.next_step and quietness < probe.quietness + 0.1:
            return
        if self._step != facts.step:
            self._step, self._seen = facts.step, set()
        self._look(facts, tensor.name, probe, summary, tapped)
        probe.quietness = quietness

    def _look(
        self, facts: StepFacts, name: str, probe: _Probe, summary: Summary, tapped: Tapped
    ) -> None:
        assert probe.axis is not None
        shape = summary.shape
        axis, channels = probe.axis % len(shape), shape[probe.axis]
        if probe.alive is None or len(probe.alive) != channels:
            probe.alive, probe.values, probe.first_step = np.zeros(channels, bool), 0, facts.step
            probe.last_look = None
        others = tuple(other for other in range(len(shape)) if other != axis)
        per_row = summary.size // shape[0]
        rows = min(shape[0], max(_LARGEST_LOOK // per_row, 1))
        # One sample usually shows that a layer is healthy.
        first = min(rows, max(_FIRST_LOOK // per_row, 1))
        for start, stop in ((0, first), (first, rows)):
            if start < stop and tapped.data is not None:
                probe.alive |= tapped.data[start:stop].max(axis=others) > 0
                if 1 - probe.alive.mean() < min(FAR_SHARES):
                    self._rest(probe, facts.step)
                    self._suspects.discard(name)
                    return
        # The same batch again, or a blank one, is no more evidence.
        if probe.last_look != (summary.mean, summary.std) or summary.max <= 0:
            probe.values += rows * per_row // channels
        probe.last_look = summary.mean, summary.std
        self._suspects.add(name)
        self._seen.add(name)

    @staticmethod
    def _rest(probe: _Probe, step: int) -> None:
        probe.alive = None
        probe.next_step = step + probe.rest
        probe.rest = min(probe.rest * 4, _LONGEST_REST)

    def _channel_axis(self, tensor: Tensor, summary: Summary) -> int | None:
        """The axis of the nearest weights before this tensor, if it may be or feed a ReLU."""
        graph = self._context.graph
        if tensor.kind not in ("activation", "functional") or "float" not in summary.dtype:
            return None
        for _ in range(8):
            tensor = maker(graph, tensor)
            kind = family(tensor.op)
            if kind in ("conv", "conv_transpose"):
                return -1 if channels_last(tensor.attrs) else 1
            if kind in LEARNED:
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
            probe = self._probes[name]
            if self._step != facts.step or name not in self._seen:
                if name in facts.snapshots:  # it was too lively to be looked at
                    probe.alive = None
                    self._suspects.discard(name)
                continue
            relu = self._relu_of(facts, name)
            if blank:
                probe.alive = None
            elif relu is None or context.follows_report(RULE, relu):
                if relu or users(context.graph, name):
                    probe.axis = None
            elif (is_dead := self._is_dead(facts, name, probe)) is None:
                continue
            elif is_dead:
                causes = (context.casebook.first.get(rule) for rule in _KILLERS)
                if any(cause and cause.step < probe.first_step for cause in causes):
                    context.casebook.blocked = True
                else:
                    found.append(self._report(facts, name, relu, probe))
                probe.axis = None
            else:
                self._rest(probe, facts.step)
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
        if last_op(maker(graph, graph[name])) in RELUS:
            return name
        next_ops = real_users(graph, name)
        if next_ops and all(family(op.op) in RELUS for op in next_ops):
            return None if next_ops[0].name in facts.snapshots else next_ops[0].name
        return None

    def _before_relu(self, facts: StepFacts, name: str) -> Summary | None:
        graph = self._context.graph
        made = maker(graph, graph[name])
        source = activation_input(made) if last_op(made) in RELUS else name
        return facts.snapshots[source].summary if source and source in facts.snapshots else None

    def _is_far(self, facts: StepFacts, name: str, dead: int, probe: _Probe) -> bool:
        """Whether values before the ReLU lie lower than chance would put them."""
        before = self._before_relu(facts, name)
        if before is None or probe.alive is None:
            return False
        channels = len(probe.alive)
        further = FURTHER_IF_LATE if probe.first_step else 1
        far = -max(FAR, before.max) * (FURTHER_IF_WIDE if channels >= WIDE else further)
        tops = histogram_edges(before)[1:]
        return before.max <= far or any(
            dead >= share * channels
            and before.counts[tops <= far * times].sum() >= 0.9 * share * before.size
            for share, times in FAR_SHARES.items()
        )

    def _is_dead(self, facts: StepFacts, name: str, probe: _Probe) -> bool | None:
        """None while there have been too few values to tell."""
        assert probe.alive is not None
        channels = len(probe.alive)
        dead = channels - int(probe.alive.sum())
        judged = probe.values >= FAR_VALUES and channels > 1
        if judged and self._is_far(facts, name, dead, probe):
            return True
        # With few channels, chance alone silences most of them.
        beyond_chance = dead == channels or dead >= channels / 2 + 1.5 * channels**0.5
        most = dead >= (MOST_IF_WIDE if channels >= WIDE else MOST) * channels
        if channels < LEAST_CHANNELS or not (most and beyond_chance):
            return False
        return True if probe.values >= LEAST_VALUES else None

    def _report(self, facts: StepFacts, name: str, relu: str, probe: _Probe) -> Finding:
        assert probe.alive is not None
        context = self._context
        dead = np.flatnonzero(~probe.alive)
        if not probe.alive.any():
            context.casebook.blocked = True
        steps = (
            ""
            if probe.first_step == facts.step
            else f" of steps {probe.first_step} to {facts.step}"
        )
        before = self._before_relu(facts, name)
        finding = context.report(
            RULE,
            name,
            probe.first_step,
            f"{len(dead)} of {len(probe.alive)} channels of {context.describe(relu)} are zero for "
            f"every sample{steps}: {listed(map(str, dead), 10)}. They pass no gradient back.",
            before
            and f"Before the ReLU, values run from {number(before.min)} to {number(before.max)}.",
            "Check the bias and the initial weights, lower the learning rate, or use a leaky ReLU.",
            *context.see_first("exploding"),
        )
        context.mark(RULE, relu)
        return finding
