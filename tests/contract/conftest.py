"""Run each test of the contract once for every adapter."""

import warnings
from importlib import import_module
from pathlib import Path

import pytest

from featscope._model import FeatscopeWarning

ADAPTERS = [
    pytest.param(adapter, id=adapter.name, marks=pytest.mark.paddle(*adapter.versions))
    for path in sorted((Path(__file__).parent / "adapters").glob("*.py"))
    for adapter in import_module(f"contract.adapters.{path.stem}").ADAPTERS
]


@pytest.fixture(params=ADAPTERS)
def adapter(request):
    # A fault of featscope's own is only a warning, which must not pass for success here.
    with warnings.catch_warnings():
        warnings.simplefilter("error", FeatscopeWarning)
        yield request.param


@pytest.fixture
def net(adapter):
    """The network without dropout, which the reference can follow."""
    with adapter.build(0.0) as network:
        yield network
