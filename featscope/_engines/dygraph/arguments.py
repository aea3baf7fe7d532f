"""From the inputs that a user gives to `fetch` or `shapes`, to a layer's arguments."""

from __future__ import annotations

import re
from contextlib import contextmanager
from typing import Any, Callable, Iterator, Mapping

import numpy as np
import paddle

from ..._inputs import Picture, is_numbers, load_inputs
from ..._model import FeatscopeError, Tensor, closest
from .signatures import forward_signature
from .tensors import Eager, dtype_name
from .tree import walk

_DICT = re.compile(r"\bdict\b")


def arguments_for(
    layer: Any, inputs: Any, note: Callable[[str], None]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Fresh tensors, so that neither the layer nor a backward pass touches the user's own."""
    inputs = map_nested(lambda value: _pixels(layer, value, note), load_inputs(inputs))
    if inputs is None:
        raise FeatscopeError(
            f"inputs is None. Give what {type(layer).__name__}.forward takes: an array, a list of "
            "them, a dict by argument name, or the path of an .npy, .npz or image file."
        )
    args, kwargs = _bind(layer, inputs)
    floats = [dtype_name(one.dtype) for one in layer.parameters() if one.is_floating_point()]
    dtype = floats[0] if floats else paddle.get_default_dtype()
    if args:
        args = (_with_batch_axis(layer, args[0]), *args[1:])
    elif len(kwargs) == 1:
        kwargs = {name: _with_batch_axis(layer, value) for name, value in kwargs.items()}
    takes_floats = not any(isinstance(one, paddle.nn.Embedding) for _, one in walk(layer))

    def convert(value: Any) -> Any:
        return _to_tensor(value, dtype, takes_floats and len(args) + len(kwargs) == 1)

    return map_nested(convert, args), map_nested(convert, kwargs)


def map_nested(function: Callable[[Any], Any], value: Any, is_leaf: Any = None) -> Any:
    if is_leaf is None or not is_leaf(value):
        if type(value) in (list, tuple):
            return type(value)(map_nested(function, item, is_leaf) for item in value)
        if isinstance(value, Mapping):
            return {key: map_nested(function, item, is_leaf) for key, item in value.items()}
    return function(value)


def _bind(layer: Any, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A list is the arguments and a dict the keywords, unless `forward` wants either whole."""
    signature = forward_signature(layer)
    ways: list[tuple[tuple[Any, ...], dict[str, Any]]] = [((inputs,), {})]
    if isinstance(inputs, Mapping):
        ways = [((), dict(inputs)), *(ways if _may_go_whole(layer, inputs) else ())]
    elif isinstance(inputs, (list, tuple)):
        ways = [((np.asarray(inputs),), {})] if is_numbers(inputs) else [(tuple(inputs), {}), *ways]
        ways = ways[:1] if _is_paddles(layer) else ways
    problems = []
    for args, kwargs in ways:
        try:
            signature.bind(*args, **kwargs)
            return args, kwargs
        except TypeError as error:
            problems.append(str(error))
    raise _misfit(layer, ways[0][1], problems[0])


def _may_go_whole(layer: Any, inputs: Mapping[Any, Any]) -> bool:
    names = forward_signature(layer).parameters
    return bool(inputs) and not inputs.keys() & names.keys() and not _is_paddles(layer)


@contextmanager
def blaming_names(layer: Any, inputs: Any) -> Iterator[None]:
    """A dict with wrong names goes to `forward` whole, and shows as one only when that fails."""
    try:
        yield
    except (AttributeError, TypeError, ValueError) as error:
        loaded = load_inputs(inputs)
        is_whole = isinstance(loaded, Mapping) and _may_go_whole(layer, loaded)
        if is_whole and not isinstance(error, FeatscopeError) and _DICT.search(str(error)):
            raise _misfit(layer, loaded, "") from error
        raise


def _misfit(layer: Any, keywords: Mapping[Any, Any], problem: str) -> FeatscopeError:
    parameters = forward_signature(layer).parameters
    unknown = [key for key in keywords if key not in parameters]
    hint = closest(str(unknown[0]), parameters) if unknown else ""
    problem = f'there is no input "{unknown[0]}"' if unknown else problem
    return FeatscopeError(
        f"{type(layer).__name__}.forward takes ({', '.join(parameters)}), and the inputs "
        f"do not fit: {problem}.{hint} Give a list in that order, or a dict by those names."
    )


def _is_paddles(layer: Any) -> bool:
    return type(layer).__module__.startswith("paddle.") and type(layer) is not paddle.nn.Sequential


def _first_weighted(layer: Any) -> Any:
    return next((one for _, one in walk(layer) if one._parameters), None)


def _pixels(layer: Any, value: Any, note: Callable[[str], None]) -> Any:
    """An image file with the channels and the layout that the first convolution takes."""
    if not isinstance(value, Picture):
        return value
    first, shape = _first_weighted(layer), None
    if isinstance(first, paddle.nn.Conv2D) and first._in_channels in (1, 3):
        channels, last = first._in_channels, first._data_format.endswith("C")
        shape = (None, None, None, channels) if last else (None, channels, None, None)
    array, done = value.read(Tensor("", "input", "data", shape=shape))
    note(f"An input is the image {value.path.name}: {done}.")
    return array


def _with_batch_axis(layer: Any, value: Any) -> Any:
    """A layer declares no shape, so its first weights have to show that the axis is missing."""
    if not isinstance(value, (np.ndarray, Eager)):
        return value
    first = _first_weighted(layer)
    shape, axes = list(value.shape), 0
    if isinstance(first, paddle.nn.Linear):
        axes = int(shape == [first.weight.shape[0]])
    elif isinstance(first, paddle.nn.layer.conv._ConvNd):
        missing = len(first.weight.shape) - len(shape)
        channels_last = first._data_format.endswith("C")
        if missing == 1 and shape[-1 if channels_last else 0] == first._in_channels:
            axes = 1
        elif missing == 2 and len(shape) > 1 and first._in_channels == 1 and not channels_last:
            axes = 2
    return value.reshape([1] * axes + shape) if axes else value


def _to_tensor(value: Any, dtype: str, only_floats: bool) -> Any:
    if isinstance(value, Eager):
        tensor = value.detach().clone()
    elif isinstance(value, np.ndarray):
        if value.dtype.kind not in "biufc":
            raise FeatscopeError(
                f"An input is an array of {value.dtype}. Give an array of numbers."
            )
        if value.dtype.kind == "u" and value.itemsize > 1:
            value = value.astype(np.int64)  # Paddle would take uint16 for bfloat16.
        tensor = paddle.to_tensor(np.array(value, value.dtype.newbyteorder("="), order="C"))
    else:
        return value
    is_pixels = only_floats and dtype_name(tensor.dtype) == "uint8"
    is_float = dtype_name(tensor.dtype) == "float64" or (
        tensor.is_floating_point() and isinstance(value, np.ndarray)
    )
    return tensor.astype(dtype) if is_float or is_pixels else tensor
