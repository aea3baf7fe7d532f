"""Paddle's run-time tensors, which both formats share, as NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..memory import view_of
from .runtime import base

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


def array_of(tensor: Any) -> np.ndarray:
    """The values of a tensor that has some. On the host it is a view, which a run may overwrite."""
    dtype = dtype_name(tensor._dtype())
    if not dtype or not tensor._place().is_cpu_place():
        return np.array(tensor)
    if hasattr(tensor, "_ptr"):
        address = tensor._ptr()
    else:
        address = tensor._mutable_data(base().CPUPlace(), tensor._dtype())
    return view_of(tensor, address, tuple(tensor.shape()), dtype)
