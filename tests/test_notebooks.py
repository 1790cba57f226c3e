"""The notebooks: as committed, and run by a kernel."""

import re
from pathlib import Path

import nbformat
import pytest

from notebooks.execute import execute

FOLDER = Path(__file__).parent.parent / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))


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
            if "statistics.pstdev" in cell.source:  # the clinic's first patient
                assert "Nothing was compiled" in view
                continue
            assert re.search("identical results|results within", view) and view.count("<img") >= 3


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebooks_are_committed_with_their_pictures(path):
    notebook = nbformat.read(path, as_version=4)
    check_outputs(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)), "save it with notebooks/execute.py"
    assert path.stat().st_size < 2**20


def test_links_lead_somewhere_and_the_index_lists_every_notebook():
    index = (FOLDER / "README.md").read_text(encoding="utf-8")
    cells = [cell for path in NOTEBOOKS for cell in nbformat.read(path, as_version=4).cells]
    prose = "\n".join([index, *(cell.source for cell in cells if cell.cell_type == "markdown")])
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (FOLDER / target).exists()] == []
    assert [path.name for path in NOTEBOOKS if f"({path.name})" not in index] == []


@pytest.mark.notebooks
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebooks_run(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    check_outputs(execute(path))
