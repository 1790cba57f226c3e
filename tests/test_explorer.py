"""The explorer's state and what it draws, with no browser."""

import base64
import re
from dataclasses import replace
from html import unescape
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest

import jitlens as jl
from jitlens.passes import pipeline
from jitlens.records import dot
from jitlens.records.agreement import Difference
from jitlens.records.measurement import Measurement, RegionTiming
from jitlens.records.trace import Trace
from jitlens_widgets import layout, static, verdict, view
from test_records import CELLS, SETUP, run_cell


@pytest.fixture(autouse=True)
def short_measurements(monkeypatch):
    monkeypatch.setattr(view, "_SECONDS", 0.005)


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
    assert explorer.switches.keys() >= {*pipeline.optional_passes(), "fast_math"}
    assert all(explorer.switches.values())
    assert "identical results" in explorer.verdict and "compiled in" in explorer.verdict


def test_setting_an_option_gives_a_new_trace_graph_and_bar(explorer):
    trace, array = explorer.trace, explorer.trace.result.copy()
    assert 'class="cluster kernel' in explorer.panel
    explorer.set_options(fusion=False)
    assert explorer.trace is not trace and "fused" in trace.ir() and "fused" not in explorer.trace.ir()
    assert 'class="cluster kernel' not in explorer.panel and explorer.options["fusion"] is False
    assert list(explorer.tried) == ["jitlens", "no fusion"]
    assert "no fusion" in show(explorer, "speed").text
    np.testing.assert_array_equal(trace.result, array)
    with pytest.raises(ValueError, match="Did you mean 'fusion'"):
        explorer.set_options(fussion=True)


def test_every_checkbox_works(explorer):
    explorer.tab = "passes"
    for name in explorer.switches:
        was = explorer.options[name]
        explorer._handle_custom_msg({"options": {name: not was}}, [])
        assert not explorer.error and explorer.trace.options[name] is not was
        assert explorer.measurement.agrees
    assert "op by op" in show(explorer, "ir", stage="llvm").text


def test_the_graph_has_groups_shapes_and_links_to_lines(explorer):
    page = show(explorer, "graph")
    for text in ("As written", "Optimized", "for _ in range(steps)", "then", "laplacian()", "f64[298]"):
        assert text in page.text
    line = dot.line_class(__file__, laplacian.__code__.co_firstlineno + 1)
    for tab in ("graph", "source", "passes", "ir"):
        assert any(
            line in classes.split() for key, classes in show(explorer, tab).attributes if key == "class"
        )


def test_a_group_can_be_folded(explorer):
    show(explorer, "graph", side="optimized")
    group = re.search(r'class="cluster kernel \S+ group-(\d+)"', unescape(explorer.panel))[1]
    assert "+ kernel" in show(explorer, "graph", side="optimized", groups=[f"optimized:{group}"]).text


def test_every_pass_and_stage_draws(explorer):
    for record in explorer.trace.regions[0].passes:
        page = show(explorer, "passes", **{"pass": record.name})
        assert all(note.text.replace("`", "") in page.text for note in record.rewrites + record.declined)
    assert re.search(r"\+[^\n]*fused", show(explorer, "passes", **{"pass": "fusion"}).text)
    stages = {"traced": "call", "optimized": "fused", "loops": "kernel", "llvm": "define", "asm": "region"}
    for stage, word in stages.items():
        assert word in show(explorer, "ir", stage=stage).text


def test_each_pass_can_be_weighed(explorer):
    explorer._handle_custom_msg({"action": "weigh"}, [])
    assert {"no fusion", "no inlining"} <= explorer.tried.keys() and "no fast_math" not in explorer.tried
    assert explorer.trace.options["fusion"] and not explorer.busy


def test_a_slow_run_is_measured_when_the_user_asks(explorer):
    explorer.limit = 1e-9
    explorer.refresh()
    assert "not measured" in explorer.verdict and "Measure for longer" in show(explorer, "speed").text
    explorer._handle_custom_msg({"action": "longer"}, [])
    assert "identical results" in explorer.verdict and "Measure for longer" not in explorer.panel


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
        explorer._handle_custom_msg({"options": {"fusion": False}}, [])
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
    saved = static.bundle(explorer.view)["text/html"]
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


def test_a_huge_graph_is_cut_down():
    with jl.options(jit_compile=False):
        trace, _ = run_cell("u = u * 3 + 1\n" * 400, {"u": np.zeros(9, int)}, snapshots=False)
    explorer = jl.explore(trace)
    assert "more ops" in show(explorer, "graph").text
    assert explorer.panel.count('class="node') <= 2 * (layout.MAX_NODES + 5)


def test_a_layout_that_runs_away_is_stopped(explorer, monkeypatch):
    monkeypatch.setattr(layout, "_PROGRAM", "import time; time.sleep(60)")
    monkeypatch.setattr(layout, "TIME_LIMIT", 0.05)
    layout.to_svg.cache_clear()
    assert "was stopped after 0.05 s" in show(explorer, "graph", side="traced").text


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
