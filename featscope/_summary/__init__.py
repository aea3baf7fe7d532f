"""From an array to its exact summary."""

from .grid import histogram_edges
from .reference import empty_summary
from .tuned import summarize

__all__ = ["empty_summary", "histogram_edges", "summarize"]
