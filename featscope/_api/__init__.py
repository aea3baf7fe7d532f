"""The public functions, and thin fronts over the rest."""

from .comparing import compare
from .comparison import Comparison
from .functions import fetch, latest, load, shapes, start, watch
from .recording import Recording
from .shape_table import Shapes

__all__ = [
    "Comparison",
    "Recording",
    "Shapes",
    "compare",
    "fetch",
    "latest",
    "load",
    "shapes",
    "start",
    "watch",
]
