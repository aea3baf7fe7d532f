"""Running the rules over one stream, causes before their consequences."""

from __future__ import annotations

from typing import Iterable, Iterator

from featscope._core import Finding, Graph, StepFacts, Summary, Tapped, Tensor

from .bad_shape import BadShape
from .context import Context
from .dead_channels import DeadChannels, may_be_silent
from .eval_input import EvalInput
from .exploding import Exploding
from .graph_rules import GraphRules
from .input_range import InputRange
from .non_finite import NonFinite
from .reported import Reported
from .saturated import Saturated
from .scrambled_image import ScrambledImage
from .starved_reader import StarvedReader
from .unchanged_parameter import UnchangedParameter
from .vanishing_gradient import VanishingGradient

_ALWAYS_CHECKED = (
    "NaN and Inf",
    "empty shapes",
    "the range of the inputs",
    "exploding values",
    "dead and saturated units",
)


class Monitor:
    """Looks for findings in one stream. The streams of a watch share one `Reported`."""

    def __init__(self, graph: Graph, prefix: str, reported: Reported) -> None:
        self._context = context = Context(graph, prefix, reported)
        self._is_new = True
        self._graph_rules = GraphRules(context)
        self._bad_shape = BadShape(context)
        self._non_finite = NonFinite(context)
        self._eval_input = EvalInput(context)
        self._input_range = InputRange(context)
        self._scrambled_image = ScrambledImage(context)
        self._exploding = Exploding(context)
        self._dead_channels = DeadChannels(context)
        self._saturated = Saturated(context)
        self._vanishing_gradient = VanishingGradient(context)
        self._unchanged_parameter = UnchangedParameter(context)
        self._starved_reader = StarvedReader(context)

    def see(self, facts: StepFacts, tensor: Tensor, summary: Summary, tapped: Tapped) -> None:
        """Take what the rules need from a tensor's whole data, which is valid only now."""
        if summary.nans or summary.infs:
            self._non_finite.see(facts, tensor, summary, tapped)
        elif summary.min != summary.min:  # no values at all
            self._bad_shape.see(facts, tensor, summary)
        elif tensor.kind == "input":
            self._eval_input.see(tensor, summary, tapped)
        elif may_be_silent(summary):
            self._dead_channels.see(facts, tensor, summary, tapped)

    def wants_to_see(self, summaries: Iterable[Summary]) -> Iterator[bool]:
        """Which need `see`, of tensors that are no inputs and have values that are all finite."""
        return map(may_be_silent, summaries)

    def review(self, facts: StepFacts) -> list[Finding]:
        """The new findings. A step may be reviewed again as it grows."""
        reported = self._context.reported
        if self._is_new and facts.snapshots:
            self._is_new = False
            facts.checked += _ALWAYS_CHECKED
        if facts.trained:
            reported.training_streams.add(self._context.prefix)
        found = self._graph_rules.review(facts)
        found += self._bad_shape.review(facts)
        found += self._eval_input.review(facts)
        if "eval-input" not in reported.first:
            found += self._input_range.review(facts)
        found += self._scrambled_image.review(facts)
        found += self._non_finite.review(facts, emptied=self._bad_shape.is_faulty(facts))
        if not (self._non_finite.is_faulty(facts) or self._bad_shape.is_faulty(facts)):
            if not reported.explains_large_values:
                found += self._exploding.review(facts)
            if not self._exploding.is_faulty(facts):
                found += self._dead_channels.review(facts)
                found += self._saturated.review(facts)
                found += self._vanishing_gradient.review(facts)
                found += self._unchanged_parameter.review(facts)
        return found + self._starved_reader.review(facts)
