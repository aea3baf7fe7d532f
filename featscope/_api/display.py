"""Showing a recording in IPython: the explorer in a notebook, and the table in a terminal."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator, Sequence

from .._recording import Reader
from .tables import recording_table


def in_notebook() -> bool:
    from IPython import get_ipython

    return getattr(get_ipython(), "kernel", None) is not None


@contextmanager
def showing(reader: Reader, select: Sequence[str] = (), cell: str = "") -> Iterator[None]:
    """Show the live explorer now, and afterwards a picture that outlasts the kernel.

    `cell` is the text of the cell, by which the explorer of its earlier run is found and closed.
    """
    from IPython.display import display

    names = reader.select(select) if select else None
    if not in_notebook():
        try:
            yield
        finally:
            print(recording_table(reader, names))
        return
    from .._explorer import show_explorer, static_picture

    explorer = show_explorer(reader, select=list(select) or None, cell=cell)
    try:
        yield
    finally:
        explorer.refresh()
        display(static_picture(reader, select=list(select) or None), raw=True)


def show(reader: Reader, select: Sequence[str] = ()) -> None:
    with showing(reader, select):
        pass
