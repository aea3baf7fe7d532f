"""The arithmetic of ops that slide a window: convolutions, pools, unfold and im2sequence."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, Sequence

from .._model import Shape
from .spelling import attr, channels_last, family, integers

WINDOWED = frozenset({"conv", "pool", "unfold", "im2sequence"})

_KERNEL = ("ksize", "kernel_size", "kernel_sizes", "kernels", "filter_size")
_AXIS_WORDS = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}


class Window(NamedTuple):
    """A window along one axis of its input."""

    axis: int
    #: "height", "width", "depth" or "length".
    word: str
    kernel: int
    stride: int = 1
    #: Both sides together. None stands for "SAME", which pads as much as is needed.
    padding: int | None = 0
    dilation: int = 1
    ceil: bool = False

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def _travel(self, size: int) -> int:
        if self.padding is None:
            return size - 1
        return size + self.padding - self.span + (self.stride - 1 if self.ceil else 0)

    def output(self, size: int) -> int:
        """As Paddle computes it. C rounds towards zero, so a window may hang over the edge."""
        travel = self._travel(size)
        return (travel // self.stride if travel >= 0 else -(-travel // self.stride)) + 1

    def smallest(self, output: int, *, overhang: bool = False) -> int:
        """The smallest input that gives at least this output."""
        travel = 1 - self.stride if overhang and output == 1 else (output - 1) * self.stride
        return max(1, travel - self._travel(0))

    def arithmetic(self, size: int) -> str:
        padding = f" + {self.padding}" if self.padding else ""
        rounding = f" + {self.stride - 1}" if self.ceil and self.stride > 1 else ""
        return (
            f"({size}{padding} - {self.span}{rounding}) / {self.stride} + 1 = {self.output(size)}"
        )

    def details(self) -> str:
        """The settings that `arithmetic` uses besides the window, in brackets."""
        parts = [
            f"kernel {self.kernel} with dilation {self.dilation}" if self.dilation > 1 else "",
            f"padding {self.padding} in all" if self.padding else "",
            f"stride {self.stride}" if self.stride > 1 else "",
            "ceil mode" if self.ceil else "",
        ]
        return f" ({', '.join(filter(None, parts))})" if any(parts) else ""


def windows_of(op: str, attrs: Mapping[str, Any], shapes: Sequence[Shape | None]) -> list[Window]:
    """One window for each spatial axis, or none if `op` slides none or too little is known.

    `shapes` are those of the op's inputs: the data first, and for a convolution then its weight.
    """
    kind = family(op)
    if kind not in WINDOWED or not shapes or shapes[0] is None or is_adaptive(op, attrs):
        return []
    rank = len(shapes[0])
    count = rank - 2
    if count not in _AXIS_WORDS:
        return []
    kernel: Any = attr(attrs, *_KERNEL)
    if kind == "conv":
        weight = next((shape for shape in shapes[1:] if shape and len(shape) == rank), None)
        kernel = weight[2:] if weight else kernel
    kernels = _each(kernel, count)
    # A pooling layer with no stride moves by its own size.
    unset = kernel if kind == "pool" else 1
    strides = _each(attr(attrs, "strides", "stride", "pool_stride", default=unset), count)
    dilations = _each(attr(attrs, "dilations", "dilation", default=1), count)
    paddings = _paddings(kind, attrs, count)
    if not (kernels and strides and dilations and paddings):
        return []
    if paddings[0] is None:
        dilations = [1] * count
    first = 1 if channels_last(attrs) else 2
    ceil = bool(attrs.get("ceil_mode")) and paddings[0] is not None
    return [
        Window(first + index, word, kernels[index], strides[index], padding, dilations[index], ceil)
        for index, (word, padding) in enumerate(zip(_AXIS_WORDS[count], paddings))
    ]


def is_adaptive(op: str, attrs: Mapping[str, Any]) -> bool:
    """Whether a pool's output has a set size, whatever its input."""
    return family(op) == "adaptive_pool" or bool(
        attrs.get("adaptive") or attrs.get("global_pooling")
    )


def _each(value: Any, count: int) -> list[int] | None:
    """One positive number for each spatial axis."""
    found = integers(value)
    if not found or min(found) < 1:
        return None
    return found * count if len(found) == 1 else found if len(found) == count else None


def _paddings(kind: str, attrs: Mapping[str, Any], count: int) -> Sequence[int | None] | None:
    given = attr(attrs, "paddings", "padding", default=0)
    algorithm = str(given if isinstance(given, str) else attrs.get("padding_algorithm")).upper()
    if algorithm in ("SAME", "VALID"):
        return [None if algorithm == "SAME" else 0] * count
    sides = integers(given)
    if not sides:
        return None
    if len(sides) == 2 * (count + 2):  # a pair for every axis, batch and channels included
        sides = sides[2:-2] if channels_last(attrs) else sides[4:]
    if len(sides) == 1:
        return [2 * sides[0]] * count
    if len(sides) == count:
        return [2 * side for side in sides]
    if len(sides) != 2 * count:
        return None
    if kind in ("unfold", "im2sequence"):  # top, left, bottom, right
        return [before + after for before, after in zip(sides[:count], sides[count:])]
    return [before + after for before, after in zip(sides[::2], sides[1::2])]
