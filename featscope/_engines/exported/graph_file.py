"""What a graph file holds, in either format."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from ..._model import FeatscopeError
from .weights import Weight


class GraphFile(NamedTuple):
    program: Any
    #: By the names that a Predictor gives them. Each output leads to its Variable or Value.
    inputs: list[str]
    outputs: dict[str, Any]
    weights: list[Weight]


def damaged(path: Path, fault: object) -> FeatscopeError:
    return FeatscopeError(f'The graph in "{path}" is damaged: {fault}. Export or copy it again.')
