"""When to capture and what to keep."""

from .options import Options
from .watch import Watch

__all__ = ["Options", "Watch"]
