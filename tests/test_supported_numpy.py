import re
from pathlib import Path

from jitlens.numpy_api import catalogue

COMMITTED = (Path(__file__).parents[1] / "docs" / "supported-numpy.md").read_text()
REMEDY = "run: python -m jitlens.numpy_api.catalogue > docs/supported-numpy.md"


def table(page):
    return dict(re.findall(r"^\| `(.+?)` \| (.*) \|$", page, re.MULTILINE))


def test_the_committed_page_is_current():
    page = catalogue.page()
    old, new = table(COMMITTED), table(page)
    if len({re.search(r"with NumPy ([\d.]+)", text)[1] for text in (COMMITTED, page)}) == 1:
        assert [line for line in COMMITTED.splitlines() if "`math." not in line] == [
            line for line in page.splitlines() if "`math." not in line
        ], REMEDY
    # Other versions of NumPy and Python add and drop a few names, and a few loops of ufuncs.
    differing = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
    assert len(differing) < 20, f"{differing}; {REMEDY}"
    assert not {name for name in differing & old.keys() & new.keys() if "|" not in new[name]}, REMEDY


def test_each_way_is_told_apart():
    ways = table(catalogue.page())
    assert ways["np.sqrt"] == "float | complex | "
    assert ways["np.modf"] == " |  | float"
    assert (ways["np.reshape"], ways["np.mgrid"], ways["ndarray.T"]) == ("native",) * 3
    assert (ways["np.linalg.svd"], ways["np.random.gamma"]) == ("call",) * 2
    assert ways["Generator.normal"] == "native or call"
    assert "np.loadtxt" not in ways
