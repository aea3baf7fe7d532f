"""Telling where a NaN or Inf was born, and what to try."""

from __future__ import annotations

from typing import Mapping, NamedTuple, Optional

import numpy as np

from ..._model import GRAD, OpCall, Operand, SnapshotData, StepFacts, Summary, Tapped, Tensor
from ..._model.samples import count_samples
from ..lineage import ancestors, maker, real_users
from ..spelling import family
from ..wording import counted, listed, number, position
from .context import Context

#: Elements searched at a time, so that a tensor on an accelerator is never copied whole.
_CHUNK = 1 << 20
_HUGE = 1e15

_EPSILON = "Add a small epsilon to {}."
_ADVICE = {
    "divide": _EPSILON.format("the divisor"),
    "reciprocal": _EPSILON.format("its input"),
    "rsqrt": _EPSILON.format("its input"),
    "sqrt": "A root needs an input of at least 0, and its gradient one above 0: clip the input.",
    "p_norm": "A norm has no gradient at 0. " + _EPSILON.format("the sum of squares"),
    "pow": "A fractional power needs an input above 0: clip the input.",
    "exp": "Subtract the maximum first, or use softmax, logsumexp or softplus.",
    "softmax": "A row that is masked in full has no softmax: leave one position open, or mask with "
    "a large finite number.",
    "cross_entropy": "Pass logits to a loss that applies the softmax itself.",
    "cast": "The values do not fit that dtype: keep this op in float32.",
    **dict.fromkeys(
        ("log", "log2", "log10", "log1p", "logit"),
        "A logarithm needs an input above 0: clip the input, or use log_softmax.",
    ),
    **dict.fromkeys(("acos", "asin", "atanh"), "Clip the input to just inside -1 to 1."),
}
_FUNCTION_NAMES = {"divide": "the division", "multiply": "the multiplication"}
_ASK_FOR_MORE = "Watch with grads=True to see which op's gradient it was."


class Sighting(NamedTuple):
    """The first value of a tensor that is not finite."""

    place: tuple[int, ...]
    value: float
    sample: int | None
    nans: int
    infs: int
    size: int
    #: Whether it holds nothing worse than -inf, as a mask does.
    only_negative: bool


Sightings = Mapping[str, Optional[Sighting]]


