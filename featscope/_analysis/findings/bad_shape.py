"""bad-shape: an empty or negative shape that raised nothing."""

from __future__ import annotations

from dataclasses import replace

from ..._model import Finding, StepFacts, Summary, Tensor, format_shape
from ..lineage import ancestors, maker
from ..shrinking import explain_window
from ..spelling import families, family
from ..wording import listed, made_at
from .context import Context

RULE = "bad-shape"

#: Ops that pick out some of their input by its values, and so may rightly find nothing.
_SELECTIONS = families(
    "beam_search collect_fpn_proposals ctc_align distribute_fpn_proposals filter_by_instag "
    "generate_proposals masked_select matrix_nms multiclass_nms multiclass_nms2 multiclass_nms3 "
    "nms nonzero sequence_erase split_lod_tensor unique where_index"
)


class BadShape:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._step = -1
        self._empty: dict[str, tuple[int, ...]] = {}
        self._sick_step = -1
        self._excused: set[str] = set()

    def see(self, facts: StepFacts, tensor: Tensor, summary: Summary) -> None:
        if self._step != facts.step:
            self._step, self._empty = facts.step, {}
        if tensor.kind not in ("gradient", "parameter", "constant"):
            self._empty[tensor.name] = summary.shape

    def is_sick(self, facts: StepFacts) -> bool:
        return self._sick_step == facts.step

    def review(self, facts: StepFacts) -> list[Finding]:
        if self._step != facts.step:
            return []
        context = self._context
        for name in context.in_order(self._empty):
            shape = self._empty[name]
            if min(shape, default=0) >= 0 and self._may_be_empty(facts, name):
                continue
            # Whatever else is empty in this step is taken to follow from the first.
            self._sick_step = facts.step
            if context.is_reported(RULE, name):
                return []
            return [context.report(RULE, name, facts.step, *self._lines(facts, name, shape))]
        return []

    def _may_be_empty(self, facts: StepFacts, name: str) -> bool:
        graph = self._context.graph
        if graph[name].kind == "input":
            # An image with no boxes or a cache with no entries is fine. No batch at all is not.
            inputs = [other for other in facts.snapshots if graph[other].kind == "input"]
            return not all(facts.snapshots[other].summary.shape[:1] == (0,) for other in inputs)
        if name not in self._excused and any(
            self._explains_emptiness(tensor) for tensor in [graph[name], *ancestors(graph, name)]
        ):
            self._excused.add(name)
        return name in self._excused

    def _explains_emptiness(self, tensor: Tensor) -> bool:
        if tensor.kind == "input":
            return tensor.name in self._empty
        if tensor.kind == "constant" or not tensor.inputs:
            return 0 in (tensor.shape or ())
        graph = self._context.graph
        masked = tensor.op == "getitem" and any(
            source in graph and graph[source].dtype == "bool" for source in tensor.inputs
        )
        return masked or family(tensor.op) in _SELECTIONS

    def _lines(self, facts: StepFacts, name: str, shape: tuple[int, ...]) -> list[str]:
        context = self._context
        graph = context.graph
        state = "negative" if min(shape) < 0 else "empty"
        if graph[name].kind == "input":
            return [
                f"The batch is empty: {context.label(name)} has the shape {format_shape(shape)}.",
                "Check how the data is cut into batches.",
            ]
        lineage = context.lineage(facts).with_inferred(name)
        # The op at fault may lie before this tensor, outside the selection or inside a layer.
        for tensor in [maker(graph, graph[step]) for step in reversed(lineage.chain(name))]:
            inputs = [(source, lineage.shape(source)) for source in tensor.inputs]
            why = explain_window(tensor.op, tensor.attrs, inputs, tensor.name, lineage)
            if why:
                break
        else:
            tensor = maker(graph, graph[name])
            sources = listed(map(lineage.describe, tensor.inputs))
            why = [f"It was made from {sources}."] if sources else []
            why.append("Check the sizes and bounds on that line.")
        made = made_at(replace(tensor, source=tensor.source or graph[name].source))
        return [
            f"{made} raised nothing, but {context.label(name)} has the {state} shape "
            f"{format_shape(shape)}, and what follows from it is meaningless.",
            *why,
        ]
