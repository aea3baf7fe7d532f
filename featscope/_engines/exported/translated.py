"""The program inside a layer from `paddle.jit.load`, run on that layer's current weights."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Iterator

from .program import PrivateProgram, private_mode
from .runtime import internal


class Translated(PrivateProgram):
    def __init__(self, layer: Any) -> None:
        holder = layer._get_program_holder("forward")
        pir = hasattr(holder, "input_vars")
        with private_mode(pir=pir):
            # Paddle 3 adds to the layer's own program as it runs.
            program = layer.program().clone() if pir else layer.program()
        super().__init__(program, pir=pir)
        #: The program's names for the arguments of `forward`.
        self.inputs = (
            [value.name for value in holder.input_vars]
            if pir
            else [desc.name() for desc in holder.input_descs]
        )
        self._scope = internal("core").Scope()

    @contextmanager
    def scope_of(self, layer: Any) -> Iterator[Any]:
        """Paddle keeps every scope for good, so the weights are only lent to it."""
        lent = []
        try:
            for name, weight in weights_of(layer).items():
                lent.append(self._scope.var(name).get_tensor())
                lent[-1]._share_data_with(weight.get_tensor())
            yield self._scope
        finally:
            for tensor in lent:
                tensor._clear()


def weights_of(layer: Any) -> dict[str, Any]:
    """By their names in the program."""
    held = (*layer._parameters.values(), *layer._buffers.values())
    return {one.name: one for one in held if one is not None and one._is_initialized()}
