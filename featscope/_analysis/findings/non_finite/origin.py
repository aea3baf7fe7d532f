"""Saying where a NaN or Inf began, and what to try."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from featscope._analysis.findings.context import Context
from featscope._analysis.lineage import ancestors, maker, real_users
from featscope._analysis.wording import inside, listed, number, position
from featscope._core import (
    GRAD,
    OpCall,
    Operand,
    StepFacts,
    Summary,
    Tensor,
    counted,
)

from .search import BadValue, BadValues, first_bad, first_bad_pass, recompute

#: An input of this size can overflow float32 in a single product.
_HUGE = 1e15

_CLIP = "Lower the learning rate, or clip the gradients."
_ADVICE = {
    "cast": "The values do not fit that dtype: keep this op in float32.",
    "cross_entropy": "Pass logits to a loss that applies the softmax itself.",
    "divide": "Add a small epsilon to the divisor.",
    "exp": "Subtract the maximum first, or use softmax, logsumexp or softplus.",
    "p_norm": "A norm has no gradient at 0: add a small epsilon under the root.",
    "pow": "A fractional or negative power needs an input above 0: clip the input.",
    "reciprocal": "Add a small epsilon to its input.",
    "rsqrt": "Add a small epsilon to its input.",
    "softmax": "A row that is all -Inf has no softmax: mask with a large finite number.",
    "sqrt": "A root, and its gradient, need an input above 0: add a small epsilon, or clip.",
    **dict.fromkeys(
        ("log", "log2", "log10", "log1p", "logit"),
        "A logarithm needs an input above 0: clip the input, or use log_softmax.",
    ),
    **dict.fromkeys(("acos", "asin", "atanh"), "Clip the input to just inside -1 to 1."),
}
_NOUNS = {"divide": "the division", "multiply": "the multiplication"}


@dataclass(frozen=True)
class Origin:
    """The first recorded tensor of a step that holds a NaN or Inf that is a fault."""

    context: Context
    facts: StepFacts
    tensor: Tensor
    bad: BadValues
    #: Whether an optimizer has run in this stream.
    trains: bool
    #: The recorded step before this one, or -1.
    previous_step: int

    def lines(self) -> list[str]:
        if self.tensor.kind == "input":
            return [
                f"{self._word()} came in with the data.",
                self._evidence(),
                "Check that sample, and how the data is read and normalised.",
            ]
        if self.tensor.kind == "parameter":
            return [
                f"{self._word()} first shows in a parameter.",
                self._evidence(),
                self._earlier(),
            ]
        return self._backward() if self.tensor.kind == "gradient" else self._forward()

    def _forward(self) -> list[str]:
        context, facts = self.context, self.facts
        graph, name = context.graph, self.tensor.name
        call = facts.origins.get(name) or _call(facts, maker(graph, self.tensor))
        shows = [f"{self._word()} first shows in {_place(call)}.", self._evidence()]
        unseen = [
            operand.name
            for operand in call.inputs
            if operand.name in graph and graph[operand.name].kind not in ("parameter", "constant")
            if operand.name not in facts.snapshots and name not in facts.origins
        ]
        if facts.was_skipped and name not in facts.origins:
            return [
                f"{self._word()} was found at a step that `every` skips.",
                self._evidence(),
                "The tensors before it had been freed. Watch with every=1 (--every 1) to find the "
                "op.",
                self._rate(),
            ]
        if unseen:
            return [
                *shows,
                f"It was born there or before: {context.label(unseen[0])} was not recorded.",
                "Watch with no selection to find the op.",
            ]
        masks = [t.name for t in ancestors(graph, name) if t.name in self.bad]
        largest = _largest(facts, call)
        half = self._summary().dtype == "float16"
        spoiled = self._spoiled_parameter(call, explained=bool(masks or half or largest >= _HUGE))
        if spoiled:
            return [*shows, spoiled, self._earlier()]

        kind = call.op.kind
        seen, arithmetic = recompute(call) or (None, "")
        advice = _ADVICE.get(kind, "Look at that op's inputs at this step.")
        empty = next((operand for operand in call.inputs if 0 in operand.shape), None)
        if empty:
            advice = f"Its input {context.label(empty.name)} is empty: skip this op in that case."
        elif masks and kind != "softmax":
            origin = context.describe(context.in_order(masks)[0])
            advice = f"It met the -Inf of {origin}: use a large finite number there."
        elif largest >= _HUGE or (half and kind not in _ADVICE):
            advice = f"Its input reaches {number(largest)}, and the result overflows. "
            advice += "Keep this op in float32." if half else _CLIP
        return [
            f"{seen.word if seen else self._word()} was born in {_place(call)}"
            + (f", as {arithmetic}." if seen else "."),
            self._evidence(),
            advice,
        ]

    def _spoiled_parameter(self, call: OpCall, *, explained: bool) -> str | None:
        """Parameters are seldom recorded, so one is suspected when nothing else can be to blame."""
        context = self.context
        for operand in call.inputs:
            if operand.name not in context.graph or context.graph[operand.name].kind != "parameter":
                continue
            label = context.label(operand.name)
            if operand.values is not None and first_bad(operand.values):
                return f"The op's input is finite, but its parameter {label} is not."
            unknown = operand.values is None and operand.name not in self.facts.snapshots
            if unknown and not explained and call.op.kind not in _ADVICE:
                return f"The op's input is finite, so its parameter {label} probably is not."
        return None

    def _earlier(self) -> str:
        """Where a parameter's NaN or Inf came from."""
        context, reported = self.context, self.context.reported
        loading = "check how the parameters were made or loaded."
        if not (context.evaluates_training or (self.trains and self.facts.step)):
            return f"It was there before this step: {loading}"
        if reported.non_finite_rate:
            return reported.non_finite_rate
        rate = self._rate()
        if not context.evaluates_training:
            return f"{self._in_training()} {rate}".rstrip()
        before = f"It was there before this step of {context.prefix[:-1] or 'evaluation'}"
        if rate or "exploding" in reported.first:
            return f"{before}, and comes from the training before it. {rate}".rstrip()
        return (
            f"{before}. If this model has been trained in this run, it comes from that: lower the "
            f"learning rate, or clip the gradients. If not, {loading}"
        )

    def _rate(self) -> str:
        """What speaks against the learning rate, if anything does and has not been told yet."""
        reported = self.context.reported
        if reported.non_finite_rate:
            return reported.non_finite_rate
        is_news = reported.large_rate and not reported.has_blamed_rate
        return f"A likely cause is {reported.large_rate}" if is_news else ""

    def _in_training(self) -> str:
        if self.previous_step < self.facts.step - 1:
            return (
                f"It was born after the forward pass of step {self.previous_step}, the last that "
                "was recorded. Watch with every=1 and grads=True (--every 1 --grads) to find the "
                "op."
            )
        if any(name.endswith(GRAD) for name in self.facts.snapshots):
            return (
                "The recorded gradients were finite, so it was born in the update, or in a "
                "backward pass that was not recorded. Check the learning rate and epsilon."
            )
        return (
            "It was born in the backward pass or the update of an earlier step. "
            "Watch with grads=True (--grads) to find the op."
        )

    def _backward(self) -> list[str]:
        graph, name = self.context.graph, self.tensor.name
        made: OpCall | Tensor | None = self.facts.origins.get(name)
        if made is None:
            # The ops that passed this gradient back, up to those that were given a finite one.
            passers = real_users(graph, name[: -len(GRAD)])
            for passer in passers:
                if passer.name + GRAD not in self.facts.snapshots:
                    passers += [op for op in real_users(graph, passer.name) if op not in passers]
            made = min(passers, key=lambda op: op.op.kind not in _ADVICE, default=None)
        kind = (made.op.forward or made.op).kind if made else ""
        return [
            f"{self._word()} was born in the backward pass{f' of {_place(made)}' if made else ''}.",
            self._evidence(),
            "The loss was finite.",
            _ADVICE.get(kind, _CLIP),
        ]

    def _bad_pass(self) -> int | None:
        return first_bad_pass(self.facts.snapshots[self.tensor.name])

    def _summary(self) -> Summary:
        snapshot, index = self.facts.snapshots[self.tensor.name], self._bad_pass()
        return (snapshot if index is None else snapshot.iterations[index]).summary

    def _bad_value(self) -> BadValue | None:
        kept = self.facts.snapshots[self.tensor.name].values
        return self.bad[self.tensor.name] or (None if kept is None else first_bad(kept))

    def _word(self) -> str:
        seen = self._bad_value()
        return "NaN" if self._summary().nans else seen.word if seen else "Inf"

    def _evidence(self) -> str:
        summary, seen, index = self._summary(), self._bad_value(), self._bad_pass()
        text = self.context.label(self.tensor.name)
        if summary.size == 1:
            text += f" is {self._word()}"
        else:
            counts = ((summary.nans, "NaN"), (summary.infs, "Inf"))
            text += f" has {listed(f'{count} {word}' for count, word in counts if count)}"
            text += f" among {counted(summary.size, 'value')}"
            if seen and seen.place:
                sample = "" if seen.sample is None else f" in sample {seen.sample},"
                text += f", the first{sample} at position {position(seen.place)}"
        return text + ("." if index is None else f", in iteration {index} of the loop.")


def _place(made: Tensor | OpCall) -> str:
    """As "the division (divide) in norm at train.py:12 (`return x / total`)"."""
    op = made.op.forward or made.op
    text = f"{_NOUNS[op.kind]} ({op})" if op.kind in _NOUNS else op.name
    text += inside(made)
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
    return OpCall(made.op, tuple(operands), (), made.source, made.code, made.path)


def _largest(facts: StepFacts, call: OpCall) -> float:
    """The largest finite magnitude that is known to have gone into an op."""
    sizes = [0.0]
    for operand in call.inputs:
        if operand.name in facts.snapshots:
            summary = facts.snapshots[operand.name].summary
            sizes += [abs(summary.min), abs(summary.max)]
        elif operand.values is not None and operand.values.dtype.kind == "f":
            sizes.append(float(np.abs(operand.values[np.isfinite(operand.values)]).max(initial=0)))
    return max(size for size in sizes if size == size)
