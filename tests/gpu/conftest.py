import functools

import pytest

from jitlens.cuda import driver

from . import emulation


@functools.cache
def _real_nvrtc():
    try:
        from cupy.cuda import nvrtc

        nvrtc.getVersion()
    except (ImportError, RuntimeError):
        return None
    return nvrtc


@pytest.fixture
def nvrtc():
    return _real_nvrtc() or pytest.skip("NVRTC comes with the `nvrtc` extra")


@pytest.fixture
def checked_gpu(request, monkeypatch):
    """Like `gpu`. What the emulation compiles, the real NVRTC has to compile too, where it is installed."""
    if real := _real_nvrtc():
        observer = functools.partial(driver.compile_source, real, architecture="90", fast_math=False)
        monkeypatch.setattr(emulation.cuda, "observers", [observer])
    return request.getfixturevalue("gpu")


@pytest.fixture
def counts(gpu):
    """What the emulation has been asked to do."""
    if gpu is not emulation.cupy:
        pytest.skip("only the emulation counts launches and waits")
    emulation.cuda.counts.clear()
    return emulation.cuda.counts
