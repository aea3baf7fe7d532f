"""Which files an output may replace."""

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
    if _holds_a_recording(path):
        raise FeatscopeError(
            f"{show(path)} is a recording, and would be lost. Write to another file, such as "
            f"{show(path.with_suffix(suffix))}."
        )
    return path


def recording_path(given: Any, label: str) -> Path:
    """Nor may a recording take the place of anything else, such as an input."""
    path = as_path(given, label)
    if resolve(path).exists() and not _holds_a_recording(path):
        raise FeatscopeError(
            f"{path} exists and is not a recording, so it is not replaced. Choose another {label}."
        )
    return path


def _holds_a_recording(path: Path) -> bool:
    return resolve(path).is_file() and is_recording(read_header(resolve(path)))
