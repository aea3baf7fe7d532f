"""Record every tensor of an exported model, from its files alone.

An image is fitted to the channels and the fixed size that the model declares. Its pixels run from
0 to 1 before --mean and --std apply. If the model fails, the recording is still written, and the
exit code is 1.
"""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path
from typing import Any, Callable

from .._api import fetch
from .._api.flags import add_select_flag
from .._api.outputs import recording_path
from .._api.tables import diagnosis
from .._inputs import Picture, Preprocessing, is_image
from .._model import FeatscopeError, counted, printable
from .._recording import reader_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="its folder, its prefix or one of its files")
    parser.add_argument(
        "--input",
        action="extend",
        nargs="+",
        default=[],
        metavar="[NAME=]FILE",
        help="an .npy, .npz or image file: by name, or one for each input in order",
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="RUN", help="the recording to write or replace"
    )
    add_select_flag(parser)
    images = parser.add_argument_group("images")
    images.add_argument(
        "--size", nargs="+", metavar="N", help="resize to HEIGHT WIDTH, or to a square"
    )
    images.add_argument("--mean", nargs="+", metavar="X", help="subtract one number, or three")
    images.add_argument("--std", nargs="+", metavar="X", help="divide by one number, or three")
    images.add_argument("--bgr", action="store_true", help="put the channels in OpenCV's order")


def run(flags: argparse.Namespace) -> int:
    output = recording_path(flags.output, "--output")
    inputs = _inputs(flags.input, _preprocessing(flags))
    try:
        recording = fetch(flags.model, inputs, flags.select)
    except Exception as error:
        failed = getattr(error, "recording", None)
        if failed is None:
            raise
        recording = failed
    recording.save(output)
    reader = reader_of(recording)
    lines = [
        *reader.store.notes(),
        f"Recorded {counted(len(reader.names()), 'tensor')} in {flags.output}.",
    ]
    if reader.skipped():
        lines.append(f"{len(reader.skipped())} could not be captured: `featscope show` says why.")
    print(printable("\n".join(lines)))
    if recording.failure:  # It has been explained on stderr already.
        return 1
    if recording.findings:
        print(f"\n{diagnosis(reader)}")
    return 0


def _preprocessing(flags: argparse.Namespace) -> Preprocessing:
    size = _numbers("--size", flags.size, int)
    mean, std = _numbers("--mean", flags.mean, float), _numbers("--std", flags.std, float)
    return Preprocessing.parse(size[0] if size and len(size) == 1 else size, mean, std, flags.bgr)


def _numbers(flag: str, words: list[str] | None, kind: Callable[[str], Any]) -> list[Any] | None:
    """Numbers as people write them: 192 384, 192,384 or 192x384."""
    if words is None:
        return None
    try:
        return [kind(word) for word in re.split(r"[\s,xX]+", " ".join(words).strip())]
    except ValueError:
        example = "192 384" if kind is int else "0.5 0.5 0.5"
        raise FeatscopeError(
            f"{flag} takes numbers, such as {flag} {example}, not {' '.join(words)}."
        ) from None


def _inputs(words: list[str], steps: Preprocessing) -> Any:
    pairs = [_split(word) for word in words]
    if steps != Preprocessing() and not any(is_image(file) for _, file in pairs):
        raise FeatscopeError(
            "--size, --mean, --std and --bgr apply to images, but no --input is one. Drop them."
        )
    files = [Picture(Path(file), steps) if is_image(file) else Path(file) for _, file in pairs]
    names = [name for name, _ in pairs]
    if not any(names):
        return files[0] if len(files) == 1 else files
    if not all(names) or len(set(names)) < len(names):
        raise FeatscopeError(
            f"Give each --input a name of its own, as NAME=FILE, or give none: {' '.join(words)}."
        )
    return dict(zip(names, files))


def _split(word: str) -> tuple[str, str]:
    """NAME=FILE, unless the whole is a file that has "=" in its path."""
    name, equals, file = word.partition("=")
    return (name, file) if equals and not os.path.isfile(word) else ("", word)
