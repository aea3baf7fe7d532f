"""`shapes` for a layer. Dygraph infers nothing, so it runs once, with each op checked first."""

from __future__ import annotations

import numbers
from contextlib import nullcontext
from typing import Any, ContextManager

import numpy as np
import paddle

from ..._analysis import check_call, explain
from ..._model import Crash, FeatscopeError, Graph, Selection, StepFacts
from ..protocol import Namer
from . import crashes
from .arguments import arguments_for, map_nested
from .events import Op, muted
from .single import eager_network, privately
from .tensors import flatten
from .watcher import Watcher

#: Elements of an input that is given as a shape, all of which have to be made.
MAX_ELEMENTS = 1 << 29
_ID_SLOTS = ("ids", "index", "label")


class _Outline:
    """A recorder, its stream and its step in one, which keeps the graph and nothing else."""

    selection = Selection()
    active = recorded = True
    index = 0

    def __init__(self) -> None:
        self.graph = Graph()
        self.facts = StepFacts(0)
        self.crash: Crash | None = None

    def stream(self, label: str, namer: Namer, graph: Graph | None = None) -> _Outline:
        self.graph = self.graph if graph is None else graph
        return self

    def begin(self) -> _Outline:
        return self

    def wants(self, name: str) -> bool:
        return False

    def fail(self, crash: Crash) -> None:
        self.crash = crash

    def guard(self) -> ContextManager[None]:
        return nullcontext()

    def ignore(self, *args: Any, **kwargs: Any) -> None:
        pass

    skip = note = end = cancel = ignore


class _Zeros(np.ndarray):
    """Stands for an input of which only the shape is known."""


def shapes(target: Any, inputs: Any) -> Graph:
    layer = eager_network(target)
    if inputs is None:
        inputs = _declared_inputs(target, layer)
    inputs = map_nested(_zeros, inputs, _is_shape)
    while True:
        outline: Any = _Outline()
        watcher = Watcher(outline, layer)
        watcher.inspect = _refuse_misfit
        try:
            with privately(watcher, layer), paddle.no_grad():
                args, kwargs = arguments_for(layer, inputs, outline.note)
                layer(*args, **kwargs)
            return outline.graph
        except Exception as error:
            if outline.crash is None:
                raise
            ids = _zeros_used_as_ids(outline.crash, inputs)
            if ids is None:
                raise FeatscopeError(explain(outline.crash, 0).message) from error
            inputs = _with_integers(inputs, ids)


def _with_integers(inputs: Any, ids: Any) -> Any:
    return map_nested(lambda one: one.astype("int64") if one is ids else one, inputs)


def _refuse_misfit(op: Op) -> None:
    """Some kernels corrupt memory, or return a negative shape, instead of raising."""
    with muted():
        problem = check_call(crashes.describe(op.scope.trace, op, crashes.SMALL))
    if problem:
        raise ValueError(problem)


def _declared_inputs(target: Any, layer: Any) -> Any:
    static_function = getattr(layer.forward, "_function_spec", None)
    specs = getattr(target, "_inputs", None) if isinstance(target, paddle.Model) else None
    specs = specs or getattr(static_function, "input_spec", None)
    if not specs and hasattr(layer, "_input_spec"):
        specs = layer._input_spec()
    if not specs:
        raise FeatscopeError(
            f"A dygraph {type(layer).__name__} does not declare its inputs. Give arrays, or their "
            "shapes, as in featscope.shapes(model, (1, 3, 224, 224))."
        )
    return list(specs) if isinstance(specs, tuple) else specs


def _is_shape(value: Any) -> bool:
    return (
        isinstance(value, (list, tuple))
        and bool(value)
        and all(
            size is None or (isinstance(size, numbers.Integral) and not isinstance(size, bool))
            for size in value
        )
    )


def _zeros(value: Any) -> Any:
    is_spec = isinstance(value, paddle.static.InputSpec)
    if not is_spec and not _is_shape(value):
        return value
    given = tuple(value.shape if is_spec else value)
    shape = [1 if size in (None, -1) else int(size) for size in given]
    if min(shape, default=0) < 0 or np.prod(shape, dtype=object) > MAX_ELEMENTS:
        raise FeatscopeError(
            f"The input shape {given} cannot be used. A dygraph model has to run to give its "
            f"shapes, so sizes start at 0 and an input has at most {MAX_ELEMENTS:,} elements."
        )
    declared = str(value.dtype).lower() if is_spec else ""
    dtype = next((one for one in ("int64", "int32", "bool") if one in declared), "float32")
    return np.zeros(shape, dtype).view(_Zeros)


def _zeros_used_as_ids(crash: Crash, inputs: Any) -> Any:
    """A shape does not tell the dtype, but an op that wanted ids and got our floats does."""
    operands = crash.call.inputs if crash.call else ()
    wanted = [one.name for one in operands if one.slot in _ID_SLOTS and "float" in one.dtype]
    declared = [tensor.name for tensor in crash.graph if tensor.kind == "input"]
    if not wanted or wanted[0] not in crash.graph:
        return None
    origins = {wanted[0], *crash.graph.nearest_inputs(wanted[0], declared)}
    arrays = [array for _, array in flatten(inputs, (np.ndarray, paddle.Tensor))]
    for name, array in zip(declared, arrays):
        if name in origins and isinstance(array, _Zeros) and array.dtype.kind == "f":
            return array
    return None
