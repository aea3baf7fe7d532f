"""One op with everything that is known around it, as the checks for each cause see it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np

from ..._model import Shape, format_shape
from ..lineage import Lineage
from ..spelling import attr, family, integer
from ..wording import named


class Argument(NamedTuple):
    """Like an `Operand`, but before a run a size may be unknown. `slot` is in lower case."""

    name: str
    shape: Shape
    dtype: str
    slot: str = ""
    values: np.ndarray | None = None

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype

    def __str__(self) -> str:
        return f"{named(self.name)} {format_shape(self.shape)}"


class Cause(NamedTuple):
    lines: Sequence[str]
    #: The arguments at fault, whose history is worth showing.
    suspects: Sequence[str] = ()
    #: False where some version of Paddle runs such a call, so it only explains one that failed.
    certain: bool = True


def differ(first: int | None, second: int | None) -> bool:
    """Whether two sizes surely differ. Paddle's versions treat empty tensors each their own way."""
    return first is not None and second is not None and min(first, second) > 0 and first != second


@dataclass(frozen=True)
class Scene:
    op: str
    arguments: Sequence[Argument]
    attrs: Mapping[str, Any]
    output: str | None
    lineage: Lineage
    #: The values of the tensors computed so far, where the engine kept them.
    values: Mapping[str, Any] = field(default_factory=dict)
    #: The pass of the loop that the op is in.
    iteration: int | None = None

    @property
    def family(self) -> str:
        return family(self.op)

    def slot(self, *names: str) -> list[Argument]:
        return [argument for argument in self.arguments if argument.slot in names]

    def axis(self, default: int | None = None) -> int | None:
        """The op's axis, whether it was given as a tensor or as a number."""
        for argument in self.slot("axis", "axistensor"):
            return None if argument.values is None else integer(argument.values.tolist())
        return integer(attr(self.attrs, "axis", "dim", default=default))
