import os
import shutil

import pytest

from gpu import emulation
from jitlens.placement import devices

EMULATED = bool(os.environ.get("JITLENS_EMULATE_GPU"))  # runs every test with `acc` on the emulated GPU too
HAS_GPU = EMULATED or "gpu:0" in devices.names()


@pytest.fixture
def gpu():
    """CuPy, on this machine's GPU or else on the emulated one."""
    with emulation.unless_present() as cupy:
        if cupy is emulation.cupy and not shutil.which("g++"):
            pytest.skip("there is no GPU, and emulating one needs g++")
        yield cupy


@pytest.fixture(params=["virtual:0", "gpu:0"] if HAS_GPU else ["virtual:0"])
def acc(request):
    """Each accelerator that this machine has."""
    if request.param == "gpu:0":
        request.getfixturevalue("gpu")
    return request.param
