"""Compiled pipelines against eager ones, and their threads, errors and graphs."""

import functools
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import dataset_tools
import jitlens as jl
from dataset_tools import CPU, Pair, plain, strict, threads_end, values
from jitlens import Dataset

call = dataset_tools.call


TABLE = np.arange(14.0).reshape(7, 2)
NATIVE = {
    "range": lambda: Dataset.range(9, 0, -4),
    "empty": lambda: Dataset.range(0).map(np.square).batch(2).repeat(),
    "slices": lambda: Dataset.from_slices({"x": TABLE, "y": (np.arange(7, dtype="int32"), [True] * 7)}),
    "map": lambda: Dataset.range(4).map(lambda x: (x, 1.5)).map(lambda x, y: Pair(x * y, [x, x])),
    "filter": lambda: Dataset.from_slices((TABLE, TABLE)).filter(lambda a, b: a.sum() % 3 > 0),
    "batch": lambda: (
        Dataset.from_slices({"x": TABLE}).map(lambda e: {"x": e["x"], "s": e["x"].sum()}).batch(3)
    ),
    "batches of batches": lambda: Dataset.range(13).batch(2, drop_remainder=True).batch(4),
    "one large batch": lambda: Dataset.range(2500).batch(10**12).map(np.sum),
    "sizes that vary": lambda: Dataset.range(4).map(lambda n: jl.fill([n], 1.0)).batch(1),
    "take": lambda: Dataset.range(3).repeat().take(7).take(-1).repeat(2),
    "nothing taken": lambda: Dataset.range(3).take(0),
}
DRIVEN = {
    "zip": lambda: Dataset.zip({"a": Dataset.range(9), "b": Dataset.from_slices((TABLE, TABLE)).batch(2)}),
    "shuffle": lambda: Dataset.range(9).shuffle(4, seed=1).repeat(2).batch(4).map(lambda x: x * 2),
    "generator": lambda: Dataset.from_generator(counting_up, args=(4,)).prefetch(),
    "on a device": lambda: Dataset.from_slices(TABLE).prefetch_to_device("virtual:0").map(np.sqrt).batch(2),
}


def counting_up(n):
    for k in range(n):
        yield k, np.arange(k)


def test_eager_elements():
    assert values(NATIVE["range"]()) == [9, 5, 1] and values(NATIVE["empty"]()) == []
    assert plain([*NATIVE["map"]()][3]) == plain(Pair(np.float64(4.5), np.array([3, 3])))
    assert [a.tolist() for a, _ in NATIVE["filter"]()] == [r for r in TABLE.tolist() if sum(r) % 3]
    assert [e["s"].tolist() for e in NATIVE["batch"]()] == [[1, 5, 9], [13, 17, 21], [25]]
    assert [x.shape for x in NATIVE["batches of batches"]()] == [(4, 2), (2, 2)]
    assert values(NATIVE["take"]()) == [0, 1, 2, 0, 1, 2, 0] * 2
    assert [(int(e["a"]), len(e["b"][1])) for e in DRIVEN["zip"]()] == [(0, 2), (1, 2), (2, 2), (3, 1)]
    assert values(pickle.loads(pickle.dumps(Dataset.from_slices(TABLE).map(np.sum).take(2)))) == [1, 5]


@pytest.mark.parametrize("name", NATIVE | DRIVEN)
def test_compiled_pipelines_give_the_eager_elements(name):
    make = (NATIVE | DRIVEN)[name]
    expected = [*make()]
    for function, args in ((lambda ds: [x for x in ds], (make(),)), (lambda: [x for x in make()], ())):
        assert plain(strict(function)(*args)) == plain(expected)
    assert plain(strict(lambda: make())()) == plain(make())
    with jl.Graph() as g:
        optional = iter(make()).get_next_as_optional()
    with jl.Session(g) as s:
        fetched = [s.run(optional) for _ in range(len(expected) + 1)]
    assert plain([o.get_value() for o in fetched[:-1]]) == plain(expected) and not fetched[-1].has_value()


def test_a_pipeline_becomes_one_native_loop():
    def pipeline(rows):
        return Dataset.from_slices(rows).map(lambda r: r * 2).filter(lambda r: r[0] > 0).batch(4).take(3)

    def total(ds):
        result = 0
        for k, batch in enumerate(ds):
            result += k * batch.sum()
        return result + ds.reduce(0, lambda s, batch: s + len(batch))

    for function, given in ((total, pipeline(TABLE)), (lambda rows: total(pipeline(rows)), TABLE)):
        trace = jl.trace(strict(function), given)
        assert trace.result == total(pipeline(TABLE)) and "custom_call" not in trace.ir("optimized")


