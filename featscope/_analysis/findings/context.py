"""One stream, as the rules that review its steps see it."""

from __future__ import annotations

from math import hypot
from typing import Hashable, Iterable

from featscope._analysis.lineage import ancestors
from featscope._analysis.sizes import Lineage
from featscope._analysis.wording import given, made_at, named
from featscope._core import (
    Finding,
    Graph,
    StepFacts,
    Summary,
    Tensor,
    printable,
)

from .reported import Reported
from .roles import Roles


def scale(summary: Summary) -> float:
    """The root mean square of the finite values."""
    return hypot(summary.mean, summary.std)


class Context:
    def __init__(self, graph: Graph, prefix: str, reported: Reported) -> None:
        self.graph = graph
        self.prefix = prefix
        self.reported = reported
        self._roles = Roles(graph)

    @property
    def roles(self) -> Roles:
        if self._roles.revision != self.graph.revision:
            self._roles = Roles(self.graph)
        return self._roles

    def is_uncalibrated(self, facts: StepFacts) -> bool:
        """Whether batch norms may still hold their first statistics, which normalise nothing."""
        return not facts.trained and self.roles.has_batch_norm

    @property
    def evaluates_training(self) -> bool:
        """Whether this stream only evaluates, after another has trained and was reviewed."""
        training = self.reported.training_streams
        return bool(training) and self.prefix not in training

    def label(self, name: str) -> str:
        return named(self.prefix + name)

    def describe(self, name: str) -> str:
        """As "conv2d_0 (conv2d at train.py:41)"."""
        tensor = self.graph[name]
        if tensor.kind in ("input", "parameter", "gradient"):
            return given(tensor.kind, self.label(name))
        if tensor.op.kind == "backward":
            return f"the {self.label(name)}"
        return f"{self.label(name)} ({made_at(tensor)})"

    def lineage(self, facts: StepFacts) -> Lineage:
        shapes = {name: snapshot.summary.shape for name, snapshot in facts.snapshots.items()}
        return Lineage(self.graph, shapes, self.prefix)

    def in_order(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=self.roles.order.__getitem__)

    def is_reported(self, rule: str, name: str) -> bool:
        return not self.reported.causes.isdisjoint(self._keys(rule, self.graph[name]))

    def follows_report(self, rule: str, name: str) -> bool:
        """Whether this rule has reported the tensor, or one that it depends on."""
        if rule not in self.reported.first:
            return False
        earlier = (tensor.name for tensor in ancestors(self.graph, name))
        return self.is_reported(rule, name) or any(self.is_reported(rule, n) for n in earlier)

    def see_first(self, *rules: str) -> list[str]:
        """A pointer to each of these rules' findings, as the likely cause of a new one."""
        earlier = filter(None, map(self.reported.first.get, rules))
        return [f"See first the {found.rule} finding at step {found.step}." for found in earlier]

    def advice(self, usual: str, step: int) -> str:
        """For a symptom that shows at this step, which a large learning rate may have caused."""
        rate = self.reported.large_rate
        return f"The cause is {rate}" if rate and (step or self.prefix) else usual

    def mark(self, rule: str, name: str) -> None:
        self.reported.causes.update(self._keys(rule, self.graph[name]))

    def report(self, rule: str, name: str, step: int, *lines: str | None) -> Finding:
        text = " ".join(filter(None, lines))
        finding = Finding(rule, self.prefix + name if name else "", step, printable(text))
        if name:
            self.mark(rule, name)
        self.reported.first.setdefault(rule, finding)
        return finding

    def _keys(self, rule: str, tensor: Tensor) -> list[Hashable]:
        """One finds the tensor in another stream of its model, and one in another call."""
        # A name alone would confuse two models, which may each have a layer called "0".
        by_name = rule, tensor.name, tensor.op.name, tensor.path
        return [by_name, (rule, self.roles.place(tensor.name))]
