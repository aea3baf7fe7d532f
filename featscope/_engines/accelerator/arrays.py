"""The few array operations that a framework provides, and the copy to the host."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, ContextManager, Hashable, Protocol, Sequence

import numpy as np


class Arrays(Hashable, Protocol):
    """Only `to_host` and `has_failed` wait for the device.

    The tensors themselves do arithmetic, comparison, slicing, `reshape`, `abs`, `floor`, `sign`,
    `min`, `max` and `sum`. Dtypes go by NumPy's names, and "bfloat16".
    """

    #: What the framework raises when a device is out of memory, lacks a kernel, or has failed.
    errors: tuple[type[Exception], ...]

    def has_failed(self) -> bool:
        """Whether a device that was worked on has stopped for good. This waits for it."""

    def kind_of(self, tensor: Any) -> str:
        """The kind of its device, such as "gpu"."""

    def queue_of(self, tensor: Any) -> Hashable:
        """The device that holds a tensor, with the stream on which its work is ordered."""

    def working_on(self, queue: Any) -> ContextManager[Any]:
        """Run ops there, unseen by hooks, autograd, mixed precision and Paddle's NaN checker."""

    def dtype_of(self, tensor: Any) -> str: ...

    def from_host(self, array: np.ndarray, queue: Any) -> Any: ...

    def to_host(self, tensor: Any) -> np.ndarray: ...

    def send(self, tensor: Any) -> Any:
        """Queue a copy into zeroed host memory, which can be read after the device has failed."""

    def received(self, sent: Any) -> np.ndarray:
        """What has arrived of it, without a call to the device."""

    def all_finite(self, tensor: Any) -> Any: ...

    def cast(self, tensor: Any, dtype: str) -> Any:
        """Apart from the autograd graph. It may share the tensor's memory."""

    def copy(self, tensor: Any) -> Any: ...

    def full_like(self, tensor: Any, number: float) -> Any: ...

    def concat(self, tensors: Sequence[Any]) -> Any:
        """Along the first axis."""

    def as_bytes(self, vector: Any) -> Any | None:
        """The same memory as uint8, or None if the device cannot view it so."""

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        """`condition` and `chosen` have one shape. `other` has it too, or is a number."""

    def finite_or(self, tensor: Any, number: float) -> Any:
        """With `number` in place of each NaN and Inf."""

    def rank(self, ascending: Any, vector: Any) -> Any:
        """For each element of the vector, how many of `ascending` are less."""

    def argmax(self, vector: Any) -> Any:
        """The first position of the largest element, in a vector of length 1."""

    def take(self, tensor: Any, positions: Any, axis: int = 0) -> Any: ...

    def count(self, vector: Any, first: int, length: int) -> Any:
        """How often each of `length` whole numbers from `first` on occurs, in the same dtype.

        Numbers beyond them count as the first or the last, and NaN is not counted.
        """


def download(arrays: Arrays, tensors: Sequence[Any]) -> list[np.ndarray]:
    """Bring tensors of one device to the host in a single copy. None may be bfloat16."""
    groups: dict[np.dtype, list[int]] = defaultdict(list)
    for position, tensor in enumerate(tensors):
        groups[np.dtype(arrays.dtype_of(tensor))].append(position)
    # The widest come first, so that each group is aligned.
    dtypes = sorted(groups, key=lambda dtype: -dtype.itemsize)
    joined = [arrays.concat([tensors[at].reshape([-1]) for at in groups[one]]) for one in dtypes]
    raw = [arrays.as_bytes(one) for one in joined] if len(joined) > 1 else [None]
    if any(one is None for one in raw):
        flats = [arrays.to_host(one) for one in joined]
    else:
        ends = np.cumsum([one.shape[0] * dtype.itemsize for one, dtype in zip(joined, dtypes)])
        pieces = np.split(arrays.to_host(arrays.concat(raw)), ends[:-1])
        flats = [piece.view(dtype) for piece, dtype in zip(pieces, dtypes)]
    results: dict[int, np.ndarray] = {}
    for dtype, flat in zip(dtypes, flats):
        start = 0
        for position in groups[dtype]:
            shape = tuple(tensors[position].shape)
            stop = start + int(np.prod(shape))
            results[position], start = flat[start:stop].reshape(shape), stop
    return [results[position] for position in range(len(tensors))]
