"""The explorer's state and what it draws, with no browser."""

import base64
import json
import re
import threading
import tracemalloc
import warnings
from collections import OrderedDict
from dataclasses import replace
from html import unescape
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import nbformat
import numpy as np
import pytest
from nbconvert import HTMLExporter

import jitlens as jl
from jitlens.passes import pipeline
from jitlens.records import dot
from jitlens.records.agreement import Difference
from jitlens.records.measurement import Measurement, RegionTiming
from jitlens.records.trace import Trace
from jitlens_widgets import layout, static, study, verdict, view, worker
from test_records import CELLS, SETUP, everything, run_cell


@pytest.fixture(autouse=True)
def short_measurements(monkeypatch):
    monkeypatch.setattr(study, "_SECONDS", 0.005)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def show(explorer, tab, **choices):
    explorer.choices, explorer.tab = choices, tab
    assert not explorer.error
    return Page(explorer.panel)


def click(explorer, **message):
    """What the page sends, and the wait for its effect."""
    explorer._handle_custom_msg(message, [])
    worker.wait()


def switches(explorer):
    return {control["name"]: control["help"] for control in explorer.controls if not control["menu"]}


def laplacian(u):
    return u[2:] - 2 * u[1:-1] + u[:-2]


def diffuse(u, steps):
    for _ in range(steps):
        if u.max() > 1:
            u[1:-1] += 0.1 * laplacian(u)
    return u


@pytest.fixture
def explorer():
    return jl.explore(jl.trace(diffuse, np.arange(300.0) ** 2, 3))


def test_there_is_a_checkbox_with_help_for_each_pass(explorer):
    assert switches(explorer).keys() >= {*pipeline.optional_passes(), "fast_math"}
    assert all(switches(explorer).values())
    assert "unrolling" in explorer.unused and not {"fusion", "fast_math"} & set(explorer.unused)
    assert "identical results" in explorer.verdict and "compiled in" in explorer.verdict


def test_setting_an_option_gives_a_new_trace_graph_and_bar(explorer):
    trace, array = explorer.trace, explorer.trace.result.copy()
    assert 'class="cluster kernel' in explorer.panel
    explorer.set_options(fusion=False)
    assert explorer.trace is not trace and "fused" in trace.ir() and "fused" not in explorer.trace.ir()
    assert 'class="cluster kernel' not in explorer.panel and explorer.options["fusion"] is False
    assert list(explorer.study.tried) == ["jitlens", "no fusion"]
    assert "no fusion" in show(explorer, "speed").text
    np.testing.assert_array_equal(trace.result, array)
    with pytest.raises(ValueError, match="Did you mean 'fusion'"):
        explorer.set_options(fussion=True)


def test_every_checkbox_works(explorer):
    explorer.tab = "passes"
    for name in switches(explorer):
        was = explorer.options[name]
        click(explorer, options={name: not was})
        assert not explorer.error and explorer.trace.options[name] is not was
        assert explorer.measurement.agrees
    assert "op by op" in show(explorer, "ir", stage="llvm").text


def test_the_graph_has_groups_shapes_and_links_to_lines(explorer):
    page = show(explorer, "graph")
    for text in ("As written", "Optimized", "for _ in range(steps)", "then", "laplacian()", "f64[298]"):
        assert text in page.text
    line = dot.line_class(__file__, laplacian.__code__.co_firstlineno + 1)
    pages = [show(explorer, tab) for tab in view.TABS]
    pages += (
        show(explorer, "ir", stage=stage) for stage in ("traced", "placed", "loops", "llvm", "asm", "cuda")
    )
    for page in pages:
        assert any(line in classes.split() for key, classes in page.attributes if key == "class")


def test_a_group_can_be_folded(explorer):
    show(explorer, "graph", side="optimized")
    group = re.search(r'class="cluster kernel [^"]+ group-(\d+)"', unescape(explorer.panel))[1]
    assert "▸ kernel" in show(explorer, "graph", side="optimized", groups=[f"optimized:{group}"]).text


