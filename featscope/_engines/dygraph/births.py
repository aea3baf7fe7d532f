"""Finding on a step's tape the op in which a NaN or an Inf was born."""

from __future__ import annotations

import math
import re
from typing import Any, Sequence

from .events import Op
from .signatures import op_name
from .tensors import nonfinite, tensors_in

#: An operand of such an op comes with its values up to this many elements.
LARGEST = 1 << 22

# Ops that can make an Inf or a NaN from ordinary numbers, forward or backward.
_RISKY = re.compile(
    "divide|r?sqrt|reciprocal|log(2|10|1p|it)?|(elementwise_)?pow|exp(m1)?|acosh?|asin|atanh|atan2"
    "|tan|(p|frobenius)_norm|dist|prod"
)
_MASKING = re.compile("full(_like)?|(masked_)?fill|where|assign|tri[ul]|setitem")


def forward(tape: Sequence[Op], tensor: Any) -> Op | None:
    """Follow the bad values back from `tensor`, as far as the tape goes."""
    ops = [op for op in tape if not op.encloses]
    place = _producer(ops, tensor, len(ops))
    nan_maker = None
    while place is not None:
        op = ops[place]
        sick = [(one, *nonfinite(one)) for one in _intact_operands(op)]
        with_nan = [one for one, nan, _ in sick if nan]
        with_inf = [one for one, _, inf in sick if inf]
        if not with_nan and nan_maker is None and _has_nan(op):
            nan_maker = op
        earlier = _producer(ops, (with_nan or with_inf or [None])[0], place)
        if earlier is None:
            # An Inf that the user put there is a mask. The fault is the op that made a NaN of it.
            return nan_maker if nan_maker and (with_inf or is_deliberate(op)) else op
        place = earlier
    return None


def backward(trail: list[Op], sick: Op | None, tensor: Any) -> Op | None:
    """The op that sent a bad gradient to `sick`, the first op to get one, or else to `tensor`."""
    if sick is not None and sick in trail:
        trail, receivers = trail[: trail.index(sick)], tensors_in((sick.result,))
    else:
        receivers = [tensor]
    ids = {id(one) for one in receivers}
    senders = [op for op in trail if any(id(one) in ids for one in tensors_in(op.args, op.kwargs))]
    likeliest = [op for op in senders if _is_risky(op)] or senders
    return likeliest[-1] if likeliest else None


def is_deliberate(op: Op) -> bool:
    """Whether the op's Inf is one that the user asked for, as in an attention mask."""
    numbers = [one for one in (*op.args, *op.kwargs.values()) if isinstance(one, float)]
    return bool(_MASKING.fullmatch(op_name(op.name, op.args))) or any(map(math.isinf, numbers))


def _is_risky(op: Op) -> bool:
    return bool(_RISKY.fullmatch(op_name(op.name, op.args)))


def _has_nan(op: Op) -> bool:
    return any(nonfinite(result)[0] for result in tensors_in((op.result,)))


def _intact_operands(op: Op) -> list[Any]:
    """An in-place op has overwritten its first operand. If it is risky, it gets the blame."""
    operands = tensors_in(op.args, op.kwargs)
    return [one for one in operands if one is not op.result] if _is_risky(op) else operands


def _producer(ops: list[Op], tensor: Any, before: int) -> int | None:
    if tensor is None:
        return None
    for place in reversed(range(before)):
        if any(result is tensor for result in tensors_in((ops[place].result,))):
            return place
    return None
