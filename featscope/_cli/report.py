"""Write a recording as one HTML page that works offline."""

from __future__ import annotations

import argparse

from .._api import load
from .._api.outputs import output_path
from .._model import printable
from .._recording import reader_of
from .show import add_recording_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording_arguments(parser)
    parser.add_argument("-o", "--output", required=True, metavar="PAGE.html", help="the page")


def run(flags: argparse.Namespace) -> int:
    from .._explorer import write_report

    reader = reader_of(load(flags.recording, rank=flags.rank))
    left_out = write_report(reader, output_path(flags.output, "--output", ".html"))
    print(printable("\n".join([f"Wrote {flags.output}.", *left_out])))
    return 0
