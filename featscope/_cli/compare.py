"""Name the first tensor at which two runs part.

Exits with 0 if they agree, 1 if they differ or only one failed, and 2 on an error.
"""

from __future__ import annotations

import argparse
import json
from typing import Any

from .._analysis.compare import verdict
from .._api import Comparison, compare
from .._api.comparison import comparison_table
from .._model import FeatscopeError
from .show import finite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("a", metavar="A", help="a .featscope file, or an .npz file of named arrays")
    add("b", metavar="B", help="the other side")
    add("--step", type=int, metavar="N", help="compare this step, not the first that differs")
    add("--pair", action="append", default=[], metavar="A=B", help="map two names; may repeat")
    add("--rtol", type=float, metavar="X", help="the error allowed, as a share of a tensor's scale")
    add("--atol", type=float, metavar="X", help="allow an error of atol + rtol * abs(b)")
    add("--json", action="store_true", help="print JSON")


def run(flags: argparse.Namespace) -> int:
    pairs = dict(map(_names, flags.pair))
    comparison = compare(
        flags.a, flags.b, step=flags.step, pairs=pairs, rtol=flags.rtol, atol=flags.atol
    )
    if flags.json:
        print(json.dumps(_as_json(comparison), indent=2, allow_nan=False))
    else:
        print(comparison_table(comparison, whole=True))
    return 1 if comparison.first or comparison._outcome.cut_short else 0


def _names(pair: str) -> tuple[str, str]:
    own, _, theirs = pair.partition("=")
    if not own or not theirs:
        raise FeatscopeError(f'--pair takes two names, as conv1=conv2d_0, not "{pair}".')
    return own, theirs


def _as_json(comparison: Comparison) -> dict[str, Any]:
    rows = [
        {
            **vars(row),
            "max_abs": finite(row.max_abs),
            "cosine": finite(row.cosine),
            "step": outcome.steps[0],
            "summaries_only": not match.gap.from_values,
        }
        for row, (outcome, match) in zip(comparison.rows, comparison._matches)
    ]
    return {
        "first": comparison.first and rows[comparison.rows.index(comparison.first)],
        "inputs_differ": comparison.inputs_differ,
        "message": "\n".join(verdict(comparison._outcome)),
        "rows": rows,
        "unmatched": comparison.unmatched,
    }
