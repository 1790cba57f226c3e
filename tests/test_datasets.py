"""The required behaviour of datasets, iterators and optionals."""

import threading
import time

import numpy as np
import pytest

import dataset_tools
import jitlens as jl
from dataset_tools import CPU, MODES, plain, strict, threads_end, values
from jitlens import Dataset

call = dataset_tools.call


def test_d1_a_loop_over_a_dataset_inside_another_loop(call):
    captured = Dataset.range(10)

    def sums(passed):
        a = b = c = d = 0
        for _ in range(jl.constant(1)):
            for x in captured:
                a += x
            for x in Dataset.range(10):
                b += x
            for x in passed:
                c += x
            for x in iter(captured):
                d += x
        return a, b, c, d

    found = call(sums, Dataset.range(10))
    assert all(type(total) is jl.Tensor and total == 45 for total in found)


def test_d2_cond_gives_a_dataset(call):
    def branches(ds, pred):
        return jl.cond(pred, lambda: ds.map(lambda x: x + 1), lambda: ds.map(lambda x: x + 1))

    def firsts(pred):
        ds = Dataset.range(10)
        with jl.device("cpu"):
            preferred = next(iter(branches(ds, pred)))
        with jl.colocate_with(ds):
            colocated = next(iter(branches(ds, pred)))
        return preferred, colocated, next(iter(branches(ds, pred)))

    for pred in (True, False):
        assert [(int(x), x.device) for x in call(firsts, jl.constant(pred))] == [(1, CPU)] * 3


def test_d2_the_branches_may_differ(call):
    ds = Dataset.range(5)

    def chosen(pred, k):
        picked = jl.cond(pred, lambda: ds.map(lambda x: x * k), lambda: ds.filter(lambda x: x > k).take(1))
        with jl.colocate_with(picked):
            iterator = iter(picked)
        next(iterator)
        return picked.reduce(0, np.add), next(iterator, -1), picked

    assert [plain(call(chosen, pred, 2)) for pred in (True, False)] == [plain(chosen(p, 2)) for p in (1, 0)]


def test_d2_while_loop(call):
    def loops(n):
        iterator = iter(Dataset.range(10))
        _, total = jl.while_loop(lambda i, s: i < n, lambda i, s: (i + 1, s + next(iterator)), (0, 0))
        _, ds = jl.while_loop(
            lambda i, d: i < n, lambda i, d: [i + 1, d.map(lambda x: x + 2)], [0, Dataset.range(3)]
        )
        state = jl.while_loop(
            lambda s: s["x"] < n, lambda s: {"y": s["x"], "x": s["x"] * 2}, {"x": 1, "y": 0}
        )
        return total, ds.reduce(0, np.add), state

    assert call(loops, 10) == (45, 63, {"x": 16, "y": 8})


def test_d3_identity_and_nested_functions(call):
    @jl.function
    def first(ds):
        return next(iter(ds))

    def outer():
        @jl.function
        def inner(ds):
            return next(iter(ds))

        ds = Dataset.range(10)
        return jl.identity(ds), first(ds), inner(ds), jl.function(lambda d: next(iter(d)))(ds)

    ds, *firsts = call(outer)
    assert values(ds) == [*range(10)] and ds.device == CPU and firsts == [0, 0, 0]
    assert call(lambda given: jl.identity(given), ds) is ds


def test_d4_everything_is_on_the_device_after_prefetching_to_it(call, acc):
    def five(ds):
        iterator = iter(ds)
        element, optional = next(iterator), iterator.get_next_as_optional()
        things = ds, iterator, element, optional.get_value(), optional.has_value()
        return [thing.device for thing in things], things[2:]

    def made_inside():
        return five(Dataset.range(10).prefetch_to_device(acc))

    for devices, tensors in (call(five, Dataset.range(10).prefetch_to_device(acc)), call(made_inside)):
        assert devices == [acc] * 5
        assert [(x.item(), x.device) for x in tensors] == [(0, acc), (1, acc), (True, acc)]