def test_one_variant_serves_datasets_that_are_alike_and_sees_what_they_capture():
    scale = 1
    total = strict(lambda ds: ds.reduce(0, np.add))
    with jl.counting() as counts:
        for n, scale in ((5, 1), (6, 2), (100, 3)):  # noqa: B007
            assert total(Dataset.range(n).map(lambda x: x * scale)).item() == sum(range(n)) * scale  # noqa: B023
    assert counts["cache/miss"] == 1
    assert total(Dataset.range(5).take(3)) == 3


def test_an_iterator_keeps_its_place_between_compiled_and_eager_code(call):
    def pairs(ds):
        iterator = iter(ds.map(lambda x: x * 10))
        next(iterator)
        found = []
        for k, x in zip(range(2), iterator):
            found.append(x + k)
        iterator.initializer()
        return found, next(iterator)

    assert call(pairs, Dataset.range(5)) == ([10, 21], 0)


def test_iterators_and_optionals_pass_in_and_out():
    iterator = strict(lambda k: iter(Dataset.range(3).map(lambda x, one=1: x * k + one)))(10)
    step = strict(lambda it: it.get_next_as_optional())
    value = strict(lambda optional: optional.get_value() if optional.has_value() else -1)
    assert [next(iterator), value(step(iterator)), value(step(iterator)), value(step(iterator))] == [
        1,
        11,
        21,
        -1,
    ]
    with pytest.raises(StopIteration):
        strict(lambda it: next(it))(iterator)


def test_an_empty_optional_has_a_clear_error(call):
    with pytest.raises(jl.InvalidArgumentError, match="optional is empty"):
        call(lambda: iter(Dataset.range(0)).get_next_as_optional().get_value())


def test_an_assignment_that_an_iterator_would_miss_runs_in_python():
    def late():
        k = 1
        iterator = iter(Dataset.range(1, 5).map(lambda x: x * k))
        k = 7
        return next(iterator)

    assert jl.function(late)() == late() == 7
    with pytest.raises(jl.TraceError, match="`k` is assigned here"):
        strict(late)()


def test_what_a_filter_changes_is_seen_by_its_consumer():
    calls = np.zeros(1)

    def counted(x):
        calls[0] += 1
        return x > 1

    def consume(ds):
        before = calls[0]
        return next(iter(ds)), calls[0] - before

    assert jl.function(consume)(Dataset.range(5).filter(counted)) == (2, 3)


def test_a_pipeline_and_its_consumer_may_share_a_critical_section():
    section = jl.CriticalSection()
    ds = Dataset.range(3).map(lambda x: section.execute(lambda: x + 1)).prefetch()

    def consume():
        return section.execute(lambda: 10) + ds.reduce(0, np.add)

    with pytest.raises(jl.TraceError, match="critical section"):
        strict(consume)()
    assert jl.function(consume)() == 16 and strict(lambda: ds.reduce(0, np.add))() == 6


def test_functions_of_every_kind_and_plain_zip(call):
    @strict
    def doubled(x):
        return x * 2

    def consume(ds):
        total = 0
        for x, y, row in zip(ds, ds.map(doubled).map(functools.partial(np.add, 1)), TABLE):
            total += x * y * row[0]
        return np.round(total, 1)

    found = call(consume, Dataset.range(9))
    assert type(found) is jl.Tensor and found == sum(k * (2 * k + 1) * 2 * k for k in range(7))


def test_shuffling():
    ds = Dataset.range(50).shuffle(10, seed=3)
    first, second = values(ds), values(ds)
    assert sorted(first) == sorted(second) == [*range(50)] and len({*map(tuple, (first, second))}) == 2
    assert all(value < at + 10 for at, value in enumerate(first)) and first != sorted(first)
    fixed = Dataset.range(50).shuffle(10**9, reshuffle_each_iteration=False)
    assert values(fixed) == values(fixed) != [*range(50)]


def test_batches_of_picked_rows_are_those_of_any_other_rows():
    def picked(ds):
        return ds.shuffle(3, seed=2).repeat(3).take(17).batch(5)

    rows = Dataset.from_slices({"x": TABLE, "y": np.arange(7, dtype="int8")})
    expected = plain([*picked(rows.map(lambda row: row))])
    assert plain([*picked(rows)]) == plain(strict(lambda: [b for b in picked(rows)])()) == expected


