"""The array operations with which PyTorch summarises a tensor on its device."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from typing import Any, Callable, ContextManager, Hashable, Iterator, Sequence

import numpy as np
import torch

from featscope._engines.dtypes import dtype_name


class TorchArrays:
    errors: tuple[type[Exception], ...] = (RuntimeError, TypeError)  # MPS has no float64.

    def __init__(self, muted: Callable[[], ContextManager[Any]]) -> None:
        self._muted = muted
        self._devices: set[Any] = set()

    def has_failed(self) -> bool:
        try:
            for device in list(self._devices):
                self.to_host(torch.zeros(1, device=device))
        except torch.cuda.OutOfMemoryError:
            return False
        except self.errors:
            return True
        return False

    def kind_of(self, tensor: Any) -> str:
        return "gpu" if tensor.is_cuda else tensor.device.type

    def queue_of(self, tensor: Any) -> Hashable:
        device = tensor.device
        self._devices.add(device)
        return device, torch.cuda.current_stream(device) if device.type == "cuda" else None

    @contextmanager
    def working_on(self, queue: Any) -> Iterator[None]:
        device, stream = queue
        with ExitStack() as stack:
            stack.enter_context(self._muted())
            stack.enter_context(torch._C.DisableTorchFunction())
            if stream is not None:
                stack.enter_context(torch.cuda.stream(stream))
            if torch.amp.is_autocast_available(device.type):
                stack.enter_context(torch.autocast(device.type, enabled=False))
            yield

    def dtype_of(self, tensor: Any) -> str:
        return dtype_name(tensor.dtype)

    def from_host(self, array: np.ndarray, queue: Any) -> Any:
        return torch.from_numpy(array).to(queue[0])

    def to_host(self, tensor: Any) -> np.ndarray:
        if tensor.dtype.is_floating_point and self.dtype_of(tensor)[:6] in ("bfloat", "float8"):
            tensor = tensor.detach().cpu().float()
        return tensor.numpy(force=True)

    def send(self, tensor: Any) -> Any:
        pinned = torch.zeros(
            tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=tensor.is_cuda
        )
        return pinned.copy_(tensor, non_blocking=True)

    def received(self, sent: Any) -> np.ndarray:
        return sent.numpy().copy()

    def all_finite(self, tensor: Any) -> Any:
        return tensor.detach().isfinite().all()

    def cast(self, tensor: Any, dtype: str) -> Any:
        return tensor.detach().to(getattr(torch, dtype))

    def copy(self, tensor: Any) -> Any:
        return tensor.clone(memory_format=torch.contiguous_format)

    def full_like(self, tensor: Any, number: float) -> Any:
        return torch.full_like(tensor, number)

    def concat(self, tensors: Sequence[Any]) -> Any:
        return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors))

    def as_bytes(self, vector: Any) -> Any | None:
        return vector.view(torch.uint8)

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        if isinstance(other, torch.Tensor):
            return torch.where(condition, chosen, other)
        return chosen.masked_fill(~condition, other)

    def finite_or(self, tensor: Any, number: float) -> Any:
        return torch.nan_to_num(tensor, number, number, number)

    def rank(self, ascending: Any, vector: Any) -> Any:
        return torch.searchsorted(ascending, vector)

    def argmax(self, vector: Any) -> Any:
        return vector.argmax().reshape(1)

    def take(self, tensor: Any, positions: Any, axis: int = 0) -> Any:
        return tensor.index_select(axis, positions)

    def count(self, vector: Any, first: int, length: int) -> Any:
        last = first + length - 1
        numbers = vector.clamp(first, last)
        if not torch.are_deterministic_algorithms_enabled():
            return torch.histc(numbers, length, first - 0.5, last + 0.5)
        # That mode refuses histc on a GPU. Here NaN goes one past the end.
        positions = (numbers.nan_to_num(last + 1) - first).long()
        ones = numbers.new_ones(1).expand(len(positions))
        return numbers.new_zeros(length + 1).index_add_(0, positions, ones)[:length]
