"""Finding Paddle tensors in what a layer takes and returns, and reading them."""

from __future__ import annotations

import dataclasses
from functools import lru_cache
from math import prod
from typing import Any, Mapping

import numpy as np
import paddle

from ..._model import Tapped
from ..memory import view_of
from . import device
from .events import muted

Eager = paddle.Tensor

_MAX_DEPTH = 8
# Below this many elements a copy is quicker than making a view.
_WORTH_A_VIEW = 4096
_PLAIN = (int, float, str, type(None))
_NO_MEMORY = "Paddle gave it no memory, or had already freed it."


class Unreadable(Exception):
    """A tensor that has no values to record. The text is the reason."""


def flatten(
    value: Any, kinds: Any = Eager, suffix: str = "", depth: int = 0
) -> list[tuple[str, Any]]:
    """Each tensor in lists, tuples, dicts and dataclasses, with its place, such as "[0][maps]"."""
    if isinstance(value, kinds):
        return [(suffix, value)]
    if isinstance(value, _PLAIN) or depth == _MAX_DEPTH:
        return []
    items: Any
    if isinstance(value, (list, tuple)):
        items = enumerate(value)
    elif isinstance(value, Mapping):
        items = value.items()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = [(one.name, getattr(value, one.name, None)) for one in dataclasses.fields(value)]
    else:
        return []
    return [
        found
        for key, item in items
        if not isinstance(item, _PLAIN)
        for found in flatten(item, kinds, f"{suffix}[{key}]", depth + 1)
    ]


def tensors_in(values: Any, keywords: Any = None) -> list[Any]:
    """The tensors among a call's arguments, in order."""
    found = []
    for value in (*values, *keywords.values()) if keywords else values:
        if isinstance(value, Eager):
            found.append(value)
        elif not isinstance(value, _PLAIN):
            found += [tensor for _, tensor in flatten(value)]
    return found


@lru_cache(maxsize=None)
def dtype_name(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2].lower()


def version_of(tensor: Any) -> int:
    """How often it was changed in place. Paddle logs a warning when a sparse tensor is asked."""
    return tensor.inplace_version if isinstance(tensor, Eager) and tensor.is_dense() else 0


def read(tensor: Any) -> Tapped:
    """The tensor without a copy, so a later in-place op changes the result too."""
    if isinstance(tensor, np.ndarray):
        return Tapped(tensor, tensor.dtype.name, tensor.shape)
    if not tensor.is_dense():
        return _read_as_dense(tensor)
    shape, dtype = tuple(tensor.shape), dtype_name(tensor.dtype)
    if shape and min(shape) < 0:
        return Tapped(None, dtype, shape)
    if dtype.startswith("float8"):  # NumPy has no such type.
        with muted():
            return _owned(read(tensor.detach().astype("float32")))._replace(dtype=dtype)
    size = prod(shape)
    if not size:
        return Tapped(np.zeros(shape, "float32" if dtype == "bfloat16" else dtype), dtype, shape)
    if not tensor._is_initialized():
        raise Unreadable(_NO_MEMORY)
    if not device.is_on_host(tensor):
        return device.tap(tensor, dtype)
    if size < _WORTH_A_VIEW or not tensor.is_contiguous():
        array = tensor.numpy()
    else:
        array = view_of(tensor, tensor.data_ptr(), shape, dtype)
    return Tapped.of(array) if dtype == "bfloat16" else Tapped(array, dtype, shape)


def copy(tensor: Any) -> Tapped:
    """The whole tensor in host memory of its own."""
    return _owned(read(tensor))


def _owned(tapped: Tapped) -> Tapped:
    return tapped if tapped.data is None else tapped._replace(data=np.array(tapped.data))


def _read_as_dense(tensor: Any) -> Tapped:
    if not tensor._is_initialized():
        raise Unreadable(_NO_MEMORY)
    with muted():
        if tensor.is_selected_rows():
            rows = tensor._get_tensor_from_selected_rows()
            values = copy(rows)
            shape = (tensor.get_selected_rows().height(), *values.shape[1:])
            table = np.zeros(shape, values.data.dtype)
            np.add.at(table, np.asarray(tensor.rows(), np.int64), values.data)
            return Tapped(table, values.dtype, shape)
        if tensor.is_sparse():
            return copy(tensor.detach().to_dense())
    raise Unreadable(
        "It is neither a dense nor a sparse tensor. A distributed one is not gathered."
    )


def nonfinite(tensor: Any) -> tuple[bool, bool]:
    """Whether it holds a NaN, and whether it holds an Inf."""
    if "float" not in dtype_name(tensor.dtype):
        return False, False
    try:
        tapped = read(tensor)
    except Unreadable:
        return False, False
    if tapped.summary is not None:
        return tapped.summary.nans > 0, tapped.summary.infs > 0
    if tapped.data is None or np.isfinite(tapped.data).all():
        return False, False
    return bool(np.isnan(tapped.data).any()), bool(np.isinf(tapped.data).any())
