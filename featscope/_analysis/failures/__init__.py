"""The cause of a failure, from the evidence that an engine gathered."""

from .checking import check_call, check_shapes
from .explaining import explain

__all__ = ["check_call", "check_shapes", "explain"]
