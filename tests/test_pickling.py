"""Compiled functions pickle, and compile again where they land."""

import copy
import inspect
import linecache
import pickle
import subprocess
import sys
import threading

import cloudpickle
import numpy as np
import pytest

import jitlens as jl
from jitlens import decorator, pickling
from jitlens.runtime.site import Site
from promise import new_cell, observe

X = np.arange(6.0)
PICKLERS = pytest.mark.parametrize("pickler", [pickle, cloudpickle], ids=lambda module: module.__name__)


def notebook(*cells):
    namespace = {"__name__": "__main__", "np": np, "jl": jl}
    for cell in cells:
        exec(compile(*new_cell(cell), "exec"), namespace)
    return namespace


def travel(thing, pickler=pickle):
    return pickle.loads(pickler.dumps(thing))


@pytest.fixture
def compiled(monkeypatch):
    """The graphs that have been compiled during the test."""
    graphs, original = [], Site._compile

    def spy(*args):
        variant = original(*args)
        graphs.extend(filter(None, [variant.traced.graph]))
        return variant

    decorator._relays.clear()
    monkeypatch.setattr(Site, "_compile", spy)
    return graphs


@jl.function
def at_top_level(x):
    return x * 2 + 1


def undecorated(x):
    return x * 3 + 1


class Model:
    def __init__(self):
        self.gain = np.ones(6)

    @jl.function
    def scaled(self, x):
        return x * self.gain + 1


@PICKLERS
def test_importable_functions_go_by_name(pickler):
    assert travel(at_top_level, pickler) is at_top_level
    assert travel(Model().scaled, pickler).__func__ is Model.scaled
    for plain in (undecorated, at_top_level.__wrapped__):
        landed = travel(jl.function(plain, strict=True, fusion=False), pickler)
        assert landed.__wrapped__ is plain and np.array_equal(landed(X), plain(X))
        assert not jl.trace(landed, X).options["fusion"]


def test_copying_gives_the_same_function():
    compiled = jl.function(lambda x: x + 1)
    assert copy.copy(compiled) is copy.deepcopy(compiled) is compiled


CELLS = (
    """
    import scipy.special
    WEIGHTS = np.array([0.25, 0.5, 0.25])
    def blur(x, last=2):
        return WEIGHTS[0] * x[:-2] + WEIGHTS[1] * x[1:-1] + WEIGHTS[last] * x[2:]
    """,
    """
    GAIN = 2.0
    @jl.function
    def inner(x):
        return sum([blur(x) * GAIN for _ in (0, 1)])
    def make(shift):
        @jl.function(strict=True)
        def outer(x, *, more=lambda v: v * GAIN):
            return more(scipy.special.erf(inner(x) / 50) + shift)
        return outer
    """,
)
ELSEWHERE = """
import pickle, sys, numpy as np, jitlens as jl
for f, expected in pickle.load(sys.stdin.buffer):
    trace = jl.trace(f, np.arange(6.0))
    assert trace.regions and not trace.python_lines, trace.python_lines
    assert np.array_equal(trace.result, expected) and np.array_equal(f(np.arange(6.0)), expected)
"""
CLASSES = """
class Filter:
    def __init__(self, gain):
        self.gain = gain
    @property
    def twice(self):
        return 2 * self.gain
    def __call__(self, x):
        return x * self.twice + OFFSET
OFFSET = 1.5
STAGES = {"filter": Filter(3.0), "square": lambda x: x * x}
@jl.function(strict=True)
def staged(x):
    return STAGES["square"](STAGES["filter"](x))
"""


@PICKLERS
def test_a_notebooks_function_compiles_in_another_process(pickler):
    functions = [notebook(*CELLS)["make"](0.5), jl.function(lambda x: x * X), jl.function(np.sqrt)]
    functions += [notebook(CLASSES)["staged"]] * (pickler is cloudpickle)
    data = pickler.dumps([(function, function(X)) for function in functions])
    subprocess.run([sys.executable, "-c", ELSEWHERE], input=data, check=True, timeout=120)


@PICKLERS
def test_copies_have_their_own_values_and_share_their_code(pickler, compiled):
    namespace, copies = notebook(*CELLS), []
    for k in range(40):
        namespace["GAIN"], namespace["WEIGHTS"] = float(k), np.full(3, k / 7)
        function = namespace["make"](k / 3)
        copies.append((travel(travel(function, pickler), pickler), travel(function.__wrapped__, cloudpickle)))
    results = [landed(X) for landed, _ in copies]
    assert len(compiled) == 1
    with jl.options(jit_compile=False):
        assert all(np.array_equal(result, plain(X)) for result, (_, plain) in zip(results[:3], copies))


def test_methods_that_cloudpickle_ships_compile_once(compiled):
    data = cloudpickle.dumps(notebook(CLASSES)["staged"])
    assert all(np.array_equal(pickle.loads(data)(X), (X * 6 + 1.5) ** 2) for _ in range(5))
    assert len(compiled) == 1


