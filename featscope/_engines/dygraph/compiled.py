"""Functions under `paddle.jit.to_static`.

The user's call always runs compiled, so its results stay the same to the bit. On a recorded step
the original Python runs first as a twin that leaves no mark. Its tensors are recorded only if its
results agree with the compiled ones.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

import paddle
from paddle.jit.dy2static.program_translator import StaticFunction

from ..._model import GRAD, Tapped
from ..patching import Patches, thread
from .events import Function, Lifted, Scope, here, muted, watchers
from .isolation import RandomState, preserved
from .op_calls import enclosed
from .tensors import Unreadable, copy, tensors_in
from .twins import agree

_ADVICE = "Call paddle.jit.enable_to_static(False) first, and the model runs in dygraph."
_TWIN = (
    "A to_static function ran compiled. The tensors inside it come from running its Python once "
    "more on each recorded step, which gave the same results up to rounding."
)
_DISAGREES = f"It is inside a to_static function whose Python gives other results. {_ADVICE}"
_NO_GRADIENT = f"It is inside a to_static function, whose backward pass is compiled. {_ADVICE}"
_OUTSIDE = (
    "A to_static function ran outside any layer call, so the layers inside it are not recorded. "
    f"{_ADVICE}"
)


def install(patches: Patches, lifted: Lifted) -> None:
    def hook(original: Function) -> Function:
        @functools.wraps(original)
        def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not function._program_trans.enable_to_static or function._property:
                return original(function, *args, **kwargs)
            python = functools.partial(function.dygraph_function, *args, **kwargs)
            if here.private is not None or here.in_twin:
                return python()

            def run() -> Any:
                with lifted(), muted():
                    return original(function, *args, **kwargs)

            if here.in_layer and here.scopes:
                result = _with_twin(run, python, tensors_in(args, kwargs))
            else:
                _explain_outside()
                result = run()
            enclosed("run_program", args, kwargs, result)
            return result

        return call

    patches.wrap(StaticFunction, "__call__", hook)


def _explain_outside() -> None:
    """A compiled loss is no loss to the recording, and a compiled training step is."""
    if here.muted or thread.unwatched:
        return
    for watcher in watchers:
        if watcher.recorder.active and not watcher.streams:
            watcher.recorder.note(_OUTSIDE, warn=True)


def _with_twin(run: Callable[[], Any], python: Callable[[], Any], arguments: list[Any]) -> Any:
    scopes = [scope for scope in here.scopes if scope.role != "foreign"]
    recorded = [scope for scope in scopes if scope.trace.recorded and not scope.trace.closed]
    before = RandomState()
    twin = _run_twin(recorded, python, arguments) if recorded else None
    try:
        result = run()
    except Exception as error:
        # The twin fails in the same op, and can say which. What it computed is all there is.
        skipped = [scope for scope in scopes if scope not in recorded]
        if skipped:
            _run_twin(skipped, python, arguments, before)
        for trace in (scope.trace for scope in scopes):
            trace.perform(functools.partial(_settle, trace, trace.suspect is not None))
            trace.suspect = trace.suspect and (error, trace.suspect[1])
        raise
    pairs = list(zip(tensors_in((result,)), tensors_in((twin,))))
    for trace in (scope.trace for scope in recorded):
        trace.perform(functools.partial(_adopt, trace, pairs))
    return result


def _run_twin(
    scopes: list[Scope], python: Callable[[], Any], arguments: list[Any], start: Any = None
) -> Any:
    for scope in scopes:
        scope.trace.staged = {}
    outer = here.scopes, here.covered
    roots = [scope.trace.model.tree.root() or scope.layer for scope in scopes]
    try:
        with preserved([*roots, *(scope.layer for scope in scopes)], arguments), paddle.no_grad():
            if start is not None:
                start.restore()
            here.scopes, here.covered, here.in_twin = tuple(scopes), True, True
            return python()
    except Exception:
        return None  # Either the compiled call fails too, or the two disagree.
    finally:
        (here.scopes, here.covered), here.in_twin = outer, False


def _adopt(trace: Any, pairs: list[tuple[Any, Any]]) -> None:
    trace.suspect = None
    agrees = bool(pairs) and all(_agree(*pair) for pair in pairs)
    if agrees:
        trace.recorder.note(_TWIN)
        for real, twin in pairs:
            trace.naming.same(real, twin)
    else:
        trace.recorder.note(f"Some tensors are left out. {_DISAGREES}")
    _settle(trace, agrees)


def _settle(trace: Any, is_true: bool) -> None:
    staged: dict[str, Tapped] = trace.staged or {}
    trace.staged = None
    for name, tapped in staged.items():
        if not is_true:
            trace.stream.skip(name, _DISAGREES)
            continue
        trace.step.add(name, tapped)
        if trace.recorder.selection.grads and trace.training:
            trace.stream.skip(name + GRAD, _NO_GRADIENT)


def _agree(real: Any, twin: Any) -> bool:
    try:
        return agree(copy(real), copy(twin))
    except Unreadable:
        return False
