"""A PIR program as the static driver sees it."""

from __future__ import annotations

from typing import Any, Hashable, Mapping, Sequence

import paddle
from paddle import _pir_ops as ops
from paddle import pir

from ..._model import Graph
from ..protocol import Grads
from ..static.model import Call, Isolated, Run
from .arguments import arguments_of
from .building import editing
from .description import Description
from .inference import infer_shapes
from .isolation import IsolatedProgram
from .listing import Key, ops_of
from .paths import Paths
from .runs import Plan, TappedRun

_MOST_PLANS = 8
_RANDOM = ("dropout", "uniform", "gaussian", "rand", "bernoulli", "multinomial", "poisson", "rnn")


class PirModel:
    """Everything is read from a private clone, so the user may change or drop the program."""

    def __init__(self, program: Any) -> None:
        self._program = program
        self._plans: dict[Hashable, Plan] = {}
        self._outdated = False
        self._read(str(program))

    def _read(self, text: str) -> None:
        program = self._program
        self._text = text
        self._size = program.num_ops()
        #: Leads from the user's Values to those of the description.
        self.mapping = pir.IrMapping()
        clone = _private_clone(program, self.mapping)
        added = _split_unused_lists(clone)
        self.description = description = Description(clone)
        nodes = (node for node in description.listing.nodes if node.op.id() not in added)
        self._keys: dict[Key, Key] = {}
        parameters = {}
        born = {}
        for op, node in zip(ops_of(program.global_block()), nodes):
            values = [*op.results(), *(arg for block in op.blocks() for arg in arguments_of(block))]
            keys = [*node.results, *(arg for block in node.blocks for arg in block.args)]
            self._keys.update((v.hash(), key) for v, key in zip(values, keys) if key is not None)
            if node.is_input:
                born[node.variable or ""] = op.id()
            elif node.variable is not None:
                parameters[values[0].hash()] = node.variable
        # Paddle puts an input at the top of the program if it is declared after a parameter.
        inputs = {name: description.tensors[name] for name in sorted(born, key=born.__getitem__)}
        description.tensors = {**inputs, **description.tensors}
        self._paths = Paths(description, parameters)
        self.graph = description.graph()
        self.skipped: Mapping[str, str] = description.skipped
        self.is_step = description.is_step
        self.trains = description.trains
        #: Whether a replay needs the random state from before the run.
        self.draws = any(w in node.name for node in description.listing.nodes for w in _RANDOM)

    @property
    def loss(self) -> str | None:
        description = self.description
        for key in description.backward.losses:
            # Mixed precision differentiates a scaled loss, which is not the user's.
            while key is not None and key not in description.names:
                key = next(iter(description.listing.producers[key].operands), None)
            if key is not None:
                return description.names[key]
        return None

    def lasts(self, name: str) -> bool:
        return self.description.sites[name].block.owner is None

    def is_current(self) -> bool:
        return not self._outdated and self._program.num_ops() == self._size

    def refresh(self) -> None:
        """Notice an edit that kept the number of ops. Paddle does it the same way at every run."""
        text = str(self._program)
        if text != self._text:
            self.close()
            self._read(text)
            self._outdated = True

    def close(self) -> None:
        """Free the compiled plans, and take their variables out of the user's scope."""
        while self._plans:
            self._plans.popitem()[1].close()

    def names_of(self, item: Any) -> Sequence[str]:
        if isinstance(item, paddle.nn.Layer):
            return self._paths.tensors_of(item)
        if isinstance(item, pir.Value):
            name = self.description.names.get(self._keys.get(item.hash(), 0))
            return [] if name is None else [name]
        return []

    def prepare(self, call: Call, taps: tuple[str, ...]) -> Run:
        return TappedRun(self, call, taps)

    def plan(self, taps: tuple[str, ...], request: Any, cache: Any) -> Plan:
        self.refresh()
        fetches = tuple(f if isinstance(f, str) else f.hash() for f in request.fetch_list)
        key = (taps, fetches, request.fetch_var_name, request.scope.raw_address(), cache)
        plan = self._plans.pop(key, None)
        if plan is None:
            sites = self.description.sites
            names = tuple(name for name in taps if name in sites and name not in self.skipped)
            plan = Plan(self, names, request, cache)
        self._plans[key] = plan
        if len(self._plans) > _MOST_PLANS:
            self._plans.pop(next(iter(self._plans))).close()
        return plan

    def isolate(self, feed: Mapping[str, Any], grads: Grads, scope: Any) -> Isolated:
        return IsolatedProgram(self, feed, grads, scope or paddle.static.global_scope())

    def infer(self, shapes: Mapping[str, tuple[int, ...]]) -> Graph:
        return infer_shapes(self.description, self.graph, shapes)


def _private_clone(program: Any, mapping: Any) -> Any:
    clone = program.clone(mapping)
    for op in ops_of(clone.global_block()):
        for argument in (each for block in op.blocks() for each in arguments_of(block)):
            # A loaded program stores none, and building an op on such a value kills the process.
            argument.stop_gradient = argument.stop_gradient
    return clone


def _split_unused_lists(program: Any) -> set[int]:
    """An export leaves a result that nothing uses, such as an LSTM's state, as one list."""
    lists = [
        value
        for op in ops_of(program.global_block())
        if op.name().startswith("pd_op.") and not op.name().endswith(("_", "_grad"))
        for value in op.results()
        if value.initialized() and value.is_combine() and value.use_empty()
    ]
    for value in lists:
        with editing(program):
            pir.set_insertion_point_after(value.get_defining_op())
            ops.builtin_split(value)
    return {split.id() for value in lists for split in value.all_used_ops()}
