"""The engine for dygraph Layers and paddle.Model.

`hooks` hears layer calls, ops and backward passes. A `Watcher` gives each to the `Trace` of the
step that it belongs to, where `naming` names its tensors and `declaring` adds new ones to the
graph. These need Paddle 2 or later, so this front imports them on first use.
"""

from __future__ import annotations

from typing import Any, Callable

from ..._model import FeatscopeError, Graph
from ..protocol import Grads, Recorder
from . import paddle_one


def accepts(target: Any) -> bool:
    import paddle

    if paddle_one.is_installed():
        return isinstance(target, paddle.fluid.dygraph.Layer)
    return isinstance(target, (paddle.nn.Layer, paddle.Model))


def attach(recorder: Recorder, target: Any) -> Callable[[], None]:
    if target is None and paddle_one.is_installed():
        return paddle_one.attach(recorder)
    _require_eager_tensors()
    from . import targets

    return targets.attach(recorder, target)


def fetch(recorder: Recorder, target: Any, inputs: Any, grads: Grads) -> None:
    _require_eager_tensors()
    from . import single

    single.fetch(recorder, target, inputs, grads)


def shapes(target: Any, inputs: Any) -> Graph:
    _require_eager_tensors()
    from . import sizing

    return sizing.shapes(target, inputs)


def _require_eager_tensors() -> None:
    if paddle_one.is_installed():
        raise FeatscopeError(paddle_one.REASON)
