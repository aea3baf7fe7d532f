"""The parts of Paddle's run time that programs of both formats use."""

from __future__ import annotations

import threading
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Iterator

import numpy as np

_IN_ORDER = "FLAGS_new_executor_sequential_run"
# One stack for all threads, so that the last run to end restores what the first one found.
_orders_before: list[bool] = []
_changing_order = threading.Lock()


@lru_cache(maxsize=None)
def base() -> Any:
    """`paddle.base`, which on Paddle 1.8 is `paddle.fluid`."""
    import paddle

    return getattr(paddle, "base", None) or paddle.fluid


def stored(scope: Any, name: str) -> Any | None:
    """The tensor that a scope holds under a name, if it has been given a value."""
    variable = scope.find_var(name)
    tensor = None if variable is None else variable.get_tensor()
    return tensor if tensor is not None and tensor._is_initialized() else None


def lend(source: Any, target: Any, *, copy: bool) -> None:
    """Give an empty tensor the values of another, or a copy of them."""
    if 0 in source.shape():  # It has no memory to share.
        target.set(np.array(source), base().CPUPlace())
    else:
        target._share_data_with(source._copy(source._place()) if copy else source)


@contextmanager
def in_order() -> Iterator[None]:
    """Run ops one after another, as they are written.

    The executor of Paddle 2 and 3 orders ops by their variables, and does not know which of them
    share memory. It would let an in-place op overtake a tap.
    """
    flags = base().core.globals()
    if _IN_ORDER not in flags:
        yield
        return
    with _changing_order:
        _orders_before.append(flags[_IN_ORDER])
        flags[_IN_ORDER] = True
    try:
        yield
    finally:
        with _changing_order:
            flags[_IN_ORDER] = _orders_before.pop()


class RandomState:
    """The state of the generators that ops on a place draw from. Paddle 1.8 has none."""

    def __init__(self, place: Any) -> None:
        core = base().core
        generators = [core.default_cpu_generator()] if hasattr(core, "Generator") else []
        if generators and isinstance(place, core.CUDAPlace):
            generators.append(core.default_cuda_generator(place.get_device_id()))
        self._states = [(generator, generator.get_state()) for generator in generators]

    @property
    def exists(self) -> bool:
        return bool(self._states)

    def restore(self) -> None:
        for generator, state in self._states:
            generator.set_state(state)


@contextmanager
def random_state_kept(place: Any, start: RandomState | None = None) -> Iterator[None]:
    """Leave the generators as they were found. In between they run on from `start`, if given."""
    now = RandomState(place)
    try:
        if start is not None:
            start.restore()
        yield
    finally:
        now.restore()
