"""Putting a failure into words."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Sequence

from featscope._analysis.sizes import Lineage
from featscope._analysis.wording import arrows, inside, listed
from featscope._core import Crash, Failure, Incident, Op, OpCall, Shape, Trait, printable

from .causes import find_causes
from .checking import scene_of
from .devices import failing_share
from .scene import Argument, Cause, Scene
from .tracing import SHOWN_VALUES, show_values

_CHAIN_SHOWN = 6
_CHAIN_KEPT = 32


def explain(crash: Crash, step: int) -> Failure:
    incident = crash.incident or Incident(summary=crash.error.partition("\n")[0])
    call = _blamed(crash, incident)
    share = failing_share(crash, call)
    shapes: dict[str, Shape] = {}
    values: dict[str, Any] = {}
    for name, tapped in crash.computed.items():
        piece = share.of(tapped)
        shapes[name], values[name] = tuple(piece.shape), piece.data
    scene = scene_of(call, crash.graph, shapes, values)
    causes = find_causes(crash, incident, call, scene, shapes, step)

    lines = [_headline(call, incident, step), *([f"    {call.code}"] if call.code else [])]
    said = _what_was_raised(crash, incident, call, causes)
    is_pythons = call.op.is_layer or not call.inputs
    lines += said if is_pythons else []
    lines += [line for cause in causes for line in cause.lines]
    lines += [*([] if is_pythons else said), *incident.hints, *share.lines]
    if crash.is_exported and crash.call and crash.call.source not in (None, call.source):
        lines.append(f"In the model's source, the op is at {crash.call.source}: {crash.call.code}")
    if incident.caller and call.source == incident.source:
        lines.append(f"It was called from {incident.caller}.")
    lines += _inputs_line(scene, "\n".join(lines))

    suspects = [name for cause in causes for name in cause.suspects]
    suspects = suspects or [argument.name for argument in scene.arguments[:2]]
    paths = {cause.path[0]: cause.path for cause in causes if cause.path}
    ways = (paths.get(name, [name]) for name in dict.fromkeys(suspects) if name in crash.graph)
    chains = [[*dict.fromkeys([*way, *scene.lineage.chain(way[-1])])] for way in ways]
    lines += _chain_lines(chains[:2], scene.lineage)
    sample = next((cause.sample for cause in causes if cause.sample is not None), None)
    culprit = next((cause.culprit for cause in causes if cause.culprit), call)
    return Failure(
        call.op.name,
        culprit.source or call.source,
        step,
        call.iteration,
        [tuple(operand.shape) for operand in call.inputs] or list(incident.shapes),
        printable("\n".join(lines)),
        _nearest_first(chains),
        sample=None if sample is None or share.start is None else share.start + sample,
        _operands=tuple(one.name if one.name in crash.graph else "" for one in call.inputs),
        _output="" if call.backward else scene.output or "",
        _path=call.path,
        _code=culprit.code or call.code,
    )


def _blamed(crash: Crash, incident: Incident) -> OpCall:
    """The op that an engine saw fail, or else what the exception's frames show."""
    call = crash.call
    if call is None or (incident.activity and (call.op.is_layer or not call.op.name)):
        if incident.call and not incident.activity:
            return incident.call
        op = Op(name=incident.activity) if incident.activity else crash.raiser or Op()
        inputs = incident.call.inputs if incident.call and not incident.cause else ()
        return OpCall(op, inputs, source=incident.source, code=incident.code)
    if call.source is None or ((call.op.is_layer or crash.is_exported) and incident.source):
        return replace(call, source=incident.source, code=incident.code)
    return call


def _what_was_raised(
    crash: Crash, incident: Incident, call: OpCall, causes: Sequence[Cause]
) -> list[str]:
    """The exception's own words, unless the cause is sure and says it all."""
    summary, raiser = incident.summary, crash.raiser
    if not any(cause.certain for cause in causes):
        if incident.raised_by and summary and not call.op.is_layer:
            return [f"{incident.raised_by} says: {summary}"]
        return [": ".join(filter(None, [f"It raised {incident.kind}".rstrip(), summary]))]
    if summary and raiser and _ran_on(call, raiser):
        return [f"{incident.raised_by or 'It was'} raised in {raiser}: {summary}"]
    return []


def _inputs_line(scene: Scene, told: str) -> list[str]:
    inputs = [(argument, _small(scene, argument)) for argument in scene.arguments]
    if not any(values or str(argument) not in told for argument, values in inputs):
        return []
    typed = (f"{argument} {argument.dtype}{values}" for argument, values in inputs)
    return [f"Inputs: {listed(typed, limit=8)}"]


def _chain_lines(chains: Sequence[Sequence[str]], lineage: Lineage) -> list[str]:
    """Each chain from its input on. One that another passes through is not told twice."""
    lines = []
    for chain in chains:
        if len(chain) > 1 and not any(chain[0] in other[1 : _CHAIN_SHOWN - 2] for other in chains):
            links = [lineage.describe(name) for name in reversed(chain)]
            lines.append(f"Chain: {arrows(links, _CHAIN_SHOWN)}")
    return lines


def _headline(call: OpCall, incident: Incident, step: int) -> str:
    where = [inside(call).strip(), f"at {call.source}" if call.source else ""]
    when = [
        f"before step {step}" if incident.before_step else f"{'at ' * (not any(where))}step {step}",
        "" if call.iteration is None else f"in iteration {call.iteration} of the loop",
        "in the backward pass" if call.backward else "",
    ]
    opening = " ".join(filter(None, [call.op.name or "The run", "failed", *where]))
    return f"{opening}{',' if any(where) else ''} {', '.join(filter(None, when))}."


def _ran_on(call: OpCall, raiser: Op) -> bool:
    """Whether the framework got past the op that is blamed, and raised in a later one."""
    return call.op.kind not in (raiser.kind, "input") and not raiser.has(Trait.CONTAINER)


def _small(scene: Scene, argument: Argument) -> str:
    """The values of a small input. Those of weights, or of a first state, would only be noise."""
    tensor, values = scene.lineage.graph.get(argument.name), argument.values
    if values is None or (tensor and tensor.kind == "parameter"):
        return ""
    if tensor and tensor.op.kind == "full" and values.size > 1:
        return ""
    most = 2 * SHOWN_VALUES if argument.is_integer else SHOWN_VALUES
    return f" = {show_values(values)}" if 0 < values.size <= most else ""


def _nearest_first(chains: Sequence[Sequence[str]]) -> tuple[str, ...]:
    ranked = sorted((depth, name) for chain in chains for depth, name in enumerate(chain))
    return tuple(dict.fromkeys(name for _, name in ranked))[:_CHAIN_KEPT]
