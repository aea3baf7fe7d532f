"""Putting a failure into words."""

from __future__ import annotations

from dataclasses import replace
from itertools import takewhile
from typing import Any, Sequence

from ..._model import GRAD, Crash, Failure, OpCall, Shape, printable
from ..lineage import Lineage, ancestors
from ..spelling import family, forward_op, is_layer
from ..wording import arrows, given, inside, listed, made_at
from .checking import find_cause, scene_in_graph, scene_of
from .devices import failing_share
from .error_text import missing_from_scope, paddle_operator, paddle_summary
from .feeds import check_arguments, check_batch
from .ids import check_ids
from .scene import Argument, Cause, Scene
from .tracing import SHOWN_VALUES, show_values

_CHAIN_SHOWN = 6
_CHAIN_KEPT = 32
_CONTAINERS = frozenset({"while", "if", "conditional_block", "recurrent", "run_program"})


def explain(crash: Crash, step: int) -> Failure:
    call = crash.call or OpCall(paddle_operator(crash.error) or "")
    share = failing_share(crash, call)
    shapes: dict[str, Shape] = {}
    values: dict[str, Any] = {}
    for name, tapped in crash.computed.items():
        piece = share.of(tapped)
        shapes[name], values[name] = tuple(piece.shape), piece.data
    scene = scene_of(call, crash.graph, shapes, values)

    causes = _causes(crash, call, scene)
    lines = [_headline(call, step)]
    if call.code:
        lines.append(f"    {call.code}")
    for cause in causes:
        lines += cause.lines
    summary = paddle_summary(crash.error)
    raiser = paddle_operator(crash.error)
    if summary and not any(cause.certain for cause in causes):
        # Outside any op, it is Python or the user's own code that raised.
        kind = crash.error.partition(":")[0]
        lines.append(f"{f'It raised {kind}' if is_layer(call.op) else 'Paddle says'}: {summary}")
    elif summary and raiser and _ran_on(call, raiser):
        lines.append(f"Paddle raised in {raiser}: {summary}")
    lines += share.lines
    told = "\n".join(lines)
    inputs = [(argument, _small(scene, argument)) for argument in scene.arguments]
    if any(values or str(argument) not in told for argument, values in inputs):
        typed = (f"{argument} {argument.dtype}{values}" for argument, values in inputs)
        lines.append(f"Inputs: {listed(typed, limit=8)}")

    suspects = [name for cause in causes for name in cause.suspects]
    suspects = suspects or [argument.name for argument in scene.arguments[:2]]
    chains = [scene.lineage.chain(name) for name in dict.fromkeys(suspects) if name in crash.graph]
    lines += _chain_lines(chains[:2], scene.lineage)
    return Failure(
        call.op,
        call.source,
        step,
        call.iteration,
        [tuple(operand.shape) for operand in call.inputs],
        printable("\n".join(lines)),
        _nearest_first(chains),
    )


def _chain_lines(chains: Sequence[Sequence[str]], lineage: Lineage) -> list[str]:
    """Each chain from its input on. One that another passes through is not told twice."""
    lines = []
    for chain in chains:
        if len(chain) > 1 and not any(chain[0] in other[1 : _CHAIN_SHOWN - 2] for other in chains):
            links = [lineage.describe(name) for name in reversed(chain)]
            lines.append(f"Chain: {arrows(links, _CHAIN_SHOWN)}")
    return lines


def _headline(call: OpCall, step: int) -> str:
    if not call.op:
        return f"The run failed at step {step}, in an op that could not be found."
    where = [
        inside(call).strip(),
        f"at {call.source}" if call.source else "",
    ]
    when = [
        f"at step {step}" if not any(where) else f"step {step}",
        "" if call.iteration is None else f"in iteration {call.iteration} of the loop",
        "in the backward pass" if call.backward else "",
    ]
    opening = " ".join(filter(None, [call.op, "failed", *where]))
    return f"{opening}{',' if any(where) else ''} {', '.join(filter(None, when))}."


def _causes(crash: Crash, call: OpCall, scene: Scene) -> list[Cause]:
    if crash.call is None or call.op in ("feed", "read", "data"):
        found = [check_batch(crash)]
    elif is_layer(call.op) and (bad_call := check_arguments(crash, scene)):
        found = [bad_call]
    else:
        # Paddle 3 checks no feed, so a wrong one fails in the first op that minds.
        reached = {argument.name for argument in scene.arguments}
        reached |= {tensor.name for name in reached for tensor in ancestors(crash.graph, name)}
        own = _in_backward(scene) if call.backward else find_cause(scene)
        batch = check_batch(crash, reached)
        found = [batch, _emptied(scene) or own or (None if batch else _dtypes(scene, crash))]
    return list(filter(None, found if any(found) else [_not_started(crash, scene)]))


