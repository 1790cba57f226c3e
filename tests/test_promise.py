"""Each row of the promise: a compiled function changes how fast code runs, and nothing else."""

import math
import operator
import types
import warnings
from functools import partial

import numpy as np
import pytest

import jitlens as jl
from promise import agree, agree_in_part, cell_agrees, observe, picture, require_same

NAN, INF = math.nan, math.inf
RAMP = np.arange(1.0, 7.0)
SCALE, CALLS = 3.0, 0


def follows(function, changes, *args):
    """After each change to what `function` captures, its compiled form still gives what it gives."""
    compiled = jl.function(function, strict=True)
    seen = set()
    for change in (lambda: None, *changes):
        compiled(*args)
        change()
        require_same(observe(partial(compiled, *args)), expected := observe(partial(function, *args)))
        seen.add(repr(expected))
    assert len(seen) == len(changes) + 1  # or a change would prove nothing


# Arithmetic


def test_no_rewrite_changes_a_bit():
    def identities(x, y):
        absorbing = x * 0.0, 0.0 / x, x + 0.0, 0.0 - x, x - x, x != x, ~(x >= y)
        regrouped = (x + 1e16) - 1e16, x * 1e300 * 1e-300, x / 3.0, x / y * y, np.sqrt(x) ** 2
        return absorbing, regrouped, x * y + x, x * x - y * y

    edges = np.array([0.0, -0.0, NAN, INF, -INF, 0.1, -7.3, 1e-310, 1e200] * 3)
    agree(identities, (edges, edges[::-1].copy()), (edges, edges))


def test_extrema_treat_nan_each_in_their_own_way():
    def extrema(x):
        return x.min(), np.argmin(x), np.minimum(x, 3), np.fmin(x, 3), min(x[0], x[-1]), max(x), np.nanmin(x)

    agree(extrema, *((np.where(np.arange(21) == at, NAN, np.arange(21.0) % 4),) for at in (-1, 0, 9, 20)))


@pytest.mark.parametrize("dtype", ["i2", "i8", "u4"])
def test_fixed_width_integers_wrap_and_never_trap(dtype):
    def integers(a, b):
        return a // b, a % b, np.fmod(a, b), a * a, -a, a + a < a, a.sum(), int(a[0]) * 4

    limits = np.iinfo(dtype)
    agree(integers, (np.array([limits.max, limits.min, 5, 7], dtype), np.array([3, -1, 0, -2]).astype(dtype)))


def test_sums_are_as_accurate_as_numpys():
    def sums(m):
        return m.sum(axis=0), m.sum(), m.T @ m[:, 0]

    m = np.full((50_000, 3), 0.3, np.float32)
    down, whole, product = jl.function(sums, strict=True)(m)
    assert picture(down) == picture(m.sum(axis=0))
    assert abs(whole / 45_000 - 1) < 1e-6
    assert np.allclose(product, 4500, rtol=1e-3)


# Types


def test_equal_scalars_of_other_types_get_other_code():
    def scaled(x, k, more):
        return x * k, k + k, x - more["k"][0]

    kinds = (2, 2.0, True, 2 + 0j, np.uint8(2), np.float32(2), np.array(2), 1000, -1)
    agree(scaled, *((np.arange(3, dtype="u1"), k, {"k": [k]}) for k in kinds))


@pytest.mark.parametrize("native", [True, False])
def test_python_integers_outgrow_64_bits_in_mid_loop(native):
    def growth(log, n):
        value, steps = 1, 0
        for i in range(n):
            value = value * 37 + i
            log[i] = value % 1000
            steps += 1
        return value, steps, -value // 7, value > 1e30, value >> 70

    agree(growth, (np.zeros(40), 5), (np.zeros(40), 40), (np.zeros(40), 41), jit_compile=native)


def test_python_numbers_raise_where_numpy_warns():
    def ratio(a, b):
        return a // b, a % b, a / b

    agree(ratio, *((kind(7), kind(b)) for kind in (int, float, np.int32, np.float32) for b in (-2, 0)))


