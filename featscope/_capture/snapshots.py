"""From what an engine tapped to what is stored: a summary, and a copy of the kept samples."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from .._model import Lod, SnapshotData, Tapped, Tensor
from .._model.samples import count_rows
from .._summary import empty_summary, summarize
from .copies import copy_of

#: Loop passes of one tensor that keep their values at a step: the first ones, and the last.
KEPT_PASSES = 64


def take(tapped: Tapped, tensor: Tensor, samples: int | None) -> SnapshotData:
    if tapped.iterations:
        return _take_passes(tapped.iterations, tensor, samples)
    if tapped.data is None:
        summary = tapped.summary or empty_summary(tapped.shape, tapped.dtype)
        values = None
    else:
        summary = tapped.summary or summarize(tapped.data, tapped.dtype)
        values = _copy_samples(tapped.data, tapped.shape, tapped.lod, tensor, samples)
    if not tapped.parts:
        return SnapshotData(summary, tapped.lod, values)
    parts = tuple(take(part, tensor, samples) for part in tapped.parts)
    return SnapshotData(summary, tapped.lod, values, parts)


def _take_passes(passes: Sequence[Tapped], tensor: Tensor, samples: int | None) -> SnapshotData:
    earlier = [
        take(tapped, tensor, samples if index < KEPT_PASSES - 1 else 0)
        for index, tapped in enumerate(passes[:-1])
    ]
    last = take(passes[-1], tensor, samples)
    return last._replace(iterations=(*earlier, SnapshotData(last.summary, last.lod)))


def _copy_samples(
    data: np.ndarray, shape: tuple[int, ...], lod: Lod | None, tensor: Tensor, samples: int | None
) -> np.ndarray | None:
    if samples == 0:
        return None
    # A squeeze can take the declared batch axis away from a batch of one.
    has_rank = shape and len(shape) >= len(tensor.shape or ())
    if samples is not None and has_rank and tensor.batch_axis == 0 and tensor.kind != "parameter":
        data = data[: samples if lod is None else count_rows(samples, shape[0], lod)]
    return copy_of(data)


def with_samples(snapshot: SnapshotData, tensor: Tensor, samples: int) -> SnapshotData:
    """The snapshot with fewer samples, or with no values at all for 0."""
    values = snapshot.values
    if values is not None:
        values = _copy_samples(values, snapshot.summary.shape, snapshot.lod, tensor, samples)
    return snapshot._replace(
        values=values,
        parts=tuple(with_samples(part, tensor, samples) for part in snapshot.parts),
        iterations=tuple(with_samples(one, tensor, samples) for one in snapshot.iterations),
    )


def bytes_kept(snapshot: SnapshotData) -> int:
    size = 0 if snapshot.values is None else snapshot.values.nbytes
    if snapshot.parts or snapshot.iterations:
        size += sum(map(bytes_kept, snapshot.parts + snapshot.iterations))
    return size


def join(tapped: Tapped, tensor: Tensor) -> Tapped:
    """Give the devices' parts their whole, joined along the axis that the batch was split on."""
    if not tapped.parts:
        return tapped._replace(iterations=tuple(join(one, tensor) for one in tapped.iterations))
    # A device that got no data says nothing about the axes.
    parts = [part for part in tapped.parts if 0 not in part.shape] or [tapped.parts[0]]
    if tensor.kind == "parameter" or len(parts) == 1 or any(p.data is None for p in parts):
        return parts[0]._replace(parts=tapped.parts)
    arrays = [np.atleast_1d(part.data) for part in parts]
    sizes = zip(*(array.shape for array in arrays))
    uneven = [axis for axis, lengths in enumerate(sizes) if len(set(lengths)) > 1]
    off_the_batch = bool(uneven) and tensor.batch_axis not in (None, uneven[0])
    if len(uneven) > 1 or off_the_batch or len({array.ndim for array in arrays}) > 1:
        # Each device padded its sequences to its own longest, so no axis joins them.
        whole = np.concatenate([array.ravel() for array in arrays])
    else:
        axis = uneven[0] if uneven else min(tensor.batch_axis or 0, arrays[0].ndim - 1)
        whole = np.concatenate(arrays, axis)
    lods = [part.lod for part in parts if part.lod]
    lod = tuple(sum(level, ()) for level in zip(*lods)) if len(lods) == len(parts) else None
    return Tapped(whole, parts[0].dtype, whole.shape, lod, parts=tapped.parts)
