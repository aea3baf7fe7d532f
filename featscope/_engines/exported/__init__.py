"""The engine for exported models: their files, and the Predictors that run them."""

from __future__ import annotations

import os
from typing import Any, Callable

from ..._model import FeatscopeError, Graph
from ..protocol import Grads, Recorder
from . import predictors
from .export import Export
from .files import locate
from .runtime import internal, reads_json
from .single import fetch_predictor, require_export

__all__ = ["accepts", "attach", "fetch", "shapes"]


def accepts(target: Any) -> bool:
    kinds = (internal("core").PaddlePredictor, predictors.predictor_class())
    return _is_path(target) or isinstance(target, tuple(filter(None, kinds)))


def attach(recorder: Recorder, target: Any) -> Callable[[], None]:
    return predictors.attach(recorder, None if target is None else _with_hooks(target))


def fetch(recorder: Recorder, target: Any, inputs: Any, grads: Grads) -> None:
    if _is_path(target):
        _open(target).fetch(recorder, inputs, grads)
    else:
        fetch_predictor(recorder, _with_hooks(target), inputs, grads)


def shapes(target: Any, inputs: Any) -> Graph:
    if _is_path(target):
        return _open(target).shapes(inputs)
    return require_export(_with_hooks(target), "shapes needs").shapes(inputs)


def _is_path(target: Any) -> bool:
    return isinstance(target, (str, os.PathLike))


def _open(path: Any) -> Export:
    return Export(locate(path, reads_json=reads_json()))


def _with_hooks(predictor: Any) -> Any:
    if not hasattr(predictor, "register_output_hook"):
        raise FeatscopeError(predictors.no_hooks())
    return predictor