def test_a_type_may_depend_on_the_path():
    def last_large(x, limit):
        found, total = None, 0
        for at, v in enumerate(x):
            if v > limit:
                found = at if at % 2 else v
                total += v
        return found, total, found is None, isinstance(total, int), type(x) is np.ndarray

    agree(last_large, *((RAMP.astype("f4")[:n], limit) for n in (5, 6) for limit in (0.0, 9.0)))


def test_a_loop_variable_outlives_its_loop_or_is_unbound():
    def last(x):
        for k in range(int(x[0])):  # noqa: B007
            x[1] += 1
        return k

    agree(last, (np.array([3, 0]),), (np.array([0, 0]),))


def test_results_keep_the_order_of_their_operands():
    double = jl.function(lambda x: x + x * 3, strict=True)
    cube = np.arange(60.0).reshape(3, 4, 5)
    for x in (cube, cube.T, cube.transpose(2, 0, 1), cube[:, ::-2], np.broadcast_to(cube[0], (2, 4, 5))):
        found, expected = double(x), x + x * 3
        assert picture(found) == picture(expected)
        assert (found.strides, found.flags.owndata) == (expected.strides, True)


def test_a_length_from_the_data_decides_broadcasting_and_truth():
    def chosen(x, low):
        kept = x[x > low] * x[:2]
        return kept if x[x > low] else -kept

    agree(chosen, *((RAMP, low) for low in (5.5, 4.5, 2.0, 9.0)))


class Tagged(np.ndarray):
    def __add__(self, other):
        return "tagged"


EXOTIC = [
    np.ma.masked_less(RAMP, 3),
    RAMP.view(Tagged),
    RAMP.astype(">f8"),
    RAMP.astype("f2"),
    RAMP.astype(object),
    RAMP.astype("m8[s]"),
    np.zeros(6, "u1,f8")["f1"],
    np.zeros(6, "f8,f8"),
]


@pytest.mark.parametrize("x", EXOTIC, ids=lambda x: f"{type(x).__name__}-{x.dtype}")
def test_exotic_arrays_run_in_python_and_leave_plain_ones_compiled(x):
    def twice(x):
        return x + x * 2

    compiled = jl.function(twice)
    for array in (x, RAMP, x):
        require_same(observe(partial(compiled, array)), observe(partial(twice, array)))
    assert not jl.trace(compiled, RAMP).python_lines
    with pytest.raises(jl.TraceError):
        jl.function(twice, strict=True)(x)


# Memory


def test_views_stay_views_and_new_arrays_are_new():
    @jl.function(strict=True)
    def parts(x):
        own = x * 2
        return x, x[::2], own, own[1:], x + 0, x * 1, np.asarray(x), np.ones(2), np.ones(2), x * 2

    x = RAMP.copy()
    same, stepped, own, tail, *rest = parts(x)
    assert same is x and rest.pop(2) is x and stepped.base is x and tail.base is own
    fresh = [x, own, *rest]
    assert all(a.flags.owndata for a in fresh)
    assert sum(np.shares_memory(a, b) for a in fresh for b in fresh) == len(fresh)


def test_overlapping_arguments_and_slices():
    def smear(out, source):
        kept = source + 1
        out[1:] -= source[:-1]
        out[:-1] = out[1:] * 2
        out[::-1] = out
        return kept * source

    compiled = jl.function(smear, strict=True)
    for start in (100, 0, 1, 50, 99):
        mine, theirs = np.arange(200.0) ** 2, np.arange(200.0) ** 2
        found = compiled(mine[:100], mine[start : start + 100])
        assert picture((found, mine)) == picture((smear(theirs[:100], theirs[start : start + 100]), theirs))


