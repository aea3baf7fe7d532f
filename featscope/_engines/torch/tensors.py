"""Reading PyTorch's tensors."""

from __future__ import annotations

from collections import Counter
from math import isfinite
from typing import Any

import numpy as np
import torch

from featscope._core import Tapped
from featscope._engines.dtypes import dtype_name
from featscope._engines.eager import (
    ON_DEVICE,
    FiniteCheck,
    Stamp,
    Unreadable,
    from_device,
)
from featscope._engines.protocol import SMALL_TENSOR, Step

from .arrays import TorchArrays
from .context import here

arrays = TorchArrays(here.muted)

# featscope's own ops need not pass through the hook for ops, which would cost more than they do.
_unhooked = torch._C.DisableTorchFunction
_is_transformed = torch._C._functorch.is_functorch_wrapped_tensor
_MOST_WRITES = 4096
#: Under inference_mode PyTorch counts no changes. These are the in-place ops, by their memory.
_writes: Counter[int] = Counter()


def is_on_host(tensor: Any) -> bool:
    return bool(tensor.is_cpu)


def stamp(tensor: Any) -> Stamp:
    with _unhooked():
        version = _writes[_memory_of(tensor)] if tensor.is_inference() else tensor._version
        shape = (tensor.size(0),) if tensor.is_nested else tuple(tensor.shape)
        return shape, tensor.dtype, version, tensor.requires_grad


def count_write(tensor: Any) -> None:
    if tensor.is_inference():
        if len(_writes) > _MOST_WRITES:
            _writes.clear()
        _writes[_memory_of(tensor)] += 1


def _memory_of(tensor: Any) -> int:
    return tensor.untyped_storage()._cdata if torch._C._has_storage(tensor) else 0


def record(step: Step, name: str, tensor: Any) -> Any:
    with _unhooked():
        plain = _plain(tensor)
        if plain is tensor and not is_on_host(tensor) and tensor.numel():
            return ON_DEVICE
        tapped = _read(plain)
    array = tapped.data
    # The sum of squares is the quickest test that NumPy has. If it overflows, `add` decides.
    is_small = 0 < array.size <= SMALL_TENSOR and tapped.dtype == "float32"
    if is_small and isfinite(np.vdot(array, array)):
        step.queue(name, array.shape, array.tobytes())
        return True
    summary = step.add(name, tapped)
    return not (summary.nans or summary.infs)


def check_finite(tensor: Any) -> Any:
    with _unhooked():
        if not tensor.is_floating_point():
            return True
        try:
            tensor = _plain(tensor)
            if not is_on_host(tensor):
                return FiniteCheck(arrays, tensor)
            data = _read(tensor).data
        except Unreadable:
            return True
    return isfinite(np.vdot(data, data)) or bool(np.isfinite(data).all())


def read(tensor: Any) -> Tapped:
    """On a CPU without a copy, so a later in-place op changes the result too."""
    with _unhooked():
        return _read(_plain(tensor))


def _read(tensor: Any) -> Tapped:
    array = arrays.to_host(tensor) if is_on_host(tensor) else from_device(arrays, tensor)
    return Tapped(array, dtype_name(tensor.dtype), array.shape)


def _plain(tensor: Any) -> Any:
    """The tensor as a dense one of real values."""
    if tensor.is_meta or tensor.is_nested or _is_transformed(tensor) or _has_own_ops(tensor):
        kind = "meta" if tensor.is_meta else "nested" if tensor.is_nested else type(tensor).__name__
        raise Unreadable(f"It is a special kind of tensor ({kind}), whose values are not read.")
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise Unreadable("It is part of a CUDA graph, which runs without Python.")
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout == torch.strided else tensor.detach().to_dense()


def _has_own_ops(tensor: Any) -> bool:
    """Such as a DTensor, which would talk to other ranks."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
