"""The fuzzer's random programs on an accelerator, with random lines pinned elsewhere."""

import argparse
import random
import sys
from dataclasses import replace

from .generator import generate
from .shrinking import shrink
from .worker import Worker


def placed(seed, device):
    program, rng = generate(seed), random.Random(seed)
    share, lines = rng.choice([0, 0.15, 0.5]), range(1, program.source.count("\n") + 2)
    pins = {line: rng.choice(["cpu:0", "virtual:1", device]) for line in lines if rng.random() < share}
    return replace(program, options=program.options | {"device": device, "pins": pins})


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.placed", description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many programs to run")
    parser.add_argument("--device", default="virtual:0")
    parser.add_argument("--shrink", type=float, default=0, metavar="SECONDS", help="to cut down each failure")
    arguments, failed = parser.parse_args(), []
    with Worker() as worker:
        for seed in range(arguments.start, arguments.start + arguments.count):
            verdict = worker.check(program := placed(seed, arguments.device))
            if verdict.difference:
                failed.append(seed)
                program, verdict = shrink(program, verdict, worker.check, arguments.shrink)
                print(f"{program}# {verdict.difference}\n", flush=True)
    print(f"{arguments.count} programs, {len(failed)} differences", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
