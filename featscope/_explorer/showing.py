"""Making explorers, and closing those whose cell has been run again."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Sequence

from .._recording import Reader
from .control import current_kernel

if TYPE_CHECKING:
    from .widget import Explorer

#: An open widget keeps its recording alive. Past this many, the oldest leaves its picture behind.
_MOST_SHOWN = 32


class _Shown(NamedTuple):
    cell: str
    execution: Any
    explorer: Explorer


_shown: list[_Shown] = []


def make_explorer(reader: Reader, *, select: Sequence[str] | None = None) -> Explorer:
    from .widget import Explorer

    return Explorer(reader, select or ())


def show_explorer(
    reader: Reader, *, select: Sequence[str] | None = None, cell: str = ""
) -> Explorer:
    """Display an explorer. `cell` is the cell's text, for clients that send no id for it."""
    from IPython import get_ipython
    from IPython.display import display

    kernel = current_kernel()
    request = kernel.get_parent() if hasattr(kernel, "get_parent") else {}
    metadata = request.get("metadata") or {}
    cell = metadata.get("cellId") or request.get("content", {}).get("code") or cell
    # A silent execution does not add to the count, but a request always has its own id.
    execution = request.get("msg_id"), getattr(get_ipython(), "execution_count", None)
    replaced = {cell, *(metadata.get("deletedCells") or ())}

    explorer = make_explorer(reader, select=select)
    _shown.append(_Shown(cell, execution, explorer))
    current = [each for each in _shown if each.cell not in replaced or each.execution == execution]
    for each in _shown:
        if each not in current[-_MOST_SHOWN:]:
            each.explorer.layout.close()
            each.explorer.close()
    _shown[:] = current[-_MOST_SHOWN:]
    display(explorer)
    return explorer
