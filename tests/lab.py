"""A real JupyterLab on loopback, with private folders, and a browser that drives it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false"},
    "docmanager-extension/plugin": {"autosave": False},
}
PANEL = "window.jupyterapp?.shell.currentWidget"


def find_browser():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def _server(folder):
    """Gives the address and the token of a server for the notebooks in `folder`."""
    private = {name: str(folder / f".{name.lower()}") for name in (
        "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR",
        "JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR", "IPYTHONDIR",
    )}  # fmt: skip
    for name, values in SETTINGS.items():
        path = folder / ".jupyterlab_settings_dir" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    token = secrets.token_hex(16)
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    log, runtime = folder / ".server.log", folder / ".jupyter_runtime_dir"
    with log.open("w") as stream:
        env = os.environ | private | {"JUPYTER_TOKEN": token}
        server = subprocess.Popen(command, cwd=folder, env=env, stdout=stream, stderr=stream)
    try:
        deadline = time.monotonic() + 90
        while not list(runtime.glob("jpserver-*-open.html")):  # written after the file with the port
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        [info] = runtime.glob("jpserver-*.json")
        yield f"http://127.0.0.1:{json.loads(info.read_text())['port']}", token
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


class Lab:
    def __init__(self, page, address, token):
        self.page, self.address, self.token = page, address, token
        self.script_errors, self.requests = [], []
        page.set_default_timeout(90_000)
        page.on("pageerror", lambda error: self.script_errors.append(error.stack or ""))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, name):
        self.page.goto(f"{self.address}/lab/tree/{name}?token={self.token}&reset")
        kernel = f"{PANEL}?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"{kernel}?.connectionStatus == 'connected' && {kernel}.status == 'idle'")

    def command(self, name, **arguments):
        script = "async ([name, given]) => { await window.jupyterapp.commands.execute(name, given) }"
        self.page.evaluate(script, [name, arguments])

    def run(self, code):
        """As a cell of the user's would."""
        script = f"async (code) => {{ await {PANEL}.sessionContext.session.kernel.requestExecute({{ code }}).done }}"
        self.page.evaluate(script, code)

    def evaluate(self, expression):
        """The `repr` of a Python expression in the notebook's kernel."""
        script = f"""async (expression) => {{
            const request = {{ code: "", silent: true, user_expressions: {{ value: expression }} }};
            const reply = await {PANEL}.sessionContext.session.kernel.requestExecute(request).done;
            return reply.content.user_expressions.value;
        }}"""
        value = self.page.evaluate(script, expression)
        assert value["status"] == "ok", value
        return value["data"]["text/plain"]


@contextmanager
def running(folder, width=1280, height=1000, scale=1):
    with _server(folder) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_browser())
        try:
            page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=scale)
            yield Lab(page, address, token)
        finally:
            browser.close()
