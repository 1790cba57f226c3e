"""Compare random programs under jitlens with plain NumPy, and print those that differ."""

import argparse
import re
import sys
import time
from collections import Counter

from . import generator, layouts, nests, trips
from .shrinking import shrink
from .worker import Worker

FAMILIES = {"mixed": generator, "nests": nests, "trips": trips, "layouts": layouts}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many programs to run")
    parser.add_argument("--shrink", type=float, default=0, metavar="SECONDS", help="to cut down each failure")
    parser.add_argument("--reasons", action="store_true", help="list why programs did not compile whole")
    parser.add_argument("--family", choices=FAMILIES, default="mixed", help="the kind of programs to make")
    arguments = parser.parse_args()
    generate = FAMILIES[arguments.family].generate
    started, reasons, failed, raised = time.perf_counter(), Counter(), [], 0
    with Worker() as worker:
        for seed in range(arguments.start, arguments.start + arguments.count):
            verdict = worker.check(program := generate(seed))
            raised += verdict.raised
            if verdict.in_python:
                reasons[re.sub(r"\d+|`.*?`", "_", " ".join(verdict.in_python.split()))] += 1
            if verdict.difference:
                failed.append(seed)
                program, verdict = shrink(program, verdict, worker.check, arguments.shrink)
                print(f"{program}# {verdict.difference}\n", flush=True)
    for reason, count in reasons.most_common() if arguments.reasons else ():
        print(f"{count:6} {reason}")
    print(
        f"{arguments.count} programs in {time.perf_counter() - started:.0f} s, "
        f"{arguments.count - reasons.total()} compiled whole, {raised} raise, "
        f"{len(failed)} differences",
        *failed,
    )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
