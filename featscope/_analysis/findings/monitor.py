"""Running the rules over one stream, causes before their consequences."""

from __future__ import annotations

from ..._model import Finding, Graph, StepFacts, Summary, Tapped, Tensor
from .bad_shape import BadShape
from .context import Casebook, Context
from .dead_channels import DeadChannels
from .exploding import Exploding
from .input_range import InputRange
from .non_finite import NonFinite
from .saturated import Saturated
from .starved_reader import StarvedReader
from .unchanged_parameter import UnchangedParameter
from .vanishing_gradient import VanishingGradient


class Monitor:
    """Looks for findings in one stream. The streams of a recording share a casebook."""

    def __init__(self, graph: Graph, prefix: str, casebook: Casebook | None = None) -> None:
        self._context = context = Context(graph, prefix, casebook or Casebook())
        self._bad_shape = BadShape(context)
        self._non_finite = NonFinite(context)
        self._input_range = InputRange(context)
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
        elif (summary.zeros and summary.min == 0) or summary.mean < -0.5 * summary.std:
            self._dead_channels.see(facts, tensor, summary, tapped)

    def review(self, facts: StepFacts) -> list[Finding]:
        """The new findings. A step may be reviewed again as it grows."""
        found = self._bad_shape.review(facts)
        found += self._input_range.review(facts)
        found += self._non_finite.review(facts, emptied=self._bad_shape.is_sick(facts))
        if not (self._non_finite.is_sick(facts) or self._bad_shape.is_sick(facts)):
            if "input-range" not in self._context.casebook.first:
                found += self._exploding.review(facts)
            if not self._exploding.is_sick(facts):
                found += self._dead_channels.review(facts)
                found += self._saturated.review(facts)
                found += self._vanishing_gradient.review(facts)
                found += self._unchanged_parameter.review(facts)
        return found + self._starved_reader.review(facts)
