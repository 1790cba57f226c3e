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
        if cell.get("execution_count") and "%trace" in cell.source:
            [view] = [
                o.data["text/html"] for o in outputs if "jl-static" in o.get("data", {}).get("text/html", "")
            ]
            if "statistics.pstdev" in cell.source:  # the clinic's first patient
                assert "Nothing was compiled" in view
                continue
            assert re.search("identical results|results within", view) and view.count("<img") >= 3


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebooks_are_committed_with_their_pictures(path):
    check_outputs(nbformat.read(path, as_version=4))


@pytest.mark.notebooks
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebooks_run(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    check_outputs(execute(path))
