"""The array operations with which Paddle summarises a tensor on its device."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from typing import Any, Hashable, Iterator, Sequence

import numpy as np
import paddle
from paddle import _C_ops
from paddle.base import core, framework

from featscope._core import Tapped
from featscope._engines.dtypes import dtype_name
from featscope._engines.paddle.static.runtime import device_of
from featscope._engines.paddle.workarounds.memory import view_of

from .context import muted

_CHECKER = "FLAGS_check_nan_inf"
#: Atomic additions to one address wait for each other, so each count is spread over this many.
_LANES = 64


class PaddleArrays:
    errors: tuple[type[Exception], ...] = (RuntimeError, MemoryError, OSError, ValueError)

    def __init__(self) -> None:
        self._places: dict[str, Any] = {}
        self._lanes: dict[Hashable, Any] = {}

    def has_failed(self) -> bool:
        try:
            for queue in list(self._places):
                with self.working_on(queue):
                    self.to_host(self.from_host(np.zeros(1, "float32"), queue))
        except MemoryError:
            return False
        except self.errors:
            return True
        return False

    def kind_of(self, tensor: Any) -> str:
        return device_of(tensor.place)

    def queue_of(self, tensor: Any) -> Hashable:
        place = tensor.place
        self._places.setdefault(str(place), place)
        return str(place)

    @contextmanager
    def working_on(self, queue: Any) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(muted())
            if not paddle.in_dynamic_mode():
                stack.enter_context(paddle.base.dygraph.guard(self._places[queue]))
            # auto_cast(enable=False) would leave its own dtype behind, which a GradScaler reads.
            tracer = framework._dygraph_tracer()
            stack.callback(setattr, tracer, "_amp_level", tracer._amp_level)
            tracer._amp_level = core.AmpLevel.O0
            flags = core.globals()
            if flags[_CHECKER]:
                stack.callback(flags.__setitem__, _CHECKER, True)
                flags[_CHECKER] = False
            yield

    def dtype_of(self, tensor: Any) -> str:
        return dtype_name(tensor.dtype)

    def from_host(self, array: np.ndarray, queue: Any) -> Any:
        return paddle.to_tensor(array, place=self._places[queue])

    def to_host(self, tensor: Any) -> np.ndarray:
        return Tapped.of(tensor.numpy()).data

    def send(self, tensor: Any) -> Any:
        place = paddle.CUDAPinnedPlace() if tensor.place.is_gpu_place() else paddle.CPUPlace()
        sent = paddle.to_tensor(np.zeros(tensor.shape, self.dtype_of(tensor)), place=place)
        sent.copy_(tensor if tensor.is_contiguous() else tensor.contiguous(), False)
        return sent

    def received(self, sent: Any) -> np.ndarray:
        shape, dtype = tuple(sent.shape), self.dtype_of(sent)
        return np.array(
            view_of(sent, sent.data_ptr(), shape, dtype) if sent.size else np.zeros(shape, dtype)
        )

    def all_finite(self, tensor: Any) -> Any:
        return _C_ops.isfinite(tensor.detach()).all()

    def cast(self, tensor: Any, dtype: str) -> Any:
        tensor = tensor if tensor.stop_gradient else tensor.detach()
        return tensor if self.dtype_of(tensor) == dtype else tensor.astype(dtype)

    def copy(self, tensor: Any) -> Any:
        return _C_ops.assign(tensor)

    def full_like(self, tensor: Any, number: float) -> Any:
        return _C_ops.full_like(tensor, float(number), tensor.dtype, tensor.place)

    def concat(self, tensors: Sequence[Any]) -> Any:
        return tensors[0] if len(tensors) == 1 else _C_ops.concat(list(tensors), 0)

    def as_bytes(self, vector: Any) -> Any | None:
        return vector.view("uint8") if core.globals()["FLAGS_use_stride_kernel"] else None

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        if not isinstance(other, paddle.Tensor):
            other = self.full_like(chosen, other)
        return _C_ops.where(condition, chosen, other)

    def finite_or(self, tensor: Any, number: float) -> Any:
        return self.where(_C_ops.isfinite(tensor), tensor, number)

    def rank(self, ascending: Any, vector: Any) -> Any:
        return paddle.searchsorted(ascending, vector)

    def argmax(self, vector: Any) -> Any:
        return paddle.argmax(vector).reshape([1])

    def take(self, tensor: Any, positions: Any, axis: int = 0) -> Any:
        return _C_ops.index_select(tensor, positions, axis)

    def count(self, vector: Any, first: int, length: int) -> Any:
        # bincount and histogram would both wait for the device. NaN goes one past the end.
        last = first + length - 1
        numbers = self.where(~_C_ops.isnan(vector), vector.clip(first, last), last + 1)
        size, lanes = vector.shape[0], _LANES
        while size % lanes:
            lanes //= 2
        key = self.queue_of(vector), first, length, lanes
        if key not in self._lanes:
            starts = np.arange(lanes, dtype=np.int32) * (length + 1) - first
            self._lanes[key] = self.from_host(starts, key[0])
        positions = numbers.astype("int32").reshape([-1, lanes]) + self._lanes[key]
        dtype, place = vector.dtype, vector.place
        counts = _C_ops.index_add(
            _C_ops.full([lanes * (length + 1)], 0.0, dtype, place),
            positions.reshape([-1]),
            _C_ops.full([size], 1.0, dtype, place),
            0,
        )
        return counts.reshape([lanes, -1]).sum(0)[:length]
