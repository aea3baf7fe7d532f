"""Where two runs part: pair their tensors, measure each pair, and word the verdict."""

from .judging import Judge, Match, Outcome, shared_samples
from .matching import match
from .measuring import difference
from .side import Side
from .steps import find_outcome
from .tolerance import Limits
from .verdict import verdict

__all__ = [
    "Judge",
    "Limits",
    "Match",
    "Outcome",
    "Side",
    "difference",
    "find_outcome",
    "match",
    "shared_samples",
    "verdict",
]
