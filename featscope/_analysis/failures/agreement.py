"""Inputs whose shapes disagree."""

from __future__ import annotations

from itertools import combinations
from math import prod
from typing import Sequence

from ..._model import counted, format_shape
from ..spelling import BROADCASTS, NORMS, attr, channels_last, integer, is_flipped, is_layer
from .origins import fitting_image, origins, rounding_hint
from .scene import Argument, Cause, Scene, differ

_SAME_ROWS = frozenset({"cross_entropy", "nll_loss"})
_SAME_SHAPE = frozenset({"bce_loss", "sigmoid_cross_entropy_with_logits", "huber_loss"})


def check_agreement(scene: Scene) -> Cause | None:
    kind = scene.family
    arguments = scene.arguments
    if len(arguments) < 2:
        return None
    if kind == "concat":
        return _concat(scene)
    if kind in ("stack", "add_n") or (kind == "sum" and _sums_tensors(scene)):
        return _same_shape(scene, arguments, f"{scene.op} needs inputs of one shape")
    if kind in BROADCASTS:
        return _broadcast(scene)
    if kind in ("matmul", "linear"):
        return _product(scene, arguments[0], arguments[1])
    if kind in ("conv", "conv_transpose") or kind in NORMS - {"layer_norm"}:
        return _channels(scene, arguments[0])
    if kind == "layer_norm":
        return _normalized(scene, arguments[0], arguments[1])
    if kind == "rnn":
        return _recurrent(scene)
    if kind in _SAME_ROWS:
        return _rows(scene, arguments[0], arguments[1])
    if kind in _SAME_SHAPE:
        cause = _same_shape(scene, arguments[:2], f"{scene.op} needs labels of its input's shape")
        return cause and cause._replace(certain=False)
    return None


def _sums_tensors(scene: Scene) -> bool:
    """Fluid's `sum` adds a list of tensors, and Paddle 3's adds along an axis."""
    alike = len({(argument.slot, argument.dtype) for argument in scene.arguments}) == 1
    return alike and not {"axis", "dim", "keepdim"} & set(scene.attrs)


def _on_axis(scene: Scene, first: Argument, second: Argument, axis: int, rule: str) -> Cause:
    return Cause(
        [
            f"{first} and {second} disagree on axis {axis}: "
            f"{first.shape[axis]} against {second.shape[axis]}. {rule}.",
            *origins(scene, (first, axis), (second, axis)),
            *rounding_hint(scene, first, second, axis),
        ],
        [first.name, second.name],
    )


def _on_rank(first: Argument, second: Argument, rule: str) -> Cause:
    ranks = f"{len(first.shape)} against {len(second.shape)}"
    return Cause(
        [f"{first} and {second} disagree on the number of axes: {ranks}. {rule}."],
        [first.name, second.name],
    )


def _same_shape(
    scene: Scene, arguments: Sequence[Argument], rule: str, free: int | None = None
) -> Cause | None:
    filled = [argument for argument in arguments if 0 not in argument.shape]
    for other in filled[1:]:
        if len(other.shape) != len(filled[0].shape):
            # Before Paddle 2.5 a scalar had the shape (1,), and some ops still mix the two.
            scalars = {other.shape, filled[0].shape} == {(), (1,)}
            return _on_rank(filled[0], other, rule)._replace(certain=not scalars)
    for axis in range(len(filled[0].shape) if filled else 0):
        known = [argument for argument in filled if argument.shape[axis] is not None]
        for other in known[1:]:
            if axis != free and differ(known[0].shape[axis], other.shape[axis]):
                return _on_axis(scene, known[0], other, axis, rule)
    return None


def _concat(scene: Scene) -> Cause | None:
    first = scene.arguments[0]
    parts = [
        argument
        for argument in scene.arguments
        if argument.slot == first.slot and argument.dtype == first.dtype
    ]
    axis = scene.axis()
    if axis is None or not first.shape:
        return None
    if not all(part.slot or part.dtype == first.dtype for part in scene.arguments):
        return None  # an axis that is computed at run time
    if not -len(first.shape) <= axis < len(first.shape):
        return Cause([f"There is no axis {axis} to join on in {first}."], [first.name], False)
    axis %= len(first.shape)
    return _same_shape(scene, parts, f"Joining on axis {axis} needs every other size equal", axis)


