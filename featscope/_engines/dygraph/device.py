"""Summarising a tensor on an accelerator, so that only the summary and the kept samples travel."""

from __future__ import annotations

import math
from typing import Any, Iterator

import numpy as np
import paddle

from ..._model import BINS, Summary, Tapped
from ..._summary import empty_summary, histogram_edges
from .events import muted

# The work is done in float64, a block at a time, to bound the device memory that it takes.
_BLOCK = 1 << 22


def is_on_host(tensor: Any) -> bool:
    return tensor.place.is_cpu_place()


class Remote:
    """A tensor that is cut and reduced where it lives, and copied only when NumPy asks for it."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.shape = tuple(tensor.shape)
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Remote:
        with muted():
            return Remote(self._tensor[index])

    def max(self, axis: tuple[int, ...]) -> np.ndarray:
        with muted(), paddle.amp.auto_cast(enable=False):
            return self._tensor.astype("float32").max(axis=list(axis)).numpy()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        array = Tapped.of(self._tensor.numpy()).data
        return array if dtype is None else array.astype(dtype)


def tap(tensor: Any, dtype: str) -> Tapped:
    with muted(), paddle.amp.auto_cast(enable=False):
        tensor = tensor.detach()
        remote = Remote(tensor)
        try:
            return Tapped(remote, dtype, remote.shape, summary=summarize(tensor, dtype))
        except (RuntimeError, MemoryError, OSError):
            # The device lacks a float64 kernel, or the room. The host has both.
            return Tapped(np.asarray(remote), dtype, remote.shape)


def summarize(tensor: Any, dtype: str) -> Summary:
    empty = empty_summary(tensor.shape, dtype)
    low, high, zeros, nans, count = math.inf, -math.inf, 0, 0, 0
    for block, finite in _blocks(tensor):
        least = paddle.where(finite, block, paddle.full_like(block, math.inf)).min()
        most = paddle.where(finite, block, paddle.full_like(block, -math.inf)).max()
        # Paddle's == takes floats within 1e-8 of each other for equal.
        tallies = [_count(block.abs() <= 0), _count(paddle.isnan(block)), _count(finite)]
        figures = _to_host(least, most, *tallies)
        low, high = min(low, figures[0]), max(high, figures[1])
        zeros, nans, count = (
            zeros + int(figures[2]),
            nans + int(figures[3]),
            count + int(figures[4]),
        )
    empty = empty._replace(zeros=zeros, nans=nans, infs=empty.size - count - nans)
    if not count:
        return empty

    # Sums are taken near 1, where they neither overflow nor underflow.
    exponent = max(math.frexp(max(abs(low), abs(high)))[1], -1021)
    unit = _constant(math.ldexp(1.0, -exponent), tensor)
    edges = _constant(histogram_edges(empty._replace(min=low, max=high))[1:-1], tensor)
    counts, total = np.zeros(BINS, np.int64), 0.0
    for block, finite in _blocks(tensor):
        clean = paddle.where(finite, block, paddle.zeros_like(block))
        bins = paddle.searchsorted(edges, clean, right=True)
        bins = paddle.where(finite, bins, paddle.full_like(bins, BINS))
        counts += paddle.bincount(bins, minlength=BINS + 1).numpy()[:BINS]
        total += _to_host((clean * unit).sum())[0]
    centre = _constant(total / count, tensor)
    drift = squares = 0.0
    for block, finite in _blocks(tensor):
        deviations = paddle.where(finite, block * unit - centre, paddle.zeros_like(block))
        figures = _to_host(deviations.sum(), (deviations * deviations).sum())
        drift, squares = drift + figures[0], squares + figures[1]
    spread = math.sqrt(max(squares / count - (drift / count) ** 2, 0.0))
    with np.errstate(over="ignore"):
        mean, std = map(float, np.ldexp([total / count, spread], exponent))
    std = 0.0 if low == high else min(std, max(-low, high))
    return empty._replace(min=low, max=high, mean=min(max(mean, low), high), std=std, counts=counts)


def _blocks(tensor: Any) -> Iterator[tuple[Any, Any]]:
    """Runs of the elements as real float64 numbers, each with its mask of finite ones."""
    flat = tensor.reshape([-1])
    for start in range(0, flat.shape[0], _BLOCK):
        block = flat if flat.shape[0] <= _BLOCK else flat[start : start + _BLOCK]
        block = block.astype("complex128").abs() if block.is_complex() else block.astype("float64")
        yield block, paddle.isfinite(block)


def _count(mask: Any) -> Any:
    return mask.astype("float64").sum()


def _constant(value: Any, beside: Any) -> Any:
    """Paddle would round a Python number to float32 on its way into an op."""
    return paddle.to_tensor(np.atleast_1d(np.asarray(value, np.float64)), place=beside.place)


def _to_host(*scalars: Any) -> list[float]:
    return paddle.stack(list(scalars)).numpy().tolist()
