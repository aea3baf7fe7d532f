"""saturated: a sigmoid or tanh inside a model is pinned at its limits."""

from __future__ import annotations

from ..._model import Finding, StepFacts, Summary
from ..._summary import histogram_edges
from ..lineage import descendants, maker
from ..wording import number
from .context import Context, scale

RULE = "saturated"

SHARE = 0.8
#: How near to a limit counts as at it, as a share of the range.
MARGIN = 0.02
LEAST_VALUES = 32

_LIMITS = {"sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0)}


class Saturated:
    def __init__(self, context: Context) -> None:
        self._context = context
        #: For each tensor that is saturated now: since which step, its latest, and how many values.
        self._streaks: dict[str, tuple[int, int, int]] = {}
        self._settled: set[str] = set()

    def review(self, facts: StepFacts) -> list[Finding]:
        context = self._context
        if "input-range" in context.casebook.first:
            return []
        found = []
        for name, kind in context.roles.squashed:
            snapshot = facts.snapshots.get(name)
            if snapshot is None or name in self._settled:
                continue
            share = _pinned_share(snapshot.summary, *_LIMITS[kind])
            if share < SHARE:
                self._streaks.pop(name, None)
                continue
            first, latest, values = self._streaks.get(name, (facts.step, -1, 0))
            values += snapshot.summary.size if latest != facts.step else 0
            self._streaks[name] = first, facts.step, values
            if values < LEAST_VALUES:
                continue
            self._settled.add(name)
            # A model's last sigmoid is a probability, and a confident one is healthy.
            learned = set(context.roles.learned)
            is_hidden = any(later.name in learned for later in descendants(context.graph, name))
            if is_hidden and not context.follows_report(RULE, name):
                found.append(self._report(facts, name, kind, share, first))
        return found

    def _report(self, facts: StepFacts, name: str, kind: str, share: float, step: int) -> Finding:
        context = self._context
        context.casebook.blocked = True
        low, high = _LIMITS[kind]
        source = facts.snapshots.get(maker(context.graph, context.graph[name]).inputs[0])
        return context.report(
            RULE,
            name,
            step,
            f"{share:.0%} of the values of {context.describe(name)} are at {low:g} or {high:g}, "
            "where it passes almost no gradient back.",
            source
            and f"Its input is typically {number(scale(source.summary))} in size, not about 1.",
            "Use smaller initial weights, or normalise before it.",
        )


def _pinned_share(summary: Summary, low: float, high: float) -> float:
    half = (high - low) / 2
    margin = MARGIN * (high - low)
    spread = (summary.mean - low - half) ** 2 + summary.std**2
    if not spread >= SHARE * (half - margin) ** 2:
        return 0.0  # too many values lie near the middle, and the histogram need not be read
    if summary.min >= high - margin or summary.max <= low + margin:
        return 1.0
    edges = histogram_edges(summary)
    pinned = (edges[1:] <= low + margin) | (edges[:-1] >= high - margin)
    return float(summary.counts[pinned].sum() / summary.size)
