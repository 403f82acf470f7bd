"""A real JupyterLab under headless Chromium, on the loopback interface only.

To run a copy of a notebook and take a screenshot of each explorer:

    python tests/course/lab_browser.py notebooks/03_gpm_and_dualgpm.ipynb FOLDER [--dark] [--shortened] [--pages]
"""

import argparse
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

from playwright.sync_api import expect, sync_playwright

PATIENCE = 300  # seconds
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
NOTEBOOK = "jupyterapp.shell.currentWidget.content"
CELLS = f"{NOTEBOOK}.widgets.filter(cell => cell.model.type == 'code')"
CONTROLS = ".widget-slider, .widget-dropdown, .widget-toggle-buttons"
BUTTONS = "button.widget-button:visible"  # not those of a control
LAPTOP = (1366, 657)  # what a browser's own bars leave of a 1366 × 768 screen
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
# The kernel reports "idle" for each message once its callbacks have returned.
_TRACK_MESSAGES = """() => {
    window.unanswered = new Set();
    jupyterapp.shell.currentWidget.sessionContext.session.kernel.anyMessage.connect((_, {msg, direction}) => {
        if (direction == 'send' && msg.header.msg_type == 'comm_msg') unanswered.add(msg.header.msg_id);
        if (msg.content.execution_state == 'idle') unanswered.delete(msg.parent_header.msg_id);
    });
}"""
_SETTLE = "() => new Promise(done => setTimeout(() => requestAnimationFrame(done), 80))"


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


