"""A real JupyterLab on loopback, with the first notebook open in Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from playwright.sync_api import expect, sync_playwright

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "00_start_here.ipynb"
_BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "docmanager-extension/plugin": {"autosave": False},
}
_PANEL = "jupyterapp.shell.currentWidget"
_PATIENCE = 180  # seconds; only a failure waits this long


def find_chromium():
    return next(filter(None, map(shutil.which, _BROWSERS)), None)


def press(root, name):
    root.get_by_role("button", name=name, exact=True).click()


def type_in(field, text):
    field.fill(text)
    field.press("Enter")


class Lab:
    def __init__(self, page, folder):
        self.page, self.notebook = page, folder / NOTEBOOK.name
        self.output = page.locator(".jp-CodeCell .jp-OutputArea").first

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }",
            [name, arguments],
        )

    def run(self, code=None):
        """Run the first code cell with `code` in it, or else as shipped. Gives its output."""
        shipped = "".join(json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"][1]["source"])
        self.page.evaluate(
            f"""code => {{
                {_PANEL}.content.activeCellIndex = 1;
                {_PANEL}.content.activeCell.model.sharedModel.setSource(code);
            }}""",
            code or shipped,
        )
        self.page.mouse.move(0, 0)  # or it would point at a cell of the new output
        self.command("notebook:run-cell")
        self.wait_for_widgets()
        return self.output

    def wait_for_widgets(self):
        """Until a widget's keeper is drawn, the page may hold both it and its saved form."""
        outputs = self.page.evaluate(f"{_PANEL}.context.model.cells.get(1).outputs.toJSON()")
        if any("primlab" in output.get("metadata", {}) for output in outputs):
            expect(self.output.locator(".primlab-keeper").first).to_be_attached()
            expect(self.output.locator(".primlab-saved")).to_have_count(0)

    def python(self, expression):
        """The repr of an expression's value in the notebook's kernel."""
        reply = self.page.evaluate(
            f"""async value => {{
                const request = {{ code: "", silent: true, user_expressions: {{ value }} }};
                const kernel = {_PANEL}.sessionContext.session.kernel;
                return (await kernel.requestExecute(request).done).content.user_expressions.value;
            }}""",
            expression,
        )
        assert reply["status"] == "ok", reply
        return reply["data"]["text/plain"]

    def wait_for_python(self, expression, expected):
        """Widgets talk to the kernel on a channel of their own, so a request can overtake them."""
        deadline = time.monotonic() + _PATIENCE
        while (found := self.python(expression)) != expected:
            assert time.monotonic() < deadline, found

    def enter(self, line):
        type_in(self.output.locator(".primlab-line input"), line)

    def open_tab(self, title):
        self.output.get_by_role("tab", name=title).click()

    def show_all_options(self):
        self.output.get_by_role("button", name="more options").click()
        expect(self.output.locator(".primlab-unfolded")).to_be_visible()

    def saved_outputs(self, awaited):
        """Save until the first code cell's outputs hold this text, and give them."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            self.page.evaluate(f"{_PANEL}.context.save()")
            outputs = json.loads(self.notebook.read_text(encoding="utf-8"))["cells"][1]["outputs"]
            if awaited in json.dumps(outputs):
                return outputs
            assert time.monotonic() < deadline, json.dumps(outputs)[:2000]
            time.sleep(0.2)

    def restart_kernel(self):
        self.page.evaluate(f"{_PANEL}.sessionContext.restartKernel()")
        self.wait_for_kernel()

    def reload(self):
        self.page.reload()
        self.wait_for_kernel()

    def wait_for_kernel(self):
        status = f"window.{_PANEL}.sessionContext.session.kernel.status".replace(".", "?.")
        self.page.wait_for_function(f"{status} == 'idle'", timeout=_PATIENCE * 1000)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def set_theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute(
            "data-jp-theme-name", f"JupyterLab {name}"
        )
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)


@contextmanager
def _server(folder):
    """Gives the notebook's address."""
    shutil.copy(NOTEBOOK, folder)
    for plugin, values in _SETTINGS.items():
        path = folder / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    token = secrets.token_hex()
    environment = os.environ | {
        "JUPYTER_TOKEN": token,
        "JUPYTER_DATA_DIR": str(folder / "data"),  # where it records which notebooks it trusts
        "JUPYTER_RUNTIME_DIR": str(folder / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(folder / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(folder / "workspaces"),
    }
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    flags += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    with open(folder / "server.log", "w") as log:
        server = psutil.Popen(
            [sys.executable, "-m", "jupyterlab", *flags],
            cwd=folder,
            env=environment,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
    try:
        deadline = time.monotonic() + _PATIENCE
        # The page that opens the lab is written after the file that has the address.
        while not any(folder.glob("runtime/jpserver-*-open.html")):
            is_starting = server.poll() is None and time.monotonic() < deadline
            assert is_starting, (folder / "server.log").read_text()
            time.sleep(0.05)
        url = json.loads(next(folder.glob("runtime/jpserver-*.json")).read_text())["url"]
        yield f"{url}lab/tree/{NOTEBOOK.name}?token={token}"
    finally:
        family = [server, *server.children(recursive=True)] if server.poll() is None else []
        for process in family:
            process.kill()
        server.wait()


@contextmanager
def open_lab(height=1200):
    expect.set_options(timeout=_PATIENCE * 1000 / 3)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        _server(Path(folder)) as address,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=find_chromium())
        page = browser.new_page(
            viewport={"width": 1280, "height": height},
            permissions=["clipboard-read", "clipboard-write"],
        )
        page.goto(address)
        lab = Lab(page, Path(folder))
        lab.wait_for_kernel()
        yield lab
        browser.close()
