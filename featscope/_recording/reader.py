"""Finding tensors in a store by their full names, layer paths or Paddle objects."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable, Iterable, Sequence

from featscope._core import GRAD, Failure, FeatscopeError, Finding, Selection, Tensor, closest
from featscope._store import OpTranslator

from .contents import Contents
from .ranks import open_other_rank, open_rank, ranks_beside

_MOST_LISTED = 6


@dataclass(frozen=True, eq=False)
class Reader(Contents):
    """What every view reads through, so that live runs and saved files share one path."""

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
        return [self.only] if self.only else self._store.streams()

    def of_stream(self, stream: str) -> Reader:
        return replace(self, only=stream)

    def ranks(self) -> list[int]:
        """The ranks of its run that have a file beside this one."""
        return ranks_beside(self.path, self.rank)

    def of_rank(self, number: int) -> Reader:
        if number == self.rank.number:
            return self
        return Reader(open_other_rank(self._store, number), only=self.only)

    def prefix(self, stream: str) -> str:
        return "" if stream == self._store.streams()[0] else f"{stream}/"

    def names(self) -> list[str]:
        names = []
        for stream in self.streams():
            prefix = self.prefix(stream)
            names += [prefix + name for name in self.recorded(stream)]
        return names

    def skipped(self) -> dict[str, str]:
        return {
            self.prefix(stream) + name: reason
            for stream in self.streams()
            for name, reason in self._store.skipped(stream).items()
        }

    def edited(self) -> list[str]:
        """The tensors whose values the `edit` of a fetch replaced."""
        return [
            self.prefix(stream) + tensor.name
            for stream in self.streams()
            for tensor in self.graph(stream)
            if tensor.edited
        ]

    def findings(self) -> list[Finding]:
        return [found for found in self._store.findings() if self._is_mine(found.tensor)]

    def failure(self) -> Failure | None:
        return self._store.failure()

    def select(self, patterns: Sequence[str]) -> list[str]:
        """The recorded names that these selectors match, or all of them if there are none."""
        selection = Selection.parse(list(patterns), grads=True, params=True)
        if selection.is_default:
            selection = replace(selection, patterns=("*", "op:*"))
        graphs = {stream: self.graph(stream) for stream in self.streams()}
        names = [
            self.prefix(stream) + name
            for stream, graph in graphs.items()
            for name in self.recorded(stream)
            if selection.wants(graph[name], graph, f"{stream}/")
        ]
        if patterns:
            advice = "Give no selector to see which were recorded."
            problem = Selection.parse(list(patterns), params=True).unmatched(
                [(f"{stream}/", graph) for stream, graph in graphs.items()], how_to_list=advice
            )
            if problem or not names:
                raise FeatscopeError(
                    problem or f"No recorded tensor matches {' '.join(patterns)}. {advice}"
                )
        return names

    def locate(self, key: Any) -> tuple[str, Tensor]:
        """The stream and the tensor that a key stands for, if that tensor was recorded."""
        keys = [key] if isinstance(key, str) else list(self.keys_of(key))
        known = [found for candidate in keys for found in self._candidates(candidate)]
        for stream, tensor in known:
            if self.last_step(stream, tensor.name) is not None:
                return stream, tensor
        if known:
            raise FeatscopeError(self._why_not_recorded(*known[0]))
        raise FeatscopeError(self._why_unknown(key))

    def _candidates(self, key: str) -> Iterable[tuple[str, Tensor]]:
        for stream in self.streams():
            prefix = f"{stream}/"
            graph = self.graph(stream)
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
        first, *later = self._store.streams()
        return self.only == next((s for s in later if name.startswith(f"{s}/")), first)

    def _why_not_recorded(self, stream: str, tensor: Tensor) -> str:
        name = self.prefix(stream) + tensor.name
        reason = self._store.skipped(stream).get(tensor.name)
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
            reasons = " ".join(self.notes()) or "Nothing has run yet."
            return f'No tensor matches "{key}", because the recording is empty. {reasons}'
        aliases = [
            self.prefix(stream) + alias
            for stream in self.streams()
            for tensor in self.graph(stream)
            for alias in tensor.aliases
        ]
        base = key[: -len(GRAD)] if key.endswith(GRAD) else key
        starts = tuple(f"{name}[" for name in (base, f"{self.only}/{base}"))
        outputs = sorted(
            {name for name in names + aliases if name.startswith(starts)}, key=_by_length
        )
        outputs = [name + key[len(base) :] for name in outputs if not name.endswith(GRAD)]
        if outputs:
            listed = ", ".join(outputs[:_MOST_LISTED]) + ", ..." * (len(outputs) > _MOST_LISTED)
            return (
                f"{base} is a list or a dict of tensors, and each has a name of its own: "
                f"{listed}. Choose one, as in rec[{outputs[0]!r}]."
            )
        fix = "Gradients need grads=True. " * key.endswith(GRAD) + "`rec.names` lists them all."
        return f'No tensor matches "{key}".{closest(key, names + aliases)} {fix}'


def _by_length(name: str) -> tuple[int, str]:
    """Puts neck[2] before neck[10]."""
    return len(name), name


def open_reader(
    path: Path, rank: int, translate: OpTranslator, keys_of: Callable[[Any], Iterable[str]]
) -> Reader:
    return Reader(open_rank(path, rank, translate), keys_of)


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
