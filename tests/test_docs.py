"""The examples in the manual run, and its tables match the code."""

import re
import runpy
from pathlib import Path

import pytest

from jitlens import settings

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/reference.md"])
def test_the_example_runs_and_compiles_whole(page, tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    (tmp_path / "example.py").write_text(example)
    trace = runpy.run_path(str(tmp_path / "example.py"))["t"]
    assert len(trace.regions) == 1 and not trace.python_lines


def test_the_reference_lists_every_option():
    reference = (ROOT / "docs/reference.md").read_text()
    for name, (default, text) in settings.describe_options().items():
        assert f"| `{name}` | `{default}` | {text} |" in reference


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
