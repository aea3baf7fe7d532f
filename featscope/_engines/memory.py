"""Reading a host tensor where it lies. Paddle's own `__array__` always copies."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np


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
