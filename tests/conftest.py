"""Markers, and the fixtures that every folder of tests shares."""

import faulthandler
import os
import subprocess
import sys
import textwrap
import zlib  # noqa: F401 - Paddle 2.6 breaks zlib unless zlib is loaded first
from importlib import metadata
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("CPU_NUM", "2")
os.environ.setdefault("MPLBACKEND", "Agg")

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

STDERR = pytest.StashKey()


def pytest_configure(config):
    config.stash[STDERR] = os.dup(sys.stderr.fileno())


def pytest_runtest_setup(item):
    """Paddle takes over fatal signals and reports to the captured stderr, which a crash loses."""
    if item.get_closest_marker("paddle"):
        import paddle  # noqa: F401

        faulthandler.disable()
        faulthandler.enable(item.config.stash[STDERR])


def paddle_major():
    try:
        return int(metadata.version("paddlepaddle").split(".")[0])
    except metadata.PackageNotFoundError:
        return None


def pytest_collection_modifyitems(config, items):
    """A test for another Paddle is deselected, so that a skip always means something is missing."""
    major = paddle_major()
    other = [
        item
        for item in items
        if any(
            major is None or (mark.args and major not in mark.args)
            for mark in item.iter_markers("paddle")
        )
    ]
    config.hook.pytest_deselected(items=other)
    dropped = set(other)
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture(scope="session")
def models():
    """The folder of real exported models."""
    if not os.environ.get("FEATSCOPE_MODELS"):
        pytest.skip("FEATSCOPE_MODELS is not set")
    return Path(os.environ["FEATSCOPE_MODELS"])


@pytest.fixture
def python(tmp_path):
    """Run a script in a new process, in tmp_path: for flags, crashes and import order."""

    def run(code, *arguments, check=True, env=None):
        (tmp_path / "script.py").write_text(textwrap.dedent(code).lstrip("\n"), encoding="utf-8")
        done = subprocess.run(
            [sys.executable, "script.py", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    return run
