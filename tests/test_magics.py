"""`%%trace` and `%trace` in a real IPython shell."""

import ast
import gc
import re
import subprocess
import sys
import weakref

import ipywidgets
import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

from jitlens.records import recorder, replay
from jitlens_widgets import flags, magics, study

WIDGET = "application/vnd.jupyter.widget-view+json"
SETUP = "import numpy as np\nu = np.linspace(0, 1, 50)\ndef step(u, dt=0.1):\n    return u + dt * u * u"


class Notebook:
    def __init__(self, shell):
        self.shell, self.names = shell, shell.user_ns

    def run(self, cell, cell_id=None):
        """Gives the result. What the cell showed is in `text` and `displays`."""
        with capture_output(display=False) as captured:
            self.displays = []
            self.shell.display_pub.publish = lambda data, **_: self.displays.append(data)
            result = self.shell.run_cell(cell, store_history=True, cell_id=cell_id)
        self.text = re.sub(r"(In|Out)\[\d+\]", r"\1[]", captured.stdout + captured.stderr)
        return result

    @property
    def explorers(self):
        return list(self.shell.magics_manager.registry["TraceMagics"].explorers.values())


@pytest.fixture
def notebook(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    monkeypatch.setattr(study, "_SECONDS", 0.005)
    config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}})
    notebook = Notebook(InteractiveShell.instance(config=config))
    assert notebook.run(f"%load_ext jitlens\n{SETUP}").success
    yield notebook
    InteractiveShell.clear_instance()


@pytest.fixture
def terminal(notebook):
    notebook.shell.display_formatter.active_types = ["text/plain"]
    return notebook


MIXED = """\
import json
import numpy as np
from matplotlib.figure import Figure
x = np.linspace(0, 6, 500)
y = np.sqrt(x) * 2 + x * x
print("largest", y.max())
figure = Figure()
figure.add_subplot().plot(x, y)
text = json.dumps(y[:2].tolist())
z = (y - x) / (y + 1)
z.max()"""


def test_a_cell_with_imports_prints_a_plot_and_a_library_call(notebook):
    plain = notebook.run(MIXED)
    text, expected = notebook.text, {name: notebook.names.pop(name) for name in ("x", "y", "z", "text")}
    known = set(notebook.names)
    traced = notebook.run(f"%%trace -o t\n{MIXED}")
    assert traced.success and traced.result == plain.result and notebook.text == text
    for name, value in expected.items():
        np.testing.assert_array_equal(notebook.names[name], value)
    assert {name for name in set(notebook.names) - known if not re.fullmatch(r"_i?\d+", name)} == {
        *expected,
        "t",
    }
    assert len(notebook.names["figure"].axes[0].lines) == 1

    trace = notebook.names["t"]
    reasons = {line.line: line.reason for line in trace.python_lines}
    assert set(reasons) == {1, 2, 3, 6, 7, 8, 9}
    assert "import" in reasons[1] and "print" in reasons[6] and "dumps" in reasons[9]
    assert {(4, 5), (10, 11)} <= {(region.location.line, region.last_line) for region in trace.regions}
    assert sum(WIDGET in shown for shown in notebook.displays) == 1


@pytest.mark.parametrize("magic", ["%%trace", "%%trace -q", "%%trace -q -o t"])
@pytest.mark.parametrize(
    "cell",
    [
        "v = u * 2 + 1\nv.max()",
        "v = u * 2 + 1\nv.max();",
        "v = u * 2 + 1\nv.max();  # quiet",
        "v = u * 2 + 1\nNone",
        "\n\nv = u * 2 + 1\nprint(f'{v[1]:.2f} $v {{v}}')",
        "v = u * 2 + 1\nnames = %who_ls ndarray\nnames",
        "n = int((u * 2 + 1).max())\nsaid = !echo {n}\nsaid",
        "def f(x):\n    return x * 2\nimport inspect\nprint(inspect.getsource(f))",
        "class A:\n    '''Text.'''\n    x: int = 1\nA.__module__, A.__doc__, A.__annotations__",
        "# only a comment",
    ],
)
def test_output_is_as_without_the_magic(terminal, magic, cell):
    terminal.run("v = u")
    plain, text = terminal.run(cell), terminal.text
    traced = terminal.run(f"{magic}\n{cell}")
    assert traced.success and terminal.text == text and traced.result == plain.result


@pytest.mark.parametrize("magic", ["%%trace", "%%trace -q"])
@pytest.mark.parametrize(
    "cell",
    [
        "v = u * 2\nw = (v +",
        "v = u * 2\nw = v v",
        "v = u * 2\n  w = v",
        "v = u * 2\nw = v + np.ones(7)",
        "v = u * 2 + 1\nw = np.ones((3, 4)) @ np.ones((3, 4))",
        "v = u * 2\nw = step(v, np.ones(3))",
        "v = u * 2\nw = v + missing",
        "v = u * 2\nfor i in range(60):\n    v[i] += 1",
        "v = u * 2\nif v.max() > 1:\n    raise KeyError('large')",
        "import json\njson.loads('{')",
        "eval('1 +')",
    ],
)
def test_errors_read_as_without_the_magic(notebook, magic, cell):
    plain, text = notebook.run(cell), notebook.text
    before = notebook.names.pop("v", None)
    traced = notebook.run(f"{magic}\n{cell}")
    assert not traced.success and not notebook.shell.last_execution_succeeded
    assert type(traced.error_in_exec) is type(plain.error_in_exec or plain.error_before_exec)
    assert notebook.text == text and not notebook.displays
    np.testing.assert_array_equal(notebook.names.get("v"), before)


