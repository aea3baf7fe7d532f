"""The rules that look for findings."""

from __future__ import annotations

from ..._model import Finding, Graph, StepFacts, Summary, Tapped, Tensor


class Monitor:
    def __init__(self, graph: Graph, prefix: str) -> None:
        self._graph = graph
        self._prefix = prefix

    def see(self, facts: StepFacts, tensor: Tensor, summary: Summary, tapped: Tapped) -> None:
        pass

    def review(self, facts: StepFacts) -> list[Finding]:
        return []
