"""A Fluid program as the static driver sees it."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Mapping, Sequence

from ..._model import GRAD, Graph
from ..protocol import Grads
from ..static.model import Call, Run
from ..static.objective import objective_of
from ..static.runtime import base
from .describing import graph_of, with_shapes
from .differentiation import differentiate
from .feeds import first_of
from .framework import fingerprint, op_counts
from .isolation import IsolatedProgram
from .layers import names_in_layer
from .listing import FETCHES, Listing
from .outline import Outline
from .plan import Plan
from .readers import queue_of
from .results import flatten
from .runs import PlainRun, RefusedRun, Subject, TappedRun
from .targets import Target, pruned_by, target_of

_MAX_CACHED = 16
_FILE_OPS = ("save", "save_combine", "load", "load_combine")


class FluidModel:
    def __init__(self, program: Any) -> None:
        self._program = program
        self._version = self._read_version()
        #: Set once a copy of the program runs in its place, which any edit would leave behind.
        self._exact_version: Any = None
        listing = Listing(program.desc)
        self._outline = Outline(listing, _declared_inputs(program, listing))
        self.skipped: Mapping[str, str] = self._outline.skipped
        self.is_step = _is_step(self._outline)
        reads = [site.op for site in self._outline.inputs if site.op]
        self._queue = queue_of(program, reads[0]) if reads else None
        self._has_reader = bool(reads)
        self._subjects: dict[int, Subject] = {}

    @cached_property
    def _whole(self) -> Subject:
        return self._subject(Target(self._program, self._outline))

    @cached_property
    def graph(self) -> Graph:
        return graph_of(self._outline)

    @property
    def loss(self) -> str | None:
        sites = reversed(self._outline.sites.values())
        return next((site.name for site in sites if site.op and site.op.is_loss), None)

    def lasts(self, name: str) -> bool:
        return self._outline.sites[name].lasts

    def _read_version(self) -> Any:
        desc = self._program.desc
        # Paddle 1.8 keeps no hash, and making one is slow.
        return fingerprint(desc) if hasattr(desc, "cached_hash_str") else op_counts(desc)

    def is_current(self) -> bool:
        return self._read_version() == self._version and (
            self._exact_version is None or self._exact_version == fingerprint(self._program.desc)
        )

    def names_of(self, item: Any) -> Sequence[str]:
        if hasattr(item, "_sub_layers"):
            return names_in_layer(item, self._outline)
        if not isinstance(item, base().framework.Variable) or not self._is_kin(item):
            return ()
        sites = self._outline.writes.get(item.name, ())
        names = [site.name for site in sites if site.name != item.name]
        return [*names, item.name] if item.name in self._outline.sites else names

    def _is_kin(self, variable: Any) -> bool:
        """Whether a variable is of this program or of a clone. Names alone repeat by chance."""
        if variable.block.program is self._program:
            return True
        sites = self._outline.writes.get(variable.name)
        if not sites:
            return False
        ours = sites[-1]
        makers = [op for op in variable.block.ops if variable.name in op.output_arg_names]
        if ours.op is None or not makers:
            return ours.op is None
        stack = ours.op.attr("op_callstack")
        return any(
            op.type == ours.op.type and (not stack or op.desc.attr("op_callstack") == stack)
            for op in makers
        )

    def prepare(self, call: Call, taps: tuple[str, ...]) -> Run:
        given = call.arguments.get("program") or self._program
        if not taps and not self._has_reader and given is self._program:
            return PlainRun(call, self._whole, {})
        try:
            fetches, names_optimizer = flatten(call.executor, call.arguments.get("fetch_list"))
            if names_optimizer or call.arguments.get("use_prune"):
                given = pruned_by(call)
        except Exception:  # The call is wrong, and Paddle will say so when it is made.
            return PlainRun(call, self._whole, {})
        reason = self._why_untapped(call, given, fetches)
        if reason:
            return PlainRun(call, self._whole, dict.fromkeys(taps, reason))
        if isinstance(given, base().compiler.CompiledProgram):
            try:
                scope = call.arguments.get("scope") or base().global_scope()
                given._compile(scope, call.executor.place)
            except Exception as error:
                return RefusedRun(call, self._whole, error)
        subject = self._subject_for(given)
        if not taps and not self._has_reader:
            return PlainRun(call, subject, {})
        feed = call.arguments.get("feed")
        fed = frozenset(first_of(list(feed) if isinstance(feed, tuple) else feed or {}))
        return TappedRun(call, subject, self._plan(subject.target, taps, fed), fetches)

    def _why_untapped(self, call: Call, given: Any, fetches: list[Any]) -> str | None:
        if getattr(given, "_is_inference", False):
            return "a Predictor runs this CompiledProgram: fetch from the Program instead"
        if getattr(given, "_pipeline_opt", None) or getattr(given, "_heter_pipeline_opt", None):
            return "a pipeline runs this program in pieces"
        own = [op.inputs[0].name for op in self._outline.listing.blocks[0] if op.type in FETCHES]
        if own and given is self._program:
            # Paddle 1.8 insists on exactly these, and later versions add them to a shorter list.
            asked = [getattr(item, "name", None) for item in fetches]
            is_strict = not hasattr(call.executor, "_executor_cache")
            if len(asked) < len(own) or (is_strict and asked != own):
                return "the fetch list differs from the loaded model's own: fetch its targets"
        return None

    def _subject(self, target: Target) -> Subject:
        trains = any(op.is_update for op in target.outline.listing.blocks[0])
        return Subject(self.graph, target, trains, self._queue)

    def _subject_for(self, runnable: Any) -> Subject:
        if runnable is self._program:
            return self._whole
        if id(runnable) not in self._subjects:
            _make_room(self._subjects)
            self._subjects[id(runnable)] = self._subject(target_of(runnable, self._outline))
        return self._subjects[id(runnable)]

    def _plan(self, target: Target, taps: tuple[str, ...], fed: frozenset[str]) -> Plan:
        plan = target.plans.get((taps, fed))
        if plan is None:
            _make_room(target.plans)
            plan = target.plans[taps, fed] = Plan(self._outline, target, taps, fed)
            if target.runnable is self._program and plan.runnable is not self._program:
                self._exact_version = fingerprint(self._program.desc)
        return plan

    def isolate(self, feed: Mapping[str, Any], grads: Grads, scope: Any) -> IsolatedProgram:
        outline, graph = self._outline, self.graph
        objective = objective_of(self, grads) if grads else None
        has_own = grads is True and f"{self.loss}{GRAD}" in graph
        if objective and not has_own:
            listing = differentiate(self._program, outline, objective)
            outline = Outline(listing, [each.name for each in outline.inputs])
            graph = graph_of(outline)
        return IsolatedProgram(outline, graph, feed, scope, objective)

    def infer(self, shapes: Mapping[str, tuple[int, ...]]) -> Graph:
        return with_shapes(self.graph, self._outline, shapes)

    def close(self) -> None:
        self._subjects.clear()
        vars(self).pop("_whole", None)


def _make_room(cache: dict[Any, Any]) -> None:
    if len(cache) >= _MAX_CACHED:
        del cache[next(iter(cache))]


def _declared_inputs(program: Any, listing: Listing) -> list[str]:
    variables = program.global_block().vars
    names = [
        name
        for name, variable in variables.items()
        if getattr(variable, "is_data", False) or variable.desc.need_check_feed()
    ]
    if list(variables) == sorted(variables) or not any(each.op for each in variables.values()):
        # A clone forgets the order of declaration. That of first use is the best guess at it.
        used = list(dict.fromkeys(name for op in listing.walk() for _, name in op.inputs))
        names.sort(key=lambda name: used.index(name) if name in used else len(used))
    return names


def _is_step(outline: Outline) -> bool:
    """A startup, save or load program takes no input and leaves nothing but persistable state."""
    ops = list(outline.listing.walk())
    read = {name for op in ops for _, name in op.inputs}
    if any(site.name in read or site.is_read for site in outline.inputs):
        return True
    if any(op.type in _FILE_OPS for op in ops):
        return False
    return any(
        not site.variable.persistable and site.variable.name not in read
        for site in outline.sites.values()
        if site.op is not None
    )