OUTSIDE = """
@jl.outside(result=lambda x, limit: jl.Spec((jl.bounded(limit),), x.dtype), constants=("limit",))
def head(x, limit):
    return x[: limit // 2] * GAIN
@jl.function(strict=True)
def shifted(x):
    return head(x * 2, 6) + 1
"""


@PICKLERS
def test_outside_functions_travel_with_their_callers(pickler, compiled):
    namespace, copies = notebook(OUTSIDE), []
    for namespace["GAIN"] in range(4):
        copies.append(travel(namespace["shifted"], pickler))
    assert [landed(X).tolist() for landed in copies] == [(X[:3] * 2 * k + 1).tolist() for k in range(4)]
    assert len(compiled) == 1


def test_an_outside_function_that_calls_itself():
    @jl.outside(result=lambda x, depth: x, constants=("depth",))
    def raised(x, depth=2):
        return x if depth == 0 else raised(x + 1, depth - 1)

    assert np.array_equal(travel(raised)(X), X + 2)


STATEFUL = """
calls, total, rng = 0, np.zeros(6), np.random.default_rng(1)
def count():
    global calls
    calls += 1
@jl.function
def noisy(x):
    count()
    total[:] += x * 2 + calls
    {}
    return total * calls + rng.normal(size=6)
"""


@pytest.mark.parametrize("line", ["pass", "print(end='')"])
def test_copies_keep_their_state_apart(line, compiled):
    function = notebook(STATEFUL.format(line))["noisy"]
    first, second, plain = travel(function), travel(function), travel(function.__wrapped__, cloudpickle)
    expected = [plain(X) for _ in range(3)]
    assert np.array_equal([first(X), first(X)], expected[:2])
    count = len(compiled)
    assert np.array_equal([second(X), second(X), first(X)], expected)
    assert len(compiled) == count > 0
    trace = jl.trace(second, X)
    assert np.array_equal(trace.result, expected[2]) and trace.measure().max_ulp == 0
    assert function.__wrapped__.__globals__["calls"] == 0


@PICKLERS
def test_what_is_pickled_together_stays_shared(pickler):
    model = Model()
    model.step = jl.function(lambda x: x * model.gain + 1, strict=True)
    model.step.label = "step"
    landed = travel(model, pickler)
    landed.gain *= 5
    assert np.array_equal(landed.step(X), X * 5 + 1) and landed.step.label == "step"


def test_a_plain_function_and_a_compiled_one_still_share_their_globals():
    cell = """
        GAIN = 1.0
        def helper(x):
            return x * GAIN
        scaled = jl.function(lambda x: helper(x) + 1, strict=True)
        def task(x, gain):
            global GAIN
            GAIN = gain
            return scaled(x) - helper(x * 0)
    """
    task = travel(notebook(cell)["task"], cloudpickle)
    assert all(np.array_equal(task(X, gain), X * gain + 1) for gain in (3.0, 4.0))


def test_a_function_that_calls_itself():
    power = notebook("@jl.function\ndef power(x, n):\n    return x if n == 1 else x * power(x, n - 1)\n")[
        "power"
    ]
    landed = travel(power)
    assert landed.__wrapped__.__globals__["power"] is landed and np.array_equal(landed(X, 5), X**5)


def test_errors_and_warnings_name_the_users_code():
    function = notebook("@jl.function\ndef pick(x, at):\n    y = 1 / x\n    return y[at]\n")["pick"]
    landed = travel(function)
    assert observe(lambda: landed(X + 1, 9)) == observe(lambda: function.__wrapped__(X + 1, 9))
    with pytest.warns(RuntimeWarning, match="pick") as seen:
        landed(X, 1)
    assert seen[0].filename == function.__wrapped__.__code__.co_filename


def test_a_file_with_the_same_name_and_another_text():
    function = notebook("f = jl.function(lambda x: x * 7 + 2, strict=True)")["f"]
    data, file = pickle.dumps(function), function.__wrapped__.__code__.co_filename
    linecache.cache[file] = 0, None, ["f = lambda x: x\n"], file
    assert (
        np.array_equal(pickle.loads(data)(X), X * 7 + 2) and linecache.getline(file, 1) == "f = lambda x: x\n"
    )


def test_a_function_with_no_source_lands_and_runs_in_python():
    landed = travel(jl.function(eval("lambda x: x * 2 + 1")))
    assert np.array_equal(landed(X), X * 2 + 1) and "source" in jl.trace(landed, X).python_lines[0].reason


def test_what_cannot_travel_says_so():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="lock"):
        pickle.dumps(jl.function(lambda x: lock))
    data = pickle.dumps(jl.function(lambda x: x))
    with pytest.raises(pickle.UnpicklingError, match="another version of Python"):
        pickle.loads(data.replace(pickling.importlib.util.MAGIC_NUMBER, b"\0\0\r\n"))


def test_libraries_see_the_parameters():
    compiled = jl.function(lambda x, block_id=None: x)
    compiled(X)
    assert (
        inspect.getfullargspec(compiled).args
        == [*inspect.signature(compiled).parameters]
        == ["x", "block_id"]
    )
