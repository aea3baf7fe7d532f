"""How a gradient appears in the graph."""

from __future__ import annotations

from dataclasses import replace

from ..._model import GRAD, Tensor


def gradient_of(base: Tensor) -> Tensor:
    return replace(
        base,
        name=base.name + GRAD,
        kind="gradient",
        op=base.op + "_grad",
        inputs=(base.name,),
        aliases=tuple(alias + GRAD for alias in base.aliases),
        attrs={},
    )
