"""Paddle's run-time tensors as arrays, and arrays as its tensors."""

from __future__ import annotations

from itertools import accumulate
from typing import Any, Sequence

import numpy as np

from ..._model import Lod, Tapped
from ..static.runtime import base

# The numbers of VarType are part of the file format, while its names differ by version.
DTYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
    23: "complex64",
    24: "complex128",
}


def dtype_name(dtype: Any) -> str:
    """The name of a VarType, or "" if NumPy cannot hold it."""
    return DTYPES.get(int(dtype), "")


class _Memory:
    """Lends a tensor's memory to NumPy and keeps it alive. `Tensor.__array__` always copies."""

    def __init__(self, tensor: Any, shape: tuple[int, ...], dtype: str) -> None:
        self._tensor = tensor
        if hasattr(tensor, "_ptr"):
            address = tensor._ptr()
        else:
            address = tensor._mutable_data(base().CPUPlace(), tensor._dtype())
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": np.dtype("uint16" if dtype == "bfloat16" else dtype).str,
            "data": (address, True),
        }


def lod_of(tensor: Any) -> Lod | None:
    levels = tensor.lod()
    return tuple(tuple(b - a for a, b in zip(level, level[1:])) for level in levels) or None


def tapped_of(tensor: Any, *, copy: bool = False) -> Tapped | None:
    """What a tensor holds, or None if it holds nothing that can be shown."""
    if tensor is None or not tensor._is_initialized():
        return None
    shape, dtype = tuple(tensor.shape()), dtype_name(tensor._dtype())
    if not dtype:
        return None
    if any(size <= 0 for size in shape):
        return hollow(shape, dtype, lod_of(tensor))
    if hasattr(tensor, "_layout") and tensor._layout() in ("ONEDNN", "MKLDNN"):
        return None  # Its memory is in oneDNN's order, and not in that of its shape.
    if tensor._place().is_cpu_place():
        array = np.asarray(_Memory(tensor, shape, dtype))
        array = array.copy() if copy else array
    else:
        array = np.array(tensor)
    return Tapped.of(array, lod=lod_of(tensor))


def hollow(shape: tuple[int, ...], dtype: str, lod: Lod | None = None) -> Tapped:
    """A tensor with a size of zero, or a negative one."""
    if min(shape) < 0:
        return Tapped(None, dtype, shape)
    return Tapped(np.empty(shape, "float32" if dtype == "bfloat16" else dtype), dtype, shape, lod)


def tensor_of(array: np.ndarray, lod: Sequence[Sequence[int]] | None = None) -> Any:
    tensor = base().core.LoDTensor()
    tensor.set(array, base().CPUPlace())
    if lod:
        tensor.set_lod([[0, *accumulate(lengths)] for lengths in lod])
    return tensor


def is_tensor(value: Any) -> bool:
    return isinstance(value, base().core.LoDTensor)
