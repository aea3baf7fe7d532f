"""One name for each op that Paddle's versions and engines spell differently."""

from __future__ import annotations

from functools import lru_cache

_FAMILIES = {
    "arg_max": "argmax",
    "arg_min": "argmin",
    "bilinear_interp": "interpolate",
    "bicubic_interp": "interpolate",
    "linear_interp": "interpolate",
    "nearest_interp": "interpolate",
    "trilinear_interp": "interpolate",
    "cross_entropy2": "cross_entropy",
    "cross_entropy_with_softmax": "cross_entropy",
    "softmax_with_cross_entropy": "cross_entropy",
    "depthwise_conv2d": "conv2d",
    "depthwise_conv2d_transpose": "conv2d_transpose",
    "elementwise_add": "add",
    "elementwise_div": "divide",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "elementwise_mul": "multiply",
    "elementwise_pow": "pow",
    "elementwise_sub": "subtract",
    "fill_constant": "full",
    "flatten2": "flatten",
    "flatten_contiguous_range": "flatten",
    "gru": "rnn",
    "hard_sigmoid": "hardsigmoid",
    "hard_swish": "hardswish",
    "lookup_table": "embedding",
    "lstm": "rnn",
    "max_pool2d_with_index": "pool2d",
    "mul": "matmul",
    "reduce_max": "max",
    "reduce_mean": "mean",
    "reduce_min": "min",
    "reduce_sum": "sum",
    "reshape2": "reshape",
    "split_with_num": "split",
    "squeeze2": "squeeze",
    "sync_batch_norm": "batch_norm",
    "top_k": "topk",
    "transpose2": "transpose",
    "unsqueeze2": "unsqueeze",
}


@lru_cache(maxsize=4096)
def op_family(op: str) -> str:
    """The op's name as Paddle 3 has it: `elementwise_add` and `add_` are both `add`."""
    plain = op.rstrip("_")
    if plain.endswith("_v2"):
        plain = plain[:-3]
    return _FAMILIES.get(plain, plain)
