"""A feature map over the image that it came from."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from .._inputs import read_image
from .._model import GRAD, FeatscopeError, format_shape
from .._recording import Snapshot, Track, origin, place_of
from .._tiles import (
    GAP,
    LEVELS,
    Tiles,
    channel_stats,
    colour_codes,
    cut,
    guess_layout,
    palette,
    scale_of,
    shrink,
    viewable,
)
from ._arguments import array_for, check_indices
from ._panel import Panel, reserved_keys, widen_reserved
from ._subject import Subject, subject_of

_MOST_PIXELS = 1200
_LONG_SIDE_INCHES = 5.0


def draw_overlay(
    subject: Subject, image: Any, sample: int, channel: int | str, ax: Axes | None
) -> Figure:
    tiles, facts = subject.tiles(sample)
    maps = _maps(tiles, subject)
    heat, label = _heat(subject, tiles, maps, sample, channel)
    if image is None:
        image = _own_input(subject)
    elif isinstance(image, Track) and isinstance(subject.source, Snapshot):
        image = image.at(place_of(subject.source)[0])
    planes = _read(image, tiles.sample)
    height, width = planes.shape[1:]
    if max(height, width) > _MOST_PIXELS:
        small = shrink(planes, _MOST_PIXELS, _MOST_PIXELS)
        planes = small.round().astype(np.uint8) if planes.dtype == np.uint8 else small

    panel, extent = Panel(ax), (0, width, height, 0)
    stats = channel_stats(heat[None])
    scale = scale_of(stats, "shared")
    if channel == "gradcam":
        scale = scale._replace(low=np.zeros(1))
    picture = viewable(planes)
    if scale.signed:  # its own reds and blues would read as values
        picture = np.asarray(Image.fromarray(picture).convert("L").convert("RGB"))
    panel.ax.imshow(picture, extent=extent, origin="upper", interpolation="antialiased")
    codes = colour_codes(shrink(heat[None], _MOST_PIXELS, _MOST_PIXELS), scale)[0]
    facts = [*subject.facts, *facts]
    if stats.flat[0]:
        facts.append("the map is flat")
    else:
        panel.ax.imshow(
            _tint(codes, scale.signed), extent=extent, origin="upper", interpolation="bilinear"
        )
    keys = reserved_keys(codes)
    if keys:
        marks = widen_reserved(codes, len(codes) // 100, codes.shape[1] // 100)
        panel.paint(np.where(marks < LEVELS, GAP, marks), scale.signed, extent=extent)
    panel.ax.set_aspect("equal")
    panel.ax.set_axis_off()

    inches = panel.inches[0]
    if panel.is_own:
        across, down = (side / max(width, height) * _LONG_SIDE_INCHES for side in (width, height))
        inches = max(across, 3)
        panel.figure.set_size_inches(inches + 1.1, max(down, 1) + 0.9)
    if np.isfinite(stats.max[0]):
        panel.value_bar(scale, label)
    panel.legend(keys, under_ticks=False)
    panel.caption(subject.title, facts, inches)
    return panel.figure


def _maps(tiles: Tiles, subject: Subject) -> np.ndarray:
    """The sample as (channel, row, column). A volume is averaged along its depth."""
    if tiles.view == "grid":
        with np.errstate(invalid="ignore"):
            return np.divide(tiles.data, tiles.data.shape[1], dtype=np.float64).sum(axis=1)
    if tiles.view == "matrix" and tiles.roles[2:] == "HW":
        return tiles.data[0].astype(np.float64)
    raise FeatscopeError(
        f"{subject.name} has shape {format_shape(subject.source.shape)}, with no rows and columns "
        "to lay over an image. Choose a feature map, such as a convolution's output."
    )


def _heat(
    subject: Subject, tiles: Tiles, maps: np.ndarray, sample: int, channel: int | str
) -> tuple[np.ndarray, str]:
    word = tiles.layout.tile
    with np.errstate(invalid="ignore", over="ignore"):
        if channel == "mean":
            return (maps / len(maps)).sum(axis=0), f"mean of {word}s" if maps[1:].size else "value"
        if channel == "gradcam":
            gradient = _gradient(subject)
            weights = _maps(gradient.tiles(sample, tiles.layout.name)[0], gradient).mean((1, 2))
            return np.maximum(np.einsum("c,chw->hw", weights, maps), 0), "Grad-CAM"
    (index,) = check_indices(channel, len(maps), word)
    return maps[index], f"{word} {index}"


def _gradient(subject: Subject) -> Subject:
    if isinstance(subject.source, Snapshot):
        found = _beside(subject.source, origin(subject.source).tensor.name + GRAD)
        if found is not None:
            return Subject(found)
    raise FeatscopeError(
        f"Grad-CAM needs the gradient of {subject.name} at the same step, and it was not recorded. "
        "Use a track from featscope.fetch(model, image, grads=(logits_name, class_index)), or "
        "from featscope.watch(grads=True)."
    )


def _beside(snapshot: Snapshot, name: str) -> Snapshot | None:
    """Another tensor of the same stream, at the same step and on the same device."""
    reader, stream, _ = origin(snapshot)
    step, piece = place_of(snapshot)
    if name not in reader.store.snapshots(stream, step):
        return None
    other = reader.track(reader.prefix(stream) + name).at(step)
    if piece is None:
        return other
    pieces = other.parts if piece[0] == "part" else other.iterations
    # An input is the same on every pass of a loop.
    return pieces[piece[1]] if piece[1] < len(pieces) else other


def _own_input(subject: Subject) -> Snapshot:
    if isinstance(subject.source, np.ndarray):
        raise FeatscopeError("An array has no recorded input. Give the picture as image=.")
    reader, stream, tensor = origin(subject.source)
    graph = reader.store.graph(stream)
    inputs = [other.name for other in graph if other.kind == "input"]
    feeding = graph.nearest_inputs(tensor.gradient_of or tensor.name, set(inputs))
    found = []
    for name in feeding or inputs:
        snapshot = _beside(subject.source, name)
        if snapshot is not None and len(snapshot.shape) >= 3:
            found.append(snapshot)
    if not found:
        raise FeatscopeError(
            f"No input image was recorded with {subject.name}. Give the picture as image=, or "
            f"add the input to select=. The inputs are: {', '.join(inputs) or 'none'}."
        )
    # Of several inputs, the largest is the picture; the others are masks, boxes or sizes.
    return max(found, key=lambda candidate: np.prod(candidate.shape))


def _read(image: Any, sample: int) -> np.ndarray:
    """The picture as (channel, row, column)."""
    if isinstance(image, (Track, Snapshot)):
        return _planes(subject_of(image, None).tiles(sample)[0])
    if isinstance(image, (str, os.PathLike)):
        return read_image(image)[0]
    if isinstance(image, Image.Image) and image.mode not in ("L", "I", "I;16", "F"):
        image = image.convert("RGB")
    array = array_for(image, "image= to be an array, a PIL image or a path")
    layout = guess_layout(array.shape)
    one_for_all = "N" in layout.roles and len(array) == 1
    return _planes(cut(array, layout, 0 if one_for_all else sample))


def _planes(tiles: Tiles) -> np.ndarray:
    if tiles.view not in ("grid", "matrix"):
        raise FeatscopeError(
            f"An array of shape {format_shape(tiles.shape)} is not an image. Give image= with "
            "the shape (height, width), (height, width, 3), (3, height, width) or a batch of these."
        )
    return tiles.data[:, tiles.data.shape[1] // 2]


def _tint(codes: np.ndarray, signed: bool) -> np.ndarray:
    """RGBA for the map. The weaker it is, the more of the picture shows through."""
    share = codes / (LEVELS - 1)
    opacity = 0.85 * np.abs(2 * share - 1) ** 0.5 if signed else 0.35 + 0.35 * share**0.5
    return np.dstack([palette(signed)[codes] / 255, np.where(codes < LEVELS, opacity, 0)])
