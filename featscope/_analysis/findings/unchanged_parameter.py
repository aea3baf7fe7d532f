"""unchanged-parameter: a trainable parameter that training leaves as it was."""

from __future__ import annotations

from typing import NamedTuple

from ..._model import GRAD, Finding, StepFacts, Tensor, counted
from ..lineage import real_users
from ..spelling import MOVES, NORMS, family
from ..wording import listed
from .context import Context, scale

RULE = "unchanged-parameter"

#: Updates that left a weight matrix or kernel the same.
UPDATES = 5
#: The same for a bias or a scale, whose first small updates can round to nothing.
VECTOR_UPDATES = 20
#: Steps with a backward pass and no update at all. Fewer may be gradient accumulation.
IDLE_STEPS = 32


class _Still(NamedTuple):
    """A parameter as it was first recorded."""

    statistics: tuple[float, ...]
    step: int
    updates_before: int


class _Outcome(NamedTuple):
    """What a step did. Parameters are recorded before the update, so it shows in the next."""

    step: int
    trained: bool
    went_backward: bool


class UnchangedParameter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._still: dict[str, _Still] = {}
        #: Those that have changed, been reported or been excused.
        self._settled: set[str] = set()
        self._updates = 0
        self._idle_steps = 0
        self._previous: _Outcome | None = None

    def review(self, facts: StepFacts) -> list[Finding]:
        context = self._context
        recorded = [
            tensor.name
            for tensor in context.roles.parameters
            if tensor.name in facts.snapshots and tensor.name not in self._settled
        ]
        if not recorded:
            return []
        moved = [
            name
            for name in recorded
            if name in self._still and self._still[name].statistics != _statistics(facts, name)
        ]
        self._count(facts, moved=bool(moved))
        for name in recorded:
            if name not in self._still:
                self._still[name] = _Still(_statistics(facts, name), facts.step, self._updates)
        self._settle(moved)

        overdue = [name for name in self._still if self._is_overdue(name)]
        if not overdue or context.casebook.blocked:
            return []
        self._settle([name for name in self._still if self._rightly_still(facts, name)])
        first = next((name for name in overdue if name in self._still), None)
        if first is None:
            return []
        # Whatever else has not moved yet has the same cause.
        found = [] if context.is_reported(RULE, first) else [self._report(facts, first)]
        self._settle(list(self._still))
        return found

    def _settle(self, names: list[str]) -> None:
        for name in names:
            del self._still[name]
            self._settled.add(name)

    def _count(self, facts: StepFacts, *, moved: bool) -> None:
        previous = self._previous
        if previous is not None and previous.step != facts.step:
            if previous.trained or moved:
                self._updates += 1
            elif previous.went_backward and facts.step == previous.step + 1:
                self._idle_steps += 1
        graph, losses = self._context.graph, self._context.roles.losses
        went_backward = any(graph[n].op == "backward" and n in facts.snapshots for n in losses)
        self._previous = _Outcome(facts.step, facts.trained, went_backward)

    def _is_overdue(self, name: str) -> bool:
        if not self._updates:
            return self._idle_steps > IDLE_STEPS
        needed = VECTOR_UPDATES if _is_vector(self._context.graph[name]) else UPDATES
        return self._updates - self._still[name].updates_before >= needed

    def _rightly_still(self, facts: StepFacts, name: str) -> bool:
        """A normalisation cancels the bias before it, and a softmax that of attention's keys."""
        graph = self._context.graph
        if not _is_vector(graph[name]):
            return False
        gradient = facts.snapshots.get(name + GRAD)
        if gradient and 0 < scale(gradient.summary) < 1e-6:
            return True
        waiting = [user for user in real_users(graph, name) if family(user.op) not in NORMS]
        for op in waiting:
            for user in real_users(graph, op.name):
                kind = family(user.op)
                if kind in NORMS - {"layer_norm"}:
                    return True
                if kind == "matmul" and not self._context.roles.has_weights(user):
                    return user.inputs[0] != op.name
                passes = kind in MOVES or (kind == "add" and family(op.op) in MOVES)
                if passes and user not in waiting:
                    waiting.append(user)
        return False

    def _report(self, facts: StepFacts, name: str) -> Finding:
        context = self._context
        names = listed(map(context.label, dict.fromkeys([name, *self._still])))
        verb = "is" if len(self._still) == 1 else "are"
        gradient = facts.snapshots.get(name + GRAD)
        span = counted(self._updates - self._still[name].updates_before, "update")
        if not self._updates:
            span = f"{self._idle_steps} backward passes, with no update by any optimizer"
            advice = "Call optimizer.step(), unless gradients are meant to add up for this long."
        elif gradient and scale(gradient.summary) > 0:
            advice = "It has a gradient: check that the optimizer has it, and the learning rate."
        else:
            advice = (
                "Check that the optimizer has it, that the learning rate is not 0, and that no "
                "detach or stop_gradient lies between it and the loss."
            )
        evidence = f"{names} {verb} trainable, but stayed the same through {span}."
        return context.report(RULE, name, self._still[name].step, evidence, advice)


def _is_vector(tensor: Tensor) -> bool:
    return len(tensor.shape or ()) < 2


def _statistics(facts: StepFacts, name: str) -> tuple[float, ...]:
    summary = facts.snapshots[name].summary
    return summary.min, summary.max, summary.mean, summary.std
