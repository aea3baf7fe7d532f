"""What the rules of one watch share, whichever stream they look at."""

from __future__ import annotations

from typing import Hashable

from featscope._core import Finding

from .input_statistics import InputStatistics

_CAUSES_OF_LARGE_VALUES = ("input-range", "eval-input", "uncleared-gradients")


class Reported:
    """The findings so far, so that a cause is reported once and its symptoms not at all."""

    def __init__(self) -> None:
        self.causes: set[Hashable] = set()
        #: The first finding of each rule.
        self.first: dict[str, Finding] = {}
        #: The streams that are training on NaN, which spoils the parameters for all the others.
        self.poisoned: set[str] = set()
        #: Whether a reported cause already explains why gradients or updates do not arrive.
        self.blocked = False
        #: Set if the first updates overwrote the weights. It goes on from "The cause is".
        self.large_rate = ""
        #: Set if a learning rate was NaN or infinite: the cause, and what to do.
        self.non_finite_rate = ""
        #: What each model input was like in training, for evaluation to be compared with.
        self.training_inputs: dict[Hashable, InputStatistics] = {}
        #: The streams in which an optimizer has made an update.
        self.training_streams: set[str] = set()
        #: The parameters of the programs that train.
        self.trained_parameters: set[str] = set()
        #: For each stream whose optimizer is followed: the parameters that its updates should move.
        self.expected_to_move: dict[str, frozenset[str]] = {}

    @property
    def has_blamed_rate(self) -> bool:
        return bool(self.large_rate) and any(
            self.large_rate in finding.message for finding in self.first.values()
        )

    @property
    def explains_large_values(self) -> bool:
        return self.has_blamed_rate or not self.first.keys().isdisjoint(_CAUSES_OF_LARGE_VALUES)
