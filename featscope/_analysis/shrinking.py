"""Explaining a window that does not fit: the arithmetic, the history and the remedy."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from .._model import Shape, Tensor
from .lineage import Hop, Lineage, descendants, is_copy, users
from .spelling import BROADCASTS, POINTWISE, family
from .windows import Window, windows_of
from .wording import arrows, listed, made_at


def explain_window(
    op: str,
    attrs: Mapping[str, Any],
    inputs: Sequence[tuple[str, Shape | None]],
    output: str | None,
    lineage: Lineage,
) -> list[str]:
    """Why this op has no output, in a few lines. None at all if its window fits."""
    windows = windows_of(op, attrs, [shape for _, shape in inputs])
    if not windows:
        return []
    name, shape = inputs[0]
    assert shape is not None
    sizes = {window: size for window in windows if (size := shape[window.axis]) and size > 0}
    misfits = [window for window, size in sizes.items() if window.output(size) < 1]
    if not misfits:
        return []

    # Paddle runs a 1-D window as a 2-D one, over an added axis of 1.
    lifted = lineage.graph.get(name)
    if lifted and family(lifted.op) == "unsqueeze" and len(windows) == 2:
        real = [window for window in windows if window.kernel > 1]
        if len(real) == 1 and all(shape[w.axis] == 1 for w in windows if w not in real):
            windows = misfits = [real[0]._replace(word="length")]
            sizes = {windows[0]: sizes[real[0]]}

    spans = "x".join(str(window.span) for window in windows)
    given = "x".join(str(shape[window.axis] or "?") for window in windows)
    lines = [
        f"The {spans} window does not fit a {given} input."
        if len(windows) > 1
        else f"The window of {spans} does not fit an input of length {given}."
    ]
    # Axes with the same story, as in a square image, are told together.
    stories: dict[tuple[str, ...], list[str]] = {}
    for window in misfits:
        story = _story(window, sizes[window], name, output, lineage)
        stories.setdefault(tuple(story), []).append(window.word)
    for told, words in stories.items():
        lines += [line.replace(_AXIS, listed(words)) for line in told]
    return lines


#: Stands for the axis's word until it is known which axes share a story.
_AXIS = "\0"


def _story(window: Window, size: int, name: str, output: str | None, lineage: Lineage) -> list[str]:
    lines = [
        f"A {_AXIS} of {size} under a window of {window.span}{window.details()} gives an output "
        f"{_AXIS} of {window.arithmetic(size)}."
    ]
    hops = lineage.hops(name, window.axis)
    changes = [hop for hop in reversed(hops) if hop.before != hop.after]
    if changes:
        history = arrows([changes[0].before, *(hop.after for hop in changes)])
        ops = listed((hop.tensor.op for hop in changes), limit=10)
        lines.append(f"The {_AXIS} went {history} through {ops}.")

    needed, neediest = _needed_later(output, window.axis, lineage)
    smallest = _at_root(window.smallest(needed), hops, overhang=False)
    root = hops[-1].source if hops else name
    has = hops[-1].before if hops else size
    origin = lineage.graph.get(root)
    if origin and origin.kind == "input":
        remedy = f"The smallest input {_AXIS} that works is {smallest}"
        remedy += f", and {lineage.label(root)} has {has}."
    else:
        made = f" ({made_at(origin)})" if origin else ""
        remedy = f"The smallest {_AXIS} that works is {smallest}"
        remedy += f", and {lineage.label(root)}{made} has {has}."
    here = _at_root(window.smallest(1), hops, overhang=False)
    overhanging = _at_root(window.smallest(1, overhang=True), hops, overhang=True)
    if neediest and here < smallest:
        remedy += f" {here} gets past this op, but not past {made_at(neediest)}."
    elif overhanging < smallest:
        remedy += f" From {overhanging} up, Paddle lets a window hang over the edge."
    return [*lines, remedy]


def _at_root(size: int, hops: Sequence[Hop], *, overhang: bool) -> int:
    for hop in hops:
        size = hop.smallest(size, overhang)
    return size


def _needed_later(output: str | None, axis: int, lineage: Lineage) -> tuple[int, Tensor | None]:
    """The size that the windows still to come need `output` to have, and the last of them."""
    graph = lineage.graph
    if output is None or output not in graph:
        return 1, None
    later = {output, *(tensor.name for tensor in descendants(graph, output))}
    needs: dict[str, tuple[int, Tensor | None]] = {}
    for tensor in reversed(list(graph)):
        if tensor.name not in later:
            continue
        need: tuple[int, Tensor | None] = (1, None)
        for user in users(graph, tensor.name):
            size, last = needs.get(user.name, (1, None))
            shapes = [graph[source].shape if source in graph else None for source in user.inputs]
            windows = {w.axis: w for w in windows_of(user.op, user.attrs, shapes)}
            if not is_copy(graph, user) and family(user.op) not in POINTWISE | BROADCASTS:
                if axis not in windows or user.inputs[0] != tensor.name:
                    continue
                size, last = windows[axis].smallest(size), last or user
            if size > need[0]:
                need = (size, last)
        needs[tensor.name] = need
    return needs[output]
