"""Check the workloads against NumPy and time them: `python -m benchmarks [NAME ...]`."""

import argparse
import dataclasses
import importlib.util
import json
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from . import machine
from .peers import summary
from .peers.run import run
from .peers.worker import FRAMEWORKS
from .runner import Row, measure, warm_up_compiler
from .workloads import FIELDS, SIZES, Workload, select

LINE = "{:<24}{:<12}{:<6}{:>10}{:>11}{:>12}{:>10}"


def format_row(row: Row) -> str:
    def ms(seconds: float | None, digits: int) -> str:
        return "-" if seconds is None else f"{seconds * 1e3:.{digits}f}"

    return LINE.format(
        row.name + (" *" if row.scalar_loop else ""),
        row.field,
        {True: "yes", False: "no", None: "-"}[row.whole],
        ms(row.first_call, 0),
        ms(row.numpy, 3),
        ms(row.jitlens, 3),
        "FAILED" if row.speedup is None else f"{row.speedup:.2f}x",
    )


def geometric_means(rows: list[Row]) -> dict[str, dict[str, float]]:
    groups = {
        "core without the scalar loop": [r for r in rows if r.field == "core" and not r.scalar_loop],
        "all without scalar loops": [r for r in rows if not r.scalar_loop],
        "all": rows,
    }
    means = {}
    for label, group in groups.items():
        if speedups := [r.speedup for r in group if r.speedup is not None]:
            mean = statistics.geometric_mean(speedups)
            means[label] = {"speedup": mean, "measured": len(speedups), "selected": len(group)}
    return means


def print_summary(rows: list[Row]) -> None:
    if any(row.scalar_loop for row in rows):
        print("* a scalar loop")
    print()
    for label, mean in geometric_means(rows).items():
        counted = f"{mean['measured']} of {mean['selected']} workloads"
        print(f"Geometric mean, {label}: {mean['speedup']:.2f}x ({counted})")
    print(f"Compile whole: {sum(row.whole is True for row in rows)} of {len(rows)}")
    if slower := [row.name for row in rows if row.speedup is not None and row.speedup < 1]:
        print(f"Slower than NumPy: {', '.join(slower)}")
    for row in rows:
        if row.why_not_whole is not None:
            print(f"Not whole: {row.name}: {row.why_not_whole}")
    for row in rows:
        if row.error is not None:
            print(f"FAILED: {row.name}: {row.error}")


def compare_with_peers(
    frameworks: Sequence[str], workloads: list[Workload], options: argparse.Namespace
) -> int:
    print(f"{machine.banner()}\n", flush=True)
    report = run(frameworks, workloads, [options.size] if options.size else ["small", "large"], options.cache)
    if options.json:
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    print(summary.everything(report))
    return int(bool(summary.failures(report)))


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Check the workloads against NumPy, then time them."
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"workloads, or fields ({', '.join(FIELDS)}); default: all"
    )
    parser.add_argument("--size", choices=SIZES, help="default: small, and with --peers large too")
    parser.add_argument(
        "--peers", action="store_true", help="compare with Numba, JAX, torch.compile and numexpr"
    )
    parser.add_argument(
        "--frameworks",
        type=lambda text: text.split(","),
        metavar="A,B",
        help=f"like --peers, for some of {','.join(FRAMEWORKS)}",
    )
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep what Numba and torch compile here")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here, in seconds")
    parser.add_argument("--list", action="store_true", help="name the workloads and stop")
    parser.add_argument("-v", "--verbose", action="store_true", help="show the traceback of each failure")
    options = parser.parse_args(argv)
    try:
        workloads = select(options.names)
    except ValueError as error:
        parser.error(str(error))
    # Found out now, not after minutes of measuring.
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json needs a file in an existing directory, not {options.json}")
    if options.list:
        for workload in workloads:
            print(f"{workload.field:<12}{workload.name}")
        return 0
    if options.peers or options.frameworks:
        frameworks = options.frameworks or FRAMEWORKS
        if unknown := [name for name in frameworks if name not in FRAMEWORKS]:
            parser.error(f"no framework is named {unknown[0]!r}; choose from {','.join(FRAMEWORKS)}")
        if missing := [name for name in frameworks if not importlib.util.find_spec(name)]:
            parser.error(f"install {' and '.join(missing)}, or choose the others with --frameworks")
        return compare_with_peers(frameworks, workloads, options)

    options.size = options.size or "small"
    print(f"{machine.banner()}\nsize: {options.size}\n")
    print(LINE.format("workload", "field", "whole", "first ms", "NumPy ms", "jitlens ms", "speed-up"))
    warm_up_compiler()
    rows = []
    for workload in workloads:
        row = measure(workload, options.size)
        rows.append(row)
        print(format_row(row), flush=True)
        if options.verbose and row.traceback:
            print(row.traceback, file=sys.stderr)
    print_summary(rows)

    if options.json:
        report = {
            "machine": machine.describe(),
            "size": options.size,
            "workloads": [dataclasses.asdict(row) for row in rows],
            "geometric_means": geometric_means(rows),
        }
        options.json.write_text(json.dumps(report, indent=2) + "\n")
    return int(any(row.error is not None for row in rows))


if __name__ == "__main__":
    sys.exit(main())
