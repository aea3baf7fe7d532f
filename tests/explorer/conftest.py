"""One recording, one browser and one JupyterLab for all the tests."""

import pytest
from explorer.driving import View
from explorer.gallery import record_failure, record_gallery, record_spike
from explorer.lab import Notebook, chromium, jupyterlab, new_page

import featscope


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("explorer")


@pytest.fixture(scope="session")
def saved(folder):
    """Gives the path of a recording in the gallery, with its report beside it."""
    makers = {"gallery": record_gallery, "failure": record_failure, "spike": record_spike}

    def path_of(name):
        path = folder / f"{name}.featscope"
        if not path.exists():
            makers[name]().save(path)
            featscope.load(path).report(path.with_suffix(".html"))
        return path

    return path_of


@pytest.fixture(scope="session")
def chrome():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def page_errors():
    return []


@pytest.fixture(autouse=True)
def no_page_errors(page_errors):
    yield
    errors, page_errors[:] = list(page_errors), []
    assert not errors


@pytest.fixture(scope="session")
def notebook(chrome, folder, page_errors):
    with jupyterlab(folder) as address:
        opened = Notebook(new_page(chrome, page_errors), address, folder)
        opened.run("import featscope")
        yield opened


@pytest.fixture(scope="session")
def offline_page(chrome, page_errors):
    return new_page(chrome, page_errors, offline=True, viewport={"width": 1100, "height": 800})


@pytest.fixture
def in_report(offline_page, saved):
    def show(name="gallery"):
        offline_page.goto(saved(name).with_suffix(".html").as_uri())
        return View(offline_page)

    return show


@pytest.fixture
def in_lab(notebook, saved):
    def show(name="gallery"):
        notebook.command("notebook:clear-all-cell-outputs")
        code = f"import featscope; w = featscope.load({saved(name).name!r}).explorer(); w"
        return View(notebook.run(code))

    return show


@pytest.fixture(params=["in_report", "in_lab"])
def show(request):
    """Opens a recording in the explorer: once as a report, and once on a kernel."""
    return request.getfixturevalue(request.param)
