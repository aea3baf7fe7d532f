"""Which axis of each tensor counts samples."""

from __future__ import annotations

from ..._model import Shape, op_family
from .inference import infer_shapes
from .listing import Op
from .outline import Outline, Site

# A batch size that no layer is likely to have as a width, so that it can be followed.
_MARK = 7919
_UNBATCHED = ("shape", "accuracy", "auc", "range", "where_index", "max_sequence_len")


def batch_axes(outline: Outline) -> dict[str, int | None]:
    marked = {
        site.name: (_MARK, *site.variable.shape[1:])
        for site in outline.inputs
        if site.variable.shape and site.variable.shape[0] is None
    }
    inferred = infer_shapes(outline, marked)

    def shape_of(site: Site) -> Shape:
        return inferred.get(site.name) or site.variable.shape or ()

    axes: dict[str, int | None] = {}
    for site in outline.sites.values():
        shape, op = shape_of(site), site.op
        if site.kind == "gradient":
            axis = axes[site.sources[0].name]
        elif site.kind == "input":
            axis = 0 if shape else None
        elif op is None or not shape or op.type in _UNBATCHED:
            axis = None
        elif shape.count(_MARK) == 1:
            axis = shape.index(_MARK)
        elif op.type == "recurrent":
            axis = 1 if len(shape) > 1 else None  # StaticRNN is time-major.
        else:
            batched = ((shape_of(source), axes[source.name]) for source in site.sources)
            moved = (_follow(op, before, at, shape) for before, at in batched if at is not None)
            axis = next((found for found in moved if found is not None), None)
        axes[site.name] = axis
    return axes


def _follow(op: Op, before: Shape, axis: int, after: Shape) -> int | None:
    """Where an op puts the batch axis of one of its inputs, if it keeps it."""
    family, size = op_family(op.type), before[axis]
    if family == "transpose":
        order = [each % len(before) for each in op.attrs.get("axis", ())]
        return order.index(axis) if axis in order else None
    if op.type.startswith("reduce_"):
        reduced = [each % len(before) for each in op.attrs.get("dim", ())]
        if op.attr("reduce_all") or not reduced or axis in reduced:
            return None
        return axis if op.attr("keep_dim") else axis - sum(each < axis for each in reduced)
    if op.type == "mean":
        return None
    if family in ("stack", "unsqueeze"):
        added = op.attrs.get("axes", [op.attrs.get("axis", -1)])
        axis += sum(each % len(after) <= axis for each in added)
    elif family in _BROADCASTING and len(after) > len(before) and op.attr("axis", -1) == -1:
        axis += len(after) - len(before)
    if axis < len(after) and after[axis] in (size, None):
        return axis
    return after.index(size) if size != 1 and after.count(size) == 1 else None


_BROADCASTING = ("add", "subtract", "multiply", "divide", "maximum", "minimum")