def test_every_pass_and_stage_draws(explorer):
    for record in explorer.trace.regions[0].passes:
        page = show(explorer, "passes", diff="text", **{"pass": record.name})
        assert all(note.text.replace("`", "") in page.text for note in record.rewrites + record.declined)
    assert re.search(r"\+[^\n]*fused", show(explorer, "passes", diff="text", **{"pass": "fusion"}).text)
    stages = {"traced": "call", "optimized": "fused", "loops": "kernel", "llvm": "define", "asm": "region"}
    for stage, word in stages.items():
        assert word in show(explorer, "ir", stage=stage).text


def test_each_pass_can_be_weighed(explorer):
    click(explorer, action="weigh")
    without = explorer.study.now.without
    assert {"fusion", "inlining"} <= without.keys() and "fast_math" not in without
    assert "fused" not in without["fusion"].timings[0].region.ir()
    assert "inlining" in show(explorer, "speed").text and "without it" in show(explorer, "passes").text
    assert explorer.trace.options["fusion"] and not explorer.busy


def test_a_slow_run_is_measured_when_the_user_asks(explorer):
    explorer.study.limit = 1e-9
    explorer.refresh()
    assert "not measured" in explorer.verdict and "Measure for longer" in explorer.verdict
    click(explorer, action="longer")
    assert "identical results" in explorer.verdict and "Measure for longer" not in explorer.verdict


def test_the_source_explains_python_lines_recompiles_and_missed_fusions():
    cell = "for n in (50, 60):\n    print(n)\n    u[1:n] = u[: n - 1] * 2 + 1"
    trace, _ = run_cell(cell, {"u": np.ones(99)})
    text = show(jl.explore(trace), "source").text
    printing = next(line for line in trace.python_lines if line.line == 2)
    assert "has a side effect" in text and printing.remedy in text
    assert "Compiled again n changed" in text and "Not fused" in text


def test_an_error_in_a_callback_is_shown_and_then_cleared(explorer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Trace, "with_options", lambda *_, **__: 1 / 0)
        click(explorer, options={"fusion": False})
    assert explorer.error.startswith("ZeroDivisionError") and explorer.options["fusion"] and not explorer.busy
    show(explorer, "source")


def test_the_users_text_stays_text():
    cell = """
    data['<script>"&amp;\\\\N'] = größe = u * 2 + 1  # <script>alert("x")</script> \\ &lt;
    data['<img src=x>'] += größe * größe
    print("<script>'", end="")
    """
    trace, _ = run_cell(cell, {"u": np.ones(9), "data": {"<img src=x>": np.ones(9)}})
    explorer = jl.explore(trace)
    saved = "".join(static.bundle(explorer.view, tab)["text/html"] for tab in view.TABS)
    assert '# <script>alert("x")</script>' in Page(saved).text and "Ran in Python" in Page(saved).text
    pictures = [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)', saved)]
    pages = [show(explorer, tab) for tab in view.TABS] + [*map(Page, pictures)]
    assert not any({"script", "img"} & set(page.tags) for page in pages) and "script" not in Page(saved).tags
    assert '# <script>alert("x")</script> \\ &lt;' in show(explorer, "source").text
    assert "größe" in show(explorer, "graph").text and "<img src=x>" in show(explorer, "graph").text


def test_the_saved_output_needs_no_trust_and_no_network(explorer):
    bundle = static.bundle(explorer.view)
    page = Page(bundle["text/html"])
    assert not {"svg", "style", "script"} & set(page.tags) and "identical results" in page.text
    sources = [value for key, value in page.attributes if key in ("src", "href")]
    assert len(sources) == 3 and all(source.startswith("data:image/") for source in sources)


def test_the_plot_ignores_and_keeps_the_users_style(explorer):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert "NumPy" in show(explorer, "speed").text
        assert matplotlib.rcParams["font.size"] == 30


def test_traces_with_nothing_compiled_or_nothing_measured():
    nothing = jl.explore(run_cell("import os")[0])
    lowered = jl.explore(jl.function(laplacian).lower(np.ones(9)))
    assert "Nothing was compiled" in nothing.verdict and "without being run" in lowered.verdict
    lowered.set_options(fusion=False)
    for explorer in (nothing, lowered):
        assert all(show(explorer, tab).text for tab in view.TABS) and static.bundle(explorer.view)
    with pytest.raises(TypeError, match="needs a Trace"):
        jl.explore(laplacian)