class Lab:
    """One open notebook. `page` is Playwright's."""

    def __init__(self, page):
        self.page = page
        self.explorers = page.locator(".cltoolkit-explorer")

    def wait_until_ready(self):
        self.page.wait_for_function(f"{KERNEL}?.connectionStatus == 'connected'", polling=250)
        self.page.evaluate(f"async () => {{ await {KERNEL}.info; await jupyterapp.restored }}")
        self.page.evaluate(_TRACK_MESSAGES)

    def save(self):
        self.page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")

    def restart_kernel(self):
        self.page.evaluate("async () => { await jupyterapp.shell.currentWidget.sessionContext.restartKernel() }")

    def reload(self):
        self.page.reload()
        self.wait_until_ready()

    def close_and_reopen(self, trusted=True):
        """Save, shut the kernel down, close the notebook, and open it again. A change to the file breaks its trust."""
        self.page.evaluate(
            """async trusted => {
                const panel = jupyterapp.shell.currentWidget, path = panel.context.path;
                const files = jupyterapp.serviceManager.contents, plain = {type: 'file', format: 'text'};
                await panel.context.save();
                await panel.sessionContext.shutdown();
                panel.dispose();
                if (!trusted) {
                    const notebook = JSON.parse((await files.get(path, {...plain, content: true})).content);
                    notebook.metadata.title = 'Changed elsewhere';
                    await files.save(path, {...plain, content: JSON.stringify(notebook)});
                }
                await jupyterapp.commands.execute('docmanager:open', {path});
            }""",
            trusted,
        )
        self.wait_until_ready()

    def visible_height(self):
        return self.page.locator(".jp-Notebook .jp-WindowedPanel-outer").evaluate("view => view.clientHeight")

    def command(self, name):
        self.page.evaluate("name => { jupyterapp.commands.execute(name) }", name)

    def run_all(self):
        self.command("notebook:clear-all-cell-outputs")
        self.page.wait_for_function(f"{CELLS}.every(cell => cell.model.executionCount === null)")
        self.command("notebook:run-all-cells")
        failed = "cell.model.outputs.toJSON().some(output => output.output_type == 'error')"
        done = f"{CELLS}.at(-1).model.executionCount !== null || {CELLS}.some(cell => {failed})"
        self.page.wait_for_function(done, polling=500)
        assert not self.errors(), self.errors()
        expect(self.explorers.last.locator("img")).to_be_visible(timeout=1000 * PATIENCE)

    def run_down_to(self, place):
        """The cells as far as this one, which is to show an explorer."""
        self.page.evaluate(f"{NOTEBOOK}.activeCellIndex = {place + 1}")
        self.command("notebook:run-all-above")
        cell = self.page.locator(".jp-Notebook .jp-Cell").nth(place)
        expect(cell.locator(".cltoolkit-explorer img")).to_be_visible(timeout=1000 * PATIENCE)

    def errors(self):
        """The text of each traceback, warning and explorer's error on the page."""
        return self.page.locator(
            '.cltoolkit-error, [data-mime-type="application/vnd.jupyter.stderr"], .jupyter-widgets-error-widget'
        ).all_inner_texts()

    def picture(self, explorer):
        """The pixels that the browser shows in an explorer, as text."""
        return explorer.locator("img").evaluate(
            """async image => {
                await image.decode();
                const canvas = document.createElement('canvas');
                [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
                canvas.getContext('2d').drawImage(image, 0, 0);
                return canvas.toDataURL();
            }"""
        )

    @contextmanager
    def answered(self):
        """Wait, after the block, until the kernel has dealt with all that the widgets sent, and the page shows it."""
        yield
        self.page.evaluate(_SETTLE)
        self.page.wait_for_function("window.unanswered.size == 0", polling=50)
        self.page.evaluate(_SETTLE)

    def control(self, explorer, label):
        return explorer.locator(CONTROLS, has=self.page.get_by_text(label, exact=True))

    def drag(self, explorer, label, fraction, steps=2):
        """Drag the slider with this label to a fraction of its length, with the mouse."""
        slider = self.control(explorer, label)
        slider.locator(".noUi-handle, .ui-slider-handle").hover()  # in ipywidgets 8, and in 7
        track = slider.locator(".noUi-base, .ui-slider").bounding_box()
        with self.answered():
            self.page.mouse.down()
            self.page.mouse.move(track["x"] + fraction * track["width"], track["y"], steps=steps)
            self.page.mouse.up()

    def move_to_end(self, explorer, label, end):
        """Put a control at its first value (0) or its last (1)."""
        menu, buttons = (self.control(explorer, label).locator(part) for part in ("select", "button"))
        if not menu.count() and not buttons.count():
            return self.drag(explorer, label, 1.05 if end else -0.05)
        with self.answered():
            if menu.count():
                menu.select_option(index=end * (menu.locator("option").count() - 1))
            else:
                buttons.nth(-end).click()

    def button(self, explorer, label):
        return explorer.locator(BUTTONS).and_(self.page.get_by_role("button", name=label, exact=True))

    def press(self, explorer, label):
        with self.answered():
            self.button(explorer, label).click()

    def start_cell(self, source):
        """Add a cell at the end, and run it. Returns once it has printed something."""
        self.page.evaluate(
            """source => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.model.sharedModel.addCell({cell_type: 'code', source});
            }""",
            source,
        )
        self.page.evaluate(f"{NOTEBOOK}.activeCellIndex = {NOTEBOOK}.widgets.length - 1")
        self.command("notebook:run-cell")
        self.page.wait_for_function(f"{CELLS}.at(-1).model.outputs.length > 0", polling=100)

    def is_running(self):
        return self.page.evaluate(f"{CELLS}.at(-1).model.executionCount === null")

    def wait_for_cell(self):
        self.page.wait_for_function(f"{CELLS}.at(-1).model.executionCount !== null", polling=250)

    def darken(self):
        self.page.evaluate("() => { jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'}) }")
        self.page.wait_for_selector('body[data-jp-theme-light="false"]', state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def screenshot(self, explorer, path):
        explorer.evaluate("element => element.scrollIntoView({block: 'center'})")
        self.page.mouse.move(0, 0)
        explorer.screenshot(path=path)

    def screenshot_pages(self, prefix):
        """The whole notebook, a screen at a time, with everything unfolded."""
        self.page.evaluate("document.querySelectorAll('.jp-Notebook details').forEach(fold => fold.open = true)")
        view = self.page.locator(".jp-Notebook .jp-WindowedPanel-outer")
        height, step = view.evaluate("view => [view.scrollHeight, view.clientHeight - 40]")
        for number, top in enumerate(range(0, height - step, step)):
            view.evaluate("(view, top) => view.scrollTop = top", top)
            self.page.wait_for_timeout(300)
            view.screenshot(path=f"{prefix}{number:02}.png")


@contextmanager
def open_notebook(path, dark=False, shortened=False, size=LAPTOP, sharpness=1):
    """Open a copy of a notebook, in a server and a browser that end with the block."""
    path = Path(path)
    with (
        tempfile.TemporaryDirectory() as name,
        _server(Path(name), path, dark, shortened) as url,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": size[0], "height": size[1]}, device_scale_factor=sharpness)
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(url)
        lab = Lab(page)
        lab.wait_until_ready()
        yield lab
        browser.close()


@contextmanager
def _server(folder, notebook, dark, shortened):
    (folder / "files").mkdir()
    shutil.copy(notebook, folder / "files")
    settings = {
        "apputils-extension/themes": {"theme": f"JupyterLab {'Dark' if dark else 'Light'}"},
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "notebook-extension/tracker": {"windowingMode": "none"},  # or cells out of sight are not in the page
    }
    for name, values in settings.items():
        file = folder / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    homes = {
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "IPYTHONDIR": "ipython",
    }
    token = secrets.token_hex(16)
    variables = {name: str(folder / home) for name, home in homes.items()}
    variables |= {"JUPYTER_TOKEN": token, "CLTOOLKIT_SHORTENED": str(int(shortened))}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--port=0", "--allow-root"]
    command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]
    command += ["--LanguageServerManager.autodetect=False"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder / "files", env=os.environ | variables, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE
        while not (found := [file for file in folder.glob("runtime/jpserver-*.json") if file.stat().st_size]):
            assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{json.loads(found[0].read_text())['port']}/lab/tree/{notebook.name}?token={token}"
    finally:
        server.terminate()  # it stops its kernels first
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


def main():
    parser = argparse.ArgumentParser(
        description="Run a notebook in JupyterLab, and take a screenshot of each explorer."
    )
    parser.add_argument("notebook", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dark", action="store_true", help="use the dark theme")
    parser.add_argument("--shortened", action="store_true", help="shorten the runs, as the tests do")
    parser.add_argument("--pages", action="store_true", help="also take the whole notebook, a screen at a time")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    prefix = arguments.folder / (arguments.notebook.stem[:2] + "_dark" * arguments.dark)
    with open_notebook(arguments.notebook, arguments.dark, arguments.shortened) as lab:
        lab.run_all()
        for number, explorer in enumerate(lab.explorers.all(), 1):
            lab.screenshot(explorer, f"{prefix}_explorer{number}.png")
            print(f"{prefix}_explorer{number}.png")
        if arguments.pages:
            lab.screenshot_pages(f"{prefix}_page")


if __name__ == "__main__":
    main()
