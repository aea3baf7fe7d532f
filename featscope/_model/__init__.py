"""The project's words as data. Nothing here knows Paddle or touches a file."""

from .diagnosis import Crash, Failure, Finding, OpCall, Operand, StepFacts
from .errors import FeatscopeError, FeatscopeWarning, closest, counted, format_steps, printable
from .graph import GRAD, Graph, Kind, Shape, Tensor, format_shape
from .ops import op_family
from .selection import Selection
from .snapshot import BINS, STATS, Lod, Piece, SnapshotData, Summary, Tapped

__all__ = [
    "BINS",
    "GRAD",
    "STATS",
    "Crash",
    "Failure",
    "FeatscopeError",
    "FeatscopeWarning",
    "Finding",
    "Graph",
    "Kind",
    "Lod",
    "OpCall",
    "Operand",
    "Piece",
    "Selection",
    "Shape",
    "SnapshotData",
    "StepFacts",
    "Summary",
    "Tapped",
    "Tensor",
    "closest",
    "counted",
    "format_shape",
    "format_steps",
    "op_family",
    "printable",
]
