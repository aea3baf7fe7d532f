"""`watch`, `fetch`, `shapes` and `load`."""

from __future__ import annotations

import numbers
import os
from typing import Any

from .. import _engines
from .._analysis import check_shapes
from .._capture import Options, Watch
from .._model import FeatscopeError, Selection
from .._model.paths import as_path
from .._recording import Reader
from .._store import Store, rank_path
from .recording import Recording
from .shape_table import Shapes

_latest: list[Recording] = []


def watch(
    target: Any = None,
    select: Any = None,
    *,
    every: int = 1,
    grads: bool = False,
    params: bool = False,
    samples: int | None = 4,
    budget: int | str = "512MB",
    path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Recording:
    """Record what runs from now until the `with` block ends or `stop()` is called.

    Args:
        target: An Executor, ParallelExecutor, Program, CompiledProgram, Layer, paddle.Model or
            Predictor. None means whatever runs.
        select: A pattern such as "conv*", "op:conv2d", a Variable, Value or Layer, or a list of
            these. "!pattern" excludes. The default is the inputs and the forward pass.
        every: Record steps 0, n, 2n and so on.
        grads: Also record the gradients of the selected tensors.
        params: Also record their parameters, as the step used them.
        samples: How many samples of each batch keep their values; None keeps all. Summaries
            always cover the whole tensor.
        budget: The most that kept values may take, in bytes or as text such as "2GB".
        path: Write the recording to this file as it grows.
        overwrite: Replace a recording that is already at `path`.
    """
    options = Options.parse(
        select,
        every=every,
        grads=grads,
        params=params,
        samples=samples,
        budget=budget,
        path=path,
        overwrite=overwrite,
    )
    return start(Watch(options), target)


def start(watching: Watch, target: Any = None) -> Recording:
    watching.start(target)
    return _remember(Recording(watching.reader(), watching.stop))


def fetch(
    target: Any, inputs: Any, select: Any = None, *, grads: bool | tuple[Any, int] = False
) -> Recording:
    """Run one step, keep every value, and change nothing in the model.

    Args:
        target: A Program, a Layer, a Predictor or the path of an exported model.
        inputs: An array, a list, a dict by input name, or the path of an .npy, .npz or image file.
        select: As for `watch`.
        grads: True differentiates the loss or a scalar output. (key, index) differentiates
            `tensor[:, index].sum()`, as Grad-CAM needs.

    When the model fails, the exception has `.recording`.
    """
    if isinstance(grads, (tuple, list)) and len(grads) == 2 and _is_index(grads[1]):
        grads = (grads[0], int(grads[1]))
    elif not isinstance(grads, bool):
        raise FeatscopeError(
            f'grads must be True, False or (tensor, index), such as ("fc", 285), not {grads!r}.'
        )
    watching = Watch(Options(Selection.parse(select, grads=bool(grads))))
    try:
        watching.fetch(target, inputs, grads)
    except Exception as error:
        if watching.failed:
            error.recording = _remember(Recording(watching.reader()))  # type: ignore[attr-defined]
        raise
    return _remember(Recording(watching.reader()))


def shapes(target: Any, inputs: Any = None) -> Shapes:
    """List each tensor's name, op, shape, dtype and source line.

    `target` and `inputs` are as for `fetch`, and `inputs` may be shapes alone. No kernel runs for
    a static program. A window that does not fit, or inputs that disagree, raise FeatscopeError.
    """
    graph = _engines.shapes(target, inputs)
    problem = None if inputs is None else check_shapes(graph)
    if problem:
        raise FeatscopeError(problem)
    return Shapes(graph)


def load(path: str | os.PathLike[str], *, rank: int = 0) -> Recording:
    """Open a recording, which may still be growing. Paddle is not needed."""
    if not _is_index(rank) or rank < 0:
        raise FeatscopeError(f"rank must be a whole number from 0 up, not {rank!r}.")
    store = Store.open(rank_path(as_path(path, "path"), int(rank)))
    return _remember(Recording(Reader(store, _engines.names_of)))


def latest() -> Recording | None:
    """The recording that `%featscope` explores."""
    return _latest[0] if _latest else None


def _remember(recording: Recording) -> Recording:
    _latest[:] = [recording]
    return recording


def _is_index(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)
