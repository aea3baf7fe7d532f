"""Paddle's dygraph, as the eager engine asks for it."""

from __future__ import annotations

import re
import threading
import traceback
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from types import CodeType
from typing import Any, Callable, Iterator

import numpy as np
import paddle
from paddle.nn.layer import rnn

from featscope._core import Op, Tapped
from featscope._engines.eager import Dispatcher, Framework, Function
from featscope._engines.paddle.ops import op_in_error, op_of

from . import arguments, autograd, layers, signatures, tensors
from .context import here
from .isolation import preserved

_FUNCTIONS = re.compile(r"paddle[/\\](tensor|nn[/\\]functional)[/\\]")
_FREED = re.compile(r"The TensorWrappers of (\w+)GradNode do not exist")
_INTERRUPT = re.compile(r"(\(External\)|ExternalError:) KeyboardInterrupt: ")
_RECURRENT = (rnn.RNNBase, rnn.RNN, rnn.BiRNN)


class Dygraph(Framework):
    tensor = paddle.Tensor
    layer = paddle.nn.Layer
    here = here
    calling_file = paddle.nn.Layer.forward.__code__.co_filename
    arrays = tensors.arrays
    checked_ops = frozenset(
        (
            *("cross_entropy_with_softmax", "nll_loss", "embedding", "one_hot"),
            *("gather", "gather_nd", "index_select", "index_sample", "take_along_axis"),
        )
    )
    #: Set by `hooks`.
    hook_ops: Callable[[], None]
    run_loaded: Callable[[type], Function | None]

    children: Any = attrgetter("_sub_layers")
    own_parameters: Any = attrgetter("_parameters")
    unwrapped = staticmethod(layers.unwrapped)
    is_builtin = staticmethod(layers.is_builtin)
    signature = staticmethod(layers.forward_signature)
    layer_op = staticmethod(layers.op_of_layer)
    is_eager = staticmethod(paddle.in_dynamic_mode)

    op_name = staticmethod(signatures.op_name)
    named_arguments = staticmethod(signatures.named_arguments)
    results = staticmethod(signatures.results_of)
    op = staticmethod(op_of)

    stamp = staticmethod(tensors.stamp)
    quick_stamp = staticmethod(tensors.quick_stamp)
    read = staticmethod(tensors.read)
    record = staticmethod(tensors.record)
    stamp_and_bytes = staticmethod(tensors.stamp_and_bytes)
    check_finite = staticmethod(tensors.check_finite)

    gradients_enabled = staticmethod(paddle.is_grad_enabled)
    is_leaf: Any = attrgetter("is_leaf")
    add_hook = staticmethod(paddle.Tensor._register_grad_hook)
    gradient_of = staticmethod(autograd.gradient_of)
    differentiate = staticmethod(autograd.differentiate)
    grad_mode = staticmethod(paddle.set_grad_enabled)

    image_shape = staticmethod(arguments.image_shape)
    to_arguments = staticmethod(arguments.to_arguments)

    def runner(self, kind: type) -> Function | None:
        return self.run_loaded(kind)

    def is_on_host(self, tensor: Any) -> bool:
        return tensors.is_on_host(tensor)

    def on_first_call(self) -> None:
        self.hook_ops()

    def is_time_major(self, layer: Any) -> bool:
        return isinstance(layer, _RECURRENT) and bool(getattr(layer, "time_major", False))

    def sample_axis(self, layer: Any, output: int) -> int | None:
        if isinstance(layer, rnn.RNNBase) and output:
            return 1  # The first axis of a state counts layers.
        return 1 if not output and self.is_time_major(layer) else None

    def is_reader_thread(self) -> bool:
        """A DataLoader with no workers runs the dataset in a thread, and that may call layers."""
        if threading.current_thread() is threading.main_thread():
            return False
        frames = (frame for frame, _ in traceback.walk_stack(None))
        return any(frame.f_globals.get("__name__", "").startswith("paddle.io.") for frame in frames)

    def alias(self, tensor: Any) -> Any:
        return tensor.detach()

    def snapshot(self, tensor: Any) -> Any:
        has_memory = tensor.is_dense() and tensor._is_initialized()
        return tensor.detach().clone() if has_memory else tensor.detach()

    def copy(self, tensor: Any) -> Tapped:
        return tensors.copy(tensor)

    def remove_hook(self, tensor: Any, handle: Any) -> None:
        tensor._remove_grad_hook(handle)

    def is_function(self, code: CodeType) -> bool:
        is_public = not code.co_name.startswith(("_", "<"))
        return is_public and bool(_FUNCTIONS.search(code.co_filename))

    def op_in_error(self, error: str) -> Op | None:
        return op_in_error(error)

    def wraps_interrupt(self, error: BaseException) -> bool:
        return isinstance(error, OSError) and bool(_INTERRUPT.search(str(error)))

    def freed_op(self, error: str) -> str | None:
        freed = _FREED.search(error)
        return re.sub("(?<!^)(?=[A-Z])", "_", freed[1]).lower() if freed else None

    @contextmanager
    def isolated(self, layer: Any, evaluate: bool) -> Iterator[Callable[[Any], None]]:
        with ExitStack() as stack:
            if not paddle.in_dynamic_mode():
                stack.enter_context(paddle.base.dygraph.guard())
            saved = stack.enter_context(preserved([layer]))
            if evaluate:
                tracer = paddle.base.framework._dygraph_tracer()
                stack.callback(setattr, tracer, "_train_mode", tracer._train_mode)
                layer.eval()
            # In evaluation mode the fused op keeps nothing for a backward pass.
            for inner in layer.sublayers():
                if isinstance(inner, rnn.RNNBase) and inner.could_use_cudnn and not inner.training:
                    inner.training, inner.dropout = True, 0.0
            yield saved.before_write

    def from_array(self, array: np.ndarray, like: Any) -> Any:
        return paddle.to_tensor(array, place=like.place).astype(like.dtype)

    def as_leaf(self, tensor: Any) -> Any:
        leaf = tensor.detach()
        leaf.stop_gradient = False
        return leaf

    def overwrite(self, tensor: Any, values: Any) -> None:
        tensor[...] = values


framework = Dygraph()
dispatcher = Dispatcher(framework)
