"""The comparison with other frameworks checks, counts and publishes rightly. None of them is needed here."""

import shutil

import numpy as np
import pytest

from benchmarks import publish
from benchmarks.compare import Mismatch, Reference
from benchmarks.peers import summary
from benchmarks.peers.forms import Form, check_distribution, check_values
from benchmarks.peers.run import run
from benchmarks.peers.sources import converted
from benchmarks.workloads import WORKLOADS, core


def figures(peak_bytes=0, **times):
    forms = {name: {"time": time} for name, time in times.items()}
    best = min(times.values())
    return {
        "time": best,
        "quartiles": [best, best],
        "first_call": 9,
        "peak_bytes": peak_bytes,
        "forms": forms,
    }


@pytest.fixture
def report():
    won = {
        "numpy": figures(plain=8),
        "jitlens": figures(unchanged=1),
        "numba": figures(unchanged=8, rewritten=2),
        "jax": figures(jit=4),
    }
    lost = {
        "numpy": figures(plain=1),
        "jitlens": figures(2**24, unchanged=2),
        "numba": figures(adapted=16),
        "jax": figures(jit=1),
    }
    broken = won | {"jitlens": {"error": "Mismatch: result"}}
    rows = {"won": (False, won), "lost": (False, lost), "broken": (False, broken), "fresh": (True, won)}
    workloads = {name: {"new": new, "small": cell} for name, (new, cell) in rows.items()}
    return {"machine": {"cores": "2"}, "sizes": ["small"], "cached": False, "workloads": workloads}


def test_means_take_the_best_form_and_keep_new_workloads_apart(report):
    lines = summary.means(report).splitlines()
    assert "| Numba | 4.00× (2) | 2.00× (1) |" in lines
    assert "| Numba, adapted only where it must be | 8.00× (2) | 8.00× (1) |" in lines
    assert "| The best peer for each workload | 1.00× (2) | 2.00× (1) |" in lines


def test_the_page_gets_losses_failures_and_a_plot(report, tmp_path):
    page = shutil.copy(publish.PAGE, tmp_path / "page.md")
    publish.publish(report, page)
    text = page.read_text()
    assert all(section in text for section in publish.sections(report).values())
    assert "Slower than NumPy: `lost`, small (0.50×)." in text
    assert "`lost`, small (16 against 0 MiB)" in text
    assert "FAILED: broken, small, jitlens" in text
    assert (tmp_path / publish.PLOT).exists()


def test_a_port_is_checked_on_its_result_and_what_it_writes():
    def accumulate(total, x):
        total += x
        return x.sum()

    reference = Reference(accumulate, (np.zeros(2), np.ones(2)))
    functional, in_place = Form("", accumulate, functional=True), Form("", accumulate)
    check_values(functional, (2.0, np.ones(2) + 1e-12), (), reference)
    check_values(in_place, 2.0, (np.ones(2), np.ones(2)), reference)
    for wrong in (2.0, (2.001, np.ones(2)), (2.0, np.zeros(2)), (2.0, np.ones(2, np.float32))):
        with pytest.raises(Mismatch):
            check_values(functional, wrong, (), reference)
    with pytest.raises(Mismatch):
        check_values(in_place, 2.0, (np.zeros(2), np.ones(2)), reference)


def test_another_random_stream_must_give_a_likely_result():
    workload = WORKLOADS["asian_option"]
    price, error = workload.function(*workload.inputs("small"))
    check_distribution((price, error), workload, "small")
    with pytest.raises(Mismatch):
        check_distribution((1.3 * price, error), workload, "small")


def test_conversion_reaches_helpers_and_leaves_the_workload_alone():
    seen, helper = [], core.normal_cdf
    copy = converted(core.black_scholes, lambda function: seen.append(function) or function)
    assert [function.__name__ for function in seen] == ["normal_cdf", "black_scholes"]
    assert copy.__globals__["normal_cdf"] is seen[0] and core.normal_cdf is helper


def test_a_run_has_figures_from_each_process():
    report = run(["numpy", "jitlens"], [WORKLOADS["heat_equation"]], ["tiny"])
    assert summary.failures(report) == []
    assert report["workloads"]["heat_equation"]["tiny"].keys() == {"numpy", "jitlens"}
