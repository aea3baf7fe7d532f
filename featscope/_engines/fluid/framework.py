"""Paddle's Fluid interface, which is `paddle.fluid` on 1.8 and `paddle.base` later."""

from __future__ import annotations

import copy
import ctypes
import sys
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, Iterator


@lru_cache(maxsize=None)
def fluid() -> Any:
    import paddle

    return getattr(paddle, "base", None) or paddle.fluid


@contextmanager
def fluid_mode() -> Iterator[None]:
    """Let Fluid programs be built and run, whatever mode the user is in."""
    with ExitStack() as stack:
        # First, because OldIrGuard would otherwise replace the user's dygraph tracer.
        stack.enter_context(fluid().framework._dygraph_guard(None))
        guard = getattr(sys.modules.get("paddle.pir_utils"), "OldIrGuard", None)
        if guard is not None:
            stack.enter_context(guard())
        yield


def program_around(desc: Any, like: Any = None) -> Any:
    """A Program for `desc`, with the seed, scheduler and options of `like`."""
    framework = fluid().framework
    program = framework.Program() if like is None else copy.copy(like)
    program.desc = desc
    program.current_block_idx = 0
    program.blocks = [framework.Block(program, index) for index in range(desc.num_blocks())]
    with fluid_mode():
        program._sync_with_cpp()
    return program


def fingerprint(desc: Any) -> Any:
    """Something that changes with any edit to a program."""
    if hasattr(desc, "cached_hash_str"):
        return desc.cached_hash_str()
    return hash(desc.serialize_to_string())


def op_counts(desc: Any) -> list[int]:
    return [desc.block(index).op_size() for index in range(desc.num_blocks())]


def never_free(item: Any) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))


def inner_scopes(scope: Any) -> list[Any]:
    """A scope's children, newest first."""
    children = scope._kids()
    for child in children:
        never_free(child)  # Paddle 1.8 hands them over as Python's own, and still uses them.
    return children[::-1]


class RandomState:
    """The state of Paddle's generators now. Paddle 1.8 has none: its ops seed themselves."""

    def __init__(self) -> None:
        core = fluid().core
        generators = [core.default_cpu_generator()] if hasattr(core, "Generator") else []
        if generators and core.is_compiled_with_cuda():
            generators += map(core.default_cuda_generator, range(core.get_cuda_device_count()))
        self._states = [(generator, generator.get_state()) for generator in generators]

    @property
    def exists(self) -> bool:
        return bool(self._states)

    def restore(self) -> None:
        for generator, state in self._states:
            generator.set_state(state)
