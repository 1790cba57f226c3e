"""The explorer in real JupyterLab, on the tour. The tests share one page, and each has an explorer of its own."""

import json
import os
import re
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

import lab as jupyterlab

TOUR = Path(__file__).parent.parent / "notebooks" / "01-tour.ipynb"
VARIABLES = (
    "[(id(v), hash(v.tobytes())) for v in (elevation, dzdx, dzdy, shade, noisy, clean, envelope, worst)]"
)
MORE = [
    "%%trace\nbins = np.zeros(8)\nfor i in range(10**8):\n    bins[i % 8] += 1.0",
    """%%trace\ngröße = {"</script><script>window.ran = 1</script>": shade * 2 + 1}  # <img src=x onerror="ran=1">""",
]
LANDSCAPE, PHOTOGRAPH, WAVES, SHARES, SLOW, MARKUP = range(6)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if jupyterlab.find_browser() is None and not os.environ.get("CI"):
        pytest.skip("there is no chromium or google-chrome on PATH to drive JupyterLab with")
    folder, notebook = tmp_path_factory.mktemp("lab"), nbformat.read(TOUR, as_version=4)
    notebook.cells += map(nbformat.v4.new_code_cell, MORE)
    nbformat.write(notebook, folder / TOUR.name)
    expect.set_options(timeout=60_000)
    with jupyterlab.running(folder) as lab:
        lab.open(TOUR.name)
        saved = lab.page.locator(".jl-static").first  # the notebook is not trusted, and has not run yet
        expect(saved).to_contain_text("than NumPy")
        for picture in saved.locator("img").all():
            expect(picture).not_to_have_js_property("naturalWidth", 0)
        lab.command("notebook:run-all-cells")
        expect(lab.page.locator(".jitlens .jl-verdict", has_text="results")).to_have_count(MARKUP + 1)
        expect(saved).to_be_hidden()
        lab.variables = lab.evaluate(VARIABLES)
        yield lab


@pytest.fixture
def explorers(lab):
    """Whatever a test does, it shows no error, changes no variable and fetches nothing."""
    yield lab.page.locator(".jitlens").all()
    expect(lab.page.locator(".jitlens[aria-busy=true]")).to_have_count(0)
    expect(lab.page.locator(".jl-error:visible, [data-mime-type$='stderr']")).to_have_count(0)
    assert lab.evaluate(VARIABLES) == lab.variables
    assert not [error for error in lab.script_errors if "blob:" in error]  # the widget's module is a blob
    assert all(url.removeprefix("blob:").startswith((lab.address, "data:")) for url in lab.requests)


def open_tab(explorer, name, selector):
    explorer.get_by_role("tab", name=name, exact=True).click()
    expect(explorer.locator(selector).first).to_be_visible()


def press(explorer, name, selector):
    explorer.get_by_role("button", name=name, exact=True).click()
    expect(explorer.locator(selector).first).to_be_visible()


def download(explorer, name, folder):
    explorer.get_by_text("Export", exact=True).click()
    with explorer.page.expect_download() as pending:
        explorer.get_by_role("button", name=name).click()
    pending.value.save_as(path := folder / pending.value.suggested_filename)
    return path


def test_a_toggle_the_linked_selection_and_a_pin(explorers):
    explorer = explorers[LANDSCAPE]
    fusion = explorer.get_by_role("checkbox", name="fusion", exact=True)
    open_tab(explorer, "Graph", ".cluster.kernel")
    fusion.click()
    expect(explorer.locator(".cluster.kernel")).to_have_count(0)
    expect(explorer.locator(".jl-flags code")).to_have_text("%%trace --off fusion")
    open_tab(explorer, "Speed", ".jl-plot:has-text('no fusion'):has-text('op by op')")

    # A bar of the timeline lights up its line, and a line lights up all that comes from it.
    explorer.locator(".jl-task", has_text="sqrt").locator(".jl-track").click()
    open_tab(explorer, "Source", ".jl-selected:has-text('shade =') .jl-numpy-time")
    fusion.press("Space")
    expect(explorer.locator(".jl-flags code")).to_have_text("%%trace")
    open_tab(explorer, "Graph", ".node.jl-selected:has-text('sqrt')")
    expect(explorer.locator(".node.jl-selected", has_text="dzdx")).to_have_count(0)
    open_tab(explorer, "IR", ".jl-row.jl-selected:has-text('sqrt')")
    press(explorer, "Assembly", ".jl-legend:has-text('machine code')")
    expect(explorer.locator(".jl-row.jl-selected", has_text="sqrt").first).to_be_visible()
    explorer.locator(
        ".jl-row:not(.jl-selected)", has=explorer.page.locator(".jl-gutter:text-is('2')")
    ).first.click()
    open_tab(explorer, "Placement", "tr.jl-selected:has-text('dzdy =')")

    explorer.get_by_label("Pin line 3").select_option("virtual:0")
    expect(explorer.locator("td.device-1")).to_contain_text(["sqrt"])
    expect(explorer.locator(".jl-arrow")).to_contain_text(["dzdx 1.1 MB", "shade 1.1 MB"])
    expect(explorer.locator(".jl-flags code")).to_have_text("%%trace --pin 3=virtual:0")
    open_tab(explorer, "Speed", ".jl-task.transfer")
    explorer.get_by_role("checkbox", name="fast_math").click()
    expect(explorer.locator(".jl-divergence")).to_contain_text("first diverge on line 1")