def test_buffers_that_a_loop_swaps_are_the_callers():
    @jl.function(strict=True)
    def relax(a, b, steps):
        for _ in range(steps):
            b[1:] = a[:-1] + 1
            a, b = b, a
        return a

    a, b = np.zeros(5), np.zeros(5)
    assert [relax(a, b, np.int64(n)) is a for n in range(4)] == [True, False, True, False]
    assert b.tolist() == [0, 1, 2, 3, 4]


def test_buffers_that_nested_loops_swap():
    def swaps(a, b, n):
        for _ in range(n):
            for _ in range(n):
                a[...] = b - a
                a, b = b, a
        return a

    agree(swaps, *((RAMP.reshape(2, 3).T, np.ones((3, 2)), n) for n in (3, 2)))


def test_only_a_write_that_happens_minds_a_read_only_array():
    def clamp(x, top):
        if x[-1] > top:
            x[-1] = top
        return x * 2

    compiled, frozen = jl.function(clamp), RAMP.copy()
    frozen.flags.writeable = False
    for x, top in ((RAMP.copy(), 1.0), (frozen, 9.0), (frozen, 1.0)):
        require_same(observe(partial(compiled, x, top)), observe(partial(clamp, x, top)))
    assert not jl.trace(compiled, RAMP.copy(), 1.0).python_lines


# Captured state


def test_globals_and_builtins_are_read_afresh(monkeypatch):
    def scaled(x):
        return abs(x * SCALE)

    values = [("SCALE", -4.0), ("SCALE", 5), ("SCALE", RAMP), ("abs", np.negative)]
    follows(scaled, [partial(monkeypatch.setitem, globals(), *pair) for pair in values], RAMP)


def test_closures_and_their_contents_are_read_afresh():
    weights, settings = RAMP.copy(), {"shift": [1.0, 2.0]}

    def weighted(x):
        return x * weights + settings["shift"][-1]

    def rebind():
        nonlocal weights
        weights = np.float32(2)

    changes = [partial(weights.fill, 7), partial(settings["shift"].append, 5), rebind]
    follows(weighted, [*changes, partial(settings.update, shift=(9,))], RAMP)


def test_helpers_and_their_defaults_are_read_afresh():
    def helper(x, shift=1.0, *, scale=2.0):
        return x * scale + shift

    def other(x, shift=0.0, *, scale=0.0):
        return x * shift - scale

    changes = {"__defaults__": (5,), "__kwdefaults__": {"scale": 3}, "__code__": other.__code__}
    follows(lambda x: helper(x) + 1, [partial(setattr, helper, *pair) for pair in changes.items()], RAMP)


def test_classes_may_change_later():
    class Base:
        rate = 2.0

        def step(self, x):
            return x * self.rate + self.shift

    class Model(Base):
        def __init__(self):
            self.shift = 1.0

    class Other:
        def step(self, x):
            return -x

    model = Model()
    changes = [
        partial(setattr, Base, "rate", 3.0),
        partial(setattr, Model, "rate", 4.0),
        partial(setattr, model, "rate", 5.0),
        partial(setattr, Model, "shift", property(lambda self: 10 * self.rate)),
        partial(setattr, Model, "rate", property(lambda self: 6.0)),
        partial(setattr, Model, "step", lambda self, x: x / self.shift),
        partial(setattr, model, "__class__", Other),
    ]
    follows(lambda model, x: model.step(x), changes, model, RAMP)


def test_a_setter_or_truth_that_is_added_later_is_heard():
    class Box:
        pass

    def fill(box, x):
        box.value = x * 2
        return 1 if box else 0

    box, heard, compiled = Box(), [], jl.function(fill)
    assert not jl.trace(compiled, box, RAMP).python_lines and compiled(box, RAMP) == 1
    Box.value = property(None, lambda self, value: heard.append("setter"))
    assert compiled(box, RAMP) == 1
    del Box.value
    Box.__setattr__ = lambda self, name, value: heard.append(name)
    assert compiled(box, RAMP) == 1
    del Box.__setattr__
    Box.__len__ = lambda self: 0
    assert (compiled(box, RAMP), heard) == (0, ["setter", "value"])


