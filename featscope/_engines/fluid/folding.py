"""Following the small integer tensors that hold sizes, as in `reshape(x, [shape(x)[0], -1])`.

Paddle's inference gives up on a size that comes from a tensor, though it is often known.
"""

from __future__ import annotations

import operator
from typing import Any, Callable, List, Mapping, Optional

from ..._model import Shape, op_family
from .listing import Op

_Sizes = List[Optional[int]]

_MAX_LENGTH = 8
_INTEGER_DTYPES = (2, 3)
_UNCHANGED = ("assign", "reshape", "squeeze", "unsqueeze", "flatten")
_ARITHMETIC: Mapping[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "elementwise_floordiv": operator.floordiv,
    "maximum": max,
    "minimum": min,
}
# For each op that can take sizes as tensors: the slots that it takes them in, and the attribute.
_SIZE_ARGUMENTS = {
    "reshape": (("ShapeTensor", "Shape"), "shape"),
    "full": (("ShapeTensorList", "ShapeTensor"), "shape"),
    "uniform_random": (("ShapeTensorList", "ShapeTensor"), "shape"),
    "gaussian_random": (("ShapeTensorList", "ShapeTensor"), "shape"),
    "expand_v2": (("expand_shapes_tensor", "Shape"), "shape"),
    "expand": (("expand_times_tensor", "ExpandTimes"), "expand_times"),
    "tile": (("repeat_times_tensor", "RepeatTimes"), "repeat_times"),
    "interpolate": (("SizeTensor", "OutSize"), ""),
}


class Integers:
    """The known elements of each such variable."""

    def __init__(self) -> None:
        self._values: dict[str, _Sizes] = {}

    def forget(self, name: str) -> None:
        self._values.pop(name, None)

    def follow(self, op: Op, shapes: Mapping[str, Shape], *, in_loop: bool) -> None:
        """Take in an op's result. In a loop only `shape` is trusted to be the same in each pass."""
        value = self._evaluate(op, shapes) if not in_loop or op.type == "shape" else None
        for _, name in op.outputs:
            self.forget(name)
        if value is not None and len(value) <= _MAX_LENGTH and op.output("Out"):
            self._values[op.output("Out")[0]] = value

    def inline(self, op: Op, desc: Any) -> None:
        """Rewrite `desc`, a copy of `op`, to take its sizes as an attribute if they are known."""
        found = _SIZE_ARGUMENTS.get(op.type) or _SIZE_ARGUMENTS.get(op_family(op.type))
        if found is None:
            return
        slots, attribute = found
        given = [slot for slot in slots if op.input(slot)]
        sizes = self._joined(op.input(given[0])) if given else None
        if not sizes or None in sizes:
            return
        for slot in given:
            desc.set_input(slot, [])
        if attribute:
            desc._set_attr(attribute, sizes)
        else:
            for name, size in zip(("out_w", "out_h", "out_d"), reversed(sizes)):
                desc._set_attr(name, size)

    def _joined(self, names: list[str]) -> _Sizes | None:
        if not all(name in self._values for name in names):
            return None
        return [size for name in names for size in self._values[name]]

    def _evaluate(self, op: Op, shapes: Mapping[str, Shape]) -> _Sizes | None:
        family = op_family(op.type)
        if family == "shape":
            shape = shapes.get(op.input("Input")[0])
            return None if shape is None else list(shape)
        if family == "full":
            single = op.attr("shape") in ([], [1]) and not op.inputs
            if single and op.attr("dtype") in _INTEGER_DTYPES:
                return [int(float(op.attr("str_value") or op.attr("value")))]
            return None
        x = self._joined(op.input("X") or op.input("Input"))
        if not x:
            return None
        if family in (*_UNCHANGED, "concat", "stack"):
            return x
        if family == "cast":
            return x if op.attr("out_dtype") in _INTEGER_DTYPES else None
        if family == "slice" and len(op.inputs) == 1 and op.attr("axes") == [0]:
            return x[op.attr("starts")[0] : op.attr("ends")[0]]
        if family == "scale" and len(op.inputs) == 1 and op.attr("bias_after_scale", True):
            scale, bias = op.attrs.get("scale"), op.attrs.get("bias")
            if scale is not None and bias is not None and scale % 1 == bias % 1 == 0:
                return [None if size is None else int(size * scale + bias) for size in x]
        y = self._joined(op.input("Y"))
        if family in _ARITHMETIC and y and len(y) in (1, len(x)):
            pairs = zip(x, y * (len(x) // len(y)))
            return [_ARITHMETIC[family](a, b) if a is not None and b else None for a, b in pairs]
        return None
