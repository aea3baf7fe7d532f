"""What may have caused the first difference."""

from __future__ import annotations

from typing import Container, Iterator

import numpy as np

from ..._model import Tensor
from ..spelling import family
from ..wording import listed
from .judging import Match, Outcome
from .settings import changed_settings, in_training_mode
from .side import Side


def leads(outcome: Outcome, match: Match) -> Iterator[str]:
    """The causes that can be shown or, failing those, where to look."""
    known = [*_settings(match), *_modes(outcome, match), *_rearranged(outcome, match)]
    yield from known or _suspects(outcome, match)
    if outcome.agreed_at is not None:
        yield f"Every step up to {outcome.agreed_at} agrees."


def _settings(match: Match) -> Iterator[str]:
    if match.a.op and match.b.op and family(match.a.op) == family(match.b.op):
        for name, values in changed_settings(match.a, match.b).items():
            own, theirs = (f"{each:.6g}" if isinstance(each, float) else each for each in values)
            yield f"Its {name} is {own} in a, and {theirs} in b."


def _modes(outcome: Outcome, match: Match) -> Iterator[str]:
    others = outcome.b, outcome.a
    for (label, side, compared), tensor, other in zip(outcome.sides(), (match.a, match.b), others):
        # A dropout inside a layer, such as attention's, is not a tensor of its own.
        ops = [tensor, *_uncompared(side, tensor, compared)]
        training = next((each for each in ops if in_training_mode(side, each)), None)
        if training is None:
            continue
        runs = f"{training.name} runs in training mode in {label}"
        if not other.has_ops:
            yield f"{runs}. Unless the other side trains too, call model.eval() first."
        elif not any(in_training_mode(other, each) for each in other.graph):
            yield f"{runs} alone. Call model.eval() first."
        elif family(training.op) == "dropout" and label == "a":
            yield f"{training.name} draws at random. Seed both runs alike, or call model.eval()."


def _rearranged(outcome: Outcome, match: Match) -> Iterator[str]:
    values = outcome.values(match)
    if values is None or values[0].size != values[1].size:
        return
    own, theirs = values
    if not own.size or own.dtype.kind != "f":
        return
    views = {"the transpose of a": own.T} if own.ndim == 2 else {}
    if own.ndim == 4:
        views["a with its channels last (NHWC)"] = np.moveaxis(own, 1, 3)
        views["a with its channels first (NCHW)"] = np.moveaxis(own, 3, 1)
    if own.shape != theirs.shape:
        views["a in another shape"] = own.reshape(theirs.shape)
    near = 1e-4 * np.abs(np.nan_to_num(own)).max()
    for words, view in views.items():
        if view.shape == theirs.shape and np.allclose(view, theirs, rtol=0, atol=near):
            yield f"b is {words}."
            return


def _suspects(outcome: Outcome, match: Match) -> Iterator[str]:
    weights: list[Tensor] = []
    for (label, side, compared), tensor in zip(outcome.sides(), (match.a, match.b)):
        before = _uncompared(side, tensor, compared)
        weights = weights or [each for each in before if each.kind == "parameter"]
        ops = [each for each in before if _could_be_at_fault(each, tensor)]
        # A product before its bias is part of the layer that was just named.
        if len(ops) > (family(tensor.op) == "add" and bool(weights)):
            names = listed(each.name for each in ops)
            yield f"On the way to it in {label}, and not compared: {names}."
        if f"{tensor.name}#2" in side.graph and not (outcome.a.has_ops and outcome.b.has_ops):
            yield (
                f"This is the first call of {tensor.name}. If the array is from a later one, name "
                f"it {tensor.name}#2."
            )
    if weights:
        names = listed(next(iter(each.aliases), each.name) for each in weights)
        yield (
            f'Check its parameters: {names}. To compare them, select ["*", "op:parameter"] on '
            "both sides."
        )


def _could_be_at_fault(step: Tensor, named: Tensor) -> bool:
    """Not a size that was worked out on the way, and not the inside of the named layer."""
    inside = step.kind == "functional" and step.path == named.path != ""
    return step.kind != "parameter" and "int" not in step.dtype and not inside


def _uncompared(side: Side, tensor: Tensor, compared: Container[str]) -> list[Tensor]:
    """What lies between a tensor and the nearest compared ones, in execution order."""
    found: set[str] = set()
    waiting = list(tensor.inputs)
    while waiting:
        name = waiting.pop()
        if name not in found and name not in compared and name in side.graph:
            found.add(name)
            waiting += side.graph[name].inputs
    return [each for each in side.graph if each.name in found and each.kind != "constant"]
