"""An operation as it reads in every framework, with its operands and its result."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Mapping, NamedTuple, Sequence

from featscope._core import Role, Shape, Summary, Tensor

from .layouts import Move, Moves, size_of, transposed

#: Numbered by order of creation, so that another model gives the same name to another tensor.
_SERIAL = re.compile(r"(^|[._])\d+(:\d+|#\d+)?$")
QUANTISERS = ("quantize", "dequantize", "fake_quantize")
WEIGHTED = ("conv", "conv_transpose", "linear")
SHUFFLES = ("pixel_shuffle", "pixel_unshuffle", "channel_shuffle")


class Constant(NamedTuple):
    """An operand that is the same for all inputs."""

    tensor: Tensor
    role: Role = ""
    #: The parameters that it is, or is computed from.
    parameters: tuple[Tensor, ...] = ()
    #: The layer that made it, such as a position embedding.
    layer: Tensor | None = None


@dataclass(eq=False)
class Node:
    """One operation, with every tensor that holds its result."""

    kind: str
    tensors: list[Tensor]
    sources: list[Node]
    constants: list[Constant]
    #: The op as its engine describes it. A bias that is added later has no node of its own.
    made: Tensor
    shape: Shape | None = None
    summary: Summary | None = None
    #: The result before the bias was added, where the graph shows that.
    unbiased: list[Tensor] = field(default_factory=list)
    users: list[Node] = field(default_factory=list)
    #: The most convolutions and products on any way here from an input.
    depth: int = 0
    #: Its place in execution order.
    place: int = 0
    #: Whether it is known to depend on an input.
    is_fed: bool = False
    #: Whether it holds integers with a known scale.
    is_quantised: bool = False

    @property
    def name(self) -> str:
        """That of the layer which does just this op, if there is one."""
        layers = (t for t in self.tensors if t.op.is_layer and t.op.kind == self.made.op.kind)
        return next(layers, self.made).name

    @property
    def is_move(self) -> bool:
        """Whether it hands its input on, rearranged or quantised."""
        return len(self.sources) == 1 and self.kind in ("reshape", "transpose", *QUANTISERS)

    @property
    def is_quantiser(self) -> bool:
        return self.kind in QUANTISERS

    @property
    def is_float(self) -> bool:
        """Quantised integers count, because they stand for floats."""
        return self.is_quantised or not re.search("int|bool", self.tensors[0].dtype)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The op's attributes, and any more that the layer around it states."""
        layers = [each for each in self.tensors if each.op.kind == self.made.op.kind]
        return {k: v for each in (*layers[1::-1], self.made) for k, v in each.op.attrs.items()}

    @property
    def weights(self) -> list[Constant]:
        """The constants that hold learned values, as opposed to sizes and settings."""
        return [
            constant
            for constant in self.constants
            if constant.role not in ("shape", "axis", "setting", "index", "state")
            and (constant.parameters or constant.role in ("weight", "bias", "mean", "variance"))
        ]

    @property
    def paths(self) -> list[str]:
        """The layers whose output this is, as the model's author named them."""
        keys = [tensor.name for tensor in self.tensors if tensor.op.is_layer and tensor.path]
        # A static graph knows a layer for sure only by its parameters.
        keys += [alias for tensor in self.tensors for alias in tensor.aliases if self.weights]
        return [key for key in keys if not is_serial(key)]

    @property
    def root(self) -> Node:
        """The node that computed its values, before any moves."""
        node = self
        while node.is_move:
            node = node.sources[0]
        return node

    def real_users(self) -> list[Node]:
        """The nodes that compute something from it, after any moves."""
        return [
            each for user in self.users for each in (user.real_users() if user.is_move else [user])
        ]

    def moves(self) -> Moves | None:
        """What it does to the arrangement of its input, or None if that is not known."""
        before = self.sources[0].shape
        if self.kind not in ("reshape", "transpose"):
            return ()
        if before is None or self.shape is None or None in (*before, *self.shape):
            return None
        if self.kind == "reshape":
            return (Move(before, self.shape),) if size_of(before) == size_of(self.shape) else None
        perm = tuple(axis % len(before) for axis in self.made.op.integers("perm") or ())
        if sorted(perm) != list(range(len(before))):
            return None
        move = transposed(before, perm)
        return (move,) if move.after == self.shape else None


def moves_along(way: Sequence[Node]) -> Moves | None:
    """What these nodes do to an arrangement, one after another, or None if that is not known."""
    parts = [node.moves() for node in way]
    return None if None in parts else tuple(move for part in parts for move in part or ())


def is_serial(name: str) -> bool:
    return bool(_SERIAL.search(name))


def look_alike(a: Summary | None, b: Summary | None, share: float = 1e-4) -> bool:
    """Whether two tensors may hold the same values, in any order."""
    if a is None or b is None or a.size != b.size:
        return False
    near = share * max(abs(a.min), abs(a.max))
    return all(
        abs(own - theirs) <= near
        for own, theirs in ((a.min, b.min), (a.max, b.max), (a.mean, b.mean), (a.std, b.std))
    )


def affine(tensor: Tensor) -> tuple[float, float] | None:
    """The factor and the offset of arithmetic with plain numbers, if its op states them."""
    kind, attrs = tensor.op.kind, tensor.op.attrs
    if kind == "scale":
        factor, offset = attrs.get("scale"), attrs.get("bias", 0)
        are_stated = isinstance(factor, (int, float)) and isinstance(offset, (int, float))
        return (attrs["scale"], offset) if are_stated else None
    number = attrs.get("y", attrs.get("x"))
    if not isinstance(number, (int, float)):
        return None
    is_left = "y" not in attrs
    return {
        "add": (1, number),
        "subtract": (-1, number) if is_left else (1, -number),
        "multiply": (number, 0),
        "divide": None if is_left or not number else (1 / number, 0),
    }.get(kind)