def test_two_names_for_one_object():
    def transfer(a, b, table, other):
        a.level -= 1
        b.level += 10
        table["n"] = a.level
        return a.level, b.level, other["n"], a is b

    one, two, table = types.SimpleNamespace(level=5), types.SimpleNamespace(level=5), {"n": 0}
    agree(transfer, (one, two, table, {"n": 1}), (one, one, table, {"n": 1}), (one, two, table, table))


def test_global_and_nonlocal_stores_land_even_before_an_error(monkeypatch):
    total = 0

    @jl.function(strict=True)
    def count(x, n):
        global CALLS
        nonlocal total
        CALLS += 1
        for i in range(n):
            total += x[i]
        CALLS += 100

    monkeypatch.setitem(globals(), "CALLS", 0)
    count(RAMP, np.int64(3))
    with pytest.raises(IndexError):
        count(RAMP, np.int64(9))
    assert picture((CALLS, total)) == picture((102, np.float64(27)))


# Randomness and side effects


def test_random_streams_are_numpys():
    def walk(rng, n):
        position = rng.normal(size=2)
        for _ in range(n):
            if rng.random() < 0.5:
                position += rng.integers(0, 5)
        rng.random()
        return position

    agree(walk, (np.random.default_rng(3), 20))
    noise = jl.function(lambda: np.random.rand(2) + np.random.randn(), strict=True)
    np.random.seed(5)
    found = noise(), noise(), np.random.rand()
    np.random.seed(5)
    assert picture(found) == picture((noise.__wrapped__(), noise.__wrapped__(), np.random.rand()))


def test_side_effects_happen_once_in_order_on_the_path_taken():
    def cool(x, log):
        while x.max() > 1:  # python
            x = np.sqrt(x) * 0.9 - 0.01  # compiled
            if x[0] > 1:
                print("warm", x[0])  # python
            else:
                log.append(x)  # python
        return x

    agree_in_part(cool, (RAMP * 3, []), (RAMP * 0.1, []))


def test_text_shows_values_as_they_were():
    def report(x, n):
        before = f"{x} {n:03d} {x[0]:.2f}" + "!" + "%s" % str(n)  # noqa: UP031
        x += 1
        return before

    agree(report, (RAMP, 4), (RAMP, 4.5))


# Errors and warnings


def test_errors_name_the_users_lines_through_helpers():
    def pick(x, at):
        x[0] += 1
        return x[at]

    def middle(x, at):
        if at == 4:
            raise KeyError(at)
        assert at != 3, f"not {at}"
        return pick(x, at) * 2

    def outer(x, places):
        for at in places:
            x[1] += middle(x, at)
        x[:] = 0

    calls = [(RAMP, np.array([0, -6, last])) for last in (5, 6, -7, 4, 3)]
    agree(outer, *calls)
    agree(outer, *calls, jit_compile=False)


def test_an_unused_result_still_raises():
    def unused(x, places, k):
        x[places]
        x[: places[0]] + x[:2]
        1 // k
        round(x[0])

    good = np.array([2, 1])
    agree(
        unused,
        (RAMP, good, 1),
        (RAMP, good * 9, 1),
        (RAMP, good + 1, 1),
        (RAMP, good, 0),
        (RAMP * INF, good, 1),
    )


SHAPE_ERRORS = [
    lambda a, b: np.sqrt(a) + b,
    lambda a, b: a @ b,
    lambda a, b: a.reshape(len(b), -1),
    lambda a, b: np.concatenate([a[None], b[None]]),
    lambda a, b: np.add(a, b, out=a),
    lambda a, b: a[b > 0],
    lambda a, b: operator.add(a[1:], b[:-1]),
    lambda a, b: np.einsum("i,i", a, b),
    lambda a, b: [v for v in enumerate(a + b)],
]


