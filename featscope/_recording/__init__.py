"""The read side: tracks and snapshots over a store, live or saved."""

from .reader import Readable, Reader, reader_of
from .snapshot import Origin, Snapshot, kept_samples, place_of
from .track import Track, origin

__all__ = [
    "Origin",
    "Readable",
    "Reader",
    "Snapshot",
    "Track",
    "kept_samples",
    "origin",
    "place_of",
    "reader_of",
]