def test_a_traceback_names_the_current_run_of_a_cached_cell(notebook, capsys):
    for _ in range(2):
        result = notebook.shell.run_cell("%%trace -q\nw = u + np.ones(7)", store_history=True)
        assert f"Cell In[{result.execution_count}], line 1" in capsys.readouterr().out


@pytest.mark.parametrize(
    "line, message",
    [
        ("--fast", "The flags are: -q, -o, --device, --on, --off, --tab"),
        ("--off fusoin", r"Did you mean fusion\? The options are: inlining, .*vectorize"),
        ("--on fusion nonsense", "Unknown option 'nonsense'. The options are: inlining"),
        ("--on", "needs one or more of: inlining"),
        ("--off threads", "Unknown option 'threads'"),
        ("--tab plot", "The tabs are: graph, source, passes, placement, ir, speed"),
        ("--device tpu", "no device 'tpu'. The devices are: cpu:0, .*virtual:0"),
        ("--device virtual:9", "no device 'virtual:9'"),
        ("--threads many", "threads must be an integer"),
        ("--pin 3", "needs a line and a device"),
        ("--pin nothing:3=cpu", "there is none called 'nothing'"),
        ("--sweep u", "needs the name of a function"),
        ("-o", "needs the name of a variable"),
        ("-o 2x", "needs the name of a variable"),
        ("fusion", r"Unexpected 'fusion'.*\[--off OPTION"),
    ],
)
def test_bad_flags_name_the_valid_ones(notebook, line, message):
    assert not notebook.run(f"%%trace {line}\nran = True").success
    assert re.search(message, notebook.text) and "Traceback" not in notebook.text
    assert "ran" not in notebook.names


@pytest.mark.parametrize(
    "line, options, code",
    [
        (
            "--off fusion vectorize step(u,  'a  -q')",
            {"fusion": False, "vectorize": False},
            "step(u,  'a  -q')",
        ),
        (
            "--off fusion parallel --on fast_math f (u)",
            {"fusion": False, "parallel": False, "fast_math": True},
            "f (u)",
        ),
        (
            "--off=fusion,parallel --device cpu u * 2",
            {"fusion": False, "parallel": False, "device": "cpu:0"},
            "u * 2",
        ),
        ("--off fusion u if a else b", {"fusion": False}, "u if a else b"),
        ("--off fusion parallel -- -u", {"fusion": False, "parallel": False}, "-u"),
    ],
)
def test_flags_end_where_the_code_starts(line, options, code):
    parsed = flags.parse(line, code_follows=True)
    assert (parsed.options, parsed.code) == (options, code)


def test_flags_reach_the_compiler_and_the_explorer(notebook):
    notebook.run(
        "%%trace -o t --device auto --off fusion parallel --on fast_math --tab IR  # why\nv = u * 2 + 1"
    )
    trace, [explorer] = notebook.names["t"], notebook.explorers
    assert "fused" not in trace.ir() and trace.options["fast_math"] and not trace.options["parallel"]
    assert (explorer.tab, explorer.trace) == ("ir", trace)
    assert explorer.flags == "%%trace --device auto --on fast_math --off fusion parallel"
    assert notebook.run("import jitlens\njitlens.get_options()['fusion']").result is True


def test_the_copied_flags_give_the_same_options(notebook):
    notebook.run("def helper(x):\n    return x * x + 1")
    first = "%%trace --device virtual:0 --threads 1 --pin 2=cpu:0 --pin helper:2=virtual:1 --off vectorize"
    notebook.run(f"{first}\nv = helper(u) * 2\nw = v + u")
    [explorer] = notebook.explorers
    assert explorer.flags == first and explorer.measurement.max_ulp == 0
    assert {p.device for p in explorer.trace.placements} == {"cpu:0", "virtual:0", "virtual:1"}


def test_the_line_magic_traces_the_call_and_not_its_arguments(terminal):
    terminal.run("calls = []\ndef make():\n    calls.append(1)\n    return u")
    assert terminal.run("v = %trace -o t step(make(), dt=0.5)").success
    names = terminal.names
    np.testing.assert_array_equal(names["v"], names["step"](names["u"], 0.5))
    assert [region.name for region in names["t"].regions] == ["step"] and not names["t"].python_lines
    assert names["calls"] == [1]


