"""The notebooks: as committed, run by a kernel, and in real JupyterLab."""

import os
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

import lab as jupyterlab
from notebooks.execute import execute

FOLDER = Path(__file__).parent.parent / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
VARIABLES = (
    "[(id(v), hash(v.tobytes())) for v in (elevation, dzdx, dzdy, shade, noisy, clean, envelope, worst)]"
)


def check_outputs(notebook):
    for cell in notebook.cells:
        outputs = cell.get("outputs", [])
        assert not [output for output in outputs if output.get("name") == "stderr"]
        assert not re.search(
            r"(/tmp|/home|/Users|site-packages|ipykernel_\d+)/", re.sub(r"[\w+/]{99,}", "", str(outputs))
        )
        if cell.cell_type == "code" and "%trace" in cell.source:
            [view] = [
                o.data["text/html"] for o in outputs if "jl-static" in o.get("data", {}).get("text/html", "")
            ]
            assert re.search("identical results|results within", view) and view.count("<img") == 3


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebooks_are_committed_with_their_pictures(path):
    check_outputs(nbformat.read(path, as_version=4))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebooks_run(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    check_outputs(execute(path))


@pytest.fixture
def lab(tmp_path):
    if jupyterlab.find_browser() is None and not os.environ.get("CI"):
        pytest.skip("there is no chromium or google-chrome on PATH to drive JupyterLab with")
    shutil.copy(FOLDER / "01-tour.ipynb", tmp_path)
    expect.set_options(timeout=60_000)
    with jupyterlab.running(tmp_path) as running:
        yield running


def open_tab(explorer, name, selector):
    explorer.get_by_role("tab", name=name).click()
    expect(explorer.locator(selector).first).to_be_visible()


def test_the_tour_in_jupyterlab(lab):
    page = lab.page
    lab.open("01-tour.ipynb")
    saved = page.locator(".jl-static").first  # the notebook is not trusted, and has not run yet
    expect(saved).to_contain_text("than NumPy")
    expect(saved.locator("img").first).not_to_have_js_property("naturalWidth", 0)

    lab.command("notebook:run-all-cells")
    expect(page.locator(".jitlens .jl-verdict", has_text="results")).to_have_count(4)
    expect(saved).to_be_hidden()
    explorer, before = page.locator(".jitlens").first, lab.evaluate(VARIABLES)

    # Unticking fusion changes the graph and the plot, and no variable.
    open_tab(explorer, "Speed", ".jl-plot svg")
    expect(explorer.locator(".jl-plot")).not_to_contain_text("no fusion")
    open_tab(explorer, "Graph", ".cluster.kernel")
    explorer.get_by_role("checkbox", name="fusion", exact=True).click()
    expect(explorer.locator(".cluster.kernel")).to_have_count(0)
    expect(explorer.locator(".jl-flags")).to_have_text("%%trace --off fusion")
    open_tab(explorer, "Speed", ".jl-plot svg")
    expect(explorer.locator(".jl-plot")).to_contain_text("no fusion")
    assert lab.evaluate(VARIABLES) == before

    # A line that is picked in the source is marked in the IR and the graph.
    open_tab(explorer, "Source", ".jl-compiled")
    explorer.locator(".jl-row", has_text="shade =").click()
    open_tab(explorer, "IR", ".jl-row.jl-selected:has-text('sqrt')")
    open_tab(explorer, "Graph", ".node.jl-selected:has-text('sqrt')")
    expect(explorer.locator(".node.jl-selected", has_text="dzdx")).to_have_count(0)

    # Zoom, pan and search.
    picture = explorer.locator(".jl-canvas svg").first
    start = picture.bounding_box()
    explorer.get_by_role("button", name="Zoom in").click()
    zoomed = picture.bounding_box()
    explorer.locator(".jl-canvas").first.press("ArrowLeft")
    assert zoomed["width"] > start["width"] and picture.bounding_box()["x"] > zoomed["x"]
    explorer.get_by_role("searchbox").fill("sqrt")
    expect(explorer.locator(".node:not(.jl-dimmed)")).to_have_count(2)

    # The keyboard ticks a box and steps through the passes.
    explorer.get_by_role("checkbox", name="fusion", exact=True).press("Space")
    explorer.locator(".cluster.kernel text").dblclick()
    expect(explorer.locator(".node.kernel")).to_contain_text("+ kernel")
    open_tab(explorer, "Passes", ".jl-added")
    explorer.locator(".jl-steps [aria-pressed=true]").press("ArrowDown")
    expect(explorer.locator(".jl-about b")).not_to_have_text("fusion")

    expect(page.locator(".jl-error:visible, [data-mime-type$='stderr']")).to_have_count(0)
    assert not [error for error in lab.script_errors if "blob:" in error]  # the widget's module is a blob
    assert all(url.removeprefix("blob:").startswith((lab.address, "data:")) for url in lab.requests)
