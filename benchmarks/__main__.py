"""Measure every performance target, each row in a process of its own."""

from __future__ import annotations

import argparse
import os
import platform
import sys
from importlib import import_module, metadata

from rich.console import Console
from rich.table import Table

from .measuring import Result, in_new_process

#: Row: module, function and arguments.
ROWS = {
    "summary": ("kernel", "summary"),
    "large-dygraph": ("watching", "large_tensors", "dygraph"),
    "large-static": ("watching", "large_tensors", "static"),
    "small-dygraph": ("watching", "small_tensors", "dygraph"),
    "small-static": ("watching", "small_tensors", "static"),
    "resnet": ("training", "resnet"),
    "skipped-dygraph": ("training", "skipped_steps", "dygraph"),
    "skipped-static": ("training", "skipped_steps", "static"),
    "import": ("kernel", "import_time"),
    "long-run": ("long_run", "long_run"),
}


def measure(row: str) -> list[Result]:
    module, function, *arguments = ROWS[row]
    return in_new_process(getattr(import_module(f"benchmarks.{module}"), function), *arguments)


def describe_machine() -> str:
    versions = [f"{name} {metadata.version(name)}" for name in ("paddlepaddle", "numpy", "numba")]
    return (
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, "
        f"{', '.join(versions)}. Times are processor time of all threads."
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}")
    rows = parser.parse_args().rows or list(ROWS)
    if unknown := set(rows) - set(ROWS):
        parser.error(f"no row {', '.join(sorted(unknown))}; the rows are {', '.join(ROWS)}")
    # A waiting OpenMP thread spins, which would count as work.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

    console = Console(width=None if sys.stdout.isatty() else 160)
    table = Table("row", "what", "measured", "target", "", "from", box=None)
    missed = 0
    for row in rows:
        with console.status(f"Measuring {row}"):
            results = measure(row)
        for result in results:
            missed += not result.met
            verdict = "met" if result.met else "[red]missed"
            table.add_row(row, result.what, result.figure, result.target, verdict, result.detail)
    console.print(describe_machine(), table, highlight=False)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