def _not_started(crash: Crash, scene: Scene) -> Cause | None:
    """A parameter that PIR says is not in the scope, or that a Fluid op was given nothing for."""
    absent = missing_from_scope(crash.error)
    made = crash.graph.get(scene.output or "")
    if made and made.kind == "activation" and not is_layer(made.op) and scene.arguments:
        had = {argument.name for argument in scene.arguments}
        absent += [name for name in made.inputs if name not in had]
    for tensor in filter(None, map(crash.graph.get, absent)):
        if tensor.kind == "parameter":
            advice = "run the startup program, or load the weights, first"
            return Cause([f"The parameter {tensor.name} has no values: {advice}."], certain=False)
    return None


def _in_backward(scene: Scene) -> Cause | None:
    """Some ids are checked only on the way back. Shapes are not: the forward op accepted them."""
    arguments = [argument for argument in scene.arguments if not argument.name.endswith(GRAD)]
    return check_ids(replace(scene, op=forward_op(scene.op), arguments=arguments))


def _is_empty(shape: Shape | None) -> bool:
    return shape is not None and any(size is not None and size < 1 for size in shape)


def _emptied(scene: Scene) -> Cause | None:
    """An input that is empty because of an earlier op, which raised nothing."""
    lineage = scene.lineage
    argument = next((argument for argument in scene.arguments if _is_empty(argument.shape)), None)
    if argument is None:
        return None
    earlier = {argument.name, *(tensor.name for tensor in ancestors(lineage.graph, argument.name))}
    empty = (t for t in lineage.graph if t.name in earlier and _is_empty(lineage.shape(t.name)))
    first = next(empty, None)
    if first is None or first.kind == "input":
        name = "" if first is None else given("input", lineage.describe(first.name))
        because = f", because {name} is" if first and first.name != argument.name else ""
        return Cause([f"{argument} is empty{because}."], [argument.name], certain=False)
    making = scene_in_graph(first, lineage, scene.values)
    cause = making and find_cause(making)
    line = (
        f"{argument} is empty. The cause is earlier: {made_at(first)} raised nothing, but made "
        f"{lineage.describe(first.name)}."
    )
    return Cause([line, *(cause.lines if cause else ())], [argument.name], bool(cause))


def _dtypes(scene: Scene, crash: Crash) -> Cause | None:
    dtypes = {argument.dtype for argument in scene.arguments}
    if len(dtypes) < 2 or "type" not in paddle_summary(crash.error).lower():
        return None
    if scene.family in ("embedding", "cross_entropy", "nll_loss", "gather"):
        return None  # ids rightly differ from what they look up
    first = scene.arguments[0]
    other = next(argument for argument in scene.arguments if argument.dtype != first.dtype)
    lines = [f"{first.name} is {first.dtype}, and {other.name} is {other.dtype}."]
    weight = crash.graph.get(other.name)
    if weight and weight.kind == "parameter":
        computed = crash.computed
        same = takewhile(
            lambda name: name not in computed or computed[name].dtype == first.dtype,
            scene.lineage.chain(first.name),
        )
        *_, source = first.name, *same
        lines.append(f'Convert {source} with astype("{other.dtype}").')
    return Cause(lines, [first.name, other.name], certain=False)


def _ran_on(call: OpCall, raiser: str) -> bool:
    """Whether Paddle got past the op that is blamed, and raised in a later one."""
    blamed = family(call.op)
    return blamed not in (family(raiser), "feed", "read") and raiser not in _CONTAINERS


def _small(scene: Scene, argument: Argument) -> str:
    """The values of a small input. Those of weights, or of a first state, would only be noise."""
    tensor, values = scene.lineage.graph.get(argument.name), argument.values
    if values is None or (tensor and tensor.kind == "parameter"):
        return ""
    if tensor and family(tensor.op) == "full" and values.size > 1:
        return ""
    most = 2 * SHOWN_VALUES if argument.is_integer else SHOWN_VALUES
    return f" = {show_values(values)}" if 0 < values.size <= most else ""


def _nearest_first(chains: Sequence[Sequence[str]]) -> tuple[str, ...]:
    ranked = sorted((depth, name) for chain in chains for depth, name in enumerate(chain))
    return tuple(dict.fromkeys(name for _, name in ranked))[:_CHAIN_KEPT]
