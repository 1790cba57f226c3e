import pytest

from jitlens.placement import devices

ACCELERATORS = [name for name in ("virtual:0", "gpu:0") if name in devices.names()]


@pytest.fixture(params=ACCELERATORS)
def acc(request):
    """Each accelerator that this machine has."""
    return request.param
