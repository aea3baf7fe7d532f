"""Making explorers, and closing those whose cell has been run again."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Sequence

from .._analysis.compare import Outcome
from .._recording import Reader
from .control import current_kernel
from .still import still_of

if TYPE_CHECKING:
    from .view import View
    from .widget import Explorer

#: An open widget keeps its recording alive. Past this many, the oldest leaves its picture behind.
_MOST_SHOWN = 32


class _Shown(NamedTuple):
    cell: str
    execution: Any
    view: View


_shown: list[_Shown] = []


def make_explorer(reader: Reader, *, select: Sequence[str] | None = None) -> Explorer:
    from .widget import Explorer

    return Explorer(reader, select or ())


def show_explorer(
    reader: Reader, *, select: Sequence[str] | None = None, cell: str = ""
) -> Explorer:
    explorer = make_explorer(reader, select=select)
    show_view(explorer, cell)
    return explorer


def show_view(view: View, cell: str = "") -> None:
    """Display a widget. `cell` is the cell's text, for clients that send no id for it."""
    from IPython import get_ipython
    from IPython.display import display

    kernel = current_kernel()
    request = kernel.get_parent() if hasattr(kernel, "get_parent") else {}
    metadata = request.get("metadata") or {}
    cell = metadata.get("cellId") or request.get("content", {}).get("code") or cell
    # A silent execution does not add to the count, but a request always has its own id.
    execution = request.get("msg_id"), getattr(get_ipython(), "execution_count", None)
    replaced = {cell, *(metadata.get("deletedCells") or ())}

    _shown.append(_Shown(cell, execution, view))
    current = [each for each in _shown if each.cell not in replaced or each.execution == execution]
    for each in _shown:
        if each not in current[-_MOST_SHOWN:]:
            each.view.layout.close()
            each.view.close()
    _shown[:] = current[-_MOST_SHOWN:]
    display(view)


def show_comparison(outcome: Outcome, unmatched: Sequence[Sequence[str]]) -> None:
    """Display the widget, and the picture that outlasts the kernel."""
    from IPython.display import display

    from .comparison import ComparisonView
    from .comparison_poster import draw_comparison

    show_view(ComparisonView(outcome, unmatched))
    display(still_of(lambda: draw_comparison(outcome)), raw=True)
