"""The names of ops' and layers' arguments and settings, which Paddle passes by position."""

from __future__ import annotations

import inspect
import math
from typing import Any, Iterator

import numpy as np

from .tensors import Eager, flatten, tensors_in

_WINDOW = "kernel_size strides paddings"
_POOL = f"x {_WINDOW} ceil_mode exclusive data_format pooling_type global_pooling adaptive"
_CONV = "input filter strides paddings"
_RESIZE = "x out_size size_tensor scale_tensor data_format out_d out_h out_w scale interp_method"
_ARGUMENTS = {
    op: tuple(names.split())
    for ops, names in {
        "conv2d": f"{_CONV} padding_algorithm dilations groups data_format",
        "conv3d depthwise_conv2d": f"{_CONV} padding_algorithm groups dilations data_format",
        "conv2d_transpose conv3d_transpose depthwise_conv2d_transpose": (
            f"{_CONV} output_padding output_size padding_algorithm groups dilations data_format"
        ),
        "pool2d pool3d": f"{_POOL} padding_algorithm",
        "max_pool2d_with_index max_pool3d_with_index": f"x {_WINDOW} global_pooling adaptive",
        "unfold": "x kernel_sizes strides paddings dilations",
        "nearest_interp linear_interp bilinear_interp bicubic_interp trilinear_interp": _RESIZE,
        "batch_norm sync_batch_norm": (
            "x mean variance scale bias is_test momentum epsilon data_format"
        ),
        "layer_norm": "x scale bias epsilon begin_norm_axis",
        "group_norm": "x scale bias epsilon groups data_format",
        "instance_norm": "x scale bias epsilon",
        "dropout": "x seed_tensor p is_test mode",
        "embedding": "ids weight padding_idx sparse",
        "cross_entropy_with_softmax": (
            "input label soft_label use_softmax numeric_stable_mode ignore_index axis"
        ),
        "nll_loss": "input label weight ignore_index reduction",
        "one_hot": "x num_classes",
        "gather gather_nd index_select index_sample take_along_axis": "x index axis",
        "linear linear_v2": "x weight bias",
        "matmul": "x y transpose_x transpose_y",
        "add subtract multiply divide maximum minimum pow elementwise_pow remainder floor_divide "
        "bmm dot": "x y",
        "reshape expand view_shape": "x shape",
        "tile": "x repeat_times",
        "transpose": "x perm",
        "flatten": "x start_axis stop_axis",
        "concat stack squeeze unsqueeze softmax log_softmax sum mean max min": "x axis",
        "split": "x sections axis",
        "split_with_num": "x num axis",
        "scale": "x scale bias bias_after_scale",
        "pad": "x paddings pad_value",
        "pad3d": "x paddings mode pad_value data_format",
        "lstm gru rnn": (
            "x pre_state weight_list sequence_length dropout_state dropout_prob is_bidirec "
            "input_size hidden_size num_layers mode"
        ),
    }.items()
    for op in ops.split()
}

# The places of an op's real results, where it also returns masks, statistics or scratch space.
_RESULTS = {
    op: places
    for ops, places in {
        "batch_norm sync_batch_norm layer_norm group_norm instance_norm rms_norm": (0,),
        "dropout nll_loss flash_attn": (0,),
        "reshape2 squeeze2 unsqueeze2 transpose2 flatten_contiguous_range": (0,),
        "rnn lstm gru": (0, 2),
        "cross_entropy_with_softmax": (1, 0),
    }.items()
    for op in ops.split()
}

# Attributes of Paddle's layers, less any leading underscore, that the op calls the same or not.
_SAME_NAME = (
    "kernel_size kernel_sizes strides paddings dilations groups ceil_mode data_format "
    "output_padding output_size epsilon momentum axis padding_idx ignore_index soft_label "
    "start_axis stop_axis p negative_slope size time_major act"
)
_SETTINGS = {
    **{name: name for name in _SAME_NAME.split()},
    "ksize": "kernel_size",
    "stride": "strides",
    "padding": "paddings",
    "dilation": "dilations",
    "scale_factor": "scale",
    "data_layout": "data_format",
    "num_groups": "groups",
}
_LONGEST_LIST = 16


def forward_signature(layer: Any) -> inspect.Signature:
    return inspect.signature(getattr(layer.forward, "dygraph_function", layer.forward))


def input_names(layer: Any) -> list[str]:
    """The names of `forward`'s positional arguments."""
    try:
        arguments = forward_signature(layer).parameters.values()
    except (TypeError, ValueError):
        return []
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [one.name for one in arguments if one.kind in positional and one.name != "self"]


def op_name(name: str, args: Any) -> str:
    """In-place ops go by their plain name, and the fused RNN op by its kind of cell."""
    if name == "rnn":
        return next(
            (mode.lower() for mode in args if isinstance(mode, str) and mode in ("LSTM", "GRU")),
            name,
        )
    return name.rstrip("_")


def results_of(op: str, result: Any) -> list[Any]:
    if isinstance(result, Eager):
        return [result]
    if op in _RESULTS and isinstance(result, (list, tuple)):
        result = [result[place] for place in _RESULTS[op] if place < len(result)]
    return tensors_in((result,))


def _named_arguments(op: str, args: Any, kwargs: Any) -> Iterator[tuple[str, Any]]:
    names = _ARGUMENTS.get(op, ("x",))
    for place, value in enumerate(args):
        yield names[place] if place < len(names) else "", value
    yield from kwargs.items()


def operands_of(op: str, args: Any, kwargs: Any) -> list[tuple[str, Any]]:
    """Each tensor argument, with Paddle's name for it."""
    return [
        (slot, tensor)
        for slot, value in _named_arguments(op, args, kwargs)
        for _, tensor in flatten(value)
    ]


def op_attrs(op: str, args: Any, kwargs: Any) -> dict[str, Any]:
    named = ((name, _plain(value)) for name, value in _named_arguments(op, args, kwargs))
    return {name: value for name, value in named if name and value is not None}


def layer_attrs(layer: Any) -> dict[str, Any]:
    """The settings of one of Paddle's layers. A user's attributes may mean anything."""
    if not type(layer).__module__.startswith("paddle.nn."):
        return {}
    named = ((_SETTINGS.get(key.lstrip("_")), value) for key, value in vars(layer).items())
    attrs = {name: _plain(value) for name, value in named if name and _plain(value) is not None}
    if type(layer).__name__.startswith("Adaptive"):
        attrs["adaptive"] = True
    return attrs


def _plain(value: Any) -> Any:
    """The value as JSON can hold it, or None."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (list, tuple)) and len(value) <= _LONGEST_LIST:
        items = [_plain(_size(item)) for item in value]
        return None if None in items else items
    return None


def _size(item: Any) -> Any:
    """A shape may mix numbers with tensors that hold one."""
    is_size = isinstance(item, Eager) and item.is_dense() and list(item.shape) in ([], [1])
    return item.numpy().item() if is_size and "int" in str(item.dtype).lower() else item