def test_a_variable_that_changes_its_type_leaves_nested_loops():
    def total(ds):
        result = 0
        for _ in range(2):
            for x in ds:
                if x.sum() == 9:
                    break
                result = result + x.sum()
        return result

    assert strict(total)(Dataset.range(7).batch(2).repeat(2)) == 12


def test_a_dataset_owns_its_data():
    rows = np.zeros((2, 2))

    def made(rows):
        ds = Dataset.from_slices(rows)
        rows += 1
        return ds, ds.reduce(0.0, lambda s, r: s + r.sum())

    ds, total = strict(made)(rows)
    with jl.Graph() as g:
        row = next(iter(ds))
    jl.Session(g).run(row)[:] = 5
    assert total == 0 and values(ds) == [[0, 0], [0, 0]]


@pytest.mark.parametrize("is_strict", [False, True])
def test_python_code_in_a_pipeline_runs_once_for_each_element(is_strict):
    log = []

    def source():
        for n in range(3):
            log.append(n)
            yield n

    def noted(x):
        log.append(str(x.item()))
        return x * 0.5

    total = jl.function(lambda ds: ds.reduce(0.0, np.add), strict=is_strict)
    for _ in range(2):
        assert total(Dataset.from_generator(source).prefetch().map(noted).prefetch()) == 1.5
    assert sorted(map(str, log)) == [*"000011112222"]


def test_a_signature_spares_the_look_at_a_generator():
    def source():
        yield from ([len(str(k))] * k for k in (0, 2))

    def total():
        ds = Dataset.from_generator(source, output_signature=jl.Spec((None,), "float32"))
        return ds.reduce(np.float32(0), lambda s, x: s + x.sum())

    trace = jl.trace(total)
    assert plain(trace.result) == plain(np.float32(2)) and not trace.python_lines
    with pytest.raises(jl.TraceError, match="output_signature"):
        strict(lambda: next(iter(Dataset.from_generator(source))))()


def test_a_generator_is_held_to_its_signature():
    ds = Dataset.from_generator(lambda: [(1, 2), (3, 4), (5, 6.5)], ("float32", "uint8"))
    assert plain(next(iter(ds))) == plain((np.float32(1), np.uint8(2)))
    for consume in (list, strict(lambda ds: ds.reduce(0, lambda s, e: s + e[1]))):
        with pytest.raises(jl.InvalidArgumentError, match=r"holds float64\[\]"):
            consume(ds)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dataset.range(1, 5, 0), "step"),
        (lambda: Dataset.range(5).batch(0), "at least 1, not 0"),
        (lambda: Dataset.range(5).take(-2), "not -2"),
        (lambda: Dataset.range(5).map(3), "needs a function"),
        (lambda: Dataset.from_slices(3), "scalars"),
        (lambda: Dataset.from_slices((TABLE, TABLE[1:])), "7 and 6 rows"),
        (lambda: Dataset.zip(Dataset.range(3), TABLE), "only datasets"),
        (lambda: Dataset.range(3).prefetch_to_device("auto"), "one device"),
        (
            lambda: Dataset.range(3).map(lambda n: jl.fill([n], 1)).batch(2).reduce(0, lambda s, b: s),
            "one shape",
        ),
        (lambda: Dataset.range(3).reduce(0, lambda s, x: (s, x)), "one structure"),
        (lambda: jl.while_loop(lambda a, b: a < 3, lambda a, b: a + 1, (0, 0)), "one structure"),
    ],
)
def test_bad_arguments(make, message):
    for function in (make, strict(make)):
        with pytest.raises(jl.InvalidArgumentError, match=message):
            function()
    with pytest.raises(jl.InvalidArgumentError, match=message), jl.Graph() as g:
        jl.Session(g).run(make())


def test_an_error_in_a_prefetch_thread_reaches_the_caller_in_its_turn(call, acc):
    error = KeyError("lost")

    def source():
        yield from range(3)
        raise error

    def total(ds):
        return ds.reduce(0, np.add)

    ds = Dataset.from_generator(source).prefetch(8).prefetch_to_device(acc)
    assert call(total, ds.take(3)) == 3
    with pytest.raises(KeyError) as caught:
        call(total, ds)
    assert caught.value is error and threads_end()


