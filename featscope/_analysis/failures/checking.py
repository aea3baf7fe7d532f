"""Finding, without running it, why an op cannot run."""

from __future__ import annotations

from typing import Any, Mapping

from ..._model import Graph, OpCall, Shape, Tensor, printable
from ..lineage import Lineage
from ..shrinking import explain_window
from ..spelling import family, is_layer
from ..wording import made_at
from .agreement import check_agreement
from .ids import check_ids
from .scene import Argument, Cause, Scene
from .targets import check_target


def check_call(call: OpCall) -> str | None:
    """Why this op cannot run on these inputs, or None.

    It refuses only what Paddle refuses too, and what Paddle answers with nonsense: a window that
    does not fit, a negative size, and a read past the end of a tensor.
    """
    cause = find_cause(scene_of(call, Graph(), {}, {}))
    return printable("\n".join(cause.lines)) if cause and cause.certain else None


def check_shapes(graph: Graph) -> str | None:
    """Explain the first op that cannot run on the shapes in the graph."""
    shapes = {tensor.name: tensor.shape for tensor in graph if tensor.shape is not None}
    lineage = Lineage(graph, shapes)
    for tensor in graph:
        # Shapes in a loop change from pass to pass, and a layer's inputs pass through unseen ops.
        if tensor.kind == "gradient" or tensor.in_loop or is_layer(tensor.op):
            continue
        scene = scene_in_graph(tensor, lineage)
        cause = scene and find_cause(scene)
        if cause and cause.certain:
            lines = [f"{made_at(tensor)} cannot run on these shapes."]
            lines += [f"    {tensor.code}"] if tensor.code else []
            return printable("\n".join([*lines, *cause.lines]))
    return None


def find_cause(scene: Scene) -> Cause | None:
    return check_agreement(scene) or _check_window(scene) or check_target(scene) or check_ids(scene)


def scene_of(
    call: OpCall, graph: Graph, shapes: Mapping[str, Shape], values: Mapping[str, Any]
) -> Scene:
    arguments = [
        Argument(
            operand.name,
            tuple(operand.shape),
            operand.dtype,
            operand.slot.lower(),
            operand.values,
        )
        for operand in call.inputs
    ]
    # Fluid keeps an op's inputs by slot, in no useful order.
    arguments.sort(key=lambda argument: argument.slot not in ("x", "input", "logits", "condition"))
    known = dict(shapes)
    for argument in arguments:
        if not _is_view(argument.shape, known.get(argument.name)):
            known[argument.name] = argument.shape
    held = {argument.name: argument.values for argument in arguments if argument.values is not None}
    output = call.outputs[0] if call.outputs else None
    layer = graph.get(call.path)
    if output is None and layer and family(layer.op) == family(call.op):
        output = layer.name  # known from an earlier call of this dygraph layer
    lineage = Lineage(graph, known)
    return Scene(
        call.op, arguments, call.attrs, output, lineage, {**values, **held}, call.iteration
    )


def _is_view(shape: Shape, of: Shape | None) -> bool:
    """Whether only axes of 1 were added, as a dygraph layer does unseen before it calls its op."""
    return of is not None and [n for n in shape if n != 1] == [n for n in of if n != 1]


def scene_in_graph(
    tensor: Tensor, lineage: Lineage, values: Mapping[str, Any] | None = None
) -> Scene | None:
    """The op that makes a tensor, if the shapes of all its inputs are known."""
    values = values or {}
    arguments = []
    for name in tensor.inputs:
        source, shape = lineage.graph.get(name), lineage.shape(name)
        if source is None or shape is None:
            return None
        arguments.append(Argument(name, shape, source.dtype, values=values.get(name)))
    return Scene(tensor.op, arguments, tensor.attrs, tensor.name, lineage, values)


def _check_window(scene: Scene) -> Cause | None:
    inputs = [(argument.name, argument.shape) for argument in scene.arguments]
    lines = explain_window(scene.op, scene.attrs, inputs, scene.output, scene.lineage)
    return Cause(lines, [inputs[0][0]]) if lines else None
