"""Check and time the array workloads on a GPU: jitlens beside plain CuPy, and JAX and torch.compile if installed."""

import argparse
import json
import sys
from pathlib import Path

from jitlens.placement import devices

from .. import machine
from ..workloads import SIZES, WORKLOADS
from . import run
from .forms import DEVICE, LAUNCH_BOUND


def main() -> int:
    everything = [LAUNCH_BOUND, *(name for name, workload in WORKLOADS.items() if not workload.scalar_loop)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=everything)
    parser.add_argument("--size", choices=SIZES, default="large")
    parser.add_argument("--seconds", type=float, default=280, help="the time budget")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(everything):
        parser.error(f"no array workload is named {', '.join(sorted(unknown))}")
    try:
        (gpu := devices.named(DEVICE)).check_present()
    except ValueError as error:
        parser.error(str(error))
    facts = machine.describe() | {"gpu": gpu.xp.cuda.runtime.getDeviceProperties(0)["name"].decode()}
    print(", ".join(f"{name}: {value}" for name, value in facts.items()), flush=True)
    results = run.measure(arguments.names, arguments.size, arguments.seconds)
    print(*run.report(results, arguments.names), sep="\n")
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": facts, "results": results}, indent=1))
    ours = [row.get("error", "ModuleNotFoundError") for row in results["jitlens"].values()]
    return not ours or not all(error.startswith("ModuleNotFoundError") for error in ours)


if __name__ == "__main__":
    sys.exit(main())