def test_an_abandoned_iterator_frees_its_thread_and_its_source(call, acc):
    closed = []

    def endless():
        try:
            yield from iter(int, 1)
        finally:
            closed.append(True)

    def leave(ds):
        for x in ds:
            return x, next(iter(ds))

    gc.disable()
    try:
        assert call(leave, Dataset.from_generator(endless).prefetch(1).prefetch_to_device(acc)) == (0, 0)
        assert threads_end() and len(closed) == 4
    finally:
        gc.enable()


def test_iterators_that_a_compiled_loop_makes_do_not_pile_up():
    alive, most = weakref.WeakSet(), []

    def source():
        alive.add(marker := threading.Event())
        most.append(len(alive))
        yield from (1, marker.is_set())

    def firsts(ds):
        total = 0
        for _ in range(100):
            total += next(iter(ds))
        return total

    assert strict(firsts)(Dataset.from_generator(source)) == 100 and max(most) <= 3


def test_threads_share_an_iterator():
    iterator, found = iter(Dataset.range(2000).prefetch()), []
    workers = [threading.Thread(target=lambda: found.extend(map(int, iterator))) for _ in range(3)]
    for step in ("start", "join"):
        for worker in workers:
            getattr(worker, step)()
    assert sorted(found) == [*range(2000)]


def test_a_graph_feeds_an_iterator_only_to_start_it(acc):
    with jl.Graph() as g:
        n = jl.placeholder((), "int64")
        scale = jl.placeholder((None,))
        offset = jl.constant([1.0])
        ds = Dataset.range(n).filter(lambda x: x != n - 2).map(lambda x: x * scale + offset)
        iterator = iter(ds.prefetch_to_device(acc).map(lambda x: x - scale))
        element, total = next(iterator), ds.reduce(0.0, lambda s, x: s + x.sum())
    with jl.Session(g) as s:
        with pytest.raises(jl.InvalidArgumentError, match="placeholder 'n'"):
            s.run(element)
        assert s.run(element, {n: 4, scale: [2, 3]}).tolist() == [-1, -2]
        assert [s.run(element).tolist() for _ in range(2)] == [[1, 1], [5, 7]]
        s.run(iterator.initializer, {n: 1, scale: [10]})
        assert s.run(element).tolist() == [-9]
        assert s.run(total, {n: 4, scale: [2, 3]}) == 26


def test_a_session_owns_its_feeds_and_reshuffles(acc):
    def make(table):
        return Dataset.from_slices(table.T).shuffle(7, seed=0).prefetch_to_device(acc)

    with jl.Graph() as g:
        table = jl.placeholder((None, 7))
        iterator = iter(make(table))
        row = next(iterator)
    eager = make(TABLE.T)
    with jl.Session(g) as s:
        for _ in range(2):
            s.run(iterator.initializer, {table: (feed := TABLE.T.copy())})
            feed[:] = 0
            assert [s.run(row).tolist() for _ in range(7)] == values(eager)
    assert threads_end()


@pytest.mark.parametrize("on_host", [True, False])
def test_cond_and_while_loop_in_a_graph(on_host, acc):
    real = Dataset.range(10).map(lambda x: x + 1)
    with jl.Graph() as g, jl.device(CPU if on_host else acc):
        pred, x = jl.placeholder((), "bool"), jl.placeholder((2,))
        both = jl.cond(pred, lambda: {"a": x + 1, "b": 1}, lambda: {"b": 2, "a": x})
        first = next(iter(jl.cond(pred, lambda: real.map(lambda v: v * 5), lambda: real)))
        iterator = iter(real)
        length = jl.cond(pred, lambda: real.take(2), lambda: real).reduce(0, lambda n, _: n + 1)
        where = jl.cond(pred, jl.current_device, jl.current_device)
        count, total = jl.while_loop(lambda i, s: i < 3, lambda i, s: (i + 1, s + next(iterator)), (0, x))
    with jl.Session(g) as s:
        found = [s.run(both, {pred: p, x: [1, 2]}) for p in (True, False)]
        assert [(f["a"].tolist(), f["b"]) for f in found] == [([2, 3], 1), ([1, 2], 2)]
        assert s.run([first, length, where], {pred: True}) == [5, 2, CPU if on_host else acc]
        assert [s.run([count, total], {x: [0, 1]})[1].tolist() for _ in range(2)] == [[6, 7], [15, 16]]


def test_a_python_loop_over_a_dataset_in_a_graph_is_refused():
    with jl.Graph(), pytest.raises(jl.TraceError, match="never ends in a graph"):
        list(Dataset.range(3))
