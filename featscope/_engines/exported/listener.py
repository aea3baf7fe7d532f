"""Hearing what a Predictor's ops write, through hooks that Paddle cannot take off again."""

from __future__ import annotations

from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..._model import Lod, Operand, Tapped

# These only move a tensor that another op has computed.
_MOVES = ("layout", "memcpy")


class Slot(NamedTuple):
    """One output of one op in the optimised program. It is the same from run to run."""

    #: As the hook gives it: "conv2d", or "onednn_op.fused_conv2d:3" in a PIR program.
    op: str
    variable: str
    #: How often the run has written this variable before. Memory reuse writes one many times.
    rewrite: int

    @property
    def op_type(self) -> str:
        return op_type(self.op)

    @property
    def is_pir(self) -> bool:
        return ":" in self.op


def op_type(op: str) -> str:
    return op.partition(":")[0].rpartition(".")[2].replace("_instruction", "")


@dataclass
class Heard:
    """One run, as the hooks saw it."""

    #: In order, each with a copy for each loop pass. None stands for one that was not copied.
    outputs: dict[Slot, list[Tapped | None]] = field(default_factory=dict)
    #: What each op read, when that was asked for and this Paddle tells: variables, and their slots.
    reads: dict[Slot, tuple[Slot | str, ...]] = field(default_factory=dict)
    #: The op that has read its inputs and written nothing yet.
    unfinished: tuple[str, list[Operand]] | None = None
    #: The slots whose data is in a layout of oneDNN's that could not be undone.
    permuted: set[Slot] = field(default_factory=set)
    #: Raising it inside a hook would break the user's run.
    fault: BaseException | None = None


class _Session:
    def __init__(self, predictor: Any, wants: Callable[[Slot], bool]) -> None:
        self.heard = Heard()
        self._predictor = predictor
        self._wants = wants
        self._outputs = frozenset(predictor.get_output_names())
        self._writes: Counter[str] = Counter()
        self._writer: dict[str, Slot] = {}
        self._read: tuple[Slot | str, ...] = ()

    def input(self, op: str, variable: str, tensor: Any) -> None:
        heard = self.heard
        if not heard.unfinished or heard.unfinished[0] != op:
            heard.unfinished, self._read = (op, []), ()
        shape = tuple(tensor.shape)
        heard.unfinished[1].append(Operand(variable, shape, tensor.dtype.name.lower()))
        self._read += (self._writer.get(variable, variable),)

    def output(self, op: str, variable: str, tensor: Any) -> None:
        self.heard.unfinished = None
        moved = any(word in op for word in _MOVES)
        if moved and self._read and isinstance(self._read[0], Slot):
            self._writer[variable] = self._read[0]
        if (moved and variable not in self._outputs) or not tensor._is_initialized():
            return
        # A PIR op has a number, and a repeat of it is a loop pass. A Fluid loop is not heard.
        slot = Slot(op, variable, 0)
        slot = slot if slot.is_pir else slot._replace(rewrite=self._writes[variable])
        self._writes[variable] += 1
        self._writer[variable] = slot
        self.heard.reads[slot] = self._read
        copy = self._copy(slot, tensor) if self._wants(slot) else None
        self.heard.outputs.setdefault(slot, []).append(copy)

    def _copy(self, slot: Slot, tensor: Any) -> Tapped | None:
        dense = tensor.get_tensor()
        lod = lengths(dense.lod())
        if dense._layout() in ("ONEDNN", "MKLDNN"):
            # Only a handle puts oneDNN's data back in order. None reaches into a loop's own scope.
            with suppress(RuntimeError, ValueError):
                handle = self._predictor.get_output_handle(slot.variable)
                return Tapped.of(handle.copy_to_cpu(), lod=lod)
            if sum(size > 1 for size in tensor.shape) > 1:
                self.heard.permuted.add(slot)
                return None
        return Tapped.of(np.array(dense), lod=lod)


def lengths(offsets: list[list[int]]) -> Lod | None:
    return tuple(tuple(np.diff(level).tolist()) for level in offsets) or None


class _Hooks:
    """One Predictor's hooks. Between sessions they hold nothing and return at once."""

    def __init__(self) -> None:
        self.session: _Session | None = None
        self.hears_inputs = False

    def input(self, op: str, variable: str, tensor: Any) -> None:
        if self.session:
            self._pass_on(self.session, self.session.input, op, variable, tensor)

    def output(self, op: str, variable: str, tensor: Any) -> None:
        if self.session:
            self._pass_on(self.session, self.session.output, op, variable, tensor)

    def _pass_on(self, session: _Session, method: Callable[..., None], *arguments: Any) -> None:
        try:
            method(*arguments)
        except BaseException as fault:
            session.heard.fault = fault
            self.session = None


_hooks: WeakKeyDictionary[Any, _Hooks] = WeakKeyDictionary()


@contextmanager
def listening(predictor: Any, wants: Callable[[Slot], bool], *, inputs: bool) -> Iterator[Heard]:
    """Hear the runs inside the block, and copy the outputs that `wants` asks for."""
    hooks = _hooks.get(predictor)
    if hooks is None:
        hooks = _hooks[predictor] = _Hooks()
        predictor.register_output_hook(hooks.output)
    if inputs and not hooks.hears_inputs and hasattr(predictor, "register_input_hook"):
        hooks.hears_inputs = True
        predictor.register_input_hook(hooks.input)
    hooks.session = session = _Session(predictor, wants)
    try:
        yield session.heard
    finally:
        hooks.session = None
