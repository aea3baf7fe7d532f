"""Measure every performance target, each row in a process of its own, and print Markdown."""

from __future__ import annotations

import argparse
import os
import platform
import re
import sys
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path

from .measuring import Result, in_new_process

#: Row: what it measures, then its module, function and arguments.
ROWS = {
    "summary": ("Summary of a large tensor", "kernel", "summary"),
    "large-dygraph": ("Large tensors, dygraph", "watching", "large_tensors", "dygraph"),
    "reused-dygraph": ("The same in reused memory", "watching", "reused_memory", "dygraph"),
    "middling-dygraph": ("13 and 17 MB tensors, dygraph", "watching", "middling_tensors"),
    "middling-apart": ("The same, each in its own process", "watching", "middling_tensors_apart"),
    "large-static": ("Large tensors, static", "watching", "large_tensors", "static"),
    "reused-static": ("The same in reused memory", "watching", "reused_memory", "static"),
    "small-dygraph": ("200 small tensors, dygraph", "watching", "small_tensors", "dygraph"),
    "small-static": ("200 small tensors, static", "watching", "small_tensors", "static"),
    "skipped-small": ("A skipped step of those 200, dygraph", "watching", "skipped_small_tensors"),
    "resnet": ("ResNet-18 training", "training", "resnet"),
    "resnet-repeated": ("ResNet-18 training, 60 short steps", "training", "resnet_repeated"),
    "skipped-dygraph": ("A skipped LeNet step, dygraph", "training", "skipped_steps", "dygraph"),
    "skipped-static": ("A skipped LeNet step, static", "training", "skipped_steps", "static"),
    "memory": ("Peak memory", "memory", "peak_memory"),
    "scan-dygraph": ("`scan` of ResNet-18, dygraph", "scanning", "scan", "dygraph"),
    "scan-static": ("`scan` of ResNet-18, static", "scanning", "scan", "static"),
    "import": ("`import featscope`", "kernel", "import_time"),
    "long-run": ("100,000 steps against 10,000", "long_run", "long_run"),
    "explorer": ("The explorer on ResNet-50", "explorer", "explorer"),
}
PAGE = Path(__file__).parents[1] / "docs/performance.md"
_FIGURES = re.compile(r"(?s)(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)")


def measure(row: str) -> list[Result]:
    _, module, function, *arguments = ROWS[row]
    return in_new_process(getattr(import_module(f"benchmarks.{module}"), function), *arguments)


def describe_machine() -> str:
    processor = platform.machine()
    with suppress(OSError, TypeError):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    names = {"paddlepaddle": "Paddle", "numpy": "NumPy", "numba": "numba", "visualdl": "VisualDL"}
    versions = ", ".join(f"{name} {metadata.version(key)}" for key, name in names.items())
    return (
        f"Measured on the CPU ({processor}, {os.cpu_count()} cores), under "
        f"{platform.system()} and Python {platform.python_version()},\nwith {versions}."
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}")
    parser.add_argument("--write", action="store_true", help=f"put the figures in {PAGE.name}")
    flags = parser.parse_args()
    if unknown := set(flags.rows) - set(ROWS):
        parser.error(f"no row {', '.join(sorted(unknown))}; the rows are {', '.join(ROWS)}")
    if flags.write and flags.rows:
        parser.error("--write replaces the whole table, so give it no rows")
    # A waiting OpenMP thread spins, which would count as work.
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="", GLOG_minloglevel="2")
    os.environ["PYTHONWARNINGS"] = "ignore,error:featscope stopped recording"

    lines = [describe_machine(), "", "| Work | Figure | Target | From |", "|---|---|---|---|"]
    print(*lines, sep="\n", flush=True)
    missed = False
    for row in flags.rows or ROWS:
        for index, result in enumerate(measure(row)):
            missed |= not result.met
            work = "" if index else ROWS[row][0]
            verdict = "met" if result.met else "**missed**"
            lines.append(
                f"| {work} | {result.figure} | {result.target}: {verdict} | {result.detail} |"
            )
            print(lines[-1], flush=True)
    if flags.write:
        page = _FIGURES.sub(lambda _: "\n".join(lines) + "\n\n", PAGE.read_text("utf-8"))
        PAGE.write_text(page, "utf-8")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
