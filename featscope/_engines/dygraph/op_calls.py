"""Hearing every op, whether it comes from a function, a Tensor method or an operator."""

from __future__ import annotations

import functools
import operator
import sys
from types import BuiltinFunctionType
from typing import Any

import paddle

from ..patching import Patches
from .events import Function, Op, here, users_site
from .tensors import Eager

# What Tensor does in C++, without passing through paddle._C_ops.
_OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "matmul": "matmul",
}
_METHODS = {
    **{f"__{method}__": op for method, op in _OPERATORS.items()},
    "__gt__": "greater_than",
    "__ge__": "greater_equal",
    "__lt__": "less_than",
    "__le__": "less_equal",
    "__eq__": "equal",
    "__ne__": "not_equal",
    "_getitem_dygraph": "getitem",
    "_setitem_dygraph": "setitem_",
    "_copy_to": "copy_to",
    "clone": "assign",
    "contiguous": "contiguous",
    "copy_": "copy_",
    "detach": "detach",
}
_NOT_OPS = ("run_program", "parameter", "set_parameter")


def install(patches: Patches) -> None:
    for module, key, original, hooked in _holders(len(sys.modules)):
        if vars(module).get(key) is original:
            patches.wrap(module, key, functools.partial(_instead, hooked))
    for method, op in _METHODS.items():
        if method in vars(Eager):
            patches.wrap(Eager, method, functools.partial(_hooked, op))
    for method, op in _OPERATORS.items():
        if f"__r{method}__" in vars(Eager):
            patches.wrap(Eager, f"__r{method}__", functools.partial(_hooked, op, swapped=True))
    patches.wrap(paddle.autograd.PyLayer, "apply", lambda _: classmethod(_apply))


@functools.lru_cache(maxsize=1)
def _holders(modules_imported: int) -> list[tuple[Any, str, Function, Function]]:
    """Each place that holds an op, as many of Paddle's modules do under names of their own."""
    hooked: dict[int, Function] = {}
    for module in (paddle._C_ops, paddle._legacy_C_ops):
        for name, function in list(vars(module).items()):
            is_op = not name.startswith("_") and "_grad" not in name and name not in _NOT_OPS
            if is_op and isinstance(function, BuiltinFunctionType):
                hooked[id(function)] = _hooked(name, function)
    return [
        (module, key, value, hooked[id(value)])
        for name, module in list(sys.modules.items())
        if name.startswith("paddle.") and hasattr(module, "__file__") and "libpaddle" not in name
        for key, value in list(vars(module).items())
        if id(value) in hooked
    ]


def _instead(hooked: Function, original: Function) -> Function:
    return hooked


def install_losses(patches: Patches) -> None:
    for name, function in list(vars(paddle.nn.functional).items()):
        if getattr(function, "__module__", None) == "paddle.nn.functional.loss":
            patches.wrap(paddle.nn.functional, name, functools.partial(_HookedLoss, name))


def _hooked(name: str, original: Function, swapped: bool = False) -> Function:
    in_place = name.endswith("_")

    def call(*args: Any, **kwargs: Any) -> Any:
        scopes = here.scopes
        if not scopes:
            return original(*args, **kwargs)
        operands = args[::-1] if swapped else args
        if in_place and args:
            for scope in scopes:
                scope.trace.will_overwrite(args[0])
        try:
            inspect = scopes[0].trace.watcher.inspect
            if inspect is not None:
                inspect(Op(scopes[0], name, operands, kwargs))
            result = original(*args, **kwargs)
        except Exception as error:
            # Running off the end is how Python iterates over a tensor.
            if here.in_layer or name != "getitem" or not isinstance(error, IndexError):
                raised(name, operands, kwargs, error)
            raise
        produced = args[0] if in_place and result is None and args else result
        if isinstance(produced, (Eager, list, tuple)):
            for scope in scopes:
                scope.trace.ran(Op(scope, name, operands, kwargs, produced))
        return result

    # Paddle's compiler leaves a function alone if it seems to be Paddle's.
    call.__module__, call.__name__ = "paddle._C_ops", getattr(original, "__name__", name)
    call.__qualname__, call.__doc__ = call.__name__, original.__doc__
    return call


def raised(name: str, args: Any, kwargs: Any, error: Exception) -> None:
    site = users_site()
    for scope in reversed(here.scopes):
        op = Op(scope, name, args, kwargs)
        op.site = site
        scope.trace.op_raised(op, error)


def enclosed(name: str, args: Any, kwargs: Any, result: Any) -> None:
    """Put on the tape something that ran ops of its own, and has one backward for them all."""
    for scope in here.scopes:
        op = Op(scope, name, args, kwargs, result)
        op.encloses = True
        scope.trace.ran(op)


class _HookedLoss:
    """A loss function checks its arguments in Python, and often runs outside every layer."""

    def __init__(self, name: str, original: Function) -> None:
        functools.update_wrapper(self, original)
        self._name, self._original = name, original

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._original(*args, **kwargs)
        except Exception as error:
            if not here.in_layer:
                raised(self._name, (), {**dict(zip(("input", "label"), args)), **kwargs}, error)
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        """A model may hold it as an attribute. It copies and pickles as Paddle's own."""
        return operator.getitem, ((self._original,), 0)


def _apply(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    result = super(paddle.autograd.PyLayer, kind).apply(*args, **kwargs)
    enclosed(kind.__name__, args, kwargs, result)
    return result
