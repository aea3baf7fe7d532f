"""Running a layer and leaving no mark: on its tensors, its attributes or any random state."""

from __future__ import annotations

import random
from contextlib import contextmanager
from typing import Any, Iterator, Sequence

import numpy as np
import paddle

from .events import muted
from .tensors import Eager
from .tree import walk


class RandomState:
    """Paddle's generators, on the host and on the current device."""

    def __init__(self) -> None:
        self._host = paddle.base.core.default_cpu_generator().get_state()
        self._device = paddle.get_rng_state()

    def restore(self) -> None:
        paddle.set_rng_state(self._device)
        paddle.base.core.default_cpu_generator().set_state(self._host)


@contextmanager
def preserved(roots: Sequence[Any], others: Sequence[Any] = ()) -> Iterator[None]:
    """Put back what running these layers changes, and the values of the other tensors."""
    layers = [layer for root in roots for _, layer in walk(root)]
    containers = [vars(layer) for layer in layers]
    containers += [
        value
        for one in containers
        for value in one.values()
        if isinstance(value, (dict, list, set))
    ]
    contents = [container.copy() for container in containers]
    held = (item for one in containers for item in (one.values() if isinstance(one, dict) else one))
    tensors = {id(one): one for one in (*held, *others) if isinstance(one, Eager)}.values()
    with muted():
        values = [
            (tensor, tensor.detach().clone())
            for tensor in tensors
            if tensor.is_dense() and tensor._is_initialized() and tensor.is_contiguous()
        ]
    generators, python, numpy = RandomState(), random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        generators.restore()
        random.setstate(python)
        np.random.set_state(numpy)
        for container, content in zip(containers, contents):
            _refill(container, content)
        for tensor, value in values:
            # Beneath the Tensor, so that a backward pass that is still to come sees no change.
            tensor.get_tensor()._copy_from(value.get_tensor(), tensor.place)


def _refill(container: Any, content: Any) -> None:
    if isinstance(container, list):
        container[:] = content
    elif isinstance(container, set):
        container.clear()
        container.update(content)
    else:
        if list(container) != list(content):
            container.clear()
        for key, value in content.items():
            container[key] = value
