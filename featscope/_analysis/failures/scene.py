"""One op with everything that is known around it, as the checks for each cause see it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np

from featscope._analysis.sizes import Lineage
from featscope._analysis.wording import named
from featscope._core import Op, OpCall, Role, Shape, format_shape, integers


class Argument(NamedTuple):
    """Like an `Operand`, but before a run a size may be unknown."""

    name: str
    shape: Shape
    dtype: str
    role: Role = ""
    values: np.ndarray | None = None
    span: tuple[int, int] | None = None

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype

    @property
    def integer(self) -> int | None:
        """Its value, if that is known and is one whole number."""
        found = None if self.values is None else integers(self.values.tolist())
        return found[0] if found and len(found) == 1 else None

    def __str__(self) -> str:
        return f"{named(self.name)} {format_shape(self.shape)}"


class Cause(NamedTuple):
    lines: Sequence[str]
    #: The arguments at fault, whose history is worth showing.
    suspects: Sequence[str] = ()
    #: False where some framework runs such a call, so it only explains one that failed.
    certain: bool = True
    #: The index in the batch of the sample at fault.
    sample: int | None = None
    #: An earlier op whose line is the one to change.
    culprit: OpCall | None = None
    #: The tensors through which a bad value came to the first suspect, nearest first.
    path: Sequence[str] = ()


def differ(first: int | None, second: int | None) -> bool:
    """Whether two sizes surely differ. Frameworks treat empty tensors each their own way."""
    return first is not None and second is not None and min(first, second) > 0 and first != second


@dataclass(frozen=True)
class Scene:
    op: Op
    arguments: Sequence[Argument]
    output: str | None
    lineage: Lineage
    #: The values of the tensors computed so far, where the engine kept them.
    values: Mapping[str, Any] = field(default_factory=dict)
    #: The pass of the loop that the op is in.
    iteration: int | None = None

    @property
    def operands(self) -> list[tuple[str, Shape]]:
        return [(argument.name, argument.shape) for argument in self.arguments]

    def is_parameter(self, argument: Argument) -> bool:
        tensor = self.lineage.graph.get(argument.name)
        return tensor.kind == "parameter" if tensor else argument.role == "weight"

    def with_role(self, *roles: Role) -> list[Argument]:
        return [argument for argument in self.arguments if argument.role in roles]

    def axis(self, default: int | None = None) -> int | None:
        """The op's axis, whether it was given as a tensor or as a number."""
        for argument in self.with_role("axis"):
            return argument.integer
        return self.op.integer("axis", default)
