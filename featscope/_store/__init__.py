"""The recording file. docs/file-format.md describes what is in it."""

from .overview import Overview
from .paths import rank_path, replacing
from .store import Store

__all__ = ["Overview", "Store", "rank_path", "replacing"]
