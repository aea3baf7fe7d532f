"""vanishing-gradient: the gradient fades away before it reaches the first layers."""

from __future__ import annotations

from ..._model import GRAD, Finding, StepFacts
from ..lineage import descendants, maker
from ..wording import arrows, number
from .context import Context, Roles, scale

RULE = "vanishing-gradient"

#: The first layer's gradient norm, as a share of the last one's.
RATIO = 1e-5


class VanishingGradient:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._roles: Roles | None = None
        self._ladders: tuple[list[str], list[str]] = ([], [])

    def _ladder(self, facts: StepFacts) -> list[str]:
        """The layers' outputs, or else their weights, whose gradients are recorded: first to last.

        Biases are left out: before a batch norm, a bias rightly has no gradient.
        """
        context = self._context
        if context.roles is not self._roles:
            self._roles = roles = context.roles
            graph = context.graph
            weights = {
                source: None
                for name in roles.learned
                for source in maker(graph, graph[name]).inputs
                if source in graph and graph[source].kind == "parameter"
                if len(graph[source].shape or ()) > 1
            }
            self._ladders = (
                [name for name in roles.learned if name + GRAD in graph],
                [name for name in weights if name + GRAD in graph],
            )
        for ladder in self._ladders:
            recorded = [name for name in ladder if name + GRAD in facts.snapshots]
            if len(recorded) > 1:
                return recorded
        return []

    def review(self, facts: StepFacts) -> list[Finding]:
        context = self._context
        if context.casebook.blocked or "input-range" in context.casebook.first:
            return []
        ladder = self._ladder(facts)
        if not ladder or not _norm(facts, ladder[0]) < RATIO * _norm(facts, ladder[-1]):
            return []
        first = ladder[0]
        later = {tensor.name for tensor in descendants(context.graph, first)}
        if context.graph[first].kind != "parameter":
            ladder = [name for name in ladder if name == first or name in later]
        norms = [_norm(facts, name) for name in ladder]
        faded = [norm for norm in norms if norm < RATIO * norms[-1]]
        # Nothing but zeros means a gate or a layer that starts at zero, and opens as it learns.
        # Large values make up for a small gradient, as before a normalisation.
        size = scale(facts.snapshots[first].summary) if first in facts.snapshots else 1.0
        if not any(faded) or norms[0] * max(size, 1.0) >= RATIO * norms[-1]:
            return []
        context.casebook.blocked = True
        factor = facts.loss_scale or 1.0
        fading = arrows([number(norm / factor) for norm in reversed(norms)], limit=7)
        return [
            context.report(
                RULE,
                first + GRAD,
                facts.step,
                f"The gradient's norm fades on its way back from {context.label(ladder[-1])} to "
                f"{context.describe(first)}: {fading}. The first layers can hardly learn.",
                "Use ReLU in place of sigmoid or tanh, Kaiming's or Xavier's initial weights, "
                "normalisation or residual connections.",
            )
        ]


def _norm(facts: StepFacts, name: str) -> float:
    summary = facts.snapshots[name + GRAD].summary
    return scale(summary) * summary.size**0.5
