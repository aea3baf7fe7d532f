"""`featscope demo`: train a small model under a watch, and leave the results to look at."""

from .tour import run_demo

__all__ = ["run_demo"]