def test_graphviz_accepts_the_graphs_of_many_kinds_of_cell():
    sources = []
    for setup, cell in CELLS.values():
        trace, _ = run_cell(cell, run_cell(SETUP + setup, snapshots=False)[1], snapshots=False)
        sources += trace.ir("dot"), dot.to_dot([region.traced for region in trace.regions])
    for source, svg in zip(sources, layout.to_svg(*sources), strict=True):
        assert svg.count('class="node') == len(re.findall(r"^g\d+n\d+ \[", source, re.MULTILINE)) > 0


def test_a_huge_graph_opens_folded_and_unfolds_section_by_section():
    with jl.options(jit_compile=False):
        trace, _ = run_cell("u = u * 3 + 1\n" * 400, {"u": np.zeros(9, int)}, snapshots=False)
    explorer = jl.explore(trace)
    assert "▸ lines 1–" in show(explorer, "graph", side="traced").text and "multiply" not in explorer.panel
    opened = []
    while "multiply" not in explorer.panel:
        opened.append(
            "traced:" + re.search(r'class="node control [^"]+ group-(\w+)"', unescape(explorer.panel))[1]
        )
        show(explorer, "graph", side="traced", groups=list(opened))
    assert len(opened) <= 2 and explorer.panel.count('class="node') < layout.MAX_NODES


def test_a_layout_that_runs_away_is_stopped(explorer, monkeypatch):
    monkeypatch.setattr(layout, "_PROGRAM", "import time; time.sleep(60)")
    monkeypatch.setattr(layout, "TIME_LIMIT", 0.05)
    monkeypatch.setattr(layout, "_known", OrderedDict())
    assert "was stopped after 0.05 s" in show(explorer, "graph", side="traced").text


def hills(u, scale):
    slope = u[1:] - u[:-1]
    height = slope * slope + 1
    return height / scale


@pytest.fixture
def three_lines():
    return jl.explore(jl.trace(hills, np.random.default_rng(0).random(5000), 3.0))


LAST_LINE = hills.__code__.co_firstlineno + 3


def test_pinning_a_line_moves_its_ops_and_shows_the_transfers(three_lines):
    explorer, first = three_lines, three_lines.trace
    assert "Nothing is copied" in show(explorer, "placement").text
    click(explorer, pin=[__file__, LAST_LINE, "virtual:0"])
    text = Page(explorer.panel).text
    assert {p.device for p in explorer.trace.placements if p.line == LAST_LINE} == {"virtual:0"}
    assert all(
        placement.reason[1:] in text for placement in explorer.trace.placements if placement.op != "fused"
    )
    assert "height 40 kB" in text and "2 transfers, 80 kB" in text and explorer.measurement.max_ulp == 0
    assert explorer.flags == f"%%trace --pin {LAST_LINE}=virtual:0"
    assert "virtual:0" in show(explorer, "graph", colour="device").text
    assert "copy height to virtual:0" in show(explorer, "speed").text
    assert "cpu:0 → virtual:0" in static.bundle(explorer.view)["text/html"]
    explorer.pin(LAST_LINE, None)
    assert explorer.trace.options == first.options and {p.device for p in first.placements} == {"cpu:0"}


def test_on_a_gpu_the_speed_tab_has_its_kernels_and_plain_cupy(gpu):
    with jl.device("gpu:0"):
        explorer = jl.explore(jl.trace(hills, np.ones(500), 3.0))
    text = show(explorer, "speed").text
    assert study.CUPY in text and "No bar" not in text and "copy u to gpu:0" in text
    [timeline] = explorer.study.now.profile.timelines.values()
    assert [task.device for task in timeline.tasks] == ["transfers", "gpu:0", "transfers"]


def test_the_menus_for_the_device_and_the_threads(three_lines):
    menus = {control["name"]: dict(control["menu"]) for control in three_lines.controls if control["menu"]}
    assert menus["device"].keys() >= {None, "virtual:0", "auto"} and menus["threads"].keys() >= {0, 1}
    click(three_lines, options={"device": "virtual:0", "threads": 1})
    assert three_lines.flags == "%%trace --device virtual:0 --threads 1" and three_lines.measurement.agrees
    assert "define" in show(three_lines, "ir", stage="llvm").text
    assert "recv" in show(three_lines, "ir", stage="placed").text


