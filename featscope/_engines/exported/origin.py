"""Finding the files that a Predictor was made from, which Paddle does not tell.

A Predictor made during a watch has its Config noted. For an older one, the paths are read from
the copy of the Config inside it. Paddle 2.6 clears that copy, which leaves a Config or a path that
a calling frame still holds. These are only leads: the files must declare the Predictor's inputs and
outputs, and later give its values.
"""

from __future__ import annotations

import ctypes
import inspect
import os
import struct
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterator
from weakref import WeakKeyDictionary

import numpy as np

from ..._model import FeatscopeError
from ..sources import is_users
from .export import Export
from .files import Files, locate
from .runtime import internal, reads_json
from .weights import read_weights

_WORD = struct.Struct("P")
# Where a Predictor, and the Argument that one keeps on 2.6, hold their three std::strings:
# the folder, the graph file and the weights file. In words.
_PATH_FIELDS = (1, 5, 9)
_PREDICTOR_WORDS = 272
_LONGEST_PATH = 4096

_noted: WeakKeyDictionary[Any, Files] = WeakKeyDictionary()


def note_config(predictor: Any, config: Any) -> None:
    files = _files_of_config(config)
    if files:
        _noted[predictor] = files


def note_clone(clone: Any, predictor: Any) -> None:
    files = _noted.get(predictor) or _files_inside(predictor)
    if files:
        _noted[clone] = files


def export_of(predictor: Any) -> Export | None:
    """The Predictor's model as its files have it, or None if they cannot be found or read."""
    known = _noted.get(predictor) or _files_inside(predictor)
    for files in [known] if known else _files_of_callers():
        with suppress(FeatscopeError, OSError):
            export = Export(files)
            same_ends = {*export.inputs} == {*predictor.get_input_names()}
            same_ends &= {*export.outputs} == {*predictor.get_output_names()}
            if same_ends and (known or _shares_a_weight(export, predictor)):
                export.scope  # noqa: B018 - read now, in case the files go away
                export.accept_any_size()
                return export
    return None


def _files(folder: str, graph: str, weights: str) -> Files | None:
    if os.path.isfile(graph):
        return Files(Path(graph).absolute(), Path(weights).absolute() if weights else None)
    if os.path.isdir(folder):
        with suppress(FeatscopeError):
            return locate(os.path.abspath(folder), reads_json=reads_json())
    return None


def _files_of_config(config: Any) -> Files | None:
    if config.model_from_memory():
        return None
    try:
        return _files(config.model_dir(), config.prog_file(), config.params_file())
    except UnicodeDecodeError:
        return None


def _files_of_callers() -> Iterator[Files]:
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    held = [
        value
        for frame in frames
        if is_users(frame.f_code.co_filename)
        for value in [*frame.f_locals.values(), *frame.f_globals.values()]
    ]
    config_class = internal("core").AnalysisConfig
    yield from filter(None, (_files_of_config(one) for one in held if type(one) is config_class))
    for path in dict.fromkeys(one for one in held if type(one) in (str, type(Path()))):
        with suppress(FeatscopeError):
            if os.path.exists(path) or os.path.exists(f"{path}.pdiparams"):
                yield locate(os.path.abspath(path), reads_json=reads_json())


def _shares_a_weight(export: Export, predictor: Any) -> bool:
    """Whether files that merely lie around are this Predictor's. Fusion changes some weights."""
    for name, array in read_weights(export.files, export.weights):
        with suppress(RuntimeError, ValueError):
            if np.ptp(array) and np.array_equal(
                predictor.get_input_handle(name).copy_to_cpu(), array
            ):
                return True
    return False


def _files_inside(predictor: Any) -> Files | None:
    if os.name != "posix":
        return None
    with _Memory() as memory:
        # From the Python object to pybind11's Predictor, and on to its AnalysisPredictor.
        inner = memory.word(memory.word(id(predictor) + object.__basicsize__))
        members = (memory.word(inner + index * _WORD.size) for index in range(_PREDICTOR_WORDS))
        for holder in (inner, *members):
            paths = [memory.text(memory.word(holder + at * _WORD.size)) for at in _PATH_FIELDS]
            # Stray bytes can spell "." or "/", so a folder counts only if it holds a model.
            files = _files(paths[0] if len(paths[0]) > 1 else "", *paths[1:])
            if files:
                return files
    return None


class _Memory:
    """Reads through a pipe, which makes a bad address an error and not a crash."""

    def __enter__(self) -> _Memory:
        self._out, self._in = os.pipe()
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._out)
        os.close(self._in)

    def word(self, address: int) -> int:
        data = self._read(address, _WORD.size)
        return _WORD.unpack(data)[0] if len(data) == _WORD.size else 0

    def text(self, address: int) -> str:
        found = b""
        while len(found) < _LONGEST_PATH:
            # Up to a multiple of 256, so that no read crosses into a page that is not there.
            piece = self._read(address + len(found), 256 - (address + len(found)) % 256)
            if not piece or 0 in piece:
                return os.fsdecode(found + piece.partition(b"\0")[0]) if piece else ""
            found += piece
        return ""

    def _read(self, address: int, size: int) -> bytes:
        if not 4096 <= address < 2**56:
            return b""
        try:
            written = os.write(self._in, (ctypes.c_char * size).from_address(address))
        except OSError:
            return b""
        return os.read(self._out, written) if written else b""