def test_the_graph_and_the_passes_by_keyboard(explorers):
    explorer = explorers[PHOTOGRAPH]
    open_tab(explorer, "Passes", ".cluster.added")
    press(explorer, "Text diff", ".jl-added")
    explorer.locator(".jl-steps [aria-pressed=true]").press("ArrowRight")
    expect(explorer.locator(".jl-about b")).not_to_have_text("fusion")
    expect(explorer.locator(".jl-steps [aria-pressed=true]")).to_be_focused()

    explorer.get_by_role("tab", name="Passes").press("ArrowLeft")
    expect(explorer.locator(".jl-compiled").first).to_be_visible()
    explorer.locator(".jl-listing").press("ArrowDown")
    expect(explorer.locator(".jl-selection")).to_have_text("line 1 ×")

    open_tab(explorer, "Graph", ".cluster.kernel")
    canvas = explorer.locator(".jl-canvas").first
    start = canvas.locator("svg").bounding_box()
    canvas.press("+")
    zoomed = canvas.locator("svg").bounding_box()
    canvas.press("ArrowLeft")
    assert zoomed["width"] > start["width"] and canvas.locator("svg").bounding_box()["x"] > zoomed["x"]
    explorer.get_by_role("searchbox").fill("copy")
    expect(explorer.locator(".node:not(.jl-dimmed)")).to_have_count(2)
    canvas.press("n")
    canvas.press("Enter")
    expect(canvas.locator(".node.control")).to_contain_text("▸ for _")
    canvas.press("0")
    canvas.locator(".node.control").dblclick()
    expect(canvas.locator(".node.control")).to_have_count(0)


def test_long_measuring_can_be_cancelled_and_gives_way_to_a_cell(lab, explorers):
    explorer = explorers[SLOW]
    expect(explorer.locator(".jl-verdict")).to_contain_text("At least")
    for stop in (explorer.get_by_role("button", name="Cancel").click, lambda: lab.run("1")):
        press(explorer, "Measure for longer", ".jl-status:has-text('Timing NumPy')")
        expect(explorer.get_by_role("progressbar")).to_be_visible()
        stop()
        expect(explorer.get_by_role("progressbar")).to_be_hidden()
        expect(explorer.locator(".jl-verdict")).to_contain_text("At least")


def test_exports_work_with_no_kernel_and_markup_stays_text(lab, explorers, tmp_path):
    explorer = explorers[MARKUP]
    events = json.loads(download(explorer, "Timeline", tmp_path).read_text())["traceEvents"]
    assert any(event.get("cat") == "kernel" for event in events)
    page, requests = lab.page.context.browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := download(explorer, "HTML", tmp_path).as_uri())
    for shown in (explorer, page.locator(".jitlens")):
        open_tab(shown, "Source", ".jl-compiled")
        expect(shown.locator(".jl-compiled")).to_have_text(re.compile(re.escape(MORE[1].splitlines()[1])))
        shown.locator(".jl-compiled").click()
        open_tab(shown, "Graph", ".node.jl-selected")
        open_tab(shown, "IR", ".jl-row.jl-selected")
        press(shown, "LLVM", ".jl-row:has-text('define')")
        open_tab(shown, "Speed", ".jl-task.jl-selected")
        assert shown.page.evaluate("window.ran") is None
    assert requests == [address]
    page.close()
