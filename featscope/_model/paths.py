"""Checking an argument that should be a file's path."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from .errors import FeatscopeError


def as_path(value: Any, argument: str) -> Path:
    """An absolute path, so that it still holds if the user's program changes directory."""
    if not isinstance(value, (str, os.PathLike)) or value == "" or "\0" in str(value):
        raise FeatscopeError(f"{argument} must be a file's path, as text or a Path, not {value!r}.")
    return Path(os.path.abspath(os.path.expanduser(value)))
