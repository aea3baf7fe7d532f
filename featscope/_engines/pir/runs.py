"""The user's own call of `Executor.run`, with taps."""

from __future__ import annotations

import weakref
from functools import lru_cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Iterable

import paddle
from paddle import pir
from paddle.base import executor as executors

from ..._model import Crash, StepFacts, Tapped
from ..static.model import Call
from ..static.runtime import RandomState, in_order
from .building import editing
from .replay import replay
from .taps import Taps

if TYPE_CHECKING:
    from .model import PirModel

_PLANNED = "the Executor runs a plan of several jobs, which cannot be tapped"


class Plan:
    """A clone with the user's fetches and the taps, compiled as the Executor would."""

    def __init__(self, model: PirModel, names: tuple[str, ...], request: Any, cache: Any) -> None:
        mapping = pir.IrMapping()
        clone = model.description.listing.program.clone(mapping)
        # Paddle drops another program's Value from the list in silence, so this does too.
        fetches = [
            item if isinstance(item, str) else mapping.look_up(model.mapping.look_up(item))
            for item in request.fetch_list
            if isinstance(item, str) or model.mapping.has(item)
        ]
        with editing(clone):
            executors._add_pir_fetch_ops(clone, fetches, request.fetch_var_name)
            self.taps = Taps(model.description, clone, mapping, names, request.place)
        self.close = weakref.finalize(self, self.taps.release)
        self.close.atexit = False
        ours = SimpleNamespace(**{**vars(request), "program": clone, "fetch_list": []})
        self.program, self.compiled, self.feeds = cache._get_pir_program_and_executor(ours)
        self.taps.bind(request.scope)


class TappedRun:
    """Paddle checks and feeds the call as always, and is handed the tapped plan to run.

    That plan stays out of the Executor's cache, where it could push out one of the user's.
    """

    def __init__(self, model: PirModel, call: Call, taps: tuple[str, ...]) -> None:
        self._model = model
        self._call = call
        self._names = taps
        self._plan: Plan | None = None
        self._random = RandomState(call.executor.place) if model.draws else None
        self.skipped: dict[str, str] = {}

    def execute(self) -> Any:
        call = self._call
        if not self._names:
            return call.run()
        borrowed: Any = object.__new__(_borrowed_class(call.executor.__class__))
        vars(borrowed).update(vars(call.executor), _executor_cache=self)
        return call.original(borrowed, **call.arguments)

    def get_pir_program_and_executor(self, *arguments: Any) -> Any:
        """What `Executor.run` asks of its cache."""
        cache = self._call.executor._executor_cache
        fields = ("program", "feed", "fetch_list", "feed_var_name", "fetch_var_name", "place")
        request = SimpleNamespace(**dict(zip((*fields, "scope", "plan"), arguments)))
        reason = _PLANNED
        if getattr(request, "plan", None) is None:
            try:
                self._plan = plan = self._model.plan(self._names, request, cache)
            except Exception as error:
                # Nothing has run. If the fault is the program's, Paddle now raises it again.
                reason = f"the program could not be compiled with taps: {error}".splitlines()[0]
            else:
                return plan.program, self, plan.feeds
        self.skipped = dict.fromkeys(self._names, reason)
        return cache.get_pir_program_and_executor(*arguments)

    def run(self, feed_names: list[str], return_numpy: bool = True, *options: Any) -> Any:
        """What `Executor.run` asks of the compiled program."""
        assert self._plan is not None
        self._plan.taps.reset()
        with in_order():
            results = self._plan.compiled.run(feed_names, False, *options)[: self._plan.taps.offset]
        return executors.as_numpy(results, copy=True) if return_numpy else results

    def tapped(self) -> Iterable[tuple[str, Tapped]]:
        return [] if self._plan is None else list(self._plan.taps.read(self.skipped))

    def report(self, facts: StepFacts) -> None:
        facts.trained = self._model.trains

    def replay(self, error: Exception) -> Crash:
        arguments = self._call.arguments
        feed = arguments.get("feed") or {}
        if isinstance(feed, (list, tuple)):
            feed = feed[0]
        self._model.refresh()
        return replay(
            self._model.description,
            self._model.graph,
            error,
            feed if isinstance(feed, dict) else {},
            arguments.get("scope") or paddle.static.global_scope(),
            self._call.executor.place,
            self._random,
        )


@lru_cache(maxsize=None)
def _borrowed_class(kind: type) -> type:
    """A stand-in for an Executor, which does not close the real one when it is collected."""
    return type(kind.__name__, (kind,), {"__del__": lambda self: None})
