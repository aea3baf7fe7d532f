"""Reading a host tensor where it lies. Paddle's own `__array__` always copies."""

from __future__ import annotations

import ctypes
import sys
from functools import lru_cache
from typing import Any

import numpy as np

#: Beyond this many values, NumPy is quicker at checking them.
_FEW = 4096
#: The byte at each address, from 1 on. ctypes refuses a null pointer.
MEMORY = memoryview((ctypes.c_char * (sys.maxsize - 1)).from_address(1)).cast("B").toreadonly()


class _Loan:
    __slots__ = ("__array_interface__", "owner")
    __array_interface__: dict[str, Any]
    owner: Any


@lru_cache(maxsize=None)
def _type_code(dtype: str) -> str:
    return np.dtype("uint16" if dtype == "bfloat16" else dtype).str


def view_of(owner: Any, address: int, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """A read-only view of contiguous memory, which keeps `owner` alive. bfloat16 is uint16."""
    loan = _Loan()
    loan.owner = owner
    loan.__array_interface__ = {
        "version": 3,
        "shape": shape,
        "typestr": _type_code(dtype),
        "data": (address, True),
    }
    return np.asarray(loan)


def is_surely_finite(address: int, count: int) -> bool:
    """A first look at a few values of four bytes, at a fifth of what NumPy takes with cold caches.

    In a NaN or an Inf, all seven bits after the sign are set. They are in a value's last byte on
    every machine that Paddle runs on. False means only that NumPy has to decide.
    """
    if count > _FEW:
        return False
    highest = MEMORY[address + 2 : address - 1 + 4 * count : 4].tobytes()
    return 0x7F not in highest and 0xFF not in highest


def never_free(item: Any) -> None:
    """For an object that C++ goes on using without holding a reference."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
