"""Compile the kernels of every benchmark workload, at every size, with NVRTC. This needs no GPU."""

from cupy.cuda import nvrtc

import jitlens as jl
from benchmarks.workloads import SIZES, WORKLOADS
from jitlens.cuda import driver


def main():
    count = 0
    for workload in WORKLOADS.values():
        for text in {
            jl.function(workload.function).lower(*workload.inputs(size)).ir("cuda") for size in SIZES
        }:
            assert driver.compile_source(nvrtc, text, "90", False).startswith(b"\x7fELF")
            count += text.count("__global__")
    print(f"{count} kernels of {len(WORKLOADS)} workloads compiled for sm_90 with NVRTC {nvrtc.getVersion()}")


if __name__ == "__main__":
    main()
