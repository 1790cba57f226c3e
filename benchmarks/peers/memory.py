"""Resident memory, as Linux and glibc report it. It counts what compiled code allocates and keeps, too."""

import ctypes
from pathlib import Path


def _status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def settle() -> int:
    """Give free pages back, forget the peak so far, and return the bytes in use."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _status("VmRSS")


def peak() -> int:
    return _status("VmHWM")
