"""Ops and attributes under one spelling, whichever Paddle or engine reported them."""

from __future__ import annotations

import re
from functools import lru_cache
from numbers import Integral
from typing import Any, Mapping

from .._model import Tensor, op_family

_PATTERNS = [
    (re.compile(pattern), family)
    for pattern, family in [
        (r"conv[123]d_?transpose", "conv_transpose"),
        (r"conv[123]d", "conv"),
        (r"adaptive_?(avg|max)_?pool[123]d", "adaptive_pool"),
        (r"((avg|max|lp)_?)?pool[123]d(_with_index)?", "pool"),
        (r"(sync)?batchnorm([123]d)?", "batch_norm"),
        (r"instancenorm[123]d", "instance_norm"),
        (r"(zero|constant)?pad([123]d)?", "pad"),
        (r"upsampl(e|ing.*)", "interpolate"),
        (r"dropout([23]d)?", "dropout"),
        (r"(bi)?(lstm|gru|simplernn|cudnn_lstm|lstmp)(cell|_unit)?", "rnn"),
        (r"linear_v2|fc|fused_gemm_epilogue", "linear"),
    ]
]
_RENAMED = {
    "block_expand": "im2sequence",
    "bmm": "matmul",
    "crossentropyloss": "cross_entropy",
    "floor_divide": "divide",
    "full_with_tensor": "full",
    "groupnorm": "group_norm",
    "layernorm": "layer_norm",
    "leakyrelu": "leaky_relu",
    "logsoftmax": "log_softmax",
    "nllloss": "nll_loss",
    "range": "arange",
    "view_shape": "reshape",
}


def families(names: str) -> frozenset[str]:
    return frozenset(names.split())


#: Ops that hold weights, and so set the scale of what follows.
LEARNED = frozenset({"conv", "conv_transpose", "linear", "matmul", "rnn"})
NORMS = frozenset({"batch_norm", "group_norm", "instance_norm", "layer_norm"})
RELUS = frozenset({"relu", "relu6"})
RESHAPES = frozenset({"flatten", "reshape", "squeeze", "unsqueeze"})
#: Ops that hand their input's values on unchanged.
MOVES = RESHAPES | {"assign", "cast", "identity", "share_data", "transpose"}
BROADCASTS = families(
    "add subtract multiply divide maximum minimum pow fmax fmin remainder elementwise_mod equal "
    "not_equal greater_than greater_equal less_than less_equal logical_and logical_or where"
)
#: Ops whose output has the shape of their first input.
POINTWISE = NORMS | families(
    "abs assign cast clip dropout elu exp gelu hardsigmoid hardswish identity leaky_relu log lrn "
    "mish prelu relu relu6 scale sigmoid silu softmax softplus sqrt square swish tanh"
)


@lru_cache(maxsize=4096)
def family(op: str) -> str:
    """`conv` for conv2d, depthwise_conv2d, Conv1D and their like."""
    plain = op_family(op.lower())
    for pattern, name in _PATTERNS:
        if pattern.fullmatch(plain):
            return name
    return _RENAMED.get(plain, plain)


def built_in_activation(attrs: Mapping[str, Any]) -> str | None:
    """The family of what a fused op, or `BatchNorm(act=...)`, applies to its result."""
    name = attr(attrs, "activation_type", "fuse_activation", "activation", "act")
    return family(name) if isinstance(name, str) else None


def last_op(tensor: Tensor) -> str:
    """The family of the last thing that the tensor's op does."""
    kind = family(tensor.op)
    # A recurrent op's activation is that of its gates, and not its last step.
    can_end_in_one = kind in NORMS or kind in LEARNED - {"rnn"}
    return (can_end_in_one and built_in_activation(tensor.attrs)) or kind


def forward_op(op: str) -> str:
    """`embedding` for embedding_grad and embedding_sparse_grad. A forward op is its own."""
    return re.sub(r"(_sparse)?_grad_?$", "", op)


def is_layer(op: str) -> bool:
    """Whether this is a dygraph layer's class, inside which any ops may run unseen."""
    return op[:1].isupper()


def attr(attrs: Mapping[str, Any], *names: str, default: Any = None) -> Any:
    """The first of these attributes that is set."""
    for name in names:
        value = attrs.get(name)
        if value is not None and not (isinstance(value, (list, tuple, str)) and not value):
            return value
    return default


def integers(value: Any) -> list[int] | None:
    """A number or nested lists as flat integers, or None if it holds anything else."""
    if isinstance(value, Integral) or (isinstance(value, float) and value.is_integer()):
        return [int(value)]
    if not isinstance(value, (list, tuple)):
        return None
    flat: list[int] = []
    for item in value:
        found = integers(item)
        if found is None:
            return None
        flat += found
    return flat


def integer(value: Any) -> int | None:
    found = integers(value)
    return found[0] if found and len(found) == 1 else None


def is_flipped(attrs: Mapping[str, Any], side: str) -> bool:
    """Whether a product transposes its "x" or its "y" first."""
    names = [f"transpose_{side}", f"transpose_{side.upper()}", f"trans_{side}"]
    return bool(attr(attrs, *names, "transpose_weight" if side == "y" else ""))


def channels_last(attrs: Mapping[str, Any]) -> bool:
    return attr(attrs, "data_format", "data_layout") in ("NLC", "NHWC", "NDHWC")
