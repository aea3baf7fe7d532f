"""A private copy of a program's forward pass, for `fetch`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Iterable, Mapping

from paddle import pir
from paddle.base import framework

from ..._model import GRAD, Crash, Graph, StepFacts, Tapped
from ..protocol import Grads
from ..static import reasons
from ..static.gradients import gradient_of
from ..static.model import Run
from ..static.objective import objective_of
from ..static.runtime import in_order, lend, random_state_kept, stored
from .building import Launcher, copy_of, editing, private_scope
from .description import Description
from .differentiation import differentiate
from .listing import Key, Node, ops_of
from .replay import reaches_outside, replay
from .taps import Taps

if TYPE_CHECKING:
    from .model import PirModel

_LEAVES_THE_RUN = ("pd_op.fetch", "builtin.set_parameter", "builtin.shadow_output")


class IsolatedProgram:
    def __init__(self, model: PirModel, feed: Mapping[str, Any], grads: Grads, scope: Any) -> None:
        self.feed = feed
        self.scope = scope
        whole = model.description
        blocked = _blocked(whole, feed)
        self.skipped = {name: why for name, why in model.skipped.items() if name in whole.tensors}
        for node, reason in blocked.items():
            names = [name for inner in node.walk() for name in _names(whole, inner)]
            self.skipped.update(dict.fromkeys(names, reason))
        objective = objective_of(model, grads) if grads else None
        if objective and objective.name in self.skipped:
            raise objective.refusal(self.skipped[objective.name])
        program, mapping = _forward_copy(whole, blocked)
        values = {
            name: mapping.look_up(whole.listing.values[whole.sites[name].key])
            for name in whole.tensors
            if name not in self.skipped
        }
        if objective:
            differentiate(program, values[objective.name], objective)
        self.description = Description(program)
        self.graph = Graph(whole.tensors.values())
        self._take_names(values)
        for name, tensor in self.description.tensors.items():
            if tensor.kind == "parameter" and stored(scope, name) is None:
                raise reasons.no_value(name)

    def _take_names(self, values: dict[str, Any]) -> None:
        """Cutting ops away renumbers the rest, so go back to the whole program's names."""
        description = self.description
        ours = {description.names.get(value.hash()): name for name, value in values.items()}
        gradients = [tensor for tensor in description.graph() if tensor.kind == "gradient"]
        for gradient in gradients:
            base = ours.get(gradient.gradient_of)
            if base is not None:
                ours[gradient.name] = base + GRAD
                self.graph.add(gradient_of(self.graph[base]))
                if gradient.name in description.skipped:
                    self.skipped[base + GRAD] = description.skipped[gradient.name]
        description.sites = {ours[n]: site for n, site in description.sites.items() if n in ours}
        description.names = {key: ours[n] for key, n in description.names.items() if n in ours}
        for name in values.keys() - description.sites.keys():
            self.skipped[name] = "only ops that the given inputs do not reach use it"

    def prepare(self, taps: tuple[str, ...]) -> Run:
        return _IsolatedRun(self, tuple(name for name in taps if name not in self.skipped))


class _IsolatedRun:
    def __init__(self, isolated: IsolatedProgram, taps: tuple[str, ...]) -> None:
        self._isolated = isolated
        self._place = framework._current_expected_place_()
        self._tapped: list[tuple[str, Tapped]] = []
        self.skipped: dict[str, str] = {}
        mapping = pir.IrMapping()
        self._clone = isolated.description.listing.program.clone(mapping)
        with editing(self._clone):
            self._taps = Taps(isolated.description, self._clone, mapping, taps, self._place)

    def execute(self) -> None:
        with editing(self._clone), private_scope() as scope:
            feed = self._fill(scope)
            with random_state_kept(self._place), in_order():
                launcher = Launcher(self._clone, self._place, scope)
                try:
                    self._taps.bind(scope)
                    self._taps.reset()
                    launcher.run(feed)
                    self._tapped = list(self._taps.read(self.skipped))
                finally:
                    self._taps.release()  # They point into the scope, so must not outlive it.

    def _fill(self, scope: Any) -> dict[str, Any]:
        """Copy the user's variables into the scope, and return a copy of the feed."""
        isolated = self._isolated
        feed = {}
        for node in isolated.description.listing.nodes:
            name = node.variable or ""
            if node.is_input:
                feed[name] = copy_of(isolated.feed[name], self._place)
            elif name:
                own, source = scope.var(name).get_tensor(), stored(isolated.scope, name)
                if source is not None:
                    lend(source, own, copy=True)
        return feed

    def tapped(self) -> Iterable[tuple[str, Tapped]]:
        return self._tapped

    def report(self, facts: StepFacts) -> None:
        facts.trained = False

    def replay(self, error: Exception) -> Crash:
        it = self._isolated
        return replay(it.description, it.graph, error, it.feed, it.scope, self._place, None)


def _names(description: Description, node: Node) -> list[str]:
    arguments = [description.names.get(key) for block in node.blocks for key in block.args]
    names = [*description.outputs(node), *arguments]
    return [name for name in names if name is not None and name in description.tensors]


def _blocked(description: Description, feed: Mapping[str, Any]) -> dict[Node, str]:
    """The forward ops that cannot run, each with the reason."""
    listing = description.listing
    blocked: dict[Node, str] = {}
    lacking: dict[Key | None, str] = {}
    for node in listing.top.nodes:
        reason = next((lacking[key] for key in listing.reads(node) if key in lacking), None)
        if description.roles[node] != "forward":
            reason = "it needs the program's backward pass, which fetch does not run"
            lacking.update((key, reason) for key in node.results if key is not None)
            continue
        if node.is_input and node.variable not in feed:
            reason = reasons.needs_input(node.variable or "")
        elif any(map(reaches_outside, node.walk())):
            reason = reasons.needs_outside(node.name)
        if reason is not None:
            blocked[node] = reason
            changed = (*node.results, *listing.writes(node))
            lacking.update((key, reason) for key in changed if key is not None)
    return blocked


def _forward_copy(description: Description, blocked: Mapping[Node, str]) -> tuple[Any, Any]:
    mapping = pir.IrMapping()
    program = description.listing.program.clone(mapping)
    pairs = list(zip(description.listing.nodes, ops_of(program.global_block())))
    doomed = {
        node
        for node, _ in pairs
        if node in blocked or description.roles[node] != "forward" or node.type in _LEAVES_THE_RUN
    }
    inside = {inner for node in doomed for block in node.blocks for inner in block.walk()}
    for node, op in reversed(pairs):
        if node in doomed and node not in inside:
            op.get_parent_block().remove_op(op)
    return program, mapping
