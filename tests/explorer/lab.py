"""Headless Chromium, and a private JupyterLab on loopback for it to drive."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

#: No name resolves, so a page that needed the network would fail.
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_PANEL = "jupyterapp.shell.currentWidget"
PATIENCE_MS = 90_000


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_OFFLINE
        )
        yield browser
        browser.close()


def new_page(browser, errors, **options):
    """A page that appends its uncaught exceptions to `errors`."""
    page = browser.new_page(**{"viewport": {"width": 1280, "height": 1100}, **options})
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: errors.append(error.stack or str(error)))
    return page


@contextmanager
def jupyterlab(folder):
    """Serve `folder`, with none of the user's settings. Yields the address, with its token."""
    home = Path(folder, ".jupyter")
    for plugin, values in _SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    token = secrets.token_hex(16)
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path]),
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        "IPYTHONDIR": str(home / "ipython"),
    }
    environment.pop("MPLBACKEND", None)
    options = [
        *("--no-browser", "--allow-root", "--expose-app-in-browser", "--ip=127.0.0.1", "--port=0"),
        "--LabApp.extension_manager=readonly",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (home / "log").open("w") as log:
        command = [sys.executable, "-m", "jupyterlab", *options]
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while "is running at" not in (home / "log").read_text():
            assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            time.sleep(0.2)
        record = json.loads((home / "runtime" / f"jpserver-{server.pid}.json").read_text())
        yield f"http://127.0.0.1:{record['port']}/lab?token={token}"
    finally:
        server.terminate()
        server.wait()


class Notebook:
    """An open notebook of a fixed number of cells, which are written and run one at a time."""

    def __init__(self, page, address, folder, name="explore.ipynb", cells=3):
        self.page, self.name = page, name
        blank = {"cell_type": "code", "source": "", "metadata": {}, "outputs": []}
        document = {
            "cells": [{**blank, "id": f"c{n}", "execution_count": None} for n in range(cells)],
            "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
            "nbformat": 4,
            "nbformat_minor": 5,
        }
        Path(folder, name).write_text(json.dumps(document))
        page.goto(address)
        page.wait_for_function("window.jupyterapp")
        page.evaluate("async () => void await jupyterapp.restored")
        page.evaluate("() => jupyterapp.shell.collapseLeft()")
        self._open()

    def _open(self):
        self.command("docmanager:open", path=self.name)
        kernel = f"{_PANEL}?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"{kernel}?.connectionStatus === 'connected'")
        self.page.evaluate(f"async () => void await {kernel}.info")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, given]) => void await jupyterapp.commands.execute(name, given)",
            [name, arguments],
        )

    def start(self, code, cell=0):
        """Returns the cell's element, while the cell is still running."""
        self.page.evaluate(
            f"""([code, cell]) => {{
                const {{ content }} = {_PANEL};
                content.widgets[cell].model.sharedModel.setSource(code);
                content.activeCellIndex = cell;
                window.running = jupyterapp.commands.execute("notebook:run-cell");
            }}""",
            [code.strip("\n"), cell],
        )
        return self.cell(cell)

    def finish(self, cell=0, may_raise=False):
        self.page.evaluate("async () => void await window.running")
        errors = [output for output in self.outputs(cell) if output["output_type"] == "error"]
        assert may_raise or not errors, "\n".join(errors[0]["traceback"])

    def run(self, code, cell=0, may_raise=False):
        self.start(code, cell)
        self.finish(cell, may_raise)
        return self.cell(cell)

    def evaluate(self, expression):
        """The value of a Python expression, by way of JSON. No cell shows it."""
        reply = self.page.evaluate(
            f"""async (code) => {{
                const request = {{ code: "", silent: true, user_expressions: {{ value: code }} }};
                const {{ kernel }} = {_PANEL}.sessionContext.session;
                return (await kernel.requestExecute(request).done).content.user_expressions.value;
            }}""",
            f"__import__('json').dumps({expression}).encode().hex()",
        )
        assert reply["status"] == "ok", reply
        return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))

    def cell(self, index):
        return self.page.locator(".jp-Notebook:visible .jp-CodeCell").nth(index)

    def outputs(self, cell):
        return self.page.evaluate(f"(n) => {_PANEL}.model.cells.get(n).toJSON().outputs", cell)

    def set_theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_function(f"document.body.dataset.jpThemeName === 'JupyterLab {name}'")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def restart(self):
        self.page.evaluate(f"async () => void await {_PANEL}.sessionContext.restartKernel()")

    def reopen(self):
        """Save it, end its kernel, close it, and open it on a new kernel."""
        self.page.evaluate(
            f"""async () => {{
                const panel = {_PANEL};
                await panel.context.save();
                await panel.sessionContext.shutdown();
                panel.dispose();
            }}"""
        )
        self._open()
