"""The hardware and versions that belong beside every figure."""

import os
import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path


def _processor() -> str:
    # On Linux `platform.processor()` gives only the architecture, or nothing.
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        for line in cpuinfo.read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def describe(peers: Sequence[str] = ()) -> dict[str, str]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    facts = {
        "processor": _processor(),
        "cores": str(cores),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
    for package in ("numpy", "llvmlite", "jitlens", *peers):
        try:
            facts[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            facts[package] = "unknown"
    return facts


def banner() -> str:
    return ", ".join(f"{name}: {value}" for name, value in describe().items())
