"""What only a kernel has: a run in progress, traits, other widgets and saved notebooks."""

import numpy as np
import pytest
from arrays import ArrayRun
from explorer.driving import View, expect
from explorer.gallery import STEPS, arrays_at

from featscope import _engines

pytestmark = pytest.mark.browser

#: Each step waits for a file, so that the test and not the clock decides when the cell goes on.
TRAINING = """
%%featscope --as rec
import os, time
import paddle
from explorer.gallery import arrays_at

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.05)

paddle.enable_static()
program = paddle.static.Program()
with paddle.static.program_guard(program):
    x = paddle.static.data("x", [2, 6, 5, 7])
    y = paddle.nn.functional.relu(-2 * x)
for step in range(4):
    wait_for(f"go{step}")
    paddle.static.Executor().run(program, {"x": arrays_at(step)["conv"]}, [y])
wait_for("end")
"""


@pytest.fixture(autouse=True)
def blank(notebook):
    notebook.command("notebook:clear-all-cell-outputs")


@pytest.mark.paddle(3)
def test_during_a_run(notebook, folder):
    def conv(step):
        return arrays_at(step)["conv"][0]

    def run_step(step):
        (folder / f"go{step}").touch()
        expect(view.root).to_contain_text(f"Recording · {step + 1} step")

    try:
        cell = notebook.start(TRAINING)
        view = View(cell)
        expect(view.root).to_contain_text("Waiting for the first step")
        run_step(0)
        view.settle().assert_shows(-conv(0))
        run_step(1)
        expect(view.root.locator(".fs-caption")).to_contain_text("step 1")
        view.assert_shows(-conv(1))

        view.select("relu_0").assert_shows(np.maximum(-conv(1), 0))
        view.select("x").go_to(0)
        run_step(2)
        view.settle().assert_shows(conv(0))
        assert np.float32(view.read(view.cell((5, 7), 1, 2, 3))[1]) == conv(0)[1, 2, 3]
        view.press("Follow")
        run_step(3)
        expect(view.root.locator(".fs-caption")).to_contain_text("step 3")
        view.assert_shows(conv(3))
        # Answering must not make Jupyter think that the cell has ended.
        expect(cell.locator(".jp-InputPrompt")).to_have_text("[*]:")
        expect(notebook.page.locator("#jp-main-statusbar")).to_contain_text("Busy")
    finally:
        for name in ("go0", "go1", "go2", "go3", "end"):
            (folder / name).touch()
    notebook.finish()
    expect(view.root.locator(".fs-run-state")).to_have_text("4 steps")


def test_without_the_control_channel_it_says_that_it_waits(notebook, in_lab, folder):
    view = in_lab()
    notebook.run("w._control = None", 1)
    notebook.start("import os, time\nwhile not os.path.exists('free'): time.sleep(0.05)", 1)
    try:
        view.root.get_by_title("heads (softmax)").click()
        view.root.get_by_title("tokens (scale)").click()
        expect(view.root).to_contain_text("Waiting for the kernel")
    finally:
        (folder / "free").touch()
    view.settle().assert_shows(arrays_at(STEPS - 1)["tokens"][0])


def test_following_the_files_of_other_processes(notebook, folder, monkeypatch):
    runs = []
    for rank in range(2):
        monkeypatch.setattr(_engines, "rank", lambda rank=rank: (rank, 2))
        runs.append(ArrayRun(path=folder / "ranks.featscope"))

    def advance(step):
        for rank, run in enumerate(runs):
            run.step({"conv": arrays_at(10 * rank + step)["conv"]})

    advance(0)
    view = View(notebook.run("featscope.load('ranks.featscope')"))
    advance(1)
    expect(view.root.locator(".fs-caption")).to_contain_text("step 1")
    view.assert_shows(arrays_at(1)["conv"][0])
    view.choose("Rank", "1")
    advance(2)
    expect(view.root.locator(".fs-caption")).to_contain_text("step 2")
    view.settle().assert_shows(arrays_at(12)["conv"][0])
    for run in runs:
        run.stop()
    expect(view.root.locator(".fs-run-state")).to_have_text("3 steps")


def test_two_explorers_among_other_widgets(notebook, saved):
    code = f"""
import ipywidgets
rec = featscope.load({saved("gallery").name!r})
left, right, number = rec.explorer(), rec.explorer(), ipywidgets.IntText(description="Mine")
ipywidgets.link((right, "step"), (number, "value"))
ipywidgets.VBox([number, ipywidgets.HBox([left, right])])
"""
    cell = notebook.run(code)
    left, right = View(cell, 0), View(cell, 1)
    left.select("heads").go_to(1)
    cell.get_by_label("Mine").fill("2")
    cell.get_by_label("Mine").press("Tab")
    expect(right.step).to_have_value("2")
    left.assert_shows(arrays_at(1)["heads"][0])
    right.settle().assert_shows(arrays_at(2)["conv"][0])
    # A page's timers fire in order, so the one that saves the traits has fired after this.
    notebook.page.evaluate("new Promise((done) => setTimeout(done, 200))")
    traits = notebook.evaluate("[left.tensor, left.step, right.tensor, right.step]")
    assert traits == ["heads", 1, "conv", 2]

    notebook.run("right.tensor, right.step = 'tokens', 4", 1)
    expect(right.title).to_have_text("tokens")
    expect(cell.get_by_label("Mine")).to_have_value("4")
    right.settle().assert_shows(arrays_at(4)["tokens"][0])
    expect(left.title).to_have_text("heads")


def test_it_follows_jupyterlabs_theme(notebook, in_lab):
    view = in_lab()
    expect(view.root).to_have_attribute("data-theme", "light")
    notebook.set_theme("Dark")
    expect(view.root).to_have_attribute("data-theme", "dark")
    view.assert_shows(arrays_at(STEPS - 1)["conv"][0])
    notebook.set_theme("Light")
    expect(view.root).to_have_attribute("data-theme", "light")


def test_a_reopened_notebook_shows_the_picture(notebook, saved):
    cell = notebook.run(f"featscope.load({saved('gallery').name!r})")
    View(cell)
    picture = cell.locator(".jp-OutputArea-output > img")
    expect(picture).to_be_attached()
    expect(picture).to_be_hidden()
    notebook.reopen()
    expect(picture).to_be_visible()
    assert picture.evaluate("(image) => image.naturalWidth") == 960
    expect(cell.locator(".featscope")).to_have_count(0)
    notebook.run("import featscope")


def test_a_restarted_kernel_leaves_a_message_and_the_picture(notebook, saved):
    cell = notebook.run(f"import featscope; featscope.load({saved('gallery').name!r})")
    view = View(cell)
    notebook.restart()
    expect(view.root.locator(".fs-banner")).to_contain_text("The kernel is gone")
    expect(cell.locator(".jp-OutputArea-output > img")).to_be_visible()
    notebook.run("import featscope")
