"""Every pair's gap at one step."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Sequence

import numpy as np

from ..._model import Failure, Piece, SnapshotData, Summary, Tensor
from .measuring import Gap, of_summaries, of_values
from .settings import changed_settings
from .side import Side
from .tolerance import UNKNOWN_DEPTH, Allowance, Limits, allow, coarsest


@dataclass(frozen=True, eq=False)
class Match:
    """Two tensors that stand for each other, at one step."""

    a: Tensor
    b: Tensor
    summaries: tuple[Summary, Summary]
    gap: Gap
    #: The nearest matches that feed it.
    sources: tuple[Match, ...]
    #: In a loop, the pass that `gap` is of: the first that differs, or else the last.
    iteration: int | None = None

    @property
    def differs(self) -> bool:
        return self.gap.fault is not None

    @property
    def kind(self) -> str:
        return self.b.kind if self.a.kind == "activation" and not self.a.op else self.a.kind

    @property
    def piece(self) -> Piece:
        return None if self.iteration is None else ("iteration", self.iteration)


@dataclass(frozen=True, eq=False)
class Outcome:
    """Two sides at one step of each."""

    a: Side
    b: Side
    steps: tuple[int, int]
    #: In execution order.
    matches: Sequence[Match]
    #: The last step before this one that was compared, and so agreed.
    agreed_at: int | None = None
    #: How many steps were compared.
    compared: int = 1
    #: Where a search of every step found no difference: how many had values on both sides.
    with_values: int | None = None

    @property
    def first(self) -> Match | None:
        differing = [match for match in self.matches if match.differs]
        if differing and differing[0].iteration is not None:
            # What goes wrong late in one pass comes round to the start of the next.
            looped = [match for match in differing if match.iteration is not None]
            return min(looped, key=lambda match: match.iteration or 0)
        return differing[0] if differing else None

    @property
    def cut_short(self) -> tuple[str, Failure] | None:
        """The label and the failure of a side that failed at a step which the other got through."""
        for label, side, other in (("a", self.a, self.b), ("b", self.b, self.a)):
            if side.failure and other.has_ops:
                step, theirs = side.failure.step, other.failure
                if step in other.steps() and not (theirs and theirs.step == step):
                    return label, side.failure
        return None

    def sides(self) -> list[tuple[str, Side, set[str]]]:
        """Each side with its label, and its names that were compared."""
        return [
            ("a", self.a, {match.a.name for match in self.matches}),
            ("b", self.b, {match.b.name for match in self.matches}),
        ]

    def values(self, match: Match) -> tuple[np.ndarray, np.ndarray] | None:
        """Each side's kept values."""
        own = _values(self.a, self.steps[0], match.a.name, match.piece)
        theirs = _values(self.b, self.steps[1], match.b.name, match.piece)
        return None if own is None or theirs is None else (own, theirs)


def _values(side: Side, step: int, name: str, piece: Piece) -> np.ndarray | None:
    passes = len(side.snapshots(step)[name].iterations)
    return side.values(step, name, piece if piece and piece[1] < passes - 1 else None)


class _Behind(NamedTuple):
    """The nearest matches before a tensor, and the most ops between it and one of them."""

    matches: tuple[Match, ...] = ()
    depth: int = 0


