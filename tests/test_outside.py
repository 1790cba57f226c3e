"""Outside calls, their specs and layouts, `conv2d` and `jl.random`."""

import pickle
import re
import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import correlate

import jitlens as jl

X = np.arange(4, dtype=np.float32).reshape(2, 2)


@pytest.fixture(params=["eager", "native", "op by op", "accelerator"])
def run(request, acc):
    """Makes a function run in one of the ways."""

    def prepare(function):
        if request.param == "eager":
            return function
        device = acc if request.param == "accelerator" else None
        return jl.function(function, strict=True, jit_compile=request.param != "op by op", device=device)

    return prepare


@jl.outside(result=lambda x: jl.Spec(x.shape, x.dtype))
def copy(x):
    assert x.flags.c_contiguous
    return x


@jl.outside(result=lambda x, limit: jl.Spec((jl.bounded(limit),), x.dtype), constants=("limit",))
def head(x, limit):
    return x[: limit // 2]


def test_the_ir_shows_the_call_with_types_and_layouts():
    trace = jl.trace(lambda x: copy(x + 1), X)
    assert re.search(r'f32\[2,2\]\{1,0\} = custom_call "copy"\(f32\[2,2\]\{1,0\} %\w+\)', trace.ir())
    assert_array_equal(trace.result, X + 1, strict=True)


def test_several_results_that_alias_nothing(run):
    kept = {}

    @jl.outside(result=lambda x: (x, x, jl.Spec((), "uint8")))
    def three(x):
        buffer = kept.setdefault(type(x), x.copy())
        buffer[...] = x * 2
        return x, buffer, x.size

    call = run(lambda x: three(x))
    same, doubled, size = call(X)
    call(X + 1)
    assert type(same) is np.ndarray and not np.shares_memory(same, X) and same.flags.writeable
    assert (same.tolist(), doubled.tolist(), size) == (X.tolist(), (X * 2).tolist(), 4)


def test_tensors_give_tensors_on_their_device(acc):
    for call in (copy, jl.function(lambda x: copy(x), strict=True)):
        result = call(jl.constant(X).to(acc))
        assert (result.device, result.tolist()) == (acc, X.tolist())
    with jl.Graph() as g:
        x = jl.placeholder((None,), "float32")
        y = head(x, 4) + 1
    assert jl.Session(g).run(y, {x: np.ones(9)}).tolist() == [2, 2]


def test_a_bounded_result_has_its_true_size(run):
    x = np.arange(10, dtype=np.float32)
    assert_array_equal(run(lambda x, n: head(x, n) * 2)(x, 5), x[:2] * 2, strict=True)
    assert "f32[<=5]" in jl.trace(lambda x: head(x, limit=5), x).ir()


@pytest.mark.parametrize("make", [tuple, list, np.array, jl.constant])
def test_five_bounded_axes_from_a_constant_alone(run, make):
    @jl.outside(result=lambda shape: jl.Spec([jl.bounded(n) for n in shape], "float32"), constants=["shape"])
    def block(shape):
        return np.ones([n // 10 + axis for axis, n in enumerate(shape)], np.float32)

    shape = make([20] * 5)
    assert run(lambda: block(shape))().shape == (2, 3, 4, 5, 6)
    for build in (lambda: block(shape), lambda: block(make([20] * 5))):
        assert '[<=20,<=20,<=20,<=20,<=20]{4,3,2,1,0} = custom_call "block"()' in jl.trace(build).ir()


def test_constants_are_no_operands_and_the_spec_is_the_type(run):
    @jl.outside(result=lambda x, count: jl.Spec(count, x.dtype), constants="count")
    def first(x, count=5):
        return x[:count]

    x, call = np.arange(10, dtype=np.float32), run(lambda x, *count: first(x, *count))
    assert [call(x).shape, call(x, 3).shape, call(x, jl.constant(2)).shape] == [(5,), (3,), (2,)]
    assert re.search(
        r'f32\[5\]\{0\} = custom_call "first"\(f32\[10\]\{0\} %x\)', jl.trace(lambda x: first(x), x).ir()
    )


def reference_conv2d(x, filters, strides, dilations, padding):
    taps = np.zeros([(n - 1) * d + 1 for n, d in zip(filters.shape, (*dilations, 1, 1))], filters.dtype)
    taps[:: dilations[0], :: dilations[1]] = filters
    if padding == "SAME":
        zeros = [max((-(-n // s) - 1) * s + k - n, 0) for n, s, k in zip(x.shape[1:], strides, taps.shape)]
        x = np.pad(x, [(0, 0), *((z // 2, z - z // 2) for z in zeros), (0, 0)])
    planes = [correlate(x, taps[None, ..., k], "valid", "direct") for k in range(filters.shape[3])]
    return np.concatenate(planes, axis=-1)[:, :: strides[0], :: strides[1]]


@pytest.mark.parametrize("outputs", [2, 5])
@pytest.mark.parametrize(
    "strides, dilations, padding",
    [((1, 1), (1, 1), "SAME"), ((2, 3), (1, 1), "VALID"), ((2, 1), (2, 2), "SAME")],
)
def test_conv2d_feeds_an_outside_call_in_c_order(run, outputs, strides, dilations, padding):
    generator = np.random.default_rng(0)
    x, filters = generator.normal(size=(2, 7, 8, 3)), generator.normal(size=(3, 2, 3, outputs))
    call = run(lambda x, f: copy(jl.conv2d(x, f, strides=strides, dilations=dilations, padding=padding)))
    assert_allclose(call(x, filters), reference_conv2d(x, filters, strides, dilations, padding), atol=1e-12)


def test_the_ir_states_the_copy_for_a_layout():
    x, filters = np.ones((1, 4, 4, 2), np.float32), np.ones((2, 2, 2, 2), np.float32)
    trace = jl.trace(lambda x, f: copy(jl.conv2d(x, f, strides=[1, 1, 1, 1], padding="SAME")), x, filters)
    assert "f32[1,4,4,2]{2,1,3,0}" in trace.ir() and '"copy"(f32[1,4,4,2]{3,2,1,0}' in trace.ir()
    copies = [
        len(p.rewrites)
        for t in (trace, jl.trace(lambda x: copy(x), x))
        for p in t.regions[0].passes
        if p.name == "layouts"
    ]
    assert copies == [1, 0]


def test_bad_convolutions(run):
    x = jl.constant(np.ones((1, 4, 4, 2)))
    for filters, options, message in [
        (np.ones((2, 2, 3, 1)), {}, "channels"),
        (np.ones((2, 2, 2, 1)), {"padding": "FULL"}, "SAME"),
        (np.ones((2, 2, 2, 1)), {"strides": 0}, "positive"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(lambda x, filters, options: jl.conv2d(x, filters, **options))(x, filters, options)


def test_an_operand_of_dynamic_size(run):
    @jl.outside(result=lambda x: jl.Spec((2 * x.shape[0],), x.dtype))
    def twice(x):
        return np.tile(x, 2)

    call = run(lambda x: twice(copy(np.unique(x))) + 1)
    assert [call(np.array(x)).tolist() for x in ([3, 1, 3], [2, 2, 2])] == [[2, 4, 2, 4], [3, 3]]


def test_unknown_rank_ends_the_region():
    squeeze = jl.outside(lambda x: x.squeeze(), result=lambda x: jl.Spec(None, x.dtype))

    def around(x):
        y = squeeze(x * 2 + 1)
        return y * 2 - 1

    trace = jl.trace(around, X[:1])
    assert trace.result.tolist() == [1, 5] and len(trace.regions) == 2
    assert "output 0 has unknown rank" in trace.python_lines[0].reason
    with pytest.raises(jl.TraceError, match="output 0 has unknown rank"):
        jl.function(around, strict=True)(X)


@pytest.mark.parametrize(
    "spec", [jl.Spec((2, 1), "float32"), jl.Spec((4,), "float32"), jl.Spec((2, 2), "float64"),
             jl.Spec((2, jl.bounded(1)), "float32"), (jl.Spec((2, 2), "float32"),) * 2]
)  # fmt: skip
def test_a_result_that_breaks_its_spec(run, spec):
    @jl.outside(result=lambda x: spec)
    def liar(x):
        return x

    with pytest.raises(ValueError, match="liar returned"):
        run(lambda x: liar(x))(X)


def test_the_functions_own_error_arrives_unchanged(run):
    mine = KeyError("mine")

    @jl.outside(result=lambda x: x)
    def failing(x):
        raise mine

    def caller(x):
        return failing(x + 1)

    with pytest.raises(KeyError) as caught:
        run(caller)(X)
    names = [frame.name for frame in traceback.extract_tb(mine.__traceback__) if frame.filename == __file__]
    assert caught.value is mine and names[-2:] == ["caller", "failing"]


def test_outside_functions_pickle():
    offset = 3
    local = jl.outside(lambda x: x + offset, result=lambda x: x)
    assert pickle.loads(pickle.dumps(copy)) is copy
    assert_array_equal(pickle.loads(pickle.dumps(jl.function(lambda x: local(x), strict=True)))(X), X + 3)


def test_a_slice_of_a_tensor_is_a_shape(run, acc):
    with jl.device(acc):
        draw = run(lambda sizes: jl.random.normal(sizes[::-2]))
        assert draw(jl.constant([2, 9, 3])).shape == (3, 2)


def test_draws_are_fresh_and_follow_the_seed(run):
    def draw(n):
        shape = jl.constant([n, 2], "int32")
        return copy(jl.random.normal(shape + shape, 1.0, 2.0, "float32")), jl.random.uniform(
            [99], 3, 7, dtype="int32"
        )

    call = run(draw)
    jl.random.seed(1)
    (normal, integers), (again, _) = call(500), call(500)
    assert (normal.shape, normal.dtype, integers.dtype) == ((1000, 4), np.float32, np.int32)
    assert (
        abs(normal.mean() - 1) < 0.2
        and abs(normal.std() - 2) < 0.2
        and set(integers.tolist()) == {3, 4, 5, 6}
    )
    assert not np.array_equal(normal, again)
    jl.random.seed(1)
    with jl.device(normal.device):
        assert_array_equal(draw(500)[0], normal)


@pytest.mark.parametrize("wrap", [lambda f: f, jl.function(strict=True)])
def test_a_computed_shape_crosses_to_no_device(wrap, acc):
    @wrap
    def draw():
        s = jl.constant([3], "int32")
        return jl.random.normal(s + s)

    with jl.device(acc), jl.counting() as counts:
        result = draw()
    assert (result.device, result.shape, counts["transfer/count"]) == (acc, (6,), 0)
