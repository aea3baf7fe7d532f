"""A scope and an executor of featscope's own, in which a run changes nothing of the user's."""

from __future__ import annotations

from typing import Any, Collection

from ..static.model import Call
from .framework import RandomState, fluid, fluid_mode
from .listing import DENSE, Listing


def find_tensor(scope: Any, name: str) -> Any | None:
    variable = scope.find_var(name)
    tensor = None if variable is None else variable.get_tensor()
    return tensor if tensor is not None and tensor._is_initialized() else None


class Sandbox:
    """Lends the user's persistable variables to a run, and copies those that it may write."""

    def __init__(self, listing: Listing, source: Any, dropped: Collection[int] = ()) -> None:
        kept = [op for op in listing.blocks[0] if op.index not in dropped]
        ops = [inner for op in kept for inner in listing.within(op)]
        written = {name for op in ops for _, name in op.outputs}
        self._root = fluid().core.Scope()
        self.place = fluid().CPUPlace()
        for name in dict.fromkeys(name for op in ops for _, name in op.inputs):
            variable = listing.variable(name)
            is_state = variable is not None and variable.persistable and variable.type == DENSE
            tensor = find_tensor(source, name) if is_state else None
            if tensor is not None:
                place = tensor._place()
                own = tensor._copy(place) if name in written else tensor
                self._root.var(name).get_tensor()._share_data_with(own)
                if place.is_gpu_place():
                    self.place = fluid().CUDAPlace(place.gpu_device_id())
        with fluid().unique_name.guard():
            self._executor = fluid().Executor(self.place)

    def call(self, program: Any, feed: Any) -> Call:
        arguments = {"program": program, "feed": dict(feed), "scope": self._root}
        return Call(self._executor, arguments, _run_without_trace)

    def close(self) -> None:
        # Compiled plans point into the scope, so they go first.
        if hasattr(self._executor, "_executor_cache"):
            self._executor._executor_cache.clear()
        self._root._remove_from_pool()


def _run_without_trace(executor: Any, **arguments: Any) -> Any:
    random = RandomState()
    try:
        with fluid_mode():
            return executor.run(**arguments)
    finally:
        random.restore()
