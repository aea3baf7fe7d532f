"""The cause of a failure, from the evidence that an engine gathered."""

from .checking import check_call, check_shapes, find_cause, scene_in_graph
from .error_text import paddle_summary
from .explaining import explain

__all__ = [
    "check_call",
    "check_shapes",
    "explain",
    "find_cause",
    "paddle_summary",
    "scene_in_graph",
]