def _broadcast(scene: Scene) -> Cause | None:
    axis = integer(attr(scene.attrs, "axis", default=-1))
    for first, second in combinations(scene.arguments[: 3 if scene.family == "where" else 2], 2):
        long, short = (first, second) if len(first.shape) >= len(second.shape) else (second, first)
        gap = len(long.shape) - len(short.shape)
        # Fluid lines the shorter input up at `axis`, and everything else at the end.
        start = axis if axis is not None and axis >= 0 else gap
        for short_axis, size in enumerate(short.shape):
            long_axis = start + short_axis
            if long_axis >= len(long.shape):
                break
            other = long.shape[long_axis]
            if 1 in (size, other) or not differ(size, other):
                continue
            rule = "Sizes must be equal, or one of them 1"
            if not gap and not start:
                return _on_axis(scene, first, second, long_axis, rule)
            lined = "at their last axes" if start == gap else f"from axis {start}"
            return Cause(
                [
                    f"{long} and {short}, lined up {lined}, disagree on axis {long_axis} of the "
                    f"first: {other} against {size}. {rule}.",
                    *origins(scene, (long, long_axis), (short, short_axis)),
                ],
                [long.name, short.name],
            )
    return None


def _product(scene: Scene, left: Argument, right: Argument) -> Cause | None:
    if not left.shape or not right.shape:
        return None
    if scene.op == "mul":
        return _flattened_product(scene, left, right)
    if left.slot and left.slot == right.slot:
        return None  # a list where one tensor belongs
    flip_left, flip_right = is_flipped(scene.attrs, "x"), is_flipped(scene.attrs, "y")
    axis = max(len(left.shape) - 1 - flip_left, 0)
    other_axis = max(len(right.shape) - 2 + flip_right, 0)
    if differ(left.shape[axis], right.shape[other_axis]):
        return Cause(
            [
                f"Axis {axis} of {left} must equal axis {other_axis} of {right}: "
                f"{left.shape[axis]} against {right.shape[other_axis]}.",
                *origins(scene, (left, axis), (right, other_axis)),
                *fitting_image(scene, left.name, right.shape[other_axis] or 0),
            ],
            [left.name, right.name],
            # Fluid's matmul reads a vector as a row or a column, where later ones ignore the flag.
            certain=min(len(left.shape), len(right.shape)) > 1 or not (flip_left or flip_right),
        )
    for back in range(3, min(len(left.shape), len(right.shape)) + 1):
        size, other = left.shape[-back], right.shape[-back]
        if 1 not in (size, other) and differ(size, other):
            return Cause(
                [
                    f"{left} and {right} hold different numbers of matrices: on axis "
                    f"{len(left.shape) - back} of the first, {size} against {other}.",
                    *origins(scene, (left, -back), (right, -back)),
                ],
                [left.name, right.name],
                certain=False,  # Fluid compares only the product of the leading axes
            )
    return None


def _flattened_product(scene: Scene, left: Argument, right: Argument) -> Cause | None:
    """Fluid's `mul`, behind `fc`, first flattens each input to a matrix."""
    split = integer(scene.attrs.get("x_num_col_dims")) or 1
    columns = left.shape[split:]
    rows = right.shape[: integer(scene.attrs.get("y_num_col_dims")) or 1]
    if not all(size and size > 0 for size in (*columns, *rows)):
        return None
    has, needs = (prod(size or 1 for size in sizes) for sizes in (columns, rows))
    if has == needs:
        return None
    product = f" = {' x '.join(map(str, columns))}" if len(columns) > 1 else ""
    return Cause(
        [
            f"From axis {split} on, {left} has {has}{product} values in each row, and axis 0 of "
            f"{right} takes {needs}: {has} against {needs}.",
            *origins(scene, *((left, axis) for axis in range(split, len(left.shape)))),
            *(origins(scene, (right, 0)) if len(rows) == 1 else []),
            *fitting_image(scene, left.name, needs),
        ],
        [left.name],
    )


