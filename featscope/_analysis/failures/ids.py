"""An id, index or label that is out of range."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from featscope._analysis.wording import listed, position

from .scene import Argument, Cause, Scene
from .tracing import origin_line, trace

#: Up to this many distinct labels are listed.
_FEW = 12


class _Range(NamedTuple):
    """What may be looked up in one op."""

    ids: Argument
    noun: str
    #: One size, or for `gather_nd` one for each coordinate.
    size: int | np.ndarray
    #: The words before and after that size, as in "the table has 477 rows".
    owner: tuple[str, str]
    #: Values that the op passes over.
    exempt: tuple[int, ...] = ()
    #: Whether some version of Paddle counts a negative value from the end.
    wraps: bool = False


def check_ids(scene: Scene) -> Cause | None:
    allowed = _range(scene)
    if allowed is None or np.min(allowed.size) < 1:
        return None
    ids = allowed.ids.values
    if ids is None:
        return _check_span(allowed)
    checked = ~np.isin(ids, allowed.exempt)
    beyond = ids >= allowed.size
    sure = checked & (beyond | (ids < (-allowed.size if allowed.wraps else 0)))
    bad = sure if sure.any() else checked & (ids < 0)
    if not bad.any():
        return None

    first = int(np.argmax(bad))
    value = int(ids.flat[first])
    size = int(np.broadcast_to(allowed.size, ids.shape).flat[first])
    found = trace(scene, allowed.ids, first)
    noun = allowed.noun
    plural = "indices" if noun == "index" else f"{noun}s"
    place = f"at position {position(found.place)} of" if found.place else "in"
    before, after = allowed.owner
    if np.ndim(allowed.size):
        # The other coordinates index other axes, and say nothing about this one.
        axis = first % np.size(allowed.size)
        before = f"axis {axis} of {before}"
        ids, checked, bad = ids[..., axis], checked[..., axis], bad[..., axis]
    lines = [
        f"{noun.capitalize()} {value} {place} {found.name} is out of range: "
        f"{before}{size}{after}, so valid {plural} are 0 to {size - 1}."
    ]
    low, high = int(ids[checked].min()), int(ids[checked].max())
    if bad.sum() > 1:
        lines.append(f"{bad.sum()} of {ids.size} are out of range. They run from {low} to {high}.")
    distinct = np.unique(ids[checked]).tolist()
    if (noun == "label" or scene.op.kind == "one_hot") and len(distinct) <= _FEW:
        lines.append(
            f"The labels in this batch take the values {listed(map(str, distinct), _FEW)}."
        )
    wrong = np.unique(ids[bad]).tolist()
    source = scene.lineage.graph.get(found.name)
    if source and source.kind != "input":
        lines += filter(None, [origin_line(scene, value, found)])
    if value == size == scene.iteration and source and source.kind != "input":
        lines.append("It counts the loop's passes: make the loop's condition stop it sooner.")
    elif source and source.op.kind in ("arange", "cumsum") and noun == "id" and low >= 0:
        lines.append(f"These look like positions: shorten the sequence, or allow for {high + 1}.")
    elif high == size and low >= 0:
        seem = f"The {plural} seem to start at 1:"
        advice = f"{seem} subtract 1 from them, or allow for {size + 1}."
        if low == 0:
            advice = f"That is just one too high, and 0 occurs too: allow for {size + 1}."
        lines.append(advice)
    elif value == -1 and scene.op.kind == "embedding":
        lines.append(
            "If -1 marks padding, replace it with a row's id, and set padding_idx to that."
        )
    elif noun == "label":
        lines += _label_advice(distinct, wrong, size)
    elif scene.op.kind == "embedding" and low >= 0:
        lines.append(
            f"The table needs at least {high + 1} rows. Check that it was made for this vocabulary."
        )
    by_sample = found.place and (source.batch_axis == 0 if source else noun == "label")
    sample = found.place[0] if by_sample else None
    return Cause(lines, [allowed.ids.name], bool(sure.any()), sample, path=found.path)


def _label_advice(distinct: list[int], wrong: list[int], classes: int) -> list[str]:
    if distinct == [0, 255] and classes == 2:
        return [
            "That looks like a mask saved as a black and white picture. Turn 255 into 1.",
            "Only if 255 marks what to leave out, set ignore_index=255.",
        ]
    if len(wrong) == 1 and wrong[0] in (-1, -100, 255):
        return [f"If {wrong[0]} marks what to leave out, set ignore_index={wrong[0]}."]
    if distinct[0] < 0:
        return ["Labels are class numbers, counted from 0."]
    if len(distinct) <= classes and distinct[-1] >= 2 * max(classes, _FEW):
        return [f"They are not class numbers yet: map each value to one of 0 to {classes - 1}."]
    if len(wrong) == 1 and wrong[0] > classes:
        return [
            f"If the data should have no class {wrong[0]}, correct those labels. Otherwise the "
            f"model needs at least {wrong[0] + 1} outputs."
        ]
    return [f"The model needs at least {distinct[-1] + 1} outputs. Check its number of classes."]


def _check_span(allowed: _Range) -> Cause | None:
    """After an error on an accelerator, the least and the greatest id may be all that is known."""
    if allowed.ids.span is None or np.ndim(allowed.size):
        return None
    (low, high), size = allowed.ids.span, int(allowed.size)
    least = -size if allowed.wraps else 0
    wrong = [one for one in (high, low) if not least <= one < size and one not in allowed.exempt]
    if not wrong:
        return None
    before, after = allowed.owner
    lines = [
        f"{allowed.noun.capitalize()} {wrong[0]} in {allowed.ids.name} is out of range: "
        f"{before}{size}{after}, so valid values are 0 to {size - 1}. "
        f"They run from {low} to {high}."
    ]
    if allowed.noun == "label" and wrong[0] in (-1, -100, 255):
        lines += _label_advice([], wrong[:1], size)
    return Cause(lines, [allowed.ids.name])


def _range(scene: Scene) -> _Range | None:
    arguments = scene.arguments
    kind = scene.op.kind
    if kind == "one_hot" and arguments:
        depth = scene.op.integer("num_classes")
        for given in arguments[1:2]:
            depth = given.integer
        return _Range(arguments[0], "id", depth, ("there are ", " classes")) if depth else None
    if len(arguments) < 2:
        return None
    if kind == "embedding":
        ids, table = sorted(arguments[:2], key=lambda argument: not argument.is_integer)
        if not ids.is_integer or not table.shape:
            return None
        # Paddle passes over the padding id before it checks, and uses -1 for "no padding id".
        padding = scene.op.integer("padding_idx", -1)
        exempt = () if padding is None or padding < 0 else (padding,)
        owner = ("the table has ", " rows")
        allowed = _Range(ids, "id", table.shape[0] or 0, owner, exempt)
        return allowed._replace(wraps=ids.values is not None and ids.values.min(initial=0) == -1)

    ids = next(iter(scene.with_role("index", "label")), arguments[1])
    data = next(argument for argument in arguments if argument is not ids)
    if not ids.is_integer or not data.shape:
        return None
    if kind in ("cross_entropy", "nll_loss"):
        size = _size(data, 1 if kind == "nll_loss" else scene.axis(-1))
        ignored = scene.op.integer("ignore_index", -100)
        if scene.op.attrs.get("soft_label") or ignored is None:
            return None
        return _Range(ids, "label", size, ("the scores have ", " classes"), (ignored,))
    if kind in ("gather", "take_along_axis", "scatter"):
        axis = scene.axis(0)
        owner = (f"axis {axis} of {data} has size ", "")
        return _Range(ids, "index", _size(data, axis), owner, wraps=True)
    if kind == "gather_nd" and ids.shape and 0 < (ids.shape[-1] or 0) <= len(data.shape):
        sizes = np.array([size or 0 for size in data.shape[: ids.shape[-1]]])
        owner = (f"{data} has size ", "")
        return _Range(ids, "index", sizes, owner, wraps=True)
    return None


def _size(data: Argument, axis: int | None) -> int:
    if axis is None or not -len(data.shape) <= axis < len(data.shape):
        return 0
    return data.shape[axis] or 0
