"""The cause of a failure, from the evidence that an engine gathered."""

from __future__ import annotations

from ..._model import Crash, Failure, Graph, OpCall


def explain(crash: Crash, step: int) -> Failure:
    call = crash.call or OpCall("")
    shapes = [operand.shape for operand in call.inputs]
    message = f"{call.op} failed at {call.source}, step {step}: {crash.error.strip()[-300:]}"
    return Failure(call.op, call.source, step, call.iteration, shapes, message)


def check_call(call: OpCall) -> str | None:
    return None


def check_shapes(graph: Graph) -> str | None:
    return None
