"""The rows that need no Paddle: one summary, and the import."""

from __future__ import annotations

import os
import resource
import statistics
import subprocess
import sys
import tempfile

import numpy as np

from featscope._summary import summarize

from .measuring import Result, at_least, at_most, race
from .rivals import numpy_by_hand, visualdl


def summary() -> list[Result]:
    """A ReLU's output of 103 MB, which no cache holds."""
    array = np.maximum(np.random.default_rng(0).standard_normal((64, 32, 112, 112), "f4"), 0)
    summarize(array, "float32")
    with visualdl() as log:
        times = race(
            {
                "featscope": lambda: summarize(array, "float32"),
                "numpy": lambda: numpy_by_hand("x", array),
                "visualdl": lambda: log("x", array),
                "sum": array.sum,
                "max": array.max,
            },
            rounds=7,
        )
    ours, read = times["featscope"], min(times["sum"], times["max"])

    def detail(theirs: float) -> str:
        return f"{ours / array.size * 1e9:.2f} against {theirs / array.size * 1e9:.2f} ns a value"

    return [
        at_least("faster than NumPy", times["numpy"] / ours, 8, detail(times["numpy"])),
        at_least("faster than VisualDL", times["visualdl"] / ours, 6, detail(times["visualdl"])),
        at_most("one read", ours / read, 6, detail(read)),
    ]


def _child_seconds(code: str, environment: dict[str, str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def import_time() -> list[Result]:
    """Beyond Python's own start, and with bytecode cached, as pip leaves it."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        codes = "pass", "import numpy", "import featscope"
        rounds = [[_child_seconds(code, environment) for code in codes] for _ in range(12)]
    start, numpy, ours = map(statistics.median, zip(*rounds[1:]))
    detail = f"{(ours - start) * 1e3:.0f} against {(numpy - start) * 1e3:.0f} ms"
    return [at_most("`import numpy`", (ours - start) / (numpy - start), 2, detail)]
