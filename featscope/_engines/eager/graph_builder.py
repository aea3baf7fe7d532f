"""Adding to a stream's graph the tensors that its steps meet for the first time."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Sequence

from featscope._core import GRAD, PARAMETER, Graph, Tensor, Trait
from featscope._core.interrupts import uninterrupted
from featscope._engines.accelerator import Windows
from featscope._engines.dtypes import dtype_name

from .events import Seen, Site, source_of
from .framework import Framework
from .tree import Place


class GraphBuilder:
    def __init__(self, framework: Framework) -> None:
        self.graph = Graph()
        #: For each name, the inputs and the line with which the graph was last brought up to date.
        self.declared: dict[str, tuple[Any, Site]] = {}
        #: By the name of the tensor before it, the `KnownLeaf` that was last called there.
        self.next_leaves: dict[str | None, Any] = {}
        #: By id, the leaf layers inside which other layers have run.
        self.calling_leaves: set[int] = set()
        #: The next new tensor goes after this one.
        self.last: str | None = None
        #: The shape of the first tensor of the model's current call.
        self.first_shape: Sequence[int] | None = None
        #: What the accelerator's route remembers from step to step.
        self.windows: Windows = {}
        self._framework = framework
        self._takes_time_first = False
        #: A container's name, and the sublayer's tensor that it returns.
        self._aliases: dict[str, str] = {}

    def add(self, tensor: Tensor) -> None:
        with uninterrupted():
            self.graph.add(tensor, self.last)
        self.last = tensor.name

    def parameter(self, place: Place) -> None:
        shape, dtype, _, trainable = self._framework.stamp(place.ref())
        known = self.graph.get(place.path)
        if known is None or known.op.attrs.get("trainable") != trainable:
            op, path = PARAMETER.with_attrs(trainable=trainable), place.path.rpartition(".")[0]
            tensor = Tensor(place.path, "parameter", op, path=path, batch_axis=None)
            self.add(replace(tensor, shape=tuple(shape), dtype=dtype_name(dtype)))

    def gradient(self, name: str, dtype: Any) -> None:
        if name + GRAD not in self.graph:
            base = self.graph[name]
            aliases = tuple(alias + GRAD for alias in base.aliases)
            tensor = Tensor(name + GRAD, "gradient", base.op.gradient(), (name,), base.shape)
            where = {"source": base.source, "code": base.code, "path": base.path}
            tensor = replace(tensor, dtype=dtype_name(dtype), aliases=aliases, **where)  # type: ignore[arg-type]
            self.add(replace(tensor, batch_axis=base.batch_axis))
        self.last = name + GRAD

    def alias(self, name: str, target: str | None) -> bool:
        """Let a container's name lead to its sublayer's tensor, while it always returns that."""
        earlier = self._aliases.get(name)
        if earlier is None and target and name not in self.graph:
            tensor = self.graph[target]
            self.graph.add(replace(tensor, aliases=(*tensor.aliases, name)))
            self._aliases[name] = earlier = target
        if earlier is not None and earlier != target:
            tensor = self.graph[earlier]
            others = tuple(alias for alias in tensor.aliases if alias != name)
            self.graph.add(replace(tensor, aliases=others))
            del self._aliases[name]
        return earlier is not None and earlier == target

    def tensor(self, tensor: Tensor, seen: Seen, site: Site) -> None:
        """Add a tensor. A known one gets the line of this call, and the inputs of a new branch."""
        source, code = source_of(site)
        earlier = self.graph.get(tensor.name)
        if earlier is not None:
            more = tuple(one for one in tensor.inputs if one not in (*earlier.inputs, tensor.name))
            tensor = replace(earlier, inputs=earlier.inputs + more)
            self.add(replace(tensor, source=source, code=code) if source else tensor)
            gradient = self.graph.get(tensor.name + GRAD)
            if gradient is not None and source:
                self.graph.add(replace(gradient, source=source, code=code))
            return
        shape = tuple(seen.shape)
        axis = tensor.batch_axis or self._batch_axis(shape)
        dtype = dtype_name(seen.dtype)
        self.add(
            replace(tensor, shape=shape, dtype=dtype, source=source, code=code, batch_axis=axis)
        )

    def mark_time_major(self, name: str) -> list[str]:
        """Move the samples to axis 1 in a recurrent layer's input, and in what it was made from.

        Return the tensors that changed.
        """
        changed, waiting = [], [name]
        leading = (self.graph[name].shape or ())[:2]
        for current in waiting:
            tensor = self.graph.get(current)
            if tensor is None or tensor.kind == "parameter" or tensor.batch_axis == 1:
                continue
            if len(leading) == 2 and (tensor.shape or ())[:2] == leading:
                self.graph.add(replace(tensor, batch_axis=1))
                changed.append(current)
                self._takes_time_first |= tensor.kind == "input"
                if tensor.op.kind != "transpose" and not tensor.op.has(Trait.RESHAPES):
                    waiting += tensor.inputs
        return changed

    def _batch_axis(self, shape: tuple[int, ...]) -> int | None:
        first = tuple(self.first_shape or shape)
        if not shape:
            return None
        if self._takes_time_first and len(first) > 1:
            if shape[:2] == first[:2]:
                return 1
            first = first[1:]
        if shape[0] == first[0]:
            return 0
        return 1 if len(shape) > 2 and shape[1] == first[0] else None
