"""Tensors, eagerly and inside compiled functions."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitlens as jl

X = np.arange(12.0).reshape(3, 4) - 3


def test_a_tensor_is_a_copy_with_numpys_dtype(acc):
    source = X.copy()
    for name in ("cpu", acc):
        with jl.device(name):
            t = jl.constant(source)
        source[0, 0] += 1
        t.numpy()[:] = 0
        assert (t.shape, t.dtype, t.ndim, t.size, len(t)) == ((3, 4), np.float64, 2, 12, 3)
        assert t.device == (acc if name == acc else "cpu:0")
        assert t[0, 0] == source[0, 0] - 1
    assert [jl.constant(v).dtype for v in (1, 1.0, True, 1j)] == [
        np.int64,
        np.float64,
        np.bool,
        np.complex128,
    ]
    assert (jl.constant([1.0], "float32") * 2.0).dtype == np.float32


@pytest.mark.parametrize("name", ["cpu", "CPU:0", "/device:CPU:0", "/cpu:0"])
def test_device_names(name):
    with jl.device(name):
        assert jl.constant(1.0).device == jl.current_device() == "cpu:0"
    assert {"cpu:0", "virtual:0"} <= set(jl.devices())


@pytest.mark.parametrize("name", ["tpu:0", "cpu:7", "virtual:99", "", 0])
def test_an_unknown_device_is_an_error_that_lists_the_known_ones(name):
    with pytest.raises(ValueError, match="virtual:0"), jl.device(name):
        pass


def test_a_tensor_cannot_be_changed(acc):
    for t in (jl.constant(X), jl.constant(X).to(acc)):
        old = t
        t += 1
        assert t is not old
        for write in (
            lambda: old.__setitem__(0, 1),  # noqa: B023
            lambda: np.add(old, 1, out=old),  # noqa: B023
            lambda: np.copyto(old, 0),  # noqa: B023
            lambda: np.add.at(old, 0, 1),  # noqa: B023
            lambda: np.fill_diagonal(old, 0),  # noqa: B023
        ):
            with pytest.raises((TypeError, ValueError)):
                write()
        np.from_dlpack(old.to("cpu"))[...] = 0
        assert_array_equal(old, X)


def test_a_result_never_shares_a_numpy_operand():
    mine = np.ones(4)
    _, result = np.broadcast_arrays(jl.constant(X), mine)
    mine[:] = 5
    assert_array_equal(result, np.ones((3, 4)))


def test_numpy_arrays_can_be_written_from_tensors(acc):
    out, t = np.zeros((3, 4)), jl.constant(X).to(acc)
    out += t
    np.multiply(t, out, out=out)
    assert type(out) is np.ndarray
    assert_array_equal(out, X * X)


def test_python_protocols(acc):
    n = jl.constant(3).to(acc)
    assert (int(n), float(n), bool(n), list(range(n)), f"{n:03d}", "abcd"[n]) == (
        3,
        3.0,
        True,
        [0, 1, 2],
        "003",
        "d",
    )
    assert [row.tolist() for row in jl.constant(X).to(acc)] == X.tolist()
    assert pickle.loads(pickle.dumps(n)).device == acc
    assert acc in repr(n) and n != None and 3 in jl.constant([1, 3])  # noqa: E711
    with pytest.raises(ValueError, match="ambiguous"):
        bool(jl.constant(X))
    with pytest.raises(TypeError, match="numbers"):
        jl.constant("text")


EXPRESSIONS = [
    lambda a: a + 1,
    lambda a: 2 - a,
    lambda a: -(abs(a) ** 2),
    lambda a: a @ a.T,
    lambda a: X.T @ a,
    lambda a: np.exp(a / 10).sum(axis=1, keepdims=True),
    lambda a: a.mean(),
    lambda a: a[1:, ::-1],
    lambda a: a[1, 2],
    lambda a: a[a > 0],
    lambda a: a[a.argmax() // 4],
    lambda a: np.where(a > 0, a, 0),
    lambda a: np.concatenate([a, X]),
    lambda a: np.stack([row * 2 for row in a]),
    lambda a: a.reshape(2, -1).astype(np.float32),
    lambda a: np.maximum.accumulate(a),
    lambda a: np.linalg.norm(a, axis=0),
    lambda a: np.einsum("ij,ij->i", a, a),
    lambda a: sum(a),
    lambda a: np.hstack(a),
    lambda a: np.select([a > 2, a < 0], [1, X]),
    lambda a: a.astype(int, order="C").flatten("F"),
    lambda a: a * len(a) + a.shape[1] + int(a[0, 0]),
    lambda a: a if a.sum() > 0 else -a,
    lambda a: max(a[0, 0], a[1, 1]),
]


@pytest.mark.parametrize("jit_compile", [True, False])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_eager_and_compiled_code_agree_with_numpy(expression, jit_compile, acc):
    expected, compiled = expression(X), jl.function(expression, strict=True, jit_compile=jit_compile)
    for device in ("cpu:0", acc):
        t = jl.constant(X).to(device)
        for result in (expression(t), compiled(t)):
            assert type(result) is jl.Tensor
            assert (result.device, result.dtype, result.shape) == (device, expected.dtype, expected.shape)
            assert_allclose(result, expected, rtol=1e-6)


def test_tensors_go_through_loops_and_lists(acc):
    @jl.function(strict=True)
    def powers(t, n):
        total, kept = 0, []
        for _ in range(n):
            t *= 2
            total += t.sum()
            kept.append(t)
        return t, total, kept, np.stack(kept), t.numpy(), t.device, isinstance(t, jl.Tensor)

    start = jl.constant(X).to(acc)
    last, total, kept, stacked, plain, device, is_tensor = powers(start, jl.constant(20))
    assert_array_equal(start, X)
    assert_array_equal(stacked, [X * 2**k for k in range(1, 21)])
    assert_array_equal(kept, stacked)
    assert total == stacked.sum() and is_tensor and type(plain) is np.ndarray
    assert {last.device, total.device, kept[0].device, device} == {acc}


def test_compiled_code_keeps_numpy_and_tensors_apart():
    @jl.function(strict=True)
    def mix(t, array):
        made = jl.constant(array)
        array += t
        array[0] = t[1]
        return made, array, np.asarray(t) + 1, np.roll(array, jl.constant(1)), t

    t, array = jl.constant([1.0, 2.0]), np.zeros(2)
    made, same, plain, rolled, given = mix(t, array)
    assert made.tolist() == [0, 0] and same is array and array.tolist() == [2, 2] and given is t
    assert type(plain) is type(rolled) is np.ndarray


def test_writing_to_a_tensor_fails_in_compiled_code_too():
    @jl.function
    def write(t):
        t[0] = 1

    @jl.function
    def copy_to(t):
        np.copyto(t, 1.0)

    for function in (write, copy_to):
        with pytest.raises((TypeError, ValueError)):
            function(t := jl.constant(X))
        assert_array_equal(t, X)


def test_scopes_inside_a_compiled_function(acc):
    @jl.function(strict=True)
    def split(t):
        with jl.device(acc):
            there, name = t * 2, jl.current_device()
            with jl.colocate_with(t), jl.device(acc):
                here = jl.current_device()
        return there, name, here, (there + 1).to("cpu")

    there, name, here, back = split(jl.constant(X))
    assert (there.device, name, here, back.device) == (acc, acc, "cpu:0", "cpu:0")
    assert_array_equal(back, X * 2 + 1)


@pytest.mark.parametrize("wrap", [lambda f: f, jl.function, jl.function(strict=True)])
def test_two_constraints_that_conflict_name_both_lines(wrap, acc):
    def both(a, b):
        with jl.colocate_with(a):
            with jl.colocate_with(b):
                return a + b

    first = both.__code__.co_firstlineno
    with pytest.raises(ValueError, match=f"(?s)line {first + 1}.*line {first + 2}"):
        wrap(both)(jl.constant(X), jl.constant(X).to(acc))
