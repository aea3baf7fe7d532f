"""Intercepting every op, through the mode that PyTorch offers for it. Nothing is patched."""

from __future__ import annotations

from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Iterator

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from featscope._engines.eager import tensors_in

from .adapter import dispatcher
from .context import here
from .ops import kind_of
from .tensors import count_write

_OPERATORS = {
    "and": "logical_and",
    "floordiv": "floor_divide",
    "invert": "logical_not",
    "mod": "remainder",
    "or": "logical_or",
    "setitem": "setitem_",
    "truediv": "div",
    "xor": "logical_xor",
    **{name: name for name in ("add", "sub", "mul", "div", "pow", "matmul", "getitem")},
    **{name: name for name in ("eq", "ne", "gt", "ge", "lt", "le", "neg", "abs")},
}
_PROPERTIES = ("T", "mT", "H", "mH", "data", "real", "imag")
#: These make the host wait for the device.
_WAITS = frozenset(("item", "numpy", "tolist", "cpu", "to", "__float__", "__int__", "__bool__"))
_NOT_OPS = frozenset(
    (
        *("backward", "grad", "register_hook", "retain_grad", "requires_grad_", "share_memory_"),
        *("size", "dim", "numel", "stride", "is_contiguous", "is_floating_point", "is_complex"),
        *("item", "numpy", "tolist", "data_ptr", "record_stream", "detach_"),
    )
)

_is_compiling, _is_tracing = torch.compiler.is_compiling, torch._C._is_tracing
_ATTENTION = torch.nn.functional.multi_head_attention_forward
#: Older versions of PyTorch cannot show the ops inside one of their functions.
_redispatch = getattr(torch.overrides, "redispatch_function", None)


class _OpMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _is_compiling() or _is_tracing():
            return func(*args, **kwargs)
        if func is _ATTENTION and _redispatch:
            with self:  # It holds two linear layers and the attention, which are each an op.
                return _redispatch(func, types, args, kwargs)
        name, is_swapped, waits = _named(func)
        if waits and not here.now.in_layer and not here.now.muted:
            func = dispatcher.waiting_hook(func)
        return _run(name, is_swapped, func, args, kwargs) if name else func(*args, **kwargs)


def _run(name: str, is_swapped: bool, func: Any, args: Any, kwargs: Any) -> Any:
    if kwargs.get("inplace"):
        name = f"{name}_"
    is_write = name.endswith("_")
    now = here.now
    if not (now.scopes or now.in_layer or is_write or kwargs):
        return func(*args)
    told_args, told_kwargs = args[::-1] if is_swapped else args, kwargs
    if args and isinstance(args[0], torch.Tensor) and kind_of(name) == "transpose":
        told_kwargs = {**kwargs, "ndim": args[0].dim()}
    elif name == "addmm" and "out" not in kwargs:
        told_args = (*args[1:], *args[:1])
    elif kwargs.get("out") is not None:  # It is told as an in-place op on its `out`.
        name, told_args, told_kwargs = "copy_", (kwargs["out"], *args), {}
        is_write = True

    def original(*_: Any, **__: Any) -> Any:
        result = func(*args, **kwargs)
        for tensor in tensors_in(torch.Tensor, told_args[:1]) if is_write else ():
            count_write(tensor)
        return result

    return dispatcher.run_op(name, original, told_args, told_kwargs)


@lru_cache(maxsize=4096)
def _named(func: Any) -> tuple[str, bool, bool]:
    """An op's name or "", whether it takes its operands in reverse, and whether it waits."""
    name = getattr(func, "__name__", "")
    waits = name in _WAITS
    if name == "__get__":
        attribute = getattr(func.__self__, "__name__", "")
        return attribute if attribute in _PROPERTIES else "", False, False
    if name.startswith("__"):
        stem = name.strip("_")
        if stem in _OPERATORS:
            return _OPERATORS[stem], False, False
        if stem[:1] in ("r", "i") and stem[1:] in _OPERATORS:
            return _OPERATORS[stem[1:]] + "_" * (stem[0] == "i"), stem[0] == "r", False
        return "", False, waits
    name = name.partition(".")[0].lstrip("_")  # As in `torch.ops.aten.add.Tensor`.
    return "" if name in _NOT_OPS else name, False, waits


_mode = _OpMode()


def listen(on: bool) -> bool:
    """Put the mode on this thread's stack or take it off, and say whether it was on.

    It lies beneath the user's own modes, which expect to find themselves on top when they end.
    """
    size = torch._C._len_torch_function_stack()
    stack = [torch._C._get_function_stack_at(index) for index in range(size)]
    if (_mode in stack) == on:
        return on
    others = [mode for mode in stack if mode is not _mode]
    # A default device has to be the lowest of all.
    lowest = sum(isinstance(mode, DeviceContext) for mode in others[:1])
    for _ in stack:
        torch._C._pop_torch_function_stack()
    for mode in (*others[:lowest], *[_mode] * on, *others[lowest:]):
        torch._C._push_on_torch_function_stack(mode)
    return not on


@contextmanager
def not_listening() -> Iterator[None]:
    was_on = listen(False)
    try:
        yield
    finally:
        listen(was_on)
