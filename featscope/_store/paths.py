"""Where files go, and how one replaces another."""

from __future__ import annotations

import os
import stat
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

from .._model import FeatscopeError, printable


def show(path: Path | str) -> str:
    return f'"{printable(str(path))}"'


def resolve(path: Path) -> Path:
    """Absolute and past any link, so that it outlives a change of the working folder."""
    try:
        return Path(os.path.realpath(os.path.expanduser(path)))
    except (OSError, ValueError) as error:
        raise FeatscopeError(f"{show(path)} is not a usable path: {error}.") from None


def journal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")


def rank_path(path: Path, rank: int) -> Path:
    """The file of one process in a distributed run."""
    return path if rank == 0 else path.parent / f"{path.stem}.rank{rank}{path.suffix}"


def cannot_write(path: Path, error: Exception) -> FeatscopeError:
    cause = getattr(error, "strerror", None) or error
    return FeatscopeError(
        f"Cannot write {show(path)}: {cause}. Choose a folder that is writable and has free space."
    )


def remove(path: Path) -> None:
    for leftover in (path, journal_of(path)):
        with suppress(OSError):
            leftover.unlink()


def prepare_folder(path: Path) -> None:
    """Make the folders that lead to `path`, and check that a file can take its place."""
    if path.is_dir():
        raise FeatscopeError(f"{show(path)} is a folder. Give the path of a file inside it.")
    if path.exists() and not path.is_file():
        raise FeatscopeError(f"{show(path)} is a pipe or a device. Give the path of a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise FeatscopeError(
            f"Cannot write {show(path)}: part of {show(path.parent)} is a file, not a folder."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an empty temporary sibling, which replaces `path` at once if all goes well."""
    path = resolve(path)
    # The suffix stays, because NumPy and matplotlib go by it.
    draft = path.parent / f".featscope-{os.urandom(6).hex()}{path.suffix[:16]}"
    try:
        prepare_folder(path)
        draft.touch(exist_ok=False)
        yield draft
        with suppress(OSError):
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        draft.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        remove(draft)
