"""Everything that the eager engine asks of a framework."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from types import CodeType
from typing import Any, Callable, Collection, ContextManager, Iterable, Mapping, Sequence, Tuple

import numpy as np

from featscope._core import Op, Shape, Tapped
from featscope._engines.accelerator import Arrays
from featscope._engines.protocol import Step

from .context import Here
from .events import Function, Seen

#: A tensor's shape, its dtype, how often it was changed in place, and whether it has a gradient.
Stamp = Tuple[Any, Any, int, bool]

#: What `Framework.record` gives for a tensor that the accelerator's route has to take.
ON_DEVICE: Any = object()


class Unreadable(Exception):
    """A tensor that has no values to record. The text is the reason."""


class Framework(ABC):
    """The engine calls these with interception muted. Those marked "hot" run at every layer."""

    #: The classes of its tensors and of its layers.
    tensor: Any
    layer: Any
    here: Here
    #: The file whose code calls a layer's `forward` when the layer is called.
    calling_file: str
    #: Whether each op raises on operands that do not fit, so that `shapes` need not check them.
    checks_operands = False
    #: Its operations on an accelerator, and the ops that stop one if an id is out of range.
    arrays: Arrays
    checked_ops: Collection[str] = ()

    # Layers

    @abstractmethod
    def children(self, layer: Any) -> Mapping[str, Any]:
        """Hot. Its direct sublayers, of which some may be None."""

    @abstractmethod
    def own_parameters(self, layer: Any) -> Mapping[str, Any]:
        """Its own parameters and running statistics, of which some may be None."""

    @abstractmethod
    def unwrapped(self, layer: Any) -> Any:
        """Hot. The layer inside a data-parallel wrapper, which adds nothing to a path."""

    @abstractmethod
    def is_builtin(self, kind: type) -> bool:
        """Whether it is one of the framework's own basic layers."""

    def runner(self, kind: type) -> Function | None:
        """What calls such a layer, given (original, layer, args, kwargs), if it is a program."""
        return None

    def signature(self, layer: Any) -> inspect.Signature:
        return inspect.signature(layer.forward)

    def is_time_major(self, layer: Any) -> bool:
        """Whether its first input has time steps on axis 0 and samples on axis 1."""
        return False

    def sample_axis(self, layer: Any, output: int) -> int | None:
        """The axis of this output that counts samples, where the layer's kind tells."""
        return None

    def is_eager(self) -> bool:
        """Hot. False while layers only build a program."""
        return True

    def is_reader_thread(self) -> bool:
        """Whether a data loader runs in this thread."""
        return False

    def on_first_call(self) -> None:  # noqa: B027 - optional
        """Called before each outermost layer call, to put in hooks that are not needed sooner."""

    # Ops

    @abstractmethod
    def op_name(self, name: str, args: Any) -> str:
        """The name that an op's results go by, such as "add" for "add_"."""

    def is_in_place(self, name: str) -> bool:
        """Whether the op overwrites its first argument."""
        return name.endswith("_")

    @abstractmethod
    def named_arguments(self, name: str, args: Any, kwargs: Any) -> Iterable[tuple[str, Any]]:
        """Each argument, untouched, with the framework's name for it or "". See `op_name`."""

    @abstractmethod
    def results(self, name: str, result: Any) -> list[Any]:
        """The tensors of a list or tuple that an op returned, without masks and scratch space."""

    @abstractmethod
    def op(self, name: str, attrs: Mapping[str, Any], slots: Sequence[str]) -> Op:
        """The canonical op. `slots` has the name of the argument for each operand."""

    @abstractmethod
    def layer_op(self, layer: Any, slots: Sequence[str] = ()) -> Op:
        """The same for a layer. The slots of its inputs are "x", and then come its parameters'."""

    # Values

    @abstractmethod
    def is_on_host(self, tensor: Any) -> bool: ...

    @abstractmethod
    def stamp(self, tensor: Any) -> Stamp:
        """Hot."""

    def quick_stamp(self, tensor: Any) -> Stamp:
        """Hot. For a leaf layer's output on a skipped step. It may give None for the dtype."""
        return self.stamp(tensor)

    @abstractmethod
    def read(self, tensor: Any) -> Tapped:
        """The tensor, perhaps without a copy. It may wait for a device, or raise `Unreadable`."""

    @abstractmethod
    def record(self, step: Step, name: str, tensor: Any) -> bool | None:
        """Hot. Add a tensor to the step, and say whether it is finite.

        A dense tensor with elements on an accelerator is left alone, and gives `ON_DEVICE`.
        It may raise `Unreadable`.
        """

    def stamp_and_bytes(self, tensor: Any) -> tuple[Stamp, memoryview | None]:
        """Hot. If `Step.queue` can take the tensor, its bytes too. They are not a copy."""
        return self.stamp(tensor), None

    @abstractmethod
    def check_finite(self, tensor: Any) -> Any:
        """Whether it has no NaN or Inf: a bool or, for a device, what `bool()` turns into one."""

    @abstractmethod
    def alias(self, tensor: Any) -> Any:
        """A tensor with the same memory and the same count of changes, and no autograd graph."""

    @abstractmethod
    def snapshot(self, tensor: Any) -> Any:
        """A copy with no autograd graph."""

    def copy(self, tensor: Any) -> Tapped:
        """The whole tensor in host memory of its own."""
        tapped = Tapped.of(tensor) if isinstance(tensor, np.ndarray) else self.read(tensor)
        return tapped if tapped.data is None else tapped._replace(data=np.array(tapped.data))

    def value_of(self, seen: Seen) -> Any:
        """A tensor with the values that were seen, or None if it was freed or overwritten."""
        tensor = seen.ref() if seen.held is None else seen.held
        if tensor is None or seen.is_copy or isinstance(tensor, np.ndarray):
            return tensor
        return tensor if self.stamp(tensor)[2] == seen.version else None

    # Gradients

    @abstractmethod
    def gradients_enabled(self) -> bool:
        """False under no_grad."""

    @abstractmethod
    def is_leaf(self, tensor: Any) -> bool:
        """Whether no op of the autograd graph made it."""

    @abstractmethod
    def add_hook(self, tensor: Any, hook: Callable[[Any], None]) -> Any:
        """Have `hook` called with its gradient. Only the autograd graph may keep `hook` alive."""

    @abstractmethod
    def remove_hook(self, tensor: Any, handle: Any) -> None: ...

    @abstractmethod
    def gradient_of(self, parameter: Any) -> Any:
        """Where backward passes have accumulated its gradient, or None."""

    # Failures

    @abstractmethod
    def is_function(self, code: CodeType) -> bool:
        """Whether this is a public function of the framework that works on tensors."""

    def op_in_error(self, error: str) -> Op | None:
        """The op that an error's text names."""
        return None

    def wraps_interrupt(self, error: BaseException) -> bool:
        """Whether it stands for a KeyboardInterrupt in Python code that a backward pass ran."""
        return False

    def freed_op(self, error: str) -> str | None:
        """The op whose saved tensors an earlier backward pass freed, if the error says so."""
        return None

    def blames_overwrite(self, error: str) -> bool:
        """Whether the error says that an in-place op changed what a backward pass needs."""
        return "modified by an inplace operation" in error

    # `fetch` and `shapes`

    @abstractmethod
    def isolated(self, layer: Any, evaluate: bool) -> ContextManager[Callable[[Any], None]]:
        """Eager mode, with all state put back at the end. Tell the result what is overwritten."""

    @abstractmethod
    def grad_mode(self, enabled: bool) -> ContextManager[Any]: ...

    @abstractmethod
    def image_shape(self, layer: Any) -> Shape | None:
        """The channels and the layout that the model's first convolution takes."""

    @abstractmethod
    def to_arguments(self, layer: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """Fresh tensors for the arrays and tensors in these, with the dtype and axes that fit."""

    @abstractmethod
    def from_array(self, array: np.ndarray, like: Any) -> Any:
        """A new tensor, with the dtype and on the device of another."""

    @abstractmethod
    def as_leaf(self, tensor: Any) -> Any:
        """A tensor with the same values that has a gradient of its own, and passes none back."""

    @abstractmethod
    def overwrite(self, tensor: Any, values: Any) -> None:
        """Put new values into a tensor in place. Its gradient then goes to `values`."""

    @abstractmethod
    def differentiate(
        self, objective: Any, leaves: Sequence[Any], parameters: Sequence[Any]
    ) -> Sequence[Any]:
        """The gradient, or None, for each leaf. What the parameters have accumulated stays."""
