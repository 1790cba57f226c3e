"""The fuzzer's random programs on the GPU, or on the emulated one."""

import argparse
import sys
from dataclasses import replace

from ..fuzz import comparison
from ..fuzz.generator import generate
from ..fuzz.shrinking import shrink
from . import emulation


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu.fuzz", description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many programs to run")
    parser.add_argument("--shrink", type=float, default=0, metavar="SECONDS", help="to cut down each failure")
    arguments, failed = parser.parse_args(), []
    with emulation.unless_present():
        for seed in range(arguments.start, arguments.start + arguments.count):
            program = generate(seed)
            program = replace(program, options=program.options | {"device": "gpu:0"})
            if (verdict := comparison.check(program)).difference:
                failed.append(seed)
                program, verdict = shrink(program, verdict, comparison.check, arguments.shrink)
                print(f"{program}# {verdict.difference}\n", flush=True)
    print(f"{arguments.count} programs, {len(failed)} differences", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
