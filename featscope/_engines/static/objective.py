"""What the `grads` of a `fetch` asks to differentiate."""

from __future__ import annotations

from dataclasses import dataclass

from ..._analysis import paddle_summary
from ..._model import FeatscopeError, Tensor, closest, format_shape
from ..protocol import Grads
from .model import Model

_METRICS = ("accuracy", "auc")
_OR_A_CLASS = "Give grads=(key, index) to differentiate tensor[:, index].sum()."


def objective_of(model: Model, grads: Grads) -> Objective:
    if isinstance(grads, tuple):
        tensor = _find(model, grads[0])
        _check_column(model, tensor, grads[1])
        return Objective(tensor.name, grads[1])
    return Objective(model.loss or _only_scalar(model), None)


@dataclass(frozen=True)
class Objective:
    name: str
    #: The column to sum, or None for the whole tensor.
    index: int | None

    @property
    def column(self) -> dict[str, list[int]]:
        """The arguments of the `slice` op that cuts the column out."""
        index = self.index or 0
        return {"axes": [1], "starts": [index], "ends": [index + 1 or 2**31 - 1]}

    def refusal(self, reason: str) -> FeatscopeError:
        return FeatscopeError(f'Cannot differentiate "{self.name}": {reason}.')

    def paddles_refusal(self, error: Exception) -> FeatscopeError:
        return FeatscopeError(
            f'Paddle cannot differentiate "{self.name}": {paddle_summary(str(error))} '
            "Fetch without grads, or differentiate an earlier tensor."
        )


def _find(model: Model, key: object) -> Tensor:
    names = [key] if isinstance(key, str) else model.names_of(key)
    tensor = model.graph.find(names[-1]) if names else None
    if tensor is not None and tensor.kind != "gradient":
        return tensor
    if not isinstance(key, str):
        raise FeatscopeError(
            f"The {type(key).__name__} in grads belongs to another program. Give one of the "
            "program that you fetch from, or a name: featscope.shapes(program) lists them all."
        )
    known = [each for t in model.graph if t.kind != "gradient" for each in (t.name, *t.aliases)]
    raise FeatscopeError(f'grads names "{key}", and no tensor is called that.{closest(key, known)}')


def _check_column(model: Model, tensor: Tensor, index: int) -> None:
    name, shape = tensor.name, tensor.shape or ()
    if len(shape) < 2 or "float" not in tensor.dtype:
        raise FeatscopeError(
            f'grads needs a float tensor with an axis 1, but "{name}" is {tensor.dtype} '
            f"{format_shape(shape)}. Choose the logits, or give grads=True for a loss."
        )
    if tensor.kind != "activation":
        raise FeatscopeError(
            f'grads needs a tensor that the model computes from its inputs, and "{name}" is none. '
            "Choose the logits."
        )
    if not model.lasts(name):
        raise FeatscopeError(
            f'"{name}" is inside a loop or a branch, or is overwritten, so it cannot be '
            "differentiated. Give a tensor that is computed from it."
        )
    if shape[1] is not None and not -shape[1] <= index < shape[1]:
        raise FeatscopeError(
            f'The index {index} is outside "{name}", whose shape is {format_shape(shape)}. '
            f"Give one from 0 to {shape[1] - 1}."
        )


def _only_scalar(model: Model) -> str:
    graph = model.graph
    scalars = [
        tensor.name
        for tensor in graph
        if tensor.kind == "activation"
        and "float" in tensor.dtype
        and tensor.op not in _METRICS
        and tensor.shape is not None
        and all(size == 1 for size in tensor.shape)
        and model.lasts(tensor.name)
        and all(graph[user].kind == "gradient" for user in graph.consumers(tensor.name))
    ]
    if len(scalars) == 1:
        return scalars[0]
    if scalars:
        raise FeatscopeError(
            f"grads=True needs one loss, and this program ends in {len(scalars)} scalars: "
            f"{', '.join(scalars[:5])}. Call append_backward or minimize on one. {_OR_A_CLASS}"
        )
    raise FeatscopeError(
        f"grads=True needs a loss or a scalar output, and this program has none. {_OR_A_CLASS}"
    )
