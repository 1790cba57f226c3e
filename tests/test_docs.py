"""The examples in the manual run, and its tables match the code.

The Python blocks of a page run in order, as the cells of one notebook in which `np` and `jl` are imported. A word
after "```python" marks the exceptions: `gpu` runs only where there is one, and `excerpt` only has to parse.
"""

import ast
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import jitlens as jl
from jitlens import settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
AS_A_NOTEBOOK = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance(colors="nocolor")
for cell in ["import numpy as np, jitlens as jl", *json.load(sys.stdin)]:
    if not shell.run_cell(cell, store_history=True).success:
        sys.exit(1)
"""


def examples(page):
    """The mark and the text of each Python block."""
    return re.findall(
        r"^```python *(.*?)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("MPLBACKEND", "agg")
    runs, cells = {"": True, "gpu": "gpu:0" in jl.devices(), "excerpt": False}, []
    for mark, text in examples(page):
        cells.append(text) if runs[mark] else ast.parse(re.sub(r"^%.*", "", text, flags=re.MULTILINE))
    command = [sys.executable, "-c", AS_A_NOTEBOOK]
    done = subprocess.run(
        command, input=json.dumps(cells), cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0 and "CompilerFault" not in done.stderr, (
        done.stdout[-3000:] + done.stderr[-3000:]
    )


@pytest.mark.parametrize("page", ["README.md", "docs/reference.md"])
def test_the_first_example_is_a_script_that_compiles_whole(page, tmp_path):
    (tmp_path / "example.py").write_text(examples(ROOT / page)[0][1], encoding="utf-8")
    trace = runpy.run_path(str(tmp_path / "example.py"))["t"]
    assert len(trace.regions) == 1 and not trace.python_lines


def test_the_reference_lists_every_option():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    for name, (default, text) in settings.describe_options().items():
        assert f"| `{name}` | `{default}` | {text} |" in reference


def test_every_public_name_has_a_docstring_and_a_place_in_the_reference():
    listed = re.findall(r"`jl\.(\w+)", (ROOT / "docs/reference.md").read_text(encoding="utf-8"))
    assert [name for name in jl.__all__ if not getattr(jl, name).__doc__ or name not in listed] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
