"""`fetch` and `shapes` for a static program: one look, with no watch."""

from __future__ import annotations

from typing import Any

from ..._inputs import match_inputs, match_shapes
from ..._model import FeatscopeError, Graph, Tensor
from ..patching import unwatched
from ..protocol import Grads, Recorder
from .model import Model
from .programs import open_model, program_of
from .step import Audience, perform, selected


def fetch(recorder: Recorder, target: Any, inputs: Any, grads: Grads) -> None:
    fetch_program(recorder, _model_of(target, "fetch"), inputs, grads, None)


def shapes(target: Any, inputs: Any) -> Graph:
    return shapes_of(_model_of(target, "shapes"), inputs)


def fetch_program(recorder: Recorder, model: Model, inputs: Any, grads: Grads, scope: Any) -> None:
    """Record one step of a program whose parameters are in `scope`, or the global one."""
    with unwatched():
        feed = match_inputs(_inputs_of(model), inputs, note=recorder.note)
        isolated = model.isolate(feed, grads, scope)
        recorder.check(isolated.graph, model.names_of)
        stream = recorder.stream("program", model.names_of, isolated.graph)
        run = isolated.prepare(selected(stream, isolated.skipped))
        perform(run, [Audience(recorder, stream, stream.begin())])


def shapes_of(model: Model, inputs: Any) -> Graph:
    if inputs is None:
        return model.graph
    with unwatched():
        return model.infer(match_shapes(_inputs_of(model), inputs))


def _inputs_of(model: Model) -> list[Tensor]:
    return [tensor for tensor in model.graph if tensor.kind == "input"]


def _model_of(target: Any, function: str) -> Model:
    program = program_of(target)
    if program is None:
        raise FeatscopeError(
            f"{function} needs the program, and an Executor holds none. Pass the Program that you "
            "give to exe.run, such as paddle.static.default_main_program()."
        )
    with unwatched():
        return open_model(program)
