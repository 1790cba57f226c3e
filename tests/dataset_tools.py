"""What the tests of datasets share."""

import threading
from collections import namedtuple

import numpy as np
import pytest

import jitlens as jl
from jitlens import Dataset

CPU = "cpu:0"
MODES = {
    "eager": None,
    "native": {},
    "native, no optimizer": {"disable_meta_optimizer": True},
    "op by op": {"jit_compile": False},
    "op by op, no optimizer": {"jit_compile": False, "disable_meta_optimizer": True},
}
Pair = namedtuple("Pair", "left right")


@pytest.fixture(params=MODES)
def call(request, acc):
    """Calls a function in one mode, with no device asked for and under the accelerator, for one answer."""

    def run(function, *args):
        options = MODES[request.param]
        function = function if options is None else jl.function(function, strict=True, **options)
        result = function(*args)
        with jl.device(acc):
            assert plain(function(*args)) == plain(result)
        return result

    return run


def plain(thing):
    """Values and types, in a form that `==` compares."""
    if isinstance(thing, (jl.Tensor, np.ndarray, np.generic)):
        return str(thing.dtype), thing.shape, thing.tolist()
    if isinstance(thing, dict):
        return {key: plain(value) for key, value in thing.items()}
    if isinstance(thing, (tuple, list, Dataset)):
        return type(thing), [plain(item) for item in thing]
    return thing


def values(dataset):
    return [element.tolist() for element in dataset]


def strict(function):
    return jl.function(function, strict=True)


def threads():
    return [thread for thread in threading.enumerate() if thread.name == "jitlens-prefetch"]


def threads_end():
    for thread in threads():
        thread.join(2)
    return not threads()
