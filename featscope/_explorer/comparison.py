"""A comparison as a widget. js/src/compare/protocol.ts has the form of each answer."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np
import traitlets

from .._analysis.compare import Outcome, verdict
from .._model import FeatscopeError, format_shape
from .differences import Differences
from .view import View
from .wire import pack


class ComparisonView(View):
    mode = traitlets.Unicode("compare", read_only=True).tag(sync=True)
    _outline = traitlets.Bytes().tag(sync=True)

    def __init__(self, outcome: Outcome, unmatched: Sequence[Sequence[str]]) -> None:
        self._outcome: Outcome | None = outcome
        self._held: tuple[tuple[int, int | None], Differences] | None = None
        super().__init__(_outline=pack(_outline(outcome, unmatched)))

    def __repr__(self) -> str:
        return "<featscope comparison>"

    def _answer(self, kind: str, query: Mapping[str, Any]) -> Any:
        shown = self._differences(query["row"], query["sample"])
        if kind == "pair":
            cut = shown.cut
            return {
                "sizes": shown.stacks[0].shape,
                "word": cut.layout.tile,
                "sample": cut.sample,
                "samples": cut.samples or 1,
            }
        if kind == "element":
            return shown.element(query["at"])
        tiles = shown.order(query["byError"])[slice(*query["page"])]
        return shown.pages(tiles, query["height"], query["width"], magnify=query["magnify"])

    def _differences(self, row: int, sample: int | None) -> Differences:
        if self._outcome is None:
            raise FeatscopeError("This comparison was closed.")
        if self._held is None or self._held[0] != (row, sample):
            match = self._outcome.matches[row]
            self._held = (row, sample), Differences(self._outcome, match, sample)
        return self._held[1]

    def close(self) -> None:
        with self._answering:
            self._outcome = self._held = None
        super().close()


def _outline(outcome: Outcome, unmatched: Sequence[Sequence[str]]) -> dict[str, Any]:
    matches, first = outcome.matches, outcome.first
    return {
        "verdict": verdict(outcome),
        "first": matches.index(first) if first else None,
        "unmatched": [list(names) for names in unmatched],
        "a": [outcome.a.prefix + match.a.name for match in matches],
        "b": [outcome.b.prefix + match.b.name for match in matches],
        "shapes": [format_shape(match.summaries[0].shape) for match in matches],
        "differs": np.array([match.differs for match in matches]),
        **{
            key: np.array([getattr(match.gap, field) for match in matches], np.float64)
            for key, field in (
                ("errors", "error"),
                ("allowed", "allowed"),
                ("maxAbs", "max_abs"),
                ("cosines", "cosine"),
            )
        },
    }