class Judge:
    """Measures the pairs of two sides, at any steps."""

    def __init__(self, a: Side, b: Side, pairs: Sequence[tuple[str, str]], limits: Limits) -> None:
        self.a, self.b, self.limits = a, b, limits
        self._lead = 0 if a.has_ops or not b.has_ops else 1
        self._graph = (a, b)[self._lead].graph
        # Gradients come after the forward pass, and inputs are judged before any layer.
        ranks = {"input": 0, "gradient": 2}
        order = sorted(self._graph, key=lambda tensor: ranks.get(tensor.kind, 1))
        places = {tensor.name: place for place, tensor in enumerate(order)}
        self.pairs = sorted(pairs, key=lambda pair: places[pair[self._lead]])
        # Under mixed precision a float32 tensor carries the rounding of the half ones before it.
        self._computed_in = [
            tensor.dtype
            for side in (a, b)
            for tensor in side.graph
            if side.has_ops and tensor.kind in ("activation", "functional")
        ]

    def precision(self, x: str, y: str) -> str | None:
        own, theirs = self.a.graph[x], self.b.graph[y]
        dtype = coarsest([own.dtype, theirs.dtype])
        if dtype is None or "input" in (own.kind, theirs.kind):
            return dtype
        return coarsest([dtype, *set(self._computed_in)])

    def at(self, steps: tuple[int, int]) -> Outcome:
        in_a, in_b = self.a.snapshots(steps[0]), self.b.snapshots(steps[1])
        matches: list[Match] = []
        behind: dict[str, _Behind] = {}
        worst = 0.0
        for x, y in self.pairs:
            if x not in in_a or y not in in_b:
                continue
            name = (x, y)[self._lead]
            own, theirs = self.a.graph[x], self.b.graph[y]
            sources, depth = self._behind(name, behind)
            gradient = self._graph[name].kind == "gradient"
            # A gradient depends on the whole forward pass, and on the gradients before it.
            errors = [worst] if gradient else [source.gap.error for source in sources]
            allowance = allow(
                self.limits,
                self.precision(x, y),
                depth=depth if (self.a.has_ops or self.b.has_ops) else UNKNOWN_DEPTH,
                inherited=max(errors, default=0.0),
                suspect="epsilon" in changed_settings(own, theirs),
                gradient=gradient,
            )
            gap, iteration, summaries = self._gap(steps, (x, y), in_a[x], in_b[y], allowance)
            matches.append(Match(own, theirs, summaries, gap, sources, iteration))
            behind[name] = _Behind((matches[-1],))
            worst = max(worst, gap.error)
        return Outcome(self.a, self.b, steps, matches)

    def _behind(self, name: str, known: dict[str, _Behind]) -> _Behind:
        """Fills in `known` for the unmatched tensors on the way."""
        if name in known:
            return _Behind(known[name].matches, known[name].depth + 1)
        waiting, entered = [name], {name}
        while waiting:
            inputs = [each for each in self._graph[waiting[-1]].inputs if each in self._graph]
            new = [each for each in inputs if each not in known and each not in entered]
            if new:
                entered.add(new[0])
                waiting.append(new[0])
                continue
            before = [known[each] for each in inputs if each in known]
            matches = dict.fromkeys(match for each in before for match in each.matches)
            depth = max((each.depth for each in before), default=0) + 1
            known[waiting.pop()] = _Behind(tuple(matches), depth)
        return known[name]

    def _gap(
        self,
        steps: tuple[int, int],
        names: tuple[str, str],
        own: SnapshotData,
        theirs: SnapshotData,
        allowance: Allowance,
    ) -> tuple[Gap, int | None, tuple[Summary, Summary]]:
        looped = bool(own.iterations and theirs.iterations)
        passes = list(zip(own.iterations, theirs.iterations)) if looped else [(own, theirs)]
        for index, (x, y) in enumerate(passes):
            piece: Piece = ("iteration", index) if looped else None
            values = [
                _values(side, step, name, piece)
                for side, step, name in zip((self.a, self.b), steps, names)
            ]
            gap = self._measure(names, x, y, values, allowance)
            if gap.fault:
                break
        if looped and not gap.fault and len(own.iterations) != len(theirs.iterations):
            gap = replace(gap, fault="passes")
        return gap, index if looped else None, (x.summary, y.summary)

    def _measure(
        self,
        names: tuple[str, str],
        x: SnapshotData,
        y: SnapshotData,
        values: Sequence[np.ndarray | None],
        allowance: Allowance,
    ) -> Gap:
        own, theirs = values
        shapes = x.summary.shape, y.summary.shape
        # `export` writes the kept samples, so such arrays have the shape of those.
        exported = not (self.a.has_ops and self.b.has_ops) and _have_one_shape(own, theirs)
        if shapes[0] != shapes[1] and not exported and not x.summary.size == y.summary.size == 1:
            return Gap("shape", math.inf, error=math.inf)
        if x.lod and y.lod and x.lod != y.lod:
            return Gap("sequences", math.inf, error=math.inf)
        # Summaries understate the error, so what they show of the inputs' is no guide.
        loose = allow(self.limits, self.precision(*names), depth=UNKNOWN_DEPTH)
        loose = allowance._replace(share=max(allowance.share, loose.share))
        if own is None or theirs is None:
            return of_summaries(x.summary, y.summary, loose)
        own, theirs = shared_samples(own, theirs)
        axis = (self.a, self.b)[self._lead].channel_axis(names[self._lead], own.shape)
        gap = of_values(own, theirs, allowance, axis)
        if gap.fault or shapes[0] != shapes[1] or own.shape == shapes[0]:
            return gap
        whole = of_summaries(x.summary, y.summary, loose)
        return whole if whole.fault else replace(gap, samples=len(own))


def _have_one_shape(own: np.ndarray | None, theirs: np.ndarray | None) -> bool:
    return own is not None and theirs is not None and own.shape == theirs.shape


def shared_samples(own: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The samples that both sides kept, of two tensors of one shape."""
    if own.size == theirs.size:
        return own, theirs.reshape(own.shape)
    rows = min(len(own), len(theirs))
    return own[:rows], theirs[:rows]
