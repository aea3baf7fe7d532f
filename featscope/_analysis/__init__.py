"""Why a run failed and what looks wrong in one that goes on. No Paddle, and no I/O."""

from .failures import check_call, check_shapes, explain, missing_from_scope, paddle_summary
from .findings import Casebook, Monitor

__all__ = [
    "Casebook",
    "Monitor",
    "check_call",
    "check_shapes",
    "explain",
    "missing_from_scope",
    "paddle_summary",
]
