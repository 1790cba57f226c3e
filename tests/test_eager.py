"""Eager ops run as cached functions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jitlens as jl
from jitlens.tensors import eager


@pytest.fixture(autouse=True)
def empty_cache():
    eager._functions.clear()


def lookups(call):
    with jl.counting() as counts:
        call()
    return counts["cache/miss"], counts["cache/hit"]


VALUES = {
    "tensors": lambda: [jl.constant([1, 2]), jl.constant([3, 4]), jl.constant([5, 6])],
    "mixed": lambda: [jl.constant([1, 2], "int32"), jl.constant([3.0], "float32"), jl.constant([True])],
    "ints": lambda: [1, 2, 3],
    "lists": lambda: [[1, 2], [3, 4], [5, 6, 7]],
}


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("op", [jl.identity_n, lambda values: jl.concat(values, axis=-1)])
def test_each_length_of_a_list_misses_once(op, kind, acc):
    for device in ("cpu", acc):
        with jl.device(device):
            values = VALUES[kind]()
            assert [lookups(lambda: op(values[:n])) for n in (2, 2, 3, 3, 2)] == [  # noqa: B023
                (1, 0), (0, 1), (1, 0), (0, 1), (0, 1),
            ]  # fmt: skip
            assert_array_equal(jl.concat(values, axis=-1), np.hstack([np.asarray(v) for v in values]))
            for result, value in zip(jl.identity_n(values), values, strict=True):
                assert_array_equal(result, np.asarray(value), strict=True)


def test_the_key_has_dtypes_attributes_and_devices_but_no_shapes(acc):
    a, b = jl.constant(np.ones((2, 2))), jl.constant(np.ones((3, 5, 5)))
    single, there = a.astype("float32"), a.to(acc)
    calls = [lambda: a @ a, lambda: np.matmul(b, b), lambda: single @ single, lambda: there @ there]
    assert [*map(lookups, calls)] == [(1, 0), (0, 1), (1, 0), (1, 0)]
    calls = [a.sum, lambda: np.sum(b, axis=None), lambda: a.sum(0), lambda: np.sum(a=b, axis=0)]
    assert [*map(lookups, calls)] == [(1, 0), (0, 1), (1, 0), (0, 1)]
    calls = [lambda: a[0] * 2, lambda: a[1] * 3, lambda: jl.fill([2], 1.0), lambda: jl.fill([3, 4], 2.0)]
    assert [*map(lookups, calls)] == [(2, 0), (0, 2), (1, 0), (0, 1)]


def test_the_basic_ops(acc):
    for device in ("cpu:0", acc):
        with jl.device(device):
            a = jl.constant([[1, 2], [3, 4]])
            results = a @ a, np.matmul(a, a), a & a, jl.fill(jl.constant([2, 1]), 7), jl.identity(a)
        assert [r.tolist() for r in results] == [[[7, 10], [15, 22]]] * 2 + [
            a.tolist(),
            [[7], [7]],
            a.tolist(),
        ]
        assert {r.device for r in results} == {device}


def test_on_the_cpu_an_op_runs_synchronously():
    with jl.counting() as counts:
        assert jl.fill([2], jl.constant(7, "int64")).tolist() == [7, 7]
    assert counts == {
        "cache/miss": 1,
        "run/sync": 1,
        "executor/single_threaded": 1,
        "partition/safe_for_sync": 1,
    }


def test_an_op_across_devices_is_cut_in_two_and_still_synchronous(acc):
    value = jl.constant(7, "int64")
    with jl.device(acc), jl.counting() as counts:
        result = jl.fill([2], value)
    assert counts == {
        "cache/miss": 1, "run/sync": 1, "executor/single_threaded": 1, "partition/send_only": 1,
        "partition/recv_only": 1, "transfer/count": 1, "transfer/bytes": 8,
    }  # fmt: skip
    assert (result.device, result.tolist()) == (acc, [7, 7])


def test_small_int32_tensors_stay_on_the_host(acc):
    with jl.device(acc):
        with jl.counting() as counts:
            s = jl.constant([3], "int32")
            twice = s + s
            filled = jl.fill(twice, 1.0)
        assert not counts["transfer/count"]
        assert (s.device, twice.device, filled.device, filled.shape) == ("cpu:0", "cpu:0", acc, (6,))
        assert (s * 0.5).device == jl.fill([9], s[0]).device == jl.constant([0] * 9, "int32").device == acc


def test_a_hot_op_gets_native_code_and_still_counts():
    a = jl.constant([[1, 2], [3, 4]], "int16")
    results = {tuple((a ^ a + 1).numpy().ravel()) for _ in range(2 * eager._HOT_AFTER)}
    assert results == {(3, 1, 7, 1)}
    assert any(v.has_native_entry for found in eager.site(np.bitwise_xor).variants.values() for v in found)
    assert lookups(lambda: a ^ a) == (0, 1)
    with pytest.raises(ValueError, match="broadcast"):
        a ^ jl.constant([1, 2, 3], "int16")


def test_counters_nest_and_see_compiled_functions():
    add = jl.function(lambda a: a + 1)
    add(np.ones(2))
    with jl.counting() as outer:
        add(np.ones(2))
        with jl.counting() as inner:
            add(np.ones(2, "int8"))
    add(np.ones(2))
    assert (outer["cache/hit"], outer["cache/miss"], outer["run/sync"]) == (1, 1, 2)
    assert (inner["cache/hit"], inner["cache/miss"], inner["run/sync"]) == (0, 1, 1)
