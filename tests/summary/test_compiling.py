"""The kernel is compiled once, and summaries go on wherever it cannot be."""

import shutil
from pathlib import Path

import pytest
from store.runs import ENV

import featscope

PLAIN = {**ENV, "NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1"}
SUMMARIZE = """
import numpy as np
from featscope._summary import summarize, tuned

summary = summarize(np.arange(5000, dtype="f4"), "float32")
assert (summary.mean, summary.counts.sum()) == (2499.5, 5000)
kernel = tuned.load_kernel(np.dtype("f4"))
print("NumPy" if kernel is None else "cached" if kernel.stats.cache_hits else "compiled")
"""


@pytest.fixture
def read_only_install(tmp_path):
    """Beside the script, where Python looks first."""
    skip = shutil.ignore_patterns("__pycache__", "*.js")
    package = shutil.copytree(Path(featscope.__file__).parent, tmp_path / "featscope", ignore=skip)
    folders = [package, *package.glob("**/")]
    for folder in folders:
        folder.chmod(0o555)
    yield (
        "from store.runs import obey_permissions\nobey_permissions()\n"
        f"import featscope\nassert featscope.__file__.startswith({str(package)!r})\n"
    )
    for folder in folders:
        folder.chmod(0o755)


def test_a_read_only_install_caches_in_the_users_folder(python, tmp_path, read_only_install):
    env = {**PLAIN, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    outputs = [python(read_only_install + SUMMARIZE, env=env).stdout for _ in range(2)]
    assert outputs == ["compiled\n", "cached\n"]
    assert list((tmp_path / "cache").rglob("*.nbi"))


def test_with_no_folder_to_cache_in_it_still_compiles(python, read_only_install, tmp_path):
    env = {**PLAIN, "XDG_CACHE_HOME": str(tmp_path / "featscope/cache")}
    done = python(read_only_install + SUMMARIZE, env=env)
    assert (done.stdout, done.stderr) == ("compiled\n", "")


def test_a_broken_numba_is_one_warning(python, tmp_path):
    (tmp_path / "numba.py").write_text("raise ImportError('Numba needs another NumPy')")
    done = python(SUMMARIZE + "assert summarize(np.ones(3), 'float64').mean == 1")
    assert done.stdout == "NumPy\n"
    assert done.stderr.count("Numba needs another NumPy") == 1
