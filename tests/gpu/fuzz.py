"""The fuzzer's random programs on the GPU, or on the emulated one."""

import argparse
import itertools
import sys
from dataclasses import replace
from unittest import mock

from jitlens.cuda import kernels, replay

from ..fuzz import comparison
from ..fuzz.generator import generate
from ..fuzz.shrinking import shrink
from . import emulation


def _sums_by_index(program):
    """Whether the program agrees once the emulation runs threads in order. A GPU's atomic sums have no fixed order."""
    with mock.patch.object(emulation.cuda.Function, "backwards", itertools.repeat(False)):
        return ("add.at" in program.source or "bincount" in program.source) and not comparison.check(
            program
        ).difference


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu.fuzz", description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many programs to run")
    parser.add_argument("--shrink", type=float, default=0, metavar="SECONDS", help="to cut down each failure")
    arguments, failed, regrouped = parser.parse_args(), [], []
    # Small programs are to take the paths of large arrays and long loops too.
    kernels.FULL, replay._FEW_TRIPS = 16, 0
    with emulation.unless_present():
        for seed in range(arguments.start, arguments.start + arguments.count):
            program = generate(seed)
            program = replace(program, options=program.options | {"device": "gpu:0"})
            verdict = comparison.check(program)
            if verdict.difference and verdict.difference.startswith("value") and _sums_by_index(program):
                regrouped.append(seed)
            elif verdict.difference:
                failed.append(seed)
                program, verdict = shrink(program, verdict, comparison.check, arguments.shrink)
                print(f"{program}# {verdict.difference}\n", flush=True)
    print(f"{arguments.count} programs, {len(failed)} differences", *failed)
    print(f"{len(regrouped)} more differ only by the order of an `add.at`", *regrouped)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
