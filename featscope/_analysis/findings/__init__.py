"""The rules that look for findings. docs/findings.md lists each with its threshold."""

from .context import Casebook
from .monitor import Monitor

__all__ = ["Casebook", "Monitor"]
