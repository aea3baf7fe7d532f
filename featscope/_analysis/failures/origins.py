"""Where the sizes that clash came from, and which input would make them agree."""

from __future__ import annotations

from math import isqrt, prod
from typing import Sequence

from ..lineage import Hop, Lineage, smallest_source
from ..shrinking import history
from ..spelling import RESHAPES, family
from ..wording import given, listed, made_at, named
from .scene import Argument, Scene


def origins(scene: Scene, *places: tuple[Argument, int]) -> list[str]:
    """A sentence for each size, given as an argument and an axis. Those of one source share one."""
    sizes: dict[str, list[str]] = {}
    for argument, axis in places:
        source = _source(scene.lineage, argument.name, axis % len(argument.shape))
        if source:
            sizes.setdefault(source, []).append(f"the {argument.shape[axis]}")
    lines = []
    for source, found in sizes.items():
        told = list(dict.fromkeys(found))
        lines.append(f"T{listed(told)[1:]} {'comes' if len(told) == 1 else 'come'} from {source}.")
    return lines


def _source(lineage: Lineage, name: str, axis: int) -> str | None:
    hops = lineage.hops(name, axis)
    change = next((hop for hop in hops if hop.before != hop.after), None)
    if change:
        return f"{named(change.tensor.name)} ({made_at(change.tensor)}): it went {history(hops)}"
    name = hops[-1].source if hops else name
    tensor = lineage.graph.get(name)
    if tensor is None:
        return None
    if tensor.kind in ("input", "parameter"):
        return given(tensor.kind, lineage.describe(name))
    made = f"{named(name)} ({made_at(tensor)})"
    weights = [
        s for s in tensor.inputs if s in lineage.graph and lineage.graph[s].kind == "parameter"
    ]
    if weights:
        return f"{made}, whose weight is {lineage.describe(weights[0])}"
    sources = lineage.chain(name)[1:2]
    return f"{made}, which made it from {lineage.describe(sources[0])}" if sources else made


def rounding_hint(scene: Scene, first: Argument, second: Argument, axis: int) -> list[str]:
    """For a skip connection whose other branch was rounded on its way down, and then enlarged."""
    paths = [scene.lineage.hops(argument.name, axis) for argument in (first, second)]
    roots = {path[-1].source if path else one.name for path, one in zip(paths, (first, second))}
    hops = max(paths, key=lambda path: prod(hop.stride for hop in path))
    rounded = [hop for hop in hops if hop.before % hop.stride]
    if len(roots) > 1 or not rounded or not any(hop.after > hop.before for hop in hops):
        return []
    hop = rounded[0]
    line = (
        f"{made_at(hop.tensor)} had to round {hop.before} / {hop.stride} to {hop.after}, and "
        "enlarging cannot undo that."
    )
    if not all(map(_only_scales, hops)):
        return [f"{line} Resize one branch to the other's size."]
    size, multiple = hops[-1].before, _total_stride(hops)
    below = size // multiple * multiple
    near = " or ".join(str(good) for good in (below, below + multiple) if good)
    root = scene.lineage.label(roots.pop())
    return [f"{line} Pad or resize {root} from {size} to a multiple of {multiple}: {near}."]


def _only_scales(hop: Hop) -> bool:
    """Whether the op would keep, divide or multiply a size that its stride divides."""
    if hop.after > hop.before:
        return hop.after % hop.before == 0
    return abs(hop.after * hop.stride - hop.before) < hop.stride


def _total_stride(hops: Sequence[Hop]) -> int:
    """The most by which the input is reduced anywhere along these hops."""
    reduction = most = 1.0
    for hop in reversed(hops):
        reduction *= hop.stride if hop.after <= hop.before else hop.before / hop.after
        most = max(most, reduction)
    return round(most)


def fitting_image(scene: Scene, name: str, needs: int) -> list[str]:
    """The square input whose maps, flattened as in `name`, would have `needs` values."""
    lineage = scene.lineage
    for current in lineage.chain(name):
        shape = lineage.shape(current)
        if shape and len(shape) == 4:
            break
        tensor = lineage.graph.get(current)
        if tensor is None or family(tensor.op) not in RESHAPES | {"dropout"}:
            return []
    else:
        return []
    hops, channels = lineage.hops(current, 2), shape[1] or 0
    side = isqrt(needs // channels) if min(channels, needs) > 0 else 0
    if not hops or shape[2] != shape[3] or side in (0, shape[2]) or channels * side**2 != needs:
        return []
    if lineage.graph[hops[-1].source].kind != "input" or any(h.after > h.before for h in hops):
        return []
    size, has = smallest_source(side, hops), hops[-1].before
    return [
        f"{needs} is {channels} x {side} x {side}, which an input of {size}x{size} would give. "
        f"{hops[-1].source} is {has}x{has}."
    ]
