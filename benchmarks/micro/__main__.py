"""`python -m benchmarks.micro [framework ...]`: each installed framework in a process of its own, one after another."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import json
import subprocess
import sys
import timeit

import numpy as np

FRAMEWORKS = ("jitlens", "numpy", "numba", "tensorflow", "jax", "torch")
_SECONDS_PER_REPEAT, _REPEATS = 0.02, 5


def measure(framework: str) -> dict[str, float]:
    """Seconds for each case: the best of a few repeats, after a check of its result."""
    times = {}
    for case in importlib.import_module(f"benchmarks.micro.with_{framework}").cases():
        result = case.run()
        if case.expected is not None:
            np.testing.assert_allclose(np.asarray(result), case.expected, rtol=1e-5, err_msg=case.name)
        timer, number = timeit.Timer(case.run), 1
        while timer.timeit(number) < _SECONDS_PER_REPEAT:
            number *= 2
        times[case.name] = min(timer.repeat(_REPEATS, number)) / number / case.units
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frameworks", nargs="*", help=f"any of {', '.join(FRAMEWORKS)}")
    parser.add_argument(
        "--here", action="store_true", help="measure one framework in this process, and print JSON"
    )
    arguments = parser.parse_args()
    if arguments.here:
        return print(json.dumps(measure(arguments.frameworks[0])))
    columns = {}
    for framework in arguments.frameworks or filter(importlib.util.find_spec, FRAMEWORKS):
        command = [sys.executable, "-m", "benchmarks.micro", "--here", framework]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        columns[framework] = json.loads(output.splitlines()[-1])
    print(f"| Microseconds | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in dict.fromkeys(name for times in columns.values() for name in times):
        cells = [_microseconds(times[name]) if name in times else "" for times in columns.values()]
        print(f"| {name} | {' | '.join(cells)} |")


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f}" if seconds >= 1e-4 else f"{seconds * 1e6:.3g}"


if __name__ == "__main__":
    main()
