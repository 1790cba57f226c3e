"""The benchmark's harness works. On the emulation its figures mean nothing, and none is looked at."""

from benchmarks.gpu import bandwidth, run
from benchmarks.gpu.forms import LAUNCH_BOUND

from . import emulation


def test_the_harness_checks_times_and_reports():
    names = [LAUNCH_BOUND, "softmax"]
    results = run.measure(names, "tiny", 600, ("jitlens", "cupy"), emulation.unless_present)
    assert all(rows[name].get("time") for rows in results.values() for name in names), results
    text = "\n".join(run.report(results, names))
    assert (
        "x cupy in the geometric mean over 1 array" in text
        and text.count("GB/s") == len(bandwidth.KERNELS) + 1
    )