def test_the_line_magic_takes_any_statement_and_local_variables(terminal):
    assert terminal.run("%trace -o t np.max(u * 2 + 1)").result == 3
    assert terminal.names["t"].regions and not terminal.names["t"].python_lines
    assert terminal.run("%trace step(u).max();").result is None
    assert terminal.run("%trace w = u * 2").success and terminal.names["w"][-1] == 2
    assert terminal.run("def f(x):\n    y = %trace step(x, 1.0)\n    return y[0]\nf(np.ones(3))").result == 2
    assert not terminal.run("%trace").success and "nothing to run" in terminal.text
    assert not terminal.run("%trace step(u, np.ones(3))").success
    assert "could not be broadcast" in terminal.text and "jitlens" not in terminal.text


def test_quiet_shows_records_and_copies_nothing(notebook, monkeypatch):
    monkeypatch.setattr(replay, "capture", None)
    assert notebook.run("%%trace -q -o t\nv = u * 2 + 1").success and not notebook.displays
    assert notebook.names["t"].regions
    monkeypatch.setattr(recorder, "Recorder", None)
    assert notebook.run("%%trace -q\nw = u * 3 + 1").success and not notebook.displays
    assert notebook.names["w"][-1] == 4


def test_a_terminal_gets_text(terminal):
    terminal.run("%%trace\nv = u * 2 + 1\nprint(1)")
    [shown] = terminal.displays
    assert list(shown) == ["text/plain"] and not terminal.explorers
    assert re.search(
        r"NumPy.*identical results.*\n  line 1: NumPy .*\n  line 2 ran in Python", shown["text/plain"]
    )
    terminal.run(
        "import jitlens as jl\njl.explore(jl.trace(lambda x: x / 3.0, u).with_options(fast_math=True))"
    )
    [shown] = terminal.displays
    assert list(shown) == ["text/plain"] and "first diverge on line 2" in shown["text/plain"]


def test_running_a_cell_again_hits_the_cache_and_frees_the_old_explorer(notebook):
    notebook.run("big = np.ones(3_000_000)\ndef twice(x):\n    return x * 2")
    gc.disable()  # the magic must not leave this to chance
    try:
        notebook.run("%%trace\nv = (twice(big) + 1).max()", cell_id="a")
        [first] = notebook.explorers
        copy = weakref.ref(first.trace.regions[0].replay.arrays[0].base)
        notebook.run("%%trace\nv = (twice(big) + 1).max()", cell_id="a")
        assert copy() is None and first.comm is None
    finally:
        gc.enable()
    [second] = notebook.explorers
    assert "compiled code reused" in second.verdict
    notebook.run("%%trace\nv = u * 2 + 2", cell_id="a")
    assert second.comm is None and len(notebook.explorers) == 1


@pytest.mark.parametrize("cell", ["jl.explore(jl.trace(step, big)) and None", "%trace step(big);"])
def test_a_cell_that_was_edited_frees_its_explorer_too(notebook, cell):
    notebook.run("import jitlens as jl\nbig = np.ones(3_000_000)")
    notebook.run(cell, cell_id="a")
    *_, explorer = (
        widget for widget in ipywidgets.widgets.widget._instances.values() if hasattr(widget, "study")
    )
    copy = weakref.ref(explorer.trace.regions[0].replay.arrays[0].base)
    del explorer, _
    notebook.run("1", cell_id="b")
    assert copy() is not None
    notebook.run("2", cell_id="a")
    assert copy() is None


def test_old_explorers_make_room(notebook, monkeypatch):
    monkeypatch.setattr(magics, "MAX_EXPLORERS", 1)
    notebook.run("%%trace\nimport os")
    [first] = notebook.explorers
    notebook.run("%%trace\nimport sys")
    assert first.comm is None and len(notebook.explorers) == 1


def test_the_shells_ast_transformers_apply(notebook):
    class Tenfold(ast.NodeTransformer):
        def visit_Constant(self, node):
            return ast.Constant(node.value * 10) if type(node.value) is int else node

    notebook.shell.ast_transformers.append(Tenfold())
    assert np.array_equal(notebook.run("%%trace -q -o t\nu * 2 + 1").result, notebook.names["u"] * 20 + 10)
    assert notebook.names["t"].regions


def test_await_is_refused_before_anything_runs(notebook):
    assert not notebook.run("%%trace\nimport asyncio\nawait asyncio.sleep(0)").success
    assert "a cell of its own" in notebook.text and "asyncio" not in notebook.names


def test_reloading_the_extension_keeps_tracebacks_clean(notebook):
    notebook.run("%reload_ext jitlens")
    notebook.run("%%trace\n1 / 0")
    assert "ZeroDivisionError" in notebook.text and "run_cell_magic" not in notebook.text


def test_importing_jitlens_loads_no_notebook_library(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, numpy, jitlens\n"
        "trace = jitlens.trace(lambda x: x * 2 + 1, numpy.ones(3))\n"
        "trace.ir('dot'), trace.measure(0.001)\n"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, check=True
    ).stdout.split()
    libraries = (
        "IPython ipywidgets anywidget traitlets matplotlib graphviz pygraphviz pygments jitlens_widgets"
    )
    assert "llvmlite" in loaded and not set(libraries.split()) & set(loaded)
