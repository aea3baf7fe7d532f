"""Intercepting every op, whether it comes from a function, a Tensor method or an operator."""

from __future__ import annotations

import functools
import operator
import sys
from types import BuiltinFunctionType
from typing import Any

import paddle

from featscope._engines.eager import MUTED, Function
from featscope._engines.patching import Patches

from .adapter import dispatcher
from .context import here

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
# An optimizer's ops belong to no step, and it runs one for each parameter.
_UPDATES = (
    *("sgd_", "momentum_", "adam_", "adamw_", "adamax_", "adadelta_", "adagrad_", "asgd_"),
    *("lamb_", "nadam_", "radam_", "rmsprop_", "rprop_", "merged_adam_", "merged_momentum_"),
)
_NOT_OPS = ("run_program", "parameter", "set_parameter", *_UPDATES)


def install(patches: Patches) -> None:
    for module, key, original, hooked in _holders(len(sys.modules)):
        if vars(module).get(key) is original:
            patches.wrap(module, key, functools.partial(_instead, hooked))
    for method, op in _METHODS.items():
        if method in vars(paddle.Tensor):
            patches.wrap(paddle.Tensor, method, functools.partial(_hooked, op))
    for method, op in _OPERATORS.items():
        if f"__r{method}__" in vars(paddle.Tensor):
            patches.wrap(
                paddle.Tensor, f"__r{method}__", functools.partial(_hooked, op, swapped=True)
            )
    patches.wrap(paddle.Tensor, "_use_gpudnn", _hooked_rewrap)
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
    call = dispatcher.op_hook(name, original, swapped)
    # Paddle's compiler leaves a function alone if it seems to be Paddle's.
    call.__module__, call.__name__ = "paddle._C_ops", getattr(original, "__name__", name)
    call.__qualname__, call.__doc__ = call.__name__, original.__doc__
    return call


def _hooked_rewrap(original: Function) -> Function:
    """For a method that gives the same tensor as a new object."""

    def rewrap(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(tensor, *args, **kwargs)
        if result is not tensor and here.now.scopes:
            dispatcher.same_tensor(tensor, result)
        return result

    rewrap.__module__ = "paddle._C_ops"
    return rewrap


class _HookedLoss:
    """A loss function checks its arguments in Python, and often runs outside every layer."""

    def __init__(self, name: str, original: Function) -> None:
        functools.update_wrapper(self, original)
        self._name, self._original = name, original

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._original(*args, **kwargs)
        except Exception as error:
            named = {**dict(zip(("input", "label"), args)), **kwargs}
            here.run(MUTED, dispatcher.op_raised, here.now, self._name, (), named, error)
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        """A model may hold it as an attribute. It copies and pickles as Paddle's own."""
        return operator.getitem, ((self._original,), 0)


def _apply(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    result = super(paddle.autograd.PyLayer, kind).apply(*args, **kwargs)
    return dispatcher.enclosed(kind.__name__, args, kwargs, result)