def _channels(scene: Scene, data: Argument) -> Cause | None:
    weight = scene.arguments[1]
    if len(data.shape) < 2 or not weight.shape:
        return None
    needs = weight.shape[0]
    if scene.family in NORMS:
        if len(weight.shape) != 1:
            return None
    elif len(weight.shape) != len(data.shape):
        if len(weight.shape) < 3:
            return None
        advice = " Is the batch or the channel axis missing?" * (
            len(data.shape) < len(weight.shape)
        )
        line = f"{scene.op} takes {len(weight.shape)} axes, and {data} has {len(data.shape)}."
        return Cause([line + advice], [data.name], certain=not is_layer(scene.op))
    elif scene.family == "conv":
        needs = weight.shape[1] and weight.shape[1] * (integer(scene.attrs.get("groups")) or 1)
    axis, opposite = (len(data.shape) - 1, 1) if channels_last(scene.attrs) else (1, -1)
    has = data.shape[axis]
    if has is None or not differ(has, needs):
        return None
    lines = [
        f"{data} has {counted(has, 'channel')} on axis {axis}, and {weight} takes {needs}.",
        *origins(scene, (data, axis)),
    ]
    if data.shape[opposite] == needs:
        where = "last" if axis == 1 else "first"
        lines.append(f"Its channels seem to come {where}: transpose it, or set data_format.")
    # Without these attributes the layout and the groups were assumed.
    stated = attr(scene.attrs, "data_format", "data_layout") is not None
    return Cause(lines, [data.name], stated and (scene.family in NORMS or "groups" in scene.attrs))


def _normalized(scene: Scene, data: Argument, weight: Argument) -> Cause | None:
    start = integer(attr(scene.attrs, "begin_norm_axis", default=len(data.shape) - 1))
    sizes = data.shape[start:]
    if not sizes or len(weight.shape) != 1 or None in sizes:
        return None
    has = prod(size or 0 for size in sizes)
    if not differ(has, weight.shape[0]):
        return None
    return Cause(
        [
            f"{data} ends in {format_shape(sizes)}, and {weight} normalises {weight.shape[0]} "
            f"values: {has} against {weight.shape[0]}.",
            *origins(scene, (data, -1)),
        ],
        [data.name],
        certain=False,
    )


def _recurrent(scene: Scene) -> Cause | None:
    data = scene.arguments[0]
    weight = next(iter(scene.slot("weight_list", "weightlist")), None)
    if weight is None or len(weight.shape) != 2 or len(data.shape) != 3:
        return None
    has, needs = data.shape[2], weight.shape[1]
    if not differ(has, needs):
        return None
    line = (
        f"Each time step of {data} has {has} features, and {weight} takes an input_size of {needs}."
    )
    return Cause([line, *origins(scene, (data, 2))], [data.name])


def _rows(scene: Scene, scores: Argument, labels: Argument) -> Cause | None:
    classes = 1 if scene.family == "nll_loss" else scene.axis(-1)
    if classes is None or not scores.shape:
        return None
    classes %= len(scores.shape)
    for axis in range(min(classes, len(labels.shape))):
        if differ(scores.shape[axis], labels.shape[axis]):
            rule = "Each row of scores needs one label"
            return _on_axis(scene, scores, labels, axis, rule)._replace(certain=False)
    if len(labels.shape) == len(scores.shape):
        soft = bool(scene.attrs.get("soft_label"))
        needs = scores.shape[classes] if soft else 1
        if differ(labels.shape[classes], needs):
            advice = "" if soft else " Pass class numbers, or set soft_label=True."
            line = f"{labels} has {labels.shape[classes]} on axis {classes}, where {scores} needs "
            return Cause([f"{line}{needs}.{advice}"], [labels.name], certain=False)
    return None
