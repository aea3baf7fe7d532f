"""What the front end may ask of one recording file. protocol.ts has the form of each answer."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np

from .._model import FeatscopeError, Piece, SnapshotData, Summary
from .._recording import Origin, Reader
from .._tiles import cut, parse_layout
from . import details, trends
from .listing import Listing
from .pixels import Stack
from .wire import runs

KINDS = ("rows", "detail", "history", "overview", "tiles", "bars", "value", "picture")

#: Enough for a snapshot, the one that it is compared with, and their input picture.
_HELD = 4
_HISTORY_COLUMNS = 600
_HISTORY_STRIPS = 96
#: A fast loop can replace its latest step between two reads.
_ATTEMPTS = 5


class _Held(NamedTuple):
    data: SnapshotData
    values: np.ndarray


class Queries:
    """Not safe for two threads at once."""

    def __init__(self, reader: Reader, select: Sequence[str] = ()) -> None:
        self.reader = reader
        self.listing = Listing(reader, select)
        # What is on screen stays readable here after the run has moved on and let go of it.
        self._held: dict[tuple[str, int, Piece], _Held] = {}
        self._stack: tuple[Mapping[str, Any], Stack] | None = None
        self._strips: tuple[str, dict[int, trends.Strip]] = ("", {})

    def rows(self, *, stream: int, step: int) -> dict[str, Any]:
        name = self.listing.stream(stream)
        return self.listing.rows(name, step, self.reader.store.snapshots(name, step))

    def detail(self, *, name: str, step: int | None, piece: Any, overlay: bool) -> dict[str, Any]:
        origin, store = self._origin(name), self.reader.store
        stream, bare = origin.stream, origin.tensor.name
        piece = piece and tuple(piece)
        for _ in range(_ATTEMPTS if step is None else 1):
            at = (store.last_step(stream, bare) or 0) if step is None else step
            held = self._hold(origin, at, piece)
            if held:
                break
        snapshots = store.snapshots(stream, at)
        about = details.about(origin, set(store.recorded(stream)))
        if bare not in snapshots:
            return {"about": about, "snapshot": None, "elsewhere": runs(store.steps(stream, bare))}

        def summary_of(other: str) -> Summary | None:
            return snapshots[other].summary if other in snapshots else None

        kept = held.values.shape if held else None
        snapshot = details.describe(origin, at, snapshots[bare], piece, kept, summary_of)
        if overlay and snapshot["image"]:
            self._hold(self._origin(snapshot["image"]), at, piece)
        elsewhere = [] if held else runs(store.value_steps(stream, bare))
        return {"about": about, "snapshot": snapshot, "elsewhere": elsewhere}

    def history(self, *, name: str) -> dict[str, Any]:
        _, stream, tensor = self._origin(name)
        store = self.reader.store
        known = self._strips[1] if self._strips[0] == name else {}
        strips = {}
        for step in trends.spread_out(store.steps(stream, tensor.name), _HISTORY_STRIPS):
            data = None if step in known else store.snapshot(stream, step, tensor.name)
            strips[step] = trends.Strip.of(data.summary) if data else known[step]
        self._strips = name, strips
        return next(trends.histories(store, stream, {tensor.name: strips}, _HISTORY_COLUMNS))

    def overview(
        self, *, stream: int, measure: str, rows: Any, steps: Any, columns: int
    ) -> dict[str, Any]:
        name = self.listing.stream(stream)
        names = self.listing.names[name]
        shown = trends.overview_rows(names, measure)[slice(*rows or [None])]
        columns = max(2, min(columns, trends.MOST_CELLS // max(len(shown), 1)))
        store = self.reader.store
        return trends.overview(store, name, names, shown, measure, columns=columns, steps=steps)

    def tiles(self, *, stack: Mapping[str, Any], **page: Any) -> dict[str, Any]:
        return self._stack_of(stack).tiles(**page)

    def bars(self, *, stack: Mapping[str, Any], **window: Any) -> dict[str, Any]:
        return self._stack_of(stack).bars(**window)

    def value(self, *, stack: Mapping[str, Any], at: Sequence[int]) -> dict[str, Any]:
        return self._stack_of(stack).value(at=at)

    def picture(self, *, name: str, step: int, piece: Any, sample: int) -> dict[str, Any]:
        origin = self._origin(name)
        data, values = self._values(origin, step, piece)
        return Stack(cut(values, details.layout_of(origin, data), sample).data).picture()

    def _origin(self, name: str) -> Origin:
        return Origin(self.reader, *self.reader.locate(name))

    def _hold(self, origin: Origin, step: int, piece: Piece) -> _Held | None:
        store, stream, name = self.reader.store, origin.stream, origin.tensor.name
        whole = store.snapshot(stream, step, name)
        if whole is None:
            return None
        piece, data = details.piece_of(whole, piece)
        key = origin.name, step, piece
        held = self._held.pop(key, None)
        # A step that is still open may be written again, with other values.
        if held is None or repr(held.data.summary) != repr(data.summary):
            values = store.values(stream, step, name, piece)
            if values is None:
                return None
            held, self._stack = _Held(data, values), None
        self._held[key] = held
        if len(self._held) > _HELD:
            del self._held[next(iter(self._held))]
        return held

    def _values(self, origin: Origin, step: int, piece: Any) -> _Held:
        held = self._hold(origin, step, piece and tuple(piece))
        if held is None:
            raise FeatscopeError(f"The values of {origin.name} at step {step} were not kept.")
        return held

    def _stack_of(self, wanted: Mapping[str, Any]) -> Stack:
        if self._stack is None or self._stack[0] != wanted:
            stack = self._cut(wanted, wanted["step"])
            if wanted["minus"] is not None:
                stack = stack.minus(self._cut(wanted, wanted["minus"]))
            self._stack = wanted, stack
        return self._stack[1]

    def _cut(self, wanted: Mapping[str, Any], step: int) -> Stack:
        data, values = self._values(self._origin(wanted["name"]), step, wanted["piece"])
        layout = parse_layout(wanted["layout"], values.shape)
        return Stack(cut(values, layout, wanted["sample"], data.lod).data)