def test_the_gutter_and_the_graph_show_times_and_other_tabs_measure_none(three_lines):
    for tab in ("graph", "passes", "placement", "ir"):
        show(three_lines, tab)
    assert three_lines.study.now.profile is None and list(three_lines.study.tried) == ["jitlens"]
    click(three_lines, view={"tab": "source", "choices": {}})
    assert three_lines.panel.count("jl-numpy-time") >= 3 == three_lines.panel.count("jl-compiled-time")
    assert f"line {LAST_LINE}: " in show(three_lines, "graph", colour="time").text
    assert all(word in show(three_lines, "speed").text for word in ("op by op", "peak memory", "Timeline"))


def test_the_graph_diff_marks_ops_in_words_too(explorer):
    text = show(explorer, "passes", **{"pass": "inlining"}).text
    assert "− laplacian()" in text and "+ kernel" in show(explorer, "passes", **{"pass": "fusion"}).text


def test_an_option_that_changes_the_numbers_names_the_line(three_lines):
    three_lines.set_options(fusion=False)
    assert "diverge" not in three_lines.verdict
    three_lines.set_options(fast_math=True)
    assert f"first diverge on line {LAST_LINE}" in three_lines.verdict


def test_a_result_that_is_not_numpys_is_traced_to_its_line():
    cell = "total = (u * 3).sum()\nx = total % 1\nfor _ in range(200):\n    x = 3.9 * x * (1 - x)"
    explorer = jl.explore(run_cell(cell, {"u": np.random.default_rng(2).normal(size=50_001)})[0])
    assert "differs from NumPy" in explorer.verdict and "first diverge on line 1" in explorer.verdict


@pytest.mark.parametrize("seed, expected", [("", "the generator has no seed"), ("5", "identical results")])
def test_draws_without_a_seed_are_no_difference(seed, expected):
    trace, _ = run_cell(f"v = np.random.default_rng({seed}).normal(size=99) / 3 + 1")
    assert expected in jl.explore(trace).verdict
    assert (trace.with_options(fast_math=True).divergence() is None) == (not seed)


def test_the_saved_output_survives_nbconvert(explorer):
    output = nbformat.v4.new_output("display_data", static.bundle(explorer.view))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("", outputs=[output])])
    page = Page(HTMLExporter(template_name="basic").from_notebook_node(notebook)[0])
    assert "identical results" in page.text and page.tags.count("img") == 3


def test_a_users_pass_gets_a_checkbox_and_a_diff():
    def nothing_but_talk(graph, log):
        """Says <b>hello</b>."""
        log.rewrite(graph.body.ops[0], "said <i>so</i>")

    jl.register_pass(nothing_but_talk)
    try:
        explorer = jl.explore(jl.trace(laplacian, np.ones(9)))
        assert switches(explorer)["nothing_but_talk"] == "Says <b>hello</b>."
        text = show(explorer, "passes", **{"pass": "nothing_but_talk"}).text
        assert "Says <b>hello</b>." in text and "said <i>so</i>" in text
        explorer.set_options(nothing_but_talk=False)
        assert explorer.flags == "%%trace --off nothing_but_talk"
    finally:
        jl.unregister_pass("nothing_but_talk")
    with pytest.raises(ValueError, match="has been unregistered"):
        explorer.set_options(nothing_but_talk=True)
    assert "nothing_but_talk" not in switches(jl.explore(explorer.trace))


def test_a_sweep_makes_its_inputs_once_and_follows_the_options(three_lines):
    sizes = []
    found = three_lines.sweep(lambda n: sizes.append(n) or np.ones(n), [10, 1000])
    assert list(found.speedups) == sizes == [10, 1000] and "crossover" in show(three_lines, "speed").text
    click(three_lines, options={"fusion": False})
    again = three_lines.study.now.sweep
    assert "fused" not in again.traces[1000].ir() and "fused" in found.traces[1000].ir() and len(sizes) == 2


