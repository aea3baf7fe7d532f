import shutil

import pytest
from exported import exports


@pytest.fixture(scope="session", params=exports.FORMATS)
def form(request):
    return request.param


@pytest.fixture(scope="session")
def net(form, tmp_path_factory):
    return exports.export(exports.net, tmp_path_factory.mktemp("模型 v1.2"), form)


@pytest.fixture(scope="session")
def loop(form, tmp_path_factory):
    return exports.export(exports.loop, tmp_path_factory.mktemp("loop"), form)


@pytest.fixture
def copy(net, tmp_path):
    """The net in a folder where a test may damage it."""
    graph, weights = (shutil.copy(file, tmp_path) for file in (net.graph, net.weights))
    return net._replace(graph=tmp_path / graph, weights=tmp_path / weights)
