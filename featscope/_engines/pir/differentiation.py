"""The backward pass that `fetch` adds to its copy of a program."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, Mapping

import paddle
from paddle.autograd import ir_backward

from ..._model import FeatscopeError, closest, format_shape
from ..protocol import Grads
from .building import editing
from .listing import ops_of
from .tensors import declared

if TYPE_CHECKING:
    from .model import PirModel

_OR_A_CLASS = "Give grads=(key, index) to differentiate tensor[:, index].sum()."


def target_of(model: PirModel, grads: Grads, skipped: Mapping[str, str]) -> str:
    """The name of the tensor to differentiate."""
    name = _chosen(model, *grads) if isinstance(grads, tuple) else _loss(model)
    if name in skipped:
        raise FeatscopeError(f'"{name}" cannot be differentiated. {skipped[name]}')
    return name


def _chosen(model: PirModel, key: Any, index: int) -> str:
    graph = model.graph
    names = [key] if isinstance(key, str) else model.names_of(key)
    tensor = graph.find(names[-1]) if names else None
    if tensor is None or tensor.kind == "gradient":
        if not isinstance(key, str):
            raise FeatscopeError(f"The {type(key).__name__} in grads is not of this program.")
        known = [each for t in graph if t.kind != "gradient" for each in (t.name, *t.aliases)]
        raise FeatscopeError(f'No tensor is called "{key}".{closest(key, known)}')
    shape = tensor.shape or ()
    if model.description.sites[tensor.name].block.owner is not None:
        raise FeatscopeError(
            f'"{tensor.name}" is inside a loop or branch. Differentiate a tensor after it.'
        )
    if len(shape) < 2 or "float" not in tensor.dtype:
        raise FeatscopeError(
            f'grads needs a float tensor with an axis 1, but "{tensor.name}" is {tensor.dtype} '
            f"{format_shape(shape)}. Choose the logits, or give grads=True for a loss."
        )
    if shape[1] is not None and not -shape[1] <= index < shape[1]:
        raise FeatscopeError(
            f'The index {index} is outside "{tensor.name}", whose shape is {format_shape(shape)}. '
            f"Give one from 0 to {shape[1] - 1}."
        )
    return tensor.name


def _loss(model: PirModel) -> str:
    description, graph = model.description, model.graph
    for key in description.backward.losses:
        # Mixed precision differentiates a scaled loss, which is not the user's.
        while key is not None and key not in description.names:
            key = next(iter(description.listing.producers[key].operands), None)
        if key is not None:
            return description.names[key]
    scalars = [
        tensor.name
        for tensor in graph
        if tensor.kind == "activation"
        and "float" in tensor.dtype
        and tensor.op != "accuracy"
        and tensor.shape is not None
        and all(size == 1 for size in tensor.shape)
        and description.sites[tensor.name].block.owner is None
        and all(graph[user].kind == "gradient" for user in graph.consumers(tensor.name))
    ]
    if len(scalars) == 1:
        return scalars[0]
    if scalars:
        raise FeatscopeError(
            f"grads=True needs one loss, and this program ends in {len(scalars)} scalars: "
            f"{', '.join(scalars)}. Call append_backward or minimize on one. {_OR_A_CLASS}"
        )
    raise FeatscopeError(
        f"grads=True needs a loss or a scalar output, and this program has none. {_OR_A_CLASS}"
    )


def differentiate(program: Any, target: Any, name: str, index: int | None) -> None:
    with paddle.enable_grad(), editing(program), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Paddle's backward pass warns about its own calls.
        leaves = _thaw(program)
        if index is not None:
            target = paddle.slice(target, [1], [index], [index + 1 or 2**31 - 1]).sum()
        try:
            ir_backward.calc_gradient_helper([target], leaves, None, ir_backward.ValueSet())
        except (NotImplementedError, RuntimeError, ValueError) as error:
            raise FeatscopeError(
                f'Paddle cannot differentiate "{name}": {str(error).strip().splitlines()[0]} '
                "Fetch without grads, or differentiate an earlier tensor."
            ) from error


def _thaw(program: Any) -> list[Any]:
    """Let gradients reach the inputs, through frozen layers but not past a `stop_gradient`."""
    thawed = set()
    leaves = []
    for op in ops_of(program.global_block()):
        values = [value for value in op.results() if value.initialized()]
        sources = [value for value in op.operands_source() if value.initialized()]
        is_input = op.name() in ("pd_op.data", "pd_op.feed") and not values[0].persistable
        if not sources and not op.num_regions():
            if not is_input:
                leaves += [value for value in values if not value.stop_gradient]
                continue
        elif op.name() == "pd_op.while":
            arguments = zip(op.as_while_op().body().args(), sources[1:], values)
            values = [v for a, s, r in arguments if s.hash() in thawed for v in (a, r)]
        elif not _inherits(op, sources, thawed):
            continue
        for value in values:
            if value.is_combine() or "float" in declared(value)[1]:
                if value.stop_gradient:
                    thawed.add(value.hash())
                value.stop_gradient = False
                leaves += [value] if is_input else []
    return leaves


def _inherits(op: Any, sources: list[Any], thawed: set[int]) -> bool:
    """Whether an op stopped gradients only because all its operands did."""
    if op.name() == "pd_op.if":
        return True
    if not op.name().startswith("builtin.") and not paddle.base.core.has_vjp(op):
        return False
    return (
        op.name() != "pd_op.share_data_"
        and any(source.hash() in thawed for source in sources)
        and all(source.hash() in thawed or source.stop_gradient for source in sources)
    )
