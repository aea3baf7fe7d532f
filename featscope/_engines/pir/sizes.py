"""The arithmetic that programs do on sizes, such as `reshape(x, [shape(x)[0], -1])`."""

from __future__ import annotations

from typing import Any, Callable, Mapping

import numpy as np

from ..._model import Shape

_LONGEST = 64


def _full(_: list[Any], attrs: Mapping[str, Any]) -> Any:
    small = np.prod(attrs["shape"]) <= _LONGEST
    return np.full(attrs["shape"], attrs["value"]) if small else None


def _slice(arrays: list[Any], attrs: Mapping[str, Any]) -> Any:
    (array,), (start,), (end,) = arrays, attrs["starts"], attrs["ends"]
    return array[start] if attrs.get("decrease_axis") else array[start:end]


def _scale(arrays: list[Any], attrs: Mapping[str, Any]) -> Any:
    if attrs["bias_after_scale"]:
        return arrays[0] * attrs["scale"] + attrs["bias"]
    return (arrays[0] + attrs["bias"]) * attrs["scale"]


_RULES: dict[str, Callable[[list[Any], Mapping[str, Any]], Any]] = {
    "add": lambda arrays, _: arrays[0] + arrays[1],
    "assign": lambda arrays, _: arrays[0],
    "assign_value": lambda _, attrs: np.reshape(attrs["values"], attrs["shape"]),
    "cast": lambda arrays, _: arrays[0],
    "ceil": lambda arrays, _: np.ceil(arrays[0]),
    "concat": lambda arrays, _: np.concatenate(arrays),
    "divide": lambda arrays, _: arrays[0] / arrays[1],
    "floor": lambda arrays, _: np.floor(arrays[0]),
    "floor_divide": lambda arrays, _: arrays[0] // arrays[1],
    "full": _full,
    "full_int_array": lambda _, attrs: attrs["value"],
    "gather": lambda arrays, _: arrays[0][arrays[1]],
    "maximum": lambda arrays, _: np.maximum(*arrays),
    "minimum": lambda arrays, _: np.minimum(*arrays),
    "multiply": lambda arrays, _: arrays[0] * arrays[1],
    "remainder": lambda arrays, _: arrays[0] % arrays[1],
    "reshape": lambda arrays, attrs: arrays[0].reshape(attrs["shape"]),
    "scale": _scale,
    "slice": _slice,
    "squeeze": lambda arrays, _: arrays[0].squeeze(),
    "stack": lambda arrays, _: np.stack(arrays),
    "subtract": lambda arrays, _: arrays[0] - arrays[1],
    "unsqueeze": lambda arrays, _: arrays[0][None],
}


def evaluate(
    op: str, arrays: list[Any], shapes: list[Shape | None], attrs: Mapping[str, Any], dtype: str
) -> np.ndarray | None:
    """An op's result, if it is a number or a short list that follows from shapes and constants."""
    op = op.rstrip("_")
    if op in ("shape", "shape64"):
        return None if shapes[0] is None or None in shapes[0] else np.array(shapes[0], dtype)
    if op not in _RULES or any(array is None for array in arrays):
        return None
    try:
        with np.errstate(all="raise"):
            result = _RULES[op](arrays, attrs)
            if result is None or np.ndim(result) > 1:
                return None
            return np.asarray(result).astype(dtype)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None
