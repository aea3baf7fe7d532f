"""The thing that a plot draws, whether it came from a recording or is a plain array."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._model import FeatscopeError, Lod, Tensor, format_shape
from .._recording import Snapshot, Track, kept_samples, origin, place_of
from .._tiles import Tiles, cut, guess_layout
from ._arguments import array_for, check_integer


@dataclass(frozen=True)
class Subject:
    """One tensor at one step."""

    source: Snapshot | np.ndarray
    #: Given when the user passed a whole track.
    track: Track | None = None
    #: What is known about an array beyond its shape.
    tensor: Tensor | None = None

    @property
    def name(self) -> str:
        return "array" if isinstance(self.source, np.ndarray) else origin(self.source).name

    @property
    def title(self) -> str:
        return self.name if isinstance(self.source, np.ndarray) else title_of(self.source)

    @property
    def facts(self) -> list[str]:
        """What a caption says about it."""
        facts = [f"{format_shape(self.source.shape)} {self.source.dtype}"]
        if isinstance(self.source, Snapshot):
            step, piece = place_of(self.source)
            facts.append(f"step {step}")
            if piece:
                facts.append(f"{'device' if piece[0] == 'part' else 'pass'} {piece[1]}")
        return facts

    def tiles(self, sample: int, layout: str | None = None) -> tuple[Tiles, list[str]]:
        """Cut out one sample, and say which part of the batch that is."""
        lod: Lod | None = None
        kept, batched = None, False
        if isinstance(self.source, np.ndarray):
            values = self.source
            guessed = guess_layout(values.shape, self.tensor, override=layout)
        elif min(self.source.shape, default=1) <= 0:  # Paddle can report a negative size
            values = np.zeros(np.maximum(self.source.shape, 0))
            guessed = guess_layout(values.shape, override=layout)
        else:
            reader, stream, tensor = origin(self.source)
            values, kept = self.source.values, kept_samples(self.source)
            batched = tensor.batch_axis == 0 and values.ndim > 0
            lod = tuple(map(tuple, self.source.lod)) if self.source.lod else None
            graph = reader.store.graph(stream)
            guessed = guess_layout(values.shape, tensor, graph, lod=lod, override=layout)
            if kept and "N" in guessed.roles:  # N counts rows, even in a ragged batch
                kept = len(values), self.source.shape[0]

        if kept and kept[0] <= sample < kept[1]:
            raise FeatscopeError(
                f"Sample {sample} of {self.name} was not kept: only the first {kept[0]} of "
                f"{kept[1]} were. Record with a larger samples=, or samples=None for all."
            )
        tiles = cut(values, guessed, sample, lod)
        if tiles.view == "empty":
            return tiles, []
        if tiles.samples is not None:
            total = kept[1] if kept else tiles.samples
            which = f"sample {tiles.sample} of {total}" + (f" ({kept[0]} kept)" if kept else "")
            return tiles, [which] if total > 1 else []
        shown = len(tiles.boundaries) - 1 if tiles.boundaries else len(values) if batched else 1
        if not -max(shown, 1) <= sample < max(shown, 1):
            raise FeatscopeError(
                f"There is no sample {sample}: {self.name} is read as {guessed.name} and drawn "
                "whole. Leave sample= out, or give a layout= with an N for the batch axis."
            )
        unit = "sequences" if lod else "samples"
        return tiles, [f"first {kept[0]} of {kept[1]} {unit}"] if kept else []


def title_of(item: Track | Snapshot) -> str:
    """Its name, and the outermost layer whose output it is: "relu_16" alone says little."""
    place = origin(item)
    layers = [alias for alias in place.tensor.aliases if alias and alias != place.tensor.name]
    return f"{place.name} ({min(layers, key=len)})" if layers else place.name


def subject_of(x: Any, step: int | None) -> Subject:
    step = None if step is None else check_integer("step", step)
    if isinstance(x, Track):
        return Subject(x.last, x) if step is None else Subject(x.at(step))
    if isinstance(x, Snapshot):
        own, _ = place_of(x)
        if step not in (None, own):
            raise FeatscopeError(
                f"This snapshot is of step {own}, not {step}. Give its track to choose a step."
            )
        return Subject(x)
    array = array_for(x, "a track, a snapshot or an array")
    if step is not None:
        raise FeatscopeError("An array has no steps. Leave step= out, or give a track.")
    is_parameter = type(x).__name__.endswith("ParamBase")
    return Subject(array, tensor=Tensor("", "parameter", "") if is_parameter else None)
