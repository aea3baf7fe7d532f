"""exploding: values that grow out of bounds, from step to step or from layer to layer."""

from __future__ import annotations

from ..._model import GRAD, Finding, StepFacts
from ..spelling import RELUS
from ..wording import arrows, number
from .context import Context, Roles, scale

RULE = "exploding"

#: Over steps: this many times its first size, where a first size under 1 counts as 1.
GROWTH = 1e3
#: Over layers: this many times the size of the inputs, counted in the same way.
AMPLIFICATION = 1e6


class Exploding:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._roles: Roles | None = None
        self._watched: list[str] = []
        #: Each tensor's first size, and the step at which it had it.
        self._first: dict[str, tuple[float, int]] = {}
        self._sick_step = -1

    def is_sick(self, facts: StepFacts) -> bool:
        return self._sick_step == facts.step

    def _names(self) -> list[str]:
        """Tensors whose size the weights set. A mask's -1e9 must not count."""
        roles = self._context.roles
        if roles is not self._roles:
            self._roles = roles
            learned = set(roles.learned)
            forward = [n for n, kind in roles.families.items() if n in learned or kind in RELUS]
            weights = [tensor.name for tensor in roles.parameters]
            gradients = [name + GRAD for name in (*weights, *roles.learned)]
            names = (*forward, *roles.losses, *weights, *gradients)
            self._watched = [name for name in names if name in roles.order]
        return self._watched

    def _size(self, facts: StepFacts, name: str) -> float:
        size = scale(facts.snapshots[name].summary)
        scaled = name.endswith(GRAD) or self._context.graph[name].op == "backward"
        return size / facts.loss_scale if facts.loss_scale and scaled else size

    def review(self, facts: StepFacts) -> list[Finding]:
        context, snapshots = self._context, facts.snapshots
        large = []
        for name in self._names():
            if name in snapshots:
                if name not in self._first:
                    self._first[name] = self._size(facts, name), facts.step
                summary = snapshots[name].summary
                if summary.max >= GROWTH or summary.min <= -GROWTH:
                    large.append(name)
        if not large:
            return []

        sizes = {name: self._size(facts, name) for name in large}
        given = [
            scale(snapshots[t.name].summary) for t in context.roles.inputs if t.name in snapshots
        ]
        grown = [n for n, size in sizes.items() if size >= GROWTH * max(1.0, self._first[n][0])]
        amplified = [n for n, size in sizes.items() if size >= AMPLIFICATION * max([1.0, *given])]
        amplified = [name for name in amplified if name in context.roles.families]
        amplified = [name for name in amplified if name not in context.roles.losses]
        if not (grown or amplified) or self._fits_large_targets(facts):
            return []
        self._sick_step = facts.step
        if RULE in context.casebook.first:
            return []
        if grown:
            name = grown[0]
            first, step = self._first[name]
            return [
                context.report(
                    RULE,
                    name,
                    facts.step,
                    f"The typical size of {context.describe(name)} grew from {number(first)} at "
                    f"step {step} to {number(sizes[name])}.",
                    "Lower the learning rate, or clip the gradients.",
                )
            ]
        name = amplified[0]
        layers = [n for n in context.roles.learned if n in snapshots]
        layers = [n for n in layers if context.roles.order[n] < context.roles.order[name]] + [name]
        growth = arrows([number(self._size(facts, layer)) for layer in layers], limit=7)
        return [
            context.report(
                RULE,
                name,
                facts.step,
                f"Values grow from layer to layer, to a typical size of {number(sizes[name])} in "
                f"{context.describe(name)}: {growth}.",
                "Use smaller initial weights, such as Kaiming's or Xavier's, or add normalisation.",
            )
        ]

    def _fits_large_targets(self, facts: StepFacts) -> bool:
        """A model that learns prices in the thousands grows too, while its large loss falls."""
        return any(
            self._first[name][0] >= GROWTH and self._size(facts, name) < self._first[name][0]
            for name in self._context.roles.losses
            if name in facts.snapshots
        )
