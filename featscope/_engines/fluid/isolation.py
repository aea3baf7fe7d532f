"""`fetch`: one run of a private copy, cut to what the feed reaches."""

from __future__ import annotations

import weakref
from typing import Any, Collection

from ..._analysis import check_shapes
from ..._model import Crash, Graph
from ..static import reasons
from ..static.model import Call
from ..static.objective import Objective
from ..static.runtime import base, stored
from .describing import with_shapes
from .feeds import Feed, describe
from .framework import program_around
from .listing import Listing, Op
from .outline import Outline
from .plan import Plan
from .runs import Subject, TappedRun
from .sandbox import Sandbox
from .targets import Target


class IsolatedProgram:
    def __init__(
        self, outline: Outline, graph: Graph, feed: Feed, scope: Any, objective: Objective | None
    ) -> None:
        """`objective` is what the outline's backward pass starts from, if that is to be run."""
        self.graph = graph
        self._outline = outline
        self._feed = feed
        self._scope = scope or base().global_scope()
        cut = _unreached(outline, feed)
        unwanted = _unwanted(outline.listing, cut, keep_backward=objective is not None)
        self._dropped = frozenset(op.index for op in (*cut, *unwanted))
        self.skipped = dict(outline.skipped)
        for top, reason in (*unwanted.items(), *cut.items()):
            for op in outline.listing.within(top):
                made = outline.made_by.get(op, ())
                self.skipped.update((site.name, reason) for site in made if site.kind != "input")
        self.skipped.update(
            (s.name, "it was not fed") for s in outline.inputs if s.name not in feed
        )
        if objective and objective.name in self.skipped:
            raise objective.refusal(self.skipped[objective.name])
        self._check_parameters()

    def _check_parameters(self) -> None:
        listing = self._outline.listing
        kept = (op for op in listing.blocks[0] if op.index not in self._dropped)
        for op in (inner for top in kept for inner in listing.within(top)):
            for name, site in self._outline.operands.get(op, {}).items():
                if site.kind == "parameter" and stored(self._scope, name) is None:
                    raise reasons.no_value(name)

    def prepare(self, taps: tuple[str, ...]) -> TappedRun:
        outline = self._outline
        target = Target(program_around(outline.listing.desc), outline, self._dropped)
        sandbox = Sandbox(outline.listing, self._scope, self._dropped)
        plan = Plan(outline, target, taps, self._feed)
        call = sandbox.call(plan.runnable, self._feed)
        run = _IsolatedRun(call, Subject(self.graph, target), plan, self._scope, self._misfit())
        weakref.finalize(run, sandbox.close).atexit = False
        return run

    def _misfit(self) -> str | None:
        """Why the feed must not be run: a negative size can corrupt Paddle's heap."""
        shapes = {name: describe(name, value).shape for name, value in self._feed.items()}
        sized = with_shapes(self.graph, self._outline, shapes)
        for tensor in sized:
            is_run = tensor.name not in self.skipped and not tensor.in_loop
            if is_run and any(size is not None and size < 0 for size in tensor.shape or ()):
                return check_shapes(sized) or f"{tensor.name} would have a negative size."
        return None


class _IsolatedRun(TappedRun):
    def __init__(
        self, call: Call, subject: Subject, plan: Plan, source: Any, misfit: str | None
    ) -> None:
        super().__init__(call, subject, plan, [])
        self._source = source
        self._misfit = misfit

    def execute(self) -> Any:
        if self._misfit:
            raise ValueError(self._misfit)
        return super().execute()

    def replay(self, error: Exception) -> Crash:
        self._scope = self._source  # The failed run has changed its own copies.
        return super().replay(error)


def _unreached(outline: Outline, fed: Collection[str]) -> dict[Op, str]:
    """The top-level ops that cannot run, each with the reason."""
    listing = outline.listing
    lacking = {
        site.name: reasons.needs_input(site.name) for site in outline.inputs if site.name not in fed
    }
    cut = {}
    for top in listing.blocks[0]:
        ops = list(listing.within(top))
        causes = [lacking[name] for op in ops for _, name in op.inputs if name in lacking]
        outside = [op for op in ops if op.reaches_outside and op.is_forward]
        causes += (reasons.needs_outside(op.type) for op in outside)
        if causes:
            cut[top] = causes[0]
            lacking.update((name, causes[0]) for name in listing.written_by(top))
    return cut


def _unwanted(listing: Listing, cut: Collection[Op], *, keep_backward: bool) -> dict[Op, str]:
    """The readers, the optimizer, and as much of the backward pass as nothing needs."""
    unwanted = {}
    needed: set[str] = set()
    for op in reversed(listing.blocks[0]):
        if op in cut:
            continue
        is_needed = op.is_backward and (
            keep_backward or not needed.isdisjoint(listing.written_by(op))
        )
        if listing.is_plumbing(op) or op.reaches_outside or not (op.is_forward or is_needed):
            unwanted[op] = "fetch runs the backward pass only with grads=True"
        else:
            needed.update(name for inner in listing.within(op) for _, name in inner.inputs)
    return unwanted
