"""The public face of a comparison."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import Sequence

from .._analysis.compare import Match, Outcome, verdict
from .._analysis.wording import listed
from .._model import counted, printable
from . import text
from .display import in_notebook

_HEADER = ("a", "b", "shape", "max error", "of scale", "cosine", "")
#: A printed comparison shows this many rows before its first difference, and this many in all.
_BEFORE, _SHOWN = 5, 12


@dataclass(frozen=True)
class Row:
    """A tensor of `a`, and the tensor of `b` that stands for it.

    `max_abs` is the largest error: infinite where shapes or the places of NaN and Inf differ, and
    a lower bound where only summaries were kept. `cosine` is NaN without values.
    """

    a: str
    b: str
    differs: bool
    max_abs: float
    cosine: float


class Comparison:
    """Where two runs part. It shows as the explorer in a notebook, and as a table in a terminal."""

    def __init__(
        self, outcomes: Sequence[Outcome], names_a: Sequence[str], names_b: Sequence[str]
    ) -> None:
        self._outcome = next((outcome for outcome in outcomes if outcome.first), outcomes[0])
        self._matches = [(outcome, match) for outcome in outcomes for match in outcome.matches]
        #: One for each matched pair, in execution order.
        self.rows = [_row(*each) for each in self._matches]
        first = self._outcome.first
        #: The first row that differs, or None.
        self.first = first and self.rows[self._matches.index((self._outcome, first))]
        self.inputs_differ = any(
            match.differs and match.kind == "input" for match in self._outcome.matches
        )
        in_a, in_b = {row.a for row in self.rows}, {row.b for row in self.rows}
        #: The names that are only in `a`, and those only in `b`.
        self.unmatched = (
            [name for name in names_a if name not in in_a],
            [name for name in names_b if name not in in_b],
        )

    def __repr__(self) -> str:
        return comparison_table(self, whole=False)

    def _ipython_display_(self) -> None:
        if in_notebook():
            from .._explorer import show_comparison

            show_comparison(self._outcome, self.unmatched)
        else:
            print(self)


def _row(outcome: Outcome, match: Match) -> Row:
    names = outcome.a.prefix + match.a.name, outcome.b.prefix + match.b.name
    return Row(*names, match.differs, match.gap.max_abs, match.gap.cosine)


def comparison_table(comparison: Comparison, *, whole: bool) -> str:
    rows, count = comparison.rows, len(comparison.rows)
    start = 0
    if not whole:
        around = rows.index(comparison.first) - _BEFORE if comparison.first else count
        start = max(min(around, count - _SHOWN), 0)
    end = count if whole else min(start + _SHOWN, count)
    cells = [_cells(comparison, place) for place in range(start, end)]
    header, *lines = text.columns([_HEADER, *cells], right=range(3, 6))
    table = [header, *_left_out(rows[:start]), *lines, *_left_out(rows[end:])]
    headline, *evidence = verdict(comparison._outcome)
    unmatched = [
        f"Only in {label} ({len(names):,}): {listed(names)}."
        for label, names in zip("ab", comparison.unmatched)
        if names
    ]
    sections = [table, _wrapped(unmatched, ""), [headline, *_wrapped(evidence, "  ")]]
    return printable("\n\n".join("\n".join(lines) for lines in sections if lines))


def _cells(comparison: Comparison, place: int) -> tuple[str, ...]:
    row, (_, match) = comparison.rows[place], comparison._matches[place]
    gap, shapes = match.gap, [str(tuple(summary.shape)) for summary in match.summaries]
    measured = gap.fault not in ("shape", "sequences")
    remarks = [
        "first difference" if row is comparison.first else "differs" if row.differs else "",
        "summaries only" if measured and not gap.from_values else "",
    ]
    return (
        row.a,
        row.b,
        " against ".join(dict.fromkeys(shapes)),
        text.number(row.max_abs) if measured else "-",
        text.number(gap.error) if measured else "-",
        f"{row.cosine:.6f}" if gap.from_values else "-",
        ", ".join(filter(None, remarks)),
    )


def _left_out(rows: Sequence[Row]) -> list[str]:
    differing = sum(row.differs for row in rows)
    return [f"... {counted(len(rows), 'more pair')}, {differing:,} differing"] if rows else []


def _wrapped(paragraphs: Sequence[str], indent: str) -> list[str]:
    wrapper = textwrap.TextWrapper(
        100, indent, indent + "  ", break_long_words=False, break_on_hyphens=False
    )
    return [line for paragraph in paragraphs for line in wrapper.wrap(paragraph)]
