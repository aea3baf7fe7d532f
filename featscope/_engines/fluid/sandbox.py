"""A scope and an executor of featscope's own, in which a run changes nothing of the user's."""

from __future__ import annotations

from typing import Any, Collection

from ..static.model import Call
from ..static.runtime import base, lend, random_state_kept, stored
from .framework import fluid_mode
from .listing import DENSE, Listing


class Sandbox:
    """Lends the user's persistable variables to a run, and copies those that it may write."""

    def __init__(self, listing: Listing, source: Any, dropped: Collection[int] = ()) -> None:
        kept = [op for op in listing.blocks[0] if op.index not in dropped]
        ops = [inner for op in kept for inner in listing.within(op)]
        written = {name for op in ops for _, name in op.outputs}
        self._root = base().core.Scope()
        self.place = base().CPUPlace()
        for name in dict.fromkeys(name for op in ops for _, name in op.inputs):
            variable = listing.variable(name)
            is_state = variable is not None and variable.persistable and variable.type == DENSE
            tensor = stored(source, name) if is_state else None
            if tensor is not None:
                lend(tensor, self._root.var(name).get_tensor(), copy=name in written)
                place = tensor._place()
                if place.is_gpu_place():
                    self.place = base().CUDAPlace(place.gpu_device_id())
        with base().unique_name.guard():
            self._executor = base().Executor(self.place)

    def call(self, program: Any, feed: Any) -> Call:
        arguments = {"program": program, "feed": dict(feed), "scope": self._root}
        return Call(self._executor, arguments, _run_without_trace)

    def close(self) -> None:
        # Compiled plans point into the scope, so they go first.
        if hasattr(self._executor, "_executor_cache"):
            self._executor._executor_cache.clear()
        self._root._remove_from_pool()


def _run_without_trace(executor: Any, **arguments: Any) -> Any:
    with random_state_kept(executor.place), fluid_mode():
        return executor.run(**arguments)
