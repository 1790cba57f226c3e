"""Pins reach the locations of ops, and passes keep apart what was asked to run in different places."""

import numpy as np

import jitlens as jl

X = np.arange(24.0)


def helper(x):
    return x * 3


def chain(x):
    a = x + 1
    b = helper(a)
    c = x + 1
    return b - c


FIRST = chain.__code__.co_firstlineno


def devices(pins):
    """The device of each array op, by kernel."""
    graph = jl.function(chain, jit_compile=False, pins=pins).lower(X).regions[0].optimized
    kernels = [
        [(o.kind.name, o.location.device) for o in op.walk() if o.results and not o.blocks]
        for op in graph.body.ops
    ]
    return [kernel for kernel in kernels if kernel]


def test_without_pins_all_is_one_kernel():
    assert devices({}) == [[("add", None), ("multiply", None), ("subtract", None)]]


def test_a_pinned_call_takes_its_helper_along_and_is_not_fused():
    assert devices({FIRST + 2: "virtual:0"}) == [
        [("add", None)],
        [("multiply", "virtual:0")],
        [("subtract", None)],
    ]


def test_the_nearest_pin_wins():
    pins = {FIRST + 2: "virtual:0", (__file__, helper.__code__.co_firstlineno + 1): "cpu"}
    assert [("multiply", "cpu:0")] in devices(pins)


def test_a_repeat_on_another_device_is_computed_there():
    assert [("add", "virtual:0")] in devices({FIRST + 3: "virtual:0"})


def test_a_pin_in_another_file_does_nothing():
    assert devices({("other.py", FIRST + 2): "virtual:0"}) == devices({})
