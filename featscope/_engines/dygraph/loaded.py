"""Layers from `paddle.jit.load`, each of which is one static program.

The user's call runs as it always does. On a recorded step the program then runs once more, as a
twin with every tensor tapped. Those are recorded only if the call's results are among them.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any, Mapping
from weakref import WeakKeyDictionary

from ..._model import GRAD, Crash, Tapped
from ..exported.runtime import first_line
from ..exported.translated import Translated, weights_of
from .events import Function, Lifted, Op, Scope, here, muted
from .op_calls import enclosed
from .tensors import copy, tensors_in
from .tree import join
from .twins import agree

_FROM_FILES = "featscope.fetch(path, inputs) runs the exported files"
_TWIN = (
    "A model from paddle.jit.load ran compiled. The tensors inside it come from running its "
    "program once more on each recorded step, which gave the same results up to rounding."
)
_DISAGREES = (
    "Its program gave other results when run once more, as it does with random ops or in train "
    "mode. Call eval() on the model first."
)
_NO_GRADIENT = (
    f"It is inside a model from paddle.jit.load, whose backward pass is compiled. {_FROM_FILES}, "
    "and takes grads=(tensor, index)."
)

_programs: WeakKeyDictionary[Any, Translated] = WeakKeyDictionary()


def is_loaded(kind: type) -> bool:
    return any(base.__name__.endswith("TranslatedLayer") for base in kind.__mro__)


def call(
    layer: Any,
    original: Function,
    args: Any,
    kwargs: Any,
    lifted: Lifted,
) -> Any:
    scopes = [scope for scope in here.scopes if scope.role != "foreign"]
    twin = _Twin(layer, args)
    try:
        with lifted(), muted():
            result = original(layer, *args, **kwargs)
    except Exception as error:
        with lifted(), muted():
            for scope in scopes:
                scope.trace.perform(functools.partial(_blame, scope, twin, error))
        raise
    for scope in scopes:
        if scope.trace.recorded:
            with lifted(), muted():
                scope.trace.perform(functools.partial(_record, scope, twin, result))
    enclosed("run_program", args, kwargs, result)
    return result


class _Twin:
    """One call's twin, which runs at most once however many watches ask."""

    def __init__(self, layer: Any, args: Any) -> None:
        self.layer = layer
        self.args = args

    @functools.cached_property
    def program(self) -> Translated:
        if self.layer not in _programs:
            _programs[self.layer] = Translated(self.layer)
        return _programs[self.layer]

    @functools.cached_property
    def computed(self) -> dict[str, Tapped]:
        with self.program.scope_of(self.layer) as scope:
            return self.program.compute(self._feed(), scope)

    def replay(self, error: Exception) -> Crash | None:
        with self.program.scope_of(self.layer) as scope:
            return self.program.replay(self._feed(), scope, error)

    def _feed(self) -> dict[str, Tapped]:
        return {name: copy(one) for name, one in zip(self.program.inputs, self.args)}


def _record(scope: Scope, twin: _Twin, result: Any) -> None:
    trace = scope.trace
    if scope.ignored:
        return
    try:
        computed = twin.computed
    except Exception as error:
        _leave_out(scope, f"Its program could not be run once more: {first_line(error)}.")
        return
    inner = [one for one in twin.program.graph if one.kind not in ("input", "parameter")]
    ran = [one.name for one in inner if one.name in computed]
    results = {}
    for tensor in tensors_in((result,)):
        real = copy(tensor)
        found = next((n for n in reversed(ran) if agree(real, computed[n])), None)
        if found is None:
            _leave_out(scope, _DISAGREES)
            return
        results[found] = tensor
    trace.recorder.note(_TWIN)
    names = _describe(scope, twin, computed)
    for tensor in inner:
        name = names[tensor.name]
        if tensor.name in results:
            trace.naming.name(name, results[tensor.name], "activation")
        elif trace.stream.wants(name):
            if tensor.name not in computed:
                reason = twin.program.model.skipped.get(tensor.name, "Its branch did not run.")
                trace.stream.skip(name, reason)
                continue
            trace.step.add(name, computed[tensor.name])
            if trace.recorder.selection.grads:
                trace.stream.skip(name + GRAD, _NO_GRADIENT)


def _leave_out(scope: Scope, why: str) -> None:
    reason = f"The tensors inside a model from paddle.jit.load are left out. {why} {_FROM_FILES}."
    scope.trace.stream.skip(join(scope.path, "*"), reason)
    scope.trace.recorder.note(reason, warn=True)


def _blame(scope: Scope, twin: _Twin, error: Exception) -> None:
    trace = scope.trace
    trace.catch_up()
    try:
        crash = None if scope.ignored else twin.replay(error)
    except Exception:
        return  # The arguments do not fit the program at all, so the layer gets the blame.
    if crash is None or crash.call is None:
        return
    names = _describe(scope, twin, crash.computed)
    op = Op(scope, crash.call.op, (), {})
    op.sketch = replace(
        crash.call,
        inputs=tuple(replace(one, name=names.get(one.name, one.name)) for one in crash.call.inputs),
        outputs=tuple(names.get(name, name) for name in crash.call.outputs),
        path=".".join(filter(None, (scope.path, crash.call.path))),
    )
    op.inside = {names[name]: tapped for name, tapped in crash.computed.items() if name in names}
    trace.suspect = (error, op)


def _describe(scope: Scope, twin: _Twin, computed: Mapping[str, Tapped]) -> dict[str, str]:
    """Add the program's tensors to the step's graph, and return their names there."""
    naming, declaring, program = scope.trace.naming, scope.trace.declaring, twin.program
    prefix = "" if scope.role == "model" else scope.name
    outside = {**weights_of(twin.layer), **dict(zip(program.inputs, twin.args))}
    names = {}
    for tensor in program.graph:
        if tensor.kind not in ("input", "parameter"):
            names[tensor.name] = naming.ours(join(prefix, tensor.name))
        elif tensor.name in outside:
            name = naming.name_of(outside[tensor.name])
            names.update({tensor.name: name} if name else {})
    for tensor in program.graph:
        if tensor.kind in ("input", "parameter"):
            continue
        if names[tensor.name] in naming.graph:
            declaring.last = names[tensor.name]
            continue
        tapped = computed.get(tensor.name)
        declaring.add(
            replace(
                tensor,
                name=names[tensor.name],
                inputs=tuple(names[name] for name in tensor.inputs if name in names),
                shape=(tapped.iterations or (tapped,))[-1].shape if tapped else tensor.shape,
                path=".".join(filter(None, (scope.path, tensor.path))),
                aliases=tuple(join(prefix, alias) for alias in tensor.aliases),
            )
        )
    return names
