"""The public functions, and thin fronts over the rest."""

from .functions import fetch, latest, load, shapes, start, watch
from .recording import Recording
from .shape_table import Shapes

__all__ = ["Recording", "Shapes", "fetch", "latest", "load", "shapes", "start", "watch"]