@pytest.mark.parametrize("compiled", [False, True])
def test_d4_prefetching_goes_on_while_the_consumer_works(compiled, acc):
    made, reached = [], threading.Event()

    def source():
        for n in range(100):
            made.append(threading.current_thread())
            if n == 3:
                reached.set()
            yield np.full(4, n)

    take = strict(lambda iterator: next(iterator)) if compiled else next
    with jl.counting() as counts:
        iterator = iter(Dataset.from_generator(source).prefetch_to_device(acc, 3))
        assert take(iterator).device == acc
        assert reached.wait(10)
        time.sleep(0.02)
        assert len(made) == 4 and threading.current_thread() not in made
        del iterator
        assert threads_end()
    assert (counts["transfer/count"], counts["transfer/bytes"]) == (4, 4 * 32)


@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "eager"])
def test_d5_ops_colocated_in_a_graph(mode, acc):
    with jl.Graph() as g:
        ds = Dataset.range(3).prefetch_to_device(acc)
        iterator = iter(ds)
        element, optional, wheres = next(iterator), iterator.get_next_as_optional(), []
        for thing in (ds, iterator, element, optional.get_value(), optional.has_value()):
            with jl.colocate_with(thing):
                wheres.append(jl.current_device())
    with jl.options(strict=True, **MODES[mode]), jl.Session(g) as s, jl.Session(g) as other:
        assert s.run(wheres) == [acc] * 5
        assert [s.run(element), s.run(element), other.run(element)] == [0, 1, 0]
        assert s.run(iterator.initializer) is None
        with jl.device(acc):
            assert [s.run(element) for _ in range(3)] == [0, 1, 2]
        assert not s.run(optional.has_value())
        with pytest.raises(jl.InvalidArgumentError, match="optional is empty"):
            s.run(optional.get_value())
        with pytest.raises(StopIteration):
            s.run(element)
    assert threads_end()


def test_d6_constraints_that_conflict_name_both_lines(call, acc):
    host, far = Dataset.range(3), Dataset.range(3).prefetch_to_device(acc)

    def nested():
        with jl.colocate_with(host):
            with jl.colocate_with(far):
                return jl.constant(1.0)

    def used():
        with jl.colocate_with(far):
            return next(iter(host))

    def zipped():
        here = Dataset.range(3)
        there = here.prefetch_to_device(acc)
        return Dataset.zip(here, there)

    for function in (nested, used, zipped):
        line = function.__code__.co_firstlineno
        with pytest.raises(jl.InvalidArgumentError, match=f"line {line + 1} .*line {line + 2} "):
            call(function)


def test_d6_a_device_has_to_exist(call):
    with pytest.raises(ValueError, match="no device 'virtual:9'"):
        call(lambda: Dataset.range(3).prefetch_to_device("virtual:9"))


def test_d6_each_user_is_placed_with_its_dataset_for_that_reason(acc):
    rows = np.ones((4, 100))

    def work():
        near = Dataset.from_slices(rows).map(lambda row: np.exp(row))
        total = np.zeros(100)
        for row in near:
            total = total + row
        return total, next(iter(near)), next(iter(near.prefetch_to_device("virtual:1")))

    with jl.device(acc):
        trace = jl.trace(strict(work))
    found = lambda op: [(p.device, p.reason) for p in trace.placements if p.op == op]  # noqa: E731
    assert [{device for device, _ in found(op)} for op in ("exp", "add")] == [{CPU}, {acc}]
    assert [device for device, _ in found("iter") + found("next")] == [CPU, "virtual:1"] * 2
    assert all("colocated" in reason for _, reason in found("exp") + found("iter") + found("next"))
    [(device, reason)] = found("Dataset.map")
    assert device == CPU and f"no kernel on {acc}" in reason
