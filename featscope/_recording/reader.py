"""Finding tensors in a store by their full names, layer paths or Paddle objects."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Callable, Iterable, Sequence

from .._model import GRAD, Failure, FeatscopeError, Finding, Selection, Tensor, closest
from .._store import Store
from .snapshot import Origin
from .track import Track


@dataclass(frozen=True, eq=False)
class Reader:
    """What every view reads through, so that live runs and saved files share one path."""

    store: Store
    #: Turns a Variable, Value or Layer into keys, the likeliest first.
    keys_of: Callable[[Any], Iterable[str]] = lambda item: ()
    #: In the process that records: writes a step that is still open, so that it can be read.
    publish: Callable[[], None] | None = None
    #: Set on the reader of one stream.
    only: str | None = None

    @property
    def is_live(self) -> bool:
        """Whether this very process records it."""
        return self.publish is not None

    def refreshed(self) -> Reader:
        if self.publish:
            self.publish()
        return self

    def streams(self) -> list[str]:
        return [self.only] if self.only else self.store.streams()

    def of_stream(self, stream: str) -> Reader:
        return replace(self, only=stream)

    def prefix(self, stream: str) -> str:
        return "" if stream == self.store.streams()[0] else f"{stream}/"

    def names(self) -> list[str]:
        names = []
        for stream in self.streams():
            prefix = self.prefix(stream)
            names += [prefix + name for name in self.store.recorded(stream)]
        return names

    def skipped(self) -> dict[str, str]:
        return {
            self.prefix(stream) + name: reason
            for stream in self.streams()
            for name, reason in self.store.skipped(stream).items()
        }

    def findings(self) -> list[Finding]:
        return [found for found in self.store.findings() if self._is_mine(found.tensor)]

    def failure(self) -> Failure | None:
        return self.store.failure()

    def select(self, patterns: Sequence[str]) -> list[str]:
        """The recorded names that these selectors match, or all of them if there are none."""
        selection = Selection.parse(list(patterns), grads=True, params=True)
        if selection.is_default:
            selection = replace(selection, patterns=("*", "op:*"))
        graphs = {stream: self.store.graph(stream) for stream in self.streams()}
        names = [
            self.prefix(stream) + name
            for stream, graph in graphs.items()
            for name in self.store.recorded(stream)
            if selection.wants(graph[name], graph, self.prefix(stream))
        ]
        if patterns:
            problem = Selection.parse(list(patterns), params=True).unmatched(
                (self.prefix(stream), graph) for stream, graph in graphs.items()
            )
            if problem or not names:
                raise FeatscopeError(
                    problem
                    or f"No recorded tensor matches {' '.join(patterns)}. Give no selector to see "
                    "which were recorded."
                )
        return names

    def locate(self, key: Any) -> tuple[str, Tensor]:
        """The stream and the tensor that a key stands for, if that tensor was recorded."""
        keys = [key] if isinstance(key, str) else list(self.keys_of(key))
        known = [found for candidate in keys for found in self._candidates(candidate)]
        for stream, tensor in known:
            if self.store.last_step(stream, tensor.name) is not None:
                return stream, tensor
        if known:
            raise FeatscopeError(self._why_not_recorded(*known[0]))
        raise FeatscopeError(self._why_unknown(key))

    def track(self, key: Any) -> Track:
        return Track(Origin(self, *self.locate(key)))

    def _candidates(self, key: str) -> Iterable[tuple[str, Tensor]]:
        for stream in self.streams():
            prefix = f"{stream}/"
            graph = self.store.graph(stream)
            bare = key[len(prefix) :] if key.startswith(prefix) and key not in graph else key
            if bare == key and self.prefix(stream) and not self.only:
                continue
            tensor = graph.find(bare)
            if tensor is None and bare.endswith(GRAD):
                base = graph.find(bare[: -len(GRAD)])
                tensor = base and graph.get(base.name + GRAD)
            if tensor is not None:
                yield stream, tensor

    def _is_mine(self, name: str) -> bool:
        if self.only is None:
            return True
        first, *later = self.store.streams()
        return self.only == next((s for s in later if name.startswith(f"{s}/")), first)

    def _why_not_recorded(self, stream: str, tensor: Tensor) -> str:
        name = self.prefix(stream) + tensor.name
        reason = self.store.skipped(stream).get(tensor.name)
        if reason:
            return f"{name} could not be captured: {reason}"
        option = {"parameter": "params=True", "gradient": "grads=True"}.get(tensor.kind)
        fix = f"Pass {option}, or name it in `select`" if option else "Add it to `select`"
        return f"{name} is in the model, but was not recorded. {fix}, and run again."

    def _why_unknown(self, key: Any) -> str:
        if not isinstance(key, str):
            if type(key).__module__.startswith("paddle") or hasattr(key, "sublayers"):
                return (
                    f"This {type(key).__name__} is in no program or model that was recorded. Take "
                    "it from the one that ran, or use a name from `rec.names`."
                )
            return (
                f"A recording is indexed by a name, a layer path, or a Variable or Value, not by "
                f"{type(key).__name__}. For one step, use rec[name].at(step)."
            )
        skipped = self.skipped()
        if key in skipped:
            return f"{key} could not be captured: {skipped[key]}"
        names = self.names()
        if not names:
            reasons = " ".join(self.store.notes()) or "Nothing has run yet."
            return f'No tensor matches "{key}", because the recording is empty. {reasons}'
        aliases = [
            self.prefix(stream) + alias
            for stream in self.streams()
            for tensor in self.store.graph(stream)
            for alias in tensor.aliases
        ]
        fix = "Gradients need grads=True. " * key.endswith(GRAD) + "`rec.names` lists them all."
        return f'No tensor matches "{key}".{closest(key, names + aliases)} {fix}'


class Readable:
    """The base of `Recording`, by which views reach its reader without importing it."""

    _reader: Reader


def reader_of(recording: Any) -> Reader:
    if not isinstance(recording, Readable):
        raise FeatscopeError(
            f"Expected a recording, and got {type(recording).__name__}. featscope.watch, "
            "featscope.fetch and featscope.load each return one."
        )
    return recording._reader.refreshed()
