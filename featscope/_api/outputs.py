"""Where a report or an export may be written."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .._model import FeatscopeError
from .._model.paths import as_path
from .._store.opening import is_recording, read_header
from .._store.paths import resolve, show


def output_path(given: Any, label: str, suffix: str) -> Path:
    """A slip of the tab key must not put a page in the place of its recording."""
    path = as_path(given, label)
    if resolve(path).is_file() and is_recording(read_header(resolve(path))):
        raise FeatscopeError(
            f"{show(path)} is a recording, and would be lost. Write to another file, such as "
            f"{show(path.with_suffix(suffix))}."
        )
    return path