@pytest.mark.parametrize("function", SHAPE_ERRORS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_shape_error_reads_as_numpys_own_even_under_strict(function, dynamic):
    compiled = jl.function(function, strict=True)
    for n in (9, 10, 11) if dynamic else ():
        compiled(np.ones(n), np.ones(n))
    with pytest.raises((ValueError, IndexError)) as expected:
        function(np.ones(12), np.ones(7))
    with pytest.raises(expected.type) as found:
        compiled(np.ones(12), np.ones(7))
    assert (found.type, str(found.value)) == (expected.type, str(expected.value))


def test_strict_never_passes_off_python_as_compiled():
    def prints(x, loud):
        if loud:
            print(x)
        return x + 1

    def never_reached(x, n):
        for _ in range(n):
            x = x + np.ones(2)
        return x

    compiled = jl.function(prints, strict=True)
    for _ in range(3):
        with pytest.raises(jl.TraceError, match=r"(?s)line \d+: `print` has a side effect.*print\(x\)"):
            compiled(RAMP, True)
    assert compiled(RAMP, False)[0] == 2
    with pytest.raises(jl.TraceError, match="if this line is reached"):
        jl.function(never_reached, strict=True)(RAMP, np.int64(0))


def test_each_kind_of_warning_comes_once_per_call():
    @jl.function(strict=True)
    def risky(x):
        for _ in range(3):
            y = np.where(x > 0, np.log(x), 1 / x)
        return y

    for x, count in ((RAMP, 0), (RAMP - 1, 1), (RAMP - 2, 2), (RAMP - 2, 2)):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            risky(x)
            with np.errstate(all="ignore"):
                risky(x)
        assert [w.category for w in seen] == [RuntimeWarning] * count


def test_an_errstate_that_raises_runs_in_python():
    compiled = jl.function(lambda x: 1 / x + 1)
    compiled(RAMP)
    with np.errstate(divide="raise"):
        assert "errstate" in jl.trace(compiled, RAMP).python_lines[0].reason
        with pytest.raises(FloatingPointError):
            compiled(RAMP - 1)


def test_a_cell_keeps_its_assignments_after_an_error():
    text = """
        doubled = x * 2
        total = 0
        for i in range(n):
            total += doubled[i]
            last = doubled[:i] + 1
        after = 1
    """
    assert not cell_agrees(text, x=RAMP, n=6).python_lines
    assert cell_agrees(text, x=RAMP, n=8) is None


def test_a_cell_sees_what_earlier_trips_assigned():
    text = """
        t = 0
        while t < n:
            t += 1
            a = x
        for k in range(9):
            if k == n:
                break
            b = x * k
        both = a + b
    """
    for n in (0, 3):
        assert not cell_agrees(text, x=RAMP, a=-RAMP, b=-RAMP, n=n).python_lines


def test_a_big_integer_fails_after_the_assignments_before_it():
    text = "h = 3\nfor _ in range(n):\n    h = h * 1099511627777\nt = np.floor(x) * 2\nh -= np.int64(7)\n"
    cell_agrees(text, n=5, x=np.arange(4.0))
    assert cell_agrees(text, n=1, x=np.arange(4.0)).python_lines == []


def test_a_sure_error_in_a_branch_comes_after_what_its_loop_or_helper_did_first():
    text = """\
def bump(a):
    a += 1
    return a[0, 0]
if x[0] > 0:
    for i in range(n):
        x[i] = 5
        x[i, 0] = 1
elif x[1] > 0:
    bump(x)
"""
    for x, n in (([1, 0], 2), ([1, 0], 0), ([0, 1], 2), ([0, 0], 2)):
        cell_agrees(text, x=np.array(x), n=np.int64(n))


def test_an_empty_mask_fits_any_axis():
    def fn(x, mask):
        x[mask] = 7
        return x, x[mask], x[None, mask]

    compiled = jl.function(fn, strict=True)
    for length in (0, 4, 0, 3):
        mask = np.ones(length, bool)
        require_same(*(observe(partial(f, np.arange(4), mask)) for f in (compiled, fn)))