def test_exports(three_lines, tmp_path):
    for name in ("a.html", "a.svg", "a.dot", "a.json"):
        three_lines.export(tmp_path / name)
    read = {path.suffix: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()}
    assert ElementTree.fromstring(read[".svg"]).tag.endswith("svg") and "multiply" in read[".svg"]
    assert layout.to_svg(read[".dot"]) == [read[".svg"]]
    [kernel] = [event for event in json.loads(read[".json"])["traceEvents"] if event.get("cat") == "kernel"]
    assert kernel["ph"] == "X" and kernel["dur"] > 0 and LAST_LINE in kernel["args"]["lines"]
    page = Page(read[".html"])
    assert [value for key, value in page.attributes if key in ("src", "href")] == ["data:,"]
    assert page.tags.count("script") == 2 and __file__ not in read[".html"]
    with pytest.raises(ValueError, match=r"Use \.html for the explorer"):
        three_lines.export(tmp_path / "a.pdf")


def count_up(x, trips):
    for i in range(trips):
        x[i % 8] += 1.0


@pytest.mark.parametrize(
    "stop", [lambda explorer: click(explorer, action="cancel"), lambda _: worker.settle()]
)
def test_long_measuring_runs_in_the_background_until_it_is_cancelled_or_a_cell_starts(stop, monkeypatch):
    monkeypatch.setattr(worker, "_GRACE", 0.01)
    monkeypatch.setattr(study, "LIMIT", 0.5)
    explorer = jl.explore(jl.trace(count_up, np.zeros(8), 3 * 10**7))
    before, started = explorer.measurement, threading.Event()
    explorer.observe(lambda change: "NumPy" in change.new.get("text", "") and started.set(), "busy")
    explorer._handle_custom_msg({"action": "longer"}, [])
    assert started.wait(60) and explorer.busy["cancel"] and explorer.busy["seconds"] > 100
    explorer._handle_custom_msg({"view": {"tab": "ir", "choices": {}}}, [])
    assert "jl-listing" in explorer.panel and explorer.busy
    stop(explorer)
    assert explorer.measurement is before and not explorer.busy and not explorer.error
    assert "Measure for longer" in explorer.verdict


def test_no_action_touches_the_users_state(capsys):
    namespace = run_cell(SETUP, snapshots=False)[1]
    cell = "for i in range(2):\n    print(i)\n    u += rng.normal(size=len(u)) / 3 + np.random.rand(len(u))"
    explorer = jl.explore(run_cell(cell, namespace)[0])
    before, filters = everything(namespace), list(warnings.filters)
    assert capsys.readouterr().out == "0\n1\n"
    explorer.sweep(lambda n: {"u": namespace["u"][:n]}, [50])
    for message in (
        {"options": {"fast_math": True}},
        {"action": "weigh"},
        {"options": {"device": "virtual:0"}},
    ):
        click(explorer, **message)
        assert show(explorer, "speed") and explorer.measurement.agrees
    assert everything(namespace) == before and warnings.filters == filters
    assert capsys.readouterr() == ("", "") and not tracemalloc.is_tracing()


@pytest.mark.parametrize(
    "changes, expected",
    [
        ({}, "4.0× faster than NumPy · identical results · compiled in 30 ms, repaid after 10 runs"),
        ({"compiled": [0.008]}, "NumPy is 2.0× faster · identical results · compiled in 30 ms"),
        ({"compiled": [0.004]}, "As fast as NumPy"),
        ({"stopped": True, "differences": []}, "At least 4.0× faster than NumPy · results not compared"),
        ({"differences": [Difference("y", 3, 1e-16, 1e-16)]}, "results within 3 ULP"),
        ({"differences": [Difference("y", 1e12, 2e-13, 1e-3)]}, "within rounding (off by at most 2e-13)"),
        ({"differences": [Difference("y", 1e12, 0.5, 0.5, False)]}, "`y` differs from NumPy's by up to 0.5"),
    ],
)
def test_the_verdict(changes, expected):
    trace = jl.function(laplacian).lower(np.ones(9))
    timing = replace(RegionTiming(trace.regions[0], [0.004], [0.001], 1, [Difference("y")]), **changes)
    assert expected in str(verdict.judge(trace, Measurement([timing], [], 0, 0.0299)))
