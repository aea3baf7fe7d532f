"""What the rules share: the findings so far, and each tensor's part in the model."""

from __future__ import annotations

from functools import cached_property
from math import hypot
from typing import Hashable, Iterable

from ..._model import Finding, Graph, StepFacts, Summary, Tensor, printable
from ..lineage import Lineage, ancestors, maker, users
from ..spelling import LEARNED, MOVES, family, is_layer, last_op
from ..wording import given, made_at, named


class Casebook:
    """The causes reported in one recording, so that no stream reports one of them again."""

    def __init__(self) -> None:
        self.reported: set[Hashable] = set()
        #: The first finding of each rule.
        self.first: dict[str, Finding] = {}
        #: The streams that are training on NaN, which spoils the parameters for all the others.
        self.poisoned: set[str] = set()
        #: Whether a reported cause already explains why gradients or updates do not arrive.
        self.blocked = False


def scale(summary: Summary) -> float:
    """The root mean square of the finite values."""
    return hypot(summary.mean, summary.std)


class Roles:
    """What the rules need to know of one revision of a graph, worked out when first asked."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.revision = graph.revision

    @cached_property
    def order(self) -> dict[str, int]:
        return {tensor.name: index for index, tensor in enumerate(self._graph)}

    @cached_property
    def families(self) -> dict[str, str]:
        """For each computed forward tensor, the family of the op that really made it."""
        return {
            tensor.name: family(maker(self._graph, tensor).op)
            for tensor in self._graph
            if tensor.kind in ("activation", "functional")
        }

    @cached_property
    def last_ops(self) -> dict[str, str]:
        """As `families`, but an op with an activation built in counts as that activation."""
        return {name: last_op(maker(self._graph, self._graph[name])) for name in self.families}

    @cached_property
    def learned(self) -> list[str]:
        """The outputs of convolutions, linear layers, embeddings and their like."""
        return [
            name
            for name, kind in self.families.items()
            if kind == "embedding"
            or (kind in LEARNED and self.has_weights(maker(self._graph, self._graph[name])))
        ]

    @cached_property
    def inputs(self) -> list[Tensor]:
        """Those that hold measurements, rather than ids or labels."""
        inputs = [tensor for tensor in self._graph if tensor.kind == "input"]
        return [tensor for tensor in inputs if "float" in tensor.dtype or tensor.dtype == "uint8"]

    @cached_property
    def parameters(self) -> list[Tensor]:
        """Those that training is meant to change."""
        return [t for t in self._graph if t.kind == "parameter" and t.attrs.get("trainable", True)]

    @cached_property
    def losses(self) -> list[str]:
        """The scalars that nothing else is computed from."""
        return [
            name
            for name in self.families
            if self._graph[name].shape in ((), (1,)) and "float" in self._graph[name].dtype
            if not users(self._graph, name)
        ]

    @cached_property
    def squashed(self) -> list[tuple[str, str]]:
        return [item for item in self.last_ops.items() if item[1] in ("sigmoid", "tanh")]

    @cached_property
    def has_batch_norm(self) -> bool:
        return "batch_norm" in self.families.values()

    def has_weights(self, tensor: Tensor) -> bool:
        """Whether the op takes a parameter, perhaps cast or transposed on the way."""
        if is_layer(tensor.op) and family(tensor.op) in LEARNED:
            return True
        waiting = list(tensor.inputs)
        for name in waiting:
            source = self._graph.get(name)
            if source and source.kind == "parameter":
                return True
            if source and family(source.op) in MOVES:
                waiting += [earlier for earlier in source.inputs if earlier not in waiting]
        return False


class Context:
    """One stream, as every rule sees it."""

    def __init__(self, graph: Graph, prefix: str, casebook: Casebook) -> None:
        self.graph = graph
        self.prefix = prefix
        self.casebook = casebook
        self._roles = Roles(graph)

    @property
    def roles(self) -> Roles:
        if self._roles.revision != self.graph.revision:
            self._roles = Roles(self.graph)
        return self._roles

    def is_uncalibrated(self, facts: StepFacts) -> bool:
        """Whether batch norms may still hold their first statistics, which normalise nothing."""
        return not facts.trained and self.roles.has_batch_norm

    def label(self, name: str) -> str:
        return named(self.prefix + name)

    def describe(self, name: str) -> str:
        """As "conv2d_0 (conv2d at train.py:41)"."""
        tensor = self.graph[name]
        if tensor.kind in ("input", "parameter", "gradient"):
            return given(tensor.kind, self.label(name))
        if tensor.op == "backward":
            return f"the {self.label(name)}"
        return f"{self.label(name)} ({made_at(tensor)})"

    def lineage(self, facts: StepFacts) -> Lineage:
        shapes = {name: snapshot.summary.shape for name, snapshot in facts.snapshots.items()}
        return Lineage(self.graph, shapes, self.prefix)

    def in_order(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=self.roles.order.__getitem__)

    def is_reported(self, rule: str, name: str) -> bool:
        return self._key(rule, self.graph[name]) in self.casebook.reported

    def follows_report(self, rule: str, name: str) -> bool:
        """Whether this rule has reported the tensor, or one that it depends on."""
        if rule not in self.casebook.first:
            return False
        earlier = (tensor.name for tensor in ancestors(self.graph, name))
        return self.is_reported(rule, name) or any(self.is_reported(rule, n) for n in earlier)

    def see_first(self, *rules: str) -> list[str]:
        """A pointer to each of these rules' findings, as the likely cause of a new one."""
        earlier = filter(None, map(self.casebook.first.get, rules))
        return [f"See first the {found.rule} finding at step {found.step}." for found in earlier]

    def mark(self, rule: str, name: str) -> None:
        self.casebook.reported.add(self._key(rule, self.graph[name]))

    def report(self, rule: str, name: str, step: int, *lines: str | None) -> Finding:
        text = " ".join(filter(None, lines))
        finding = Finding(rule, self.prefix + name if name else "", step, printable(text))
        if name:
            self.mark(rule, name)
        self.casebook.first.setdefault(rule, finding)
        return finding

    @staticmethod
    def _key(rule: str, tensor: Tensor) -> Hashable:
        # A name alone would confuse two models, which may each have a layer called "0".
        return rule, tensor.name, tensor.op, tensor.path
