"""jitlens against the machine's limits: `python -m benchmarks.limits {bandwidth,idle,one-thread,avx2}`."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llvmlite.binding as llvm
import numpy as np

import jitlens

from . import machine
from .compare import Reference
from .peers import summary
from .peers.run import run
from .runner import call_times, checked_call
from .workloads import SIZES, select
from .workloads.registry import Args, Array

# 128 MiB an array, which is far beyond any cache.
SIDE = 4096
# x86-64-v3, as LLVM names its parts.
AVX2_FEATURES = (
    "64bit cmov cx8 cx16 fxsr mmx sahf popcnt crc32 xsave "
    "sse sse2 sse3 ssse3 sse4.1 sse4.2 avx avx2 bmi bmi2 f16c fma lzcnt movbe"
)


def scale(out: Array, a: Array, b: Array) -> None:
    out[:] = 3.0 * a


def triad(out: Array, a: Array, b: Array) -> None:
    out[:] = a + 3.0 * b


def triad_into_a_new_array(out: Array, a: Array, b: Array) -> Array:
    return a + 3.0 * b


def update_in_place(out: Array, a: Array, b: Array) -> None:
    out += 3.0 * a


def stencil(out: Array, a: Array, b: Array) -> None:
    out[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])


def total(out: Array, a: Array, b: Array) -> Any:
    return a.sum()


def sum_of_products(out: Array, a: Array, b: Array) -> Any:
    return (a * b).sum()


def column_sums(out: Array, a: Array, b: Array) -> Array:
    return a.sum(axis=0)


def row_maxima(out: Array, a: Array, b: Array) -> Array:
    return a.max(axis=1)


# With the number of whole arrays that each has to read and write.
KERNELS: dict[Callable[..., Any], int] = {
    scale: 2,
    triad: 3,
    triad_into_a_new_array: 3,
    update_in_place: 3,
    stencil: 2,
    total: 1,
    sum_of_products: 2,
    column_sums: 1,
    row_maxima: 1,
}


def _arrays() -> Args:
    rng = np.random.default_rng(0)
    return tuple(rng.random((SIDE, SIDE)) for _ in range(3))


def bandwidth() -> None:
    arrays = _arrays()
    cores = int(machine.describe()["cores"])

    def rate(function: Callable[..., Any], passes: int) -> float:
        seconds = statistics.median(call_times(function, lambda: arrays, 0.2, 7))
        return passes * arrays[0].nbytes / seconds / 1e9

    with ThreadPoolExecutor(cores) as threads:

        def copy(out: Array, a: Array, b: Array) -> None:
            list(threads.map(np.copyto, np.array_split(out, cores), np.array_split(a, cores)))

        rows = []
        for kernel, passes in KERNELS.items():
            compiled = jitlens.function(kernel, strict=True)
            checked_call(compiled, arrays, Reference(kernel, arrays))
            # The copy is timed beside each kernel, as a shared machine's bandwidth drifts.
            ours, limit = rate(compiled, passes), rate(copy, 2)
            rows.append(
                [kernel.__name__.replace("_", " "), f"{ours:.1f}", f"{limit:.1f}", f"{ours / limit:.0%}"]
            )
    print(summary.table(["Kernel", "jitlens (GB/s)", f"Copy on {cores} threads (GB/s)", "Share"], rows))


def idle() -> None:
    arrays = _arrays()
    before = len(os.listdir("/proc/self/task"))
    jitlens.function(triad, strict=True)(*arrays)
    print(f"Worker threads started by a large kernel: {len(os.listdir('/proc/self/task')) - before}")
    for label in ("first", "next"):
        start = time.process_time()
        time.sleep(1)
        print(f"CPU time in the {label} second after it: {(time.process_time() - start) * 1e3:.2f} ms")


def _one_thread() -> None:
    jitlens.set_options(threads=1)


def _avx2_only() -> None:
    """Have LLVM report a processor that has nothing beyond AVX2, before jitlens asks it."""
    features = llvm.FeatureMap(dict.fromkeys(AVX2_FEATURES.split(), True))
    llvm.get_host_cpu_name, llvm.get_host_cpu_features = lambda: "x86-64-v3", lambda: features
    _one_thread()


def restricted(options: argparse.Namespace) -> int:
    """Check and time the workloads with NumPy and its BLAS under the same limits as jitlens."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if options.limit == "avx2":
        os.environ |= {"OPENBLAS_CORETYPE": "Haswell", "NPY_ENABLE_CPU_FEATURES": "X86_V3"}
    set_up = _avx2_only if options.limit == "avx2" else _one_thread
    report = run(["numpy", "jitlens"], options.workloads, [options.size], set_up=set_up)
    print(summary.everything(report))
    return int(bool(summary.failures(report)))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__)
    parser.add_argument("limit", choices=["bandwidth", "idle", "one-thread", "avx2"])
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="workloads or fields, for one-thread and avx2"
    )
    parser.add_argument("--size", choices=SIZES, default="small", help="default: small")
    options = parser.parse_args()
    try:
        options.workloads = select(options.names)
    except ValueError as error:
        parser.error(str(error))
    print(f"{machine.banner()}\n", flush=True)
    if options.limit in ("one-thread", "avx2"):
        return restricted(options)
    {"bandwidth": bandwidth, "idle": idle}[options.limit]()
    return 0


if __name__ == "__main__":
    sys.exit(main())
