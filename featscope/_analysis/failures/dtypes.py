"""Values of a type, or in a range, that an op does not take."""

from __future__ import annotations

import re
from itertools import takewhile

import numpy as np

from featscope._analysis.lineage import maker
from featscope._analysis.wording import made_at, number
from featscope._core import Crash, Graph, Trait

from .scene import Argument, Cause, Scene

_REARRANGES = ("concat", "stack", "gather", "getitem", "tile")


def check_dtypes(scene: Scene, crash: Crash, summary: str) -> Cause | None:
    words = summary.lower()
    if not scene.arguments or not any(word in words for word in ("type", "float", "int", "long")):
        return None
    if _takes_ids(scene):
        return check_id_type(scene, crash)  # Ids rightly differ from what they look up.
    first = scene.arguments[0]
    other = next((one for one in scene.arguments if one.dtype != first.dtype), None)
    if other is None or "type" not in words:
        return None
    lines = [f"{first.name} is {first.dtype}, and {other.name} is {other.dtype}."]
    # A weight sets the type. Failing that, whatever is not the usual float32 has to change.
    keeps_other = scene.is_parameter(other) or (other.dtype == "float32" and other.role != "label")
    lines += _convert(
        scene, crash, *((first, other.dtype) if keeps_other else (other, first.dtype))
    )
    return Cause(lines, [first.name, other.name], certain=False)


def _takes_ids(scene: Scene) -> bool:
    return scene.op.has(Trait.LOOKS_UP) or scene.op.kind in ("cross_entropy", "nll_loss", "one_hot")


def check_id_type(scene: Scene, crash: Crash) -> Cause | None:
    ids = next(iter(scene.with_role("index", "label")), None)
    if (
        ids is None
        or not _takes_ids(scene)
        or ids.dtype == "int64"
        or scene.op.attrs.get("soft_label")
    ):
        return None
    if ids.is_integer and not re.search(r"(?i)\bu?int(\d|\b|eger)", crash.error):
        return None
    line = f"{ids.name} is {ids.dtype}, and {scene.op} takes whole numbers as int64."
    return Cause([line, *_convert(scene, crash, ids, "int64")], [ids.name], certain=False)


def _convert(scene: Scene, crash: Crash, argument: Argument, dtype: str) -> list[str]:
    """Name the earliest tensor that has the wrong type."""
    computed = crash.computed
    same = takewhile(
        lambda name: name not in computed or computed[name].dtype == argument.dtype,
        scene.lineage.chain(argument.name),
    )
    *_, source = argument.name, *same
    reason = " NumPy makes float64 unless it is told otherwise." * (argument.dtype == "float64")
    if argument.dtype == "uint8" and "float" in dtype:
        reason = " An image usually has to be scaled too, as it was in training."
    return [f'Convert {source} with astype("{dtype}").{reason}']


def check_probabilities(scene: Scene) -> Cause | None:
    """Once shapes and types agree, binary cross-entropy can refuse only a value outside 0 to 1."""
    if (
        scene.op.kind != "bce_loss"
        or len({(one.shape, one.dtype) for one in scene.arguments[:2]}) != 1
    ):
        return None
    scores, graph = scene.arguments[0], scene.lineage.graph
    made = maker(graph, graph[scores.name]) if scores.name in graph else None
    values = scores.values
    if np.isnan(values).any() if values is not None else _is_squashed(graph, scores.name):
        line = f"{scores} holds NaN, which is no probability. The cause is earlier in the run."
        return Cause([line], [scores.name], certain=False)
    if values is not None and values.size and values.min() >= 0 and values.max() <= 1:
        return None
    origin = f"comes from {made_at(made)}" if made else "is not made by a sigmoid"
    fix = "a sigmoid first, or use the loss that takes logits (BCEWithLogitsLoss)."
    if values is None:
        has, advice = (
            "holds a NaN or a value outside that range",
            f"If it holds logits, apply {fix}",
        )
    else:
        has, advice = f"runs from {number(values.min())} to {number(values.max())}", f"Apply {fix}"
    lines = [f"{scene.op} takes probabilities from 0 to 1. {scores} {has}, and {origin}.", advice]
    return Cause(lines, [scores.name], certain=False)


def _is_squashed(graph: Graph, name: str) -> bool:
    """Whether all of its values come from a sigmoid or a softmax, and have only been moved."""
    waiting = [name]
    for current in waiting:
        if current not in graph:
            return False
        made = maker(graph, graph[current])
        if made.op.last_kind not in ("sigmoid", "softmax"):
            data = [one for at, one in enumerate(made.inputs) if made.op.role(at) == "data"]
            if not (data and (made.op.has(Trait.MOVES) or made.op.kind in _REARRANGES)):
                return False
            waiting += [one for one in data if one not in waiting]
    return True
