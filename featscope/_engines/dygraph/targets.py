"""Starting a watch on a Layer, on a paddle.Model, or on whatever runs."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, Callable

import paddle

from ..._model import GRAD, FeatscopeError, Graph, Tensor
from .. import static
from ..protocol import Recorder
from . import hooks
from .loaded import is_loaded
from .signatures import input_names
from .tree import Tree, parameters_of, unwrapped, walk
from .watcher import Watcher, could_be_loss

# Only a run can tell a functional op, a loss layer's class, or a stream.
_KNOWN_LATER = re.compile(r"^op:|/|_\d+(:\d+)?$|(^|\.)@?[A-Z]|^input\[")
_CALL_OR_ITEM = re.compile(r"[#\[].*")


def network_of(target: Any) -> Any:
    return unwrapped(target.network if isinstance(target, paddle.Model) else target)


def is_static(layer: Any) -> bool:
    """Whether it was built in static mode, where its parameters hold no values."""
    parameters = parameters_of(layer)
    if parameters:
        return not isinstance(parameters[0], paddle.Tensor)
    return not layer._init_in_dynamic_mode


def attach(recorder: Recorder, target: Any) -> Callable[[], None]:
    if target is None:
        return hooks.join(Watcher(recorder, None))
    layer = network_of(target)
    if not is_static(layer):
        _check_selection(recorder, layer)
        return hooks.join(Watcher(recorder, layer))
    if isinstance(target, paddle.Model):
        return static.attach(recorder, None, label_of=lambda program: _mode_of(target, program))
    raise FeatscopeError(
        f"This {type(layer).__name__} was built in static mode, so it runs as part of a Program. "
        "Watch the Program or its Executor, or give no target, and pass the layer as `select`."
    )


def _mode_of(model: Any, program: Any) -> str | None:
    for mode, own in model._adapter._progs.items():
        if own is program:
            return "train" if mode == "train" else "eval"
    return None


def _check_selection(recorder: Recorder, layer: Any) -> None:
    """Refuse at once what the model's structure already rules out."""
    tree, selection = Tree(layer), recorder.selection
    for item in selection.objects:
        is_layer = isinstance(item, paddle.nn.Layer)
        if not (
            tree.owns(unwrapped(item)) or could_be_loss(item) if is_layer else tree.parameter(item)
        ):
            raise FeatscopeError(
                f"The selected {type(item).__name__} is no layer or parameter of this "
                f"{type(layer).__name__}. Select one of its own, or use a name: "
                "featscope.shapes(model, inputs) lists them all."
            )
    if any(is_loaded(type(one)) for _, one in walk(layer)):
        return  # Its names come from a program, which is read when it runs.
    ours = [f"input[{name}]" for name in input_names(layer)] + ["output", "loss"]
    tensors = [Tensor(name, "activation", "") for name in ours]
    tensors += [Tensor(f"@{name}", "activation", "") for name in ours if name in tree.taken]
    tensors += [Tensor(path, "activation", "", path=path) for path, _ in walk(layer) if path]
    tensors += [Tensor(place.path, "parameter", "") for place in tree.parameters]
    graph = Graph(tensors)
    for pattern in selection.patterns:
        stem = pattern.replace(GRAD, "")
        if _KNOWN_LATER.search(stem) or not stem:
            continue
        stem = _CALL_OR_ITEM.sub("", stem) or "*"
        check = replace(selection, patterns=(stem,), params=selection.params or GRAD in pattern)
        problem = check.unmatched([("", graph)])
        if problem:
            raise FeatscopeError(problem.replace(f'"{stem}"', f'"{pattern}"', 1))
