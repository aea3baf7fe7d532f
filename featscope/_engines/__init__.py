"""All use of Paddle. This front chooses an engine by the target, and imports Paddle last."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Callable, Sequence, cast

from .._model import FeatscopeError, Graph
from .attach import when_imported
from .protocol import Engine, Grads, Recorder
from .sources import users_stack_level

__all__ = [
    "attach",
    "default_program",
    "fetch",
    "names_of",
    "rank",
    "require_paddle",
    "shapes",
    "users_stack_level",
]

_ENGINES = ("static", "dygraph", "exported")


def require_paddle() -> None:
    """Raise if Paddle is not installed, without importing it."""
    if find_spec("paddle") is None:
        raise FeatscopeError(
            "PaddlePaddle is not installed, and running a model needs it. Install it with "
            "`pip install paddlepaddle`, or paddlepaddle-gpu. Opening a recording works without it."
        )


def attach(recorder: Recorder, target: Any) -> Callable[[], None]:
    """Hook the target, or whatever runs if it is None, and return what unhooks it."""
    if isinstance(target, (str, list)):
        raise FeatscopeError(
            f"watch takes the thing that runs first, and got {target!r}. To choose tensors, write "
            f"watch(select={target!r}). For an exported model, use featscope.fetch(path, inputs)."
        )
    require_paddle()
    if target is not None:
        kinds = (
            "an Executor, ParallelExecutor, Program, CompiledProgram, Layer, paddle.Model or "
            "Predictor, or None for whatever runs"
        )
        return _engine_for(target, "watch", kinds, paths=False).attach(recorder, target)
    hooks = ExitStack()

    def hook_everything() -> None:
        with recorder.guard():
            for engine in _engines():
                hooks.callback(engine.attach(recorder, None))

    if "paddle" in sys.modules:
        hook_everything()
    else:
        hooks.callback(when_imported(hook_everything))
    return hooks.close


def fetch(recorder: Recorder, target: Any, inputs: Any, grads: Grads) -> None:
    _engine_for(target, "fetch").fetch(recorder, target, inputs, grads)


def shapes(target: Any, inputs: Any) -> Graph:
    return _engine_for(target, "shapes").shapes(target, inputs)


def default_program() -> Any:
    require_paddle()
    from . import static

    return static.default_program()


def names_of(item: Any) -> Sequence[str]:
    """The name of a Variable or Value in its own program, for a recording read from a file."""
    if "paddle" not in sys.modules:
        return ()
    from . import static

    return static.names_of(item)


def rank() -> tuple[int, int]:
    """This process's rank and the number of ranks, as Paddle's launcher sets them."""
    ranks = os.environ.get("PADDLE_TRAINERS_NUM", "")
    mine = os.environ.get("PADDLE_TRAINER_ID", "")
    return int(mine) if mine.isdecimal() else 0, int(ranks) if ranks.isdecimal() else 1


def _engines() -> list[Engine]:
    return [cast(Engine, import_module(f"{__name__}.{name}")) for name in _ENGINES]


def _engine_for(
    target: Any,
    function: str,
    kinds: str = "a Program, a Layer, a Predictor or the path of an exported model",
    paths: bool = True,
) -> Engine:
    require_paddle()
    is_path = isinstance(target, (str, os.PathLike))
    if paths if is_path else "paddle" in sys.modules:
        for engine in _engines():
            if engine.accepts(target):
                return engine
    given = "None" if target is None else f"a value of type {type(target).__name__}"
    if isinstance(target, type):
        given = f"the class {target.__name__}, in place of an instance,"
    raise FeatscopeError(f"{function} cannot take {given} as its target. Give it {kinds}.")
