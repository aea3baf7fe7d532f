"""Which tensors keep their rows when a table has to fit a screen."""

from __future__ import annotations

from itertools import groupby
from typing import Collection, NamedTuple, Sequence

import numpy as np

from featscope._core import SnapshotData, Tensor

#: Deeper than any layer. Parameters and gradients are the last to get a row.
_ASIDE = 1000
#: Between the loss and the outermost layers.
_OUTPUTS = 0.5


class LatestSnapshot(NamedTuple):
    """A tensor at the last step that has it."""

    name: str
    tensor: Tensor
    step: int
    snapshot: SnapshotData


class FoldedRow(NamedTuple):
    entry: LatestSnapshot
    #: Its name or, if the rows of a layer were folded into this one, the layer's.
    label: str
    #: The forward tensors before it that lost their rows.
    folded: Sequence[LatestSnapshot]


def fold(entries: Sequence[LatestSnapshot], room: int, flagged: Collection[str]) -> list[FoldedRow]:
    """At most `room` rows: the flagged tensors, the model's ends, and the outer layers' outputs."""
    if len(entries) <= room:
        return [FoldedRow(entry, entry.name, ()) for entry in entries]
    ranks = _ranks(entries, room, flagged)
    order = sorted(range(len(entries)), key=ranks.__getitem__)
    chosen: list[int] = []
    for _, level in groupby(order, lambda place: ranks[place][0]):
        places = list(level)
        # Part of a level is harder to read than none of it, unless the table would be bare.
        if len(chosen) + len(places) > room and sum(_is_inner(entries[at]) for at in chosen) > 4:
            break
        for _, group in groupby(places, ranks.__getitem__):
            alike = list(group)
            evenly = np.linspace(len(alike) - 1, 0, min(len(alike), room - len(chosen)))
            chosen += [alike[place] for place in evenly.round().astype(int)]
    rows, before = [], -1
    for place in sorted(chosen):
        entry, previous = entries[place], entries[before].tensor.name if before >= 0 else ""
        folded = [each for each in entries[before + 1 : place] if _depth(each.tensor) < _ASIDE]
        is_plain = ranks[place][0] < 0 or not folded
        rows.append(FoldedRow(entry, entry.name if is_plain else _label(entry, previous), folded))
        before = place
    return rows


def _is_inner(entry: LatestSnapshot) -> bool:
    tensor = entry.tensor
    return tensor.kind != "input" and tensor.output is None and bool(tensor.path or tensor.aliases)


def _label(entry: LatestSnapshot, previous: str) -> str:
    """The outermost layer whose output it is, and which has no other row."""
    own = entry.tensor.name
    outer = [
        alias
        for alias in entry.tensor.aliases
        if own.startswith(f"{alias}.") and not previous.startswith(f"{alias}.")
    ]
    return entry.name[: -len(own)] + min(outer, key=len, default=own)


def _ranks(
    entries: Sequence[LatestSnapshot], room: int, flagged: Collection[str]
) -> list[tuple[float, bool]]:
    """Lower ranks get their rows first. Within a depth, those after which the shape changes do."""
    depths = [_depth(entry.tensor) for entry in entries]
    outputs = [place for place, entry in enumerate(entries) if entry.tensor.output is not None]
    # A detector's parts of the loss matter more than any layer, if they leave room for some.
    for place in outputs if len(outputs) <= room // 2 else ():
        depths[place] = _OUTPUTS
    places = {entry.tensor.name: place for place, entry in enumerate(entries)}
    for place, entry in enumerate(entries):
        # A layer that only hands a tensor on gives it a second name. The outer one is enough.
        source = places.get(entry.tensor.inputs[0]) if len(entry.tensor.inputs) == 1 else None
        if source is not None and _are_alike(entry, entries[source]):
            inner = source if depths[source] > depths[place] else place
            depths[inner] = max(depths[inner], _ASIDE - 1)
    forward = [place for place, depth in enumerate(depths) if depth < _ASIDE - 1]
    for place in forward[-1:]:
        depths[place] = 0
    ranks: list[tuple[float, bool]] = []
    next_shape: dict[float, tuple[int, ...]] = {}
    for entry, depth in zip(reversed(entries), reversed(depths)):
        shape = entry.snapshot.summary.shape
        is_flagged = entry.name in flagged or entry.tensor.edited
        ranks.append((-1, False) if is_flagged else (depth, next_shape.get(depth) == shape))
        next_shape[depth] = shape
    return ranks[::-1]


def _depth(tensor: Tensor) -> float:
    if tensor.kind in ("parameter", "gradient"):
        return _ASIDE + (tensor.kind == "gradient")
    if tensor.op.kind == "backward":
        return 0
    if tensor.kind == "input" or tensor.output is not None:
        return 1
    if tensor.aliases or (tensor.path and tensor.name.startswith(tensor.path)):
        return min(name.count(".") + 1 for name in (*tensor.aliases, tensor.path or tensor.name))
    return tensor.path.count(".") + 2


def _are_alike(a: LatestSnapshot, b: LatestSnapshot) -> bool:
    first, second = a.snapshot.summary, b.snapshot.summary
    fields = ("shape", "min", "max", "mean", "std")
    return all(getattr(first, field) == getattr(second, field) for field in fields)