def sight(tapped: Tapped, tensor: Tensor, summary: Summary) -> Sighting:
    """Find the first NaN, or failing that the first +inf, or failing that the first -inf."""
    shape = tuple(summary.shape)
    rows = shape[0] if shape else 1
    per_row = max(summary.size // rows, 1)
    stride = max(_CHUNK // per_row, 1)
    flat, value = 0, np.nan
    for start in range(0, rows, stride):
        chunk = np.asarray(tapped.data[start : start + stride] if shape else tapped.data)
        chunk = np.abs(chunk) if chunk.dtype.kind == "c" else chunk
        worst = np.isnan(chunk) if summary.nans else np.isposinf(chunk)
        if worst.any():
            flat, value = start * per_row + int(worst.argmax()), np.nan if summary.nans else np.inf
            break
        if not summary.nans and value != -np.inf and (lowest := np.isneginf(chunk)).any():
            flat, value = start * per_row + int(lowest.argmax()), -np.inf
    index = tuple(int(place) for place in np.unravel_index(flat, shape))
    sample = None
    axis = tensor.batch_axis
    if axis is not None and axis < len(shape) and shape != (1,) and tensor.kind != "parameter":
        sample = count_samples(index[0], rows, tapped.lod) if axis == 0 else index[axis]
    return Sighting(index, value, sample, summary.nans, summary.infs, summary.size, value < 0)


def _evidence(context: Context, facts: StepFacts, name: str, seen: Sighting | None) -> str:
    snapshot = facts.snapshots[name]
    passes = [one.summary for one in snapshot.iterations]
    bad_pass = next((index for index, one in enumerate(passes) if one.nans or one.infs), None)
    summary = snapshot.summary if bad_pass is None else passes[bad_pass]
    seen = seen or _in_kept_values(snapshot, context.graph[name])
    infinity = "-Inf" if seen and seen.only_negative else "Inf"
    counts = [
        f"{count} {word}"
        for count, word in ((summary.nans, "NaN"), (summary.infs, infinity))
        if count
    ]
    text = f"{context.label(name)} has {listed(counts)} among {counted(summary.size, 'value')}"
    if summary.size == 1:
        text = f"{context.label(name)} is {'NaN' if summary.nans else infinity}"
    elif seen:
        sample = "" if seen.sample is None else f" in sample {seen.sample},"
        text += f", the first{sample} at position {position(seen.place)}"
    return text + ("." if bad_pass is None else f", in iteration {bad_pass} of the loop.")


def _in_kept_values(snapshot: SnapshotData, tensor: Tensor) -> Sighting | None:
    values = snapshot.values
    if values is None or np.isfinite(values).all():
        return None
    kept = snapshot.summary._replace(shape=values.shape, nans=int(np.isnan(values).sum()))
    return sight(Tapped(values, kept.dtype, values.shape), tensor, kept)


def _word(facts: StepFacts, name: str, seen: Sighting | None) -> str:
    if seen.nans if seen else facts.snapshots[name].summary.nans:
        return "NaN"
    return "-Inf" if seen and seen.only_negative else "Inf"


def _place(made: Tensor | OpCall) -> str:
    """As "the division (divide) in norm at train.py:12"."""
    kind = family(made.op)
    text = f"{_FUNCTION_NAMES[kind]} ({made.op})" if kind in _FUNCTION_NAMES else made.op
    text += f" in {made.path}" if made.path else ""
    text += f" at {made.source}" if made.source else ""
    return text + (f" (`{made.code}`)" if made.code else "")


def _call(facts: StepFacts, made: Tensor) -> OpCall:
    """The op that makes a tensor, with whatever values of its inputs were kept."""
    operands = []
    for name in made.inputs:
        snapshot = facts.snapshots.get(name)
        if snapshot is None or snapshot.iterations:
            operands.append(Operand(name, (), ""))
        else:
            summary = snapshot.summary
            operands.append(Operand(name, summary.shape, summary.dtype, values=snapshot.values))
    return OpCall(
        made.op, tuple(operands), made.attrs, (made.name,), made.source, made.code, made.path
    )


def _arithmetic(call: OpCall, seen: Sighting | None, shape: tuple[int, ...]) -> str | None:
    """The sum that went wrong, as "0 / 0", for an op that works element by element."""
    kind = family(call.op)
    signs = {"divide": "/", "multiply": "*", "add": "+", "subtract": "-", "pow": "**"}
    if seen is None or kind in ("softmax", "cross_entropy", "p_norm"):
        return None
    if kind not in signs and (kind not in _ADVICE or len(call.inputs) != 1):
        return None
    if call.attrs.get("axis", -1) != -1 and len({len(o.shape) for o in call.inputs}) > 1:
        return None
    terms = []
    for operand in call.inputs:
        values, rank = operand.values, len(operand.shape)
        if values is None or rank > len(shape) or values.dtype.kind not in "fiu":
            return None
        tail = list(zip(seen.place, shape))[len(shape) - rank :]
        if any(size not in (1, whole) for size, (_, whole) in zip(operand.shape, tail)):
            return None
        index = tuple(0 if size == 1 else at for size, (at, _) in zip(operand.shape, tail))
        if any(at >= size for at, size in zip(index, values.shape)):
            return None
        terms.append(f"{float(values[index]):.4g}")
    if kind not in signs:
        return f"There it computed {kind}({terms[0]})."
    if len(terms) == 1:
        terms = (
            [str(call.attrs.get(side, terms[0])) for side in "xy"]
            if {"x", "y"} & set(call.attrs)
            else []
        )
    return f"There it computed {f' {signs[kind]} '.join(terms)}." if len(terms) == 2 else None


def _largest(facts: StepFacts, call: OpCall) -> float:
    """The largest finite magnitude that is known to have gone into an op."""
    sizes = [0.0]
    for operand in call.inputs:
        if operand.name in facts.snapshots:
            summary = facts.snapshots[operand.name].summary
            sizes += [abs(summary.min), abs(summary.max)]
        elif operand.values is not None and operand.values.size:
            sizes.append(float(np.abs(operand.values[np.isfinite(operand.values)]).max(initial=0)))
    return max(size for size in sizes if size == size)


def forward_lines(
    context: Context, facts: StepFacts, tensor: Tensor, bad: Sightings, *, trains: bool
) -> list[str | None]:
    graph, name = context.graph, tensor.name
    seen = bad[name]
    word = _word(facts, name, seen)
    evidence = _evidence(context, facts, name, seen)
    if tensor.kind == "input":
        advice = "Check that sample, and how the data is read and normalised."
        return [f"{word} came in with the data: {evidence}", advice]

    made = maker(graph, tensor)
    call = facts.births.get(name) or _call(facts, made)
    kind = family(call.op)
    sources = [graph[operand.name] for operand in call.inputs if operand.name in graph]
    unseen = [
        source
        for source in sources
        if source.kind in ("input", "activation", "functional")
        if source.name not in facts.snapshots and name not in facts.births
    ]
    if unseen:
        return [
            f"{word} first shows in {_place(call)}: {evidence}",
            f"It was born there or before: {context.label(unseen[0].name)} was not recorded.",
            "Watch with no selection to find the op.",
        ]

    weights = [source for source in sources if source.kind == "parameter"]
    spoiled = [o.name for o in call.inputs if o.values is not None and np.isnan(o.values).any()]
    largest = _largest(facts, call)
    half = facts.snapshots[name].summary.dtype == "float16"
    masks = [t.name for t in ancestors(graph, name) if t.name in bad and t.kind != "parameter"]
    suspects = [w.name for w in weights if w.name in spoiled] or [
        w.name for w in weights if w.name not in facts.snapshots and not masks and not half
        if largest < _HUGE and kind not in _ADVICE
    ]  # fmt: skip
    if suspects and not any(w.name in spoiled for w in weights) and word != "NaN":
        suspects = suspects if trains and facts.step else []
    if suspects:
        sure = "holds it" if suspects[0] in spoiled else "probably holds it"
        return [
            f"{word} first shows in {_place(call)}: {evidence}",
            f"The op's input is finite, and the parameter {context.label(suspects[0])} {sure}.",
            _before_this_step(facts, trains),
        ]

    shape = facts.snapshots[name].summary.shape
    same_value = not call.outputs or made.name in call.outputs or name in call.outputs
    lines = [f"{word} was born in {_place(call)}: {evidence}"]
    arithmetic = _arithmetic(call, seen, shape) if same_value else None
    if masks and kind != "softmax":
        origin = context.describe(context.in_order(masks)[0])
        return [
            *lines,
            arithmetic,
            f"It met the -Inf of {origin}: use a large finite number there.",
        ]
    if largest >= _HUGE or (half and kind not in _ADVICE):
        advice = (
            "Keep this op in float32."
            if half
            else "Lower the learning rate, or clip the gradients."
        )
        return [*lines, f"Its input reaches {number(largest)}, and the result overflows.", advice]
    return [*lines, arithmetic, _ADVICE.get(kind, "Look at that op's inputs at this step.")]


def _before_this_step(facts: StepFacts, trains: bool) -> str:
    if trains and facts.step:
        return (
            f"So it was born in the backward pass or the update of an earlier step. {_ASK_FOR_MORE}"
        )
    return "So it was there before this step: check how the parameters were made or loaded."


def parameter_lines(
    context: Context, facts: StepFacts, tensor: Tensor, bad: Sightings, *, trains: bool
) -> list[str | None]:
    name = tensor.name
    opening = f"{_word(facts, name, bad[name])} first shows in a parameter: "
    cause = _before_this_step(facts, trains)
    if trains and facts.step and name + GRAD in facts.snapshots:
        cause = (
            "The recorded gradients were finite, so it was born in the update, or in the backward "
            "pass of a step that was not recorded. Check the learning rate and epsilon."
        )
    return [opening + _evidence(context, facts, name, bad[name]), cause]


def backward_lines(
    context: Context, facts: StepFacts, tensor: Tensor, bad: Sightings
) -> list[str | None]:
    graph, name = context.graph, tensor.name
    call: OpCall | Tensor | None = facts.births.get(name)
    if call is None:
        # The ops that passed this gradient back, and were themselves given a finite one.
        passers = real_users(graph, name[: -len(GRAD)])
        for passer in passers:
            if passer.name + GRAD not in facts.snapshots:
                passers += [op for op in real_users(graph, passer.name) if op not in passers]
        call = min(passers, key=lambda op: family(op.op) not in _ADVICE, default=None)
    kind = (
        family(call.op[: -len("_grad")] if call.op.endswith("_grad") else call.op) if call else ""
    )
    where = f" of {_place(call)}" if call else ""
    return [
        f"{_word(facts, name, bad[name])} was born in the backward pass{where}: "
        + _evidence(context, facts, name, bad[name]),
        "The forward pass was finite.",
        _ADVICE.get(kind, "Lower the learning rate, or clip the gradients."),
    ]
