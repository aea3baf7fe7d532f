"""Which ops a Layer built. A Fluid program does not say, but each op's call stack does."""

from __future__ import annotations

from typing import Any

from ..sources import Frame
from .listing import Op
from .outline import Outline


def names_in_layer(layer: Any, outline: Outline) -> list[str]:
    """The tensors of every call of a layer, found from the ops that use its parameters."""
    depths = _depths(layer)
    ops = [op for op in outline.listing.walk() if op.is_forward and op in outline.made_by]
    owned = [[name for _, name in op.inputs if name in depths] for op in ops]
    inside: set[int] = set()
    for index, op in enumerate(ops):
        call = _call_of(op, depths[owned[index][0]]) if owned[index] else None
        if call is None or index in inside:
            continue
        inside.add(index)
        for step in (-1, 1):
            near = index + step
            while 0 <= near < len(ops) and _continues(ops[near], call, depths, outline):
                inside.add(near)
                near += step
    return [site.name for index in sorted(inside) for site in outline.made_by[ops[index]]]


def _depths(layer: Any, depth: int = 0) -> dict[str, int]:
    """For each of the layer's parameters, how many calls down it is used."""
    depths = {each.name: depth for each in layer._parameters.values() if each is not None}
    for sublayer in filter(None, layer._sub_layers.values()):
        is_container = type(sublayer).__name__ in ("LayerList", "LayerDict", "ParameterList")
        depths.update(_depths(sublayer, depth + (not is_container)))
    return depths


def _call_of(op: Op, depth: int) -> tuple[list[Frame], str] | None:
    """The stack that led to the layer's `forward`, and the file that this is in."""
    forwards = [index for index, frame in enumerate(op.frames) if _is_forward(op, index)]
    if depth >= len(forwards):
        return None
    return op.frames[forwards[depth] + 1 :], op.frames[forwards[depth]].file


def _is_forward(op: Op, index: int) -> bool:
    return index + 1 < len(op.frames) and "self.forward(" in op.frames[index + 1].code


def _continues(
    op: Op, call: tuple[list[Frame], str], depths: dict[str, int], outline: Outline
) -> bool:
    """Whether an op is of the same call. Neighbours in a Sequential have the same stack."""
    callers, file = call
    start = len(op.frames) - len(callers)
    if start < 1 or op.frames[start:] != callers or op.frames[start - 1].file != file:
        return False
    operands = outline.operands.get(op, {})
    return all(name in depths for name, site in operands.items() if site.kind == "parameter")
