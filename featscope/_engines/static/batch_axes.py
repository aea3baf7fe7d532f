"""Following the axis that counts samples through the ops, which go by Paddle 3's names."""

from __future__ import annotations

import math
from typing import Any, Iterable, Mapping

from ..._model import Shape

_REDUCTIONS = frozenset(
    (
        *("all", "amax", "amin", "any", "argmax", "argmin", "frobenius_norm", "logsumexp", "max"),
        *("mean", "median", "min", "nanmedian", "p_norm", "prod", "sum", "var"),
    )
)
_NOT_SAMPLES = frozenset(
    (
        *("accuracy", "arange", "auc", "masked_select", "max_sequence_len", "nonzero", "numel"),
        *("range", "shape", "shape64", "unique", "where_index"),
    )
)


def batch_axis(
    op: str,
    attrs: Mapping[str, Any],
    shape: Shape | None,
    sources: Iterable[tuple[Shape | None, int | None]],
) -> int | None:
    """The batch axis of an op's output, given the shape and batch axis of each input."""
    op = op.rstrip("_")
    batched = [(before, axis) for before, axis in sources if before and axis is not None]
    if not shape or not batched or op in _NOT_SAMPLES:
        return None
    # In a broadcast, the operand of the highest rank sets the layout.
    before, axis = max(batched, key=lambda source: len(source[0]))
    found = _moved(op, attrs, before, axis, shape)
    return found if found is not None and found < len(shape) else None


def _moved(op: str, attrs: Mapping[str, Any], before: Shape, axis: int, after: Shape) -> int | None:
    def axes(name: str, rank: int) -> list[int]:
        given = attrs.get(name, attrs.get("dims", []))
        return [n % rank for n in (given if isinstance(given, list) else [given])]

    if op == "transpose":
        order = axes("perm", len(before))
        return order.index(axis) if axis in order else None
    if op in _REDUCTIONS or op in ("unbind", "unstack", "slice"):
        gone = axes("decrease_axis" if op == "slice" else "axis", len(before))
        if axis in gone or (op in _REDUCTIONS and not gone):
            return None
        return axis if len(after) == len(before) else axis - sum(n < axis for n in gone)
    if op in ("stack", "unsqueeze") or (op == "array_to_tensor" and attrs.get("use_stack")):
        added = axes("axis", len(after))
        kept = [n for n in range(len(after)) if n not in added]
        return kept[axis] if axis < len(kept) else None
    if op in ("reshape", "flatten", "squeeze"):
        return _regrouped(before, axis, after)
    for candidate in (axis, axis + len(after) - len(before)):
        if 0 <= candidate < len(after) and after[candidate] == before[axis]:
            return candidate
    return axis if axis < len(after) and None in (after[axis], before[axis]) else None


def _regrouped(before: Shape, axis: int, after: Shape) -> int | None:
    """The axis with as many elements before and behind it as the batch axis had."""
    for candidate, size in enumerate(after):
        if (
            _agree((size,), (before[axis],))
            and _agree(after[:candidate], before[:axis])
            and _agree(after[candidate + 1 :], before[axis + 1 :])
            and not (size is not None and before[axis] is None and None in after)
        ):
            return candidate
    return None


def _agree(one: Shape, other: Shape) -> bool:
    if None in one or None in other:
        return bool(one) == bool(other)
    return math.prod(size or 0 for size in one) == math.prod(size or 0 for size in other)
