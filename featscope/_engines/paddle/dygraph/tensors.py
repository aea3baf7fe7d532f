"""Reading dygraph tensors."""

from __future__ import annotations

from math import isfinite, prod
from typing import Any

import numpy as np
import paddle

from featscope._core import Tapped
from featscope._engines.dtypes import dtype_name
from featscope._engines.eager import (
    ON_DEVICE,
    FiniteCheck,
    Stamp,
    Unreadable,
    from_device,
)
from featscope._engines.paddle.workarounds.memory import MEMORY, is_surely_finite, view_of
from featscope._engines.protocol import SMALL_TENSOR, Step

from .arrays import PaddleArrays
from .context import muted

arrays = PaddleArrays()

# A watch wraps the method, to time the user's waits for a device.
_to_numpy = paddle.Tensor.numpy
# Below this many elements a copy is quicker than making a view.
_WORTH_A_VIEW = 4096
# Asking a tensor for its place takes as long as copying a small one.
_HAS_ONLY_CPU = not (
    paddle.is_compiled_with_cuda()
    or paddle.is_compiled_with_xpu()
    or paddle.device.is_compiled_with_ipu()
    or paddle.device.get_all_custom_device_type()
)
# `in` looks for the object itself first, and Paddle's `==` is slow.
_FLOAT32 = (paddle.float32,)
_NO_MEMORY = "Paddle gave it no memory, or had already freed it."


def stamp(tensor: Any) -> Stamp:
    # Paddle logs a warning when a sparse tensor is asked for its version.
    version = tensor._inplace_version() if tensor.is_dense() else 0
    return tensor.shape, tensor.dtype, version, not tensor.stop_gradient


def quick_stamp(tensor: Any) -> Stamp:
    version = tensor._inplace_version() if tensor.is_dense() else 0
    return tensor.shape, None, version, not tensor.stop_gradient


def is_on_host(tensor: Any) -> bool:
    return _HAS_ONLY_CPU or bool(tensor.place.is_cpu_place() or tensor.place.is_cuda_pinned_place())


def record(step: Step, name: str, tensor: Any) -> bool | None:
    shape = tensor.shape
    if min(shape, default=1) > 0 and tensor.is_dense() and tensor._is_initialized():
        if not is_on_host(tensor):
            return ON_DEVICE
        if prod(shape) <= SMALL_TENSOR:
            array = _to_numpy(tensor)
            # The sum of squares is NumPy's quickest test. If it overflows, `add` decides.
            if array.dtype.char == "f" and isfinite(np.vdot(array, array)):
                step.queue(name, array.shape, array.tobytes())
                return True
    summary = step.add(name, read(tensor))
    return not (summary.nans or summary.infs)


def stamp_and_bytes(tensor: Any) -> tuple[Stamp, memoryview | None]:
    if not tensor.is_dense():
        return stamp(tensor), None
    shape, dtype = tuple(tensor.shape), tensor.dtype
    found = shape, dtype, tensor._inplace_version(), not tensor.stop_gradient
    size = prod(shape)
    is_small = 0 < size <= SMALL_TENSOR and (not shape or min(shape) > 0) and dtype in _FLOAT32
    if is_small and (_HAS_ONLY_CPU or is_on_host(tensor)):
        address = tensor.data_ptr()  # It is 0 or None if there is no memory.
        if address and tensor.is_contiguous():
            return found, MEMORY[address - 1 : address - 1 + 4 * size]
    return found, None


def check_finite(tensor: Any) -> Any:
    address = tensor.is_dense() and tensor.data_ptr()  # None if it has no memory.
    is_here = address and is_on_host(tensor)
    is_packed = is_here and tensor.element_size() == 4 and tensor.is_contiguous()
    if is_packed and is_surely_finite(address, prod(tensor.shape)):
        return True
    if "float" not in dtype_name(tensor.dtype):
        return True
    if address and not is_here and min(tensor.shape, default=1) > 0:
        return FiniteCheck(arrays, tensor)
    try:
        data = read(tensor).data
    except Unreadable:
        return True
    return data is None or isfinite(np.vdot(data, data)) or bool(np.isfinite(data).all())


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
    if not is_on_host(tensor):
        return Tapped(from_device(arrays, tensor), dtype, shape)
    if size < _WORTH_A_VIEW or not tensor.is_contiguous():
        array = _to_numpy(tensor)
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
