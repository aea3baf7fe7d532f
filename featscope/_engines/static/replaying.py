"""What the replays of both formats have in common."""

from __future__ import annotations

from ..._model import Operand, Tapped

#: A replay gives up after this long, and the failure is reported with what Paddle said.
MAX_SECONDS = 60
_SMALL = 64


def operand_of(name: str, value: Tapped, slot: str = "") -> Operand:
    """An op's input, with its values if they can explain a failure: a few numbers, or ids."""
    data = value.data
    is_telling = data is not None and (data.size <= _SMALL or data.dtype.kind in "iu")
    return Operand(name, value.shape, value.dtype, slot, data.copy() if is_telling else None)
