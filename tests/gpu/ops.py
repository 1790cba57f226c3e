"""Every row of the op tables on the GPU, or on the emulated one, with dtypes and layouts drawn from a seed."""

import argparse
import random
import re
import sys
from dataclasses import replace
from pathlib import Path

import jitlens as jl

from . import emulation

_MATH = re.compile(r"abs|exp|log|sin|cos|tan|pow|\*\*|hypot|cbrt|angle")


def main():
    sys.path.append(str(Path(__file__).parent.parent))
    from op_tables import ROWS, agreement, cases

    parser = argparse.ArgumentParser(prog="python -m tests.gpu.ops", description=__doc__)
    parser.add_argument("--seed", default="0")
    parser.add_argument("--start", type=int, default=0, help="the first row")
    parser.add_argument("--count", type=int, default=len(ROWS), help="how many rows to run")
    arguments, failed = parser.parse_args(), 0
    rows = ROWS[arguments.start :][: arguments.count]
    agreement._WARNINGS = ()  # a GPU gives no floating-point warnings
    with emulation.unless_present(), jl.device("gpu:0"):
        for row in rows:
            case = random.Random(arguments.seed + row.code).choice(cases.all_cases(row))
            try:
                # The CPU has NumPy's bits for math functions, by calling its loops. A GPU has a tolerance.
                agreement.check(replace(row, close="fc") if _MATH.search(row.code) else row, case)
            except AssertionError as difference:
                failed += 1
                print(difference, end="\n\n", flush=True)
    print(f"{len(rows)} rows, {failed} differences")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
