"""Where ops go and why, what crosses between devices, and how the partitions are classified."""

import inspect

import numpy as np
import pytest

import jitlens as jl
from jitlens import placement, settings
from jitlens.errors import Location
from jitlens.ir import layout, printer, template
from jitlens.ir.builder import Builder, bind
from jitlens.ir.graph import HANDLE, INT, RETURN, Graph, Value
from jitlens.ops import effects, numbers, views
from jitlens.placement import devices

HOST = "cpu:0"
X = np.arange(12.0).reshape(3, 4)


def run(function, *args, **options):
    """The result, the plan and the counters of a call that compiles whole."""
    compiled = jl.function(function, strict=True, **options)
    with jl.counting() as counts:
        result = compiled(*args)
    [[variant]] = compiled.site.variants.values()
    return result, variant.plan, counts


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if text in line)


def placed(plan, name):
    return next(p for p in plan.placements if p.op == name)


def kinds(plan):
    return {partition.device: partition.kind for partition in plan.partitions}


def test_without_a_request_all_stays_on_the_host():
    _, plan, counts = run(lambda x: x * 2 + 1, X)
    assert plan.on_host and not plan.transfers and kinds(plan) == {HOST: "safe_for_sync"}
    assert {p.device for p in plan.placements} == {HOST} and all(p.reason for p in plan.placements)
    assert counts["run/sync"] == counts["partition/safe_for_sync"] == 1 and not counts["transfer/count"]


@pytest.mark.parametrize("jit_compile", [True, False])
def test_data_crosses_once_each_way_around_a_loop(acc, jit_compile):
    def smooth(u, steps):
        for _ in range(steps):
            u[1:-1] = (u[2:] + u[:-2]) / 2
            u[0] = u[1]

    u, expected = np.arange(9.0) ** 2, np.arange(9.0) ** 2
    smooth(expected, 20)
    _, plan, counts = run(smooth, u, 20, device=acc, jit_compile=jit_compile)
    np.testing.assert_array_equal(u, expected)
    assert (counts["transfer/count"], counts["transfer/bytes"]) == (2, 2 * u.nbytes)
    assert [(t.source, t.target, t.bytes, t.name) for t in plan.transfers] == [
        (HOST, acc, u.nbytes, "u"),
        (acc, HOST, u.nbytes, "u"),
    ]
    assert [piece.device for piece in plan.pieces] == [acc]
    assert kinds(plan) == {HOST: "other", acc: "other"} and counts["partition/other"] == 2


def test_an_array_that_is_only_read_is_not_copied_back_and_a_scalar_is_no_transfer(acc):
    total, plan, counts = run(lambda x: (x * x).sum(), X, device=acc)
    assert total == 506 and counts["transfer/count"] == 1
    assert kinds(plan) == {HOST: "send_only", acc: "recv_only"}
    assert counts["run/sync"] == counts["executor/single_threaded"] == 1 and "run/async" not in counts


def test_a_column_crosses_without_its_neighbours(acc):
    def double(column):
        column *= 2

    x = X.copy()
    _, _, counts = run(double, x[:, 1], device=acc)
    np.testing.assert_array_equal(x, X * [1, 2, 1, 1])
    assert counts["transfer/bytes"] == 2 * 3 * 8


def test_a_broadcast_input_crosses_at_its_real_size(acc):
    total, _, counts = run(lambda x: (x + 1).sum(), np.broadcast_to(np.arange(4.0), (1000, 4)), device=acc)
    assert total == 10_000 and counts["transfer/bytes"] == 32


def test_an_op_with_no_kernel_moves_to_the_cpu(acc):
    result, plan, counts = run(lambda x: np.sort(-x, axis=1) * 2, X, device=acc)
    np.testing.assert_array_equal(result, np.sort(-X, axis=1) * 2)
    assert placed(plan, "sort").device == HOST and f"no kernel on {acc}" in placed(plan, "sort").reason
    assert placed(plan, "negative").device == placed(plan, "multiply").device == acc
    assert counts["transfer/count"] == len(plan.transfers) == 4


def test_what_a_loop_only_reads_crosses_on_its_first_trip(acc):
    def shuffle(x, weights, steps):
        for _ in range(steps):
            x = np.sort(x * weights)
        return x

    _, plan, counts = run(shuffle, np.ones(5), np.arange(5.0), 10, device=acc)
    assert counts["transfer/count"] == 1 + 2 * 10
    assert [t.repeats for t in plan.transfers if t.name == "weights"] == [False]
    assert sum(t.repeats for t in plan.transfers) == 2


def test_small_int32_arrays_stay_in_host_memory(acc):
    _, plan, counts = run(lambda s: s + s, np.arange(8, dtype=np.int32), device=acc)
    assert plan.on_host and "host memory" in placed(plan, "add").reason and not counts["transfer/count"]
    for other in (np.arange(9, dtype=np.int32), np.arange(8)):
        assert placed(run(lambda s: s + s, other, device=acc)[1], "add").device == acc


def test_a_scalar_loop_stays_on_the_host(acc):
    def running(x):
        y = x * 2
        for i in range(1, len(y)):
            y[i] = max(y[i], y[i - 1] * 0.9)
            if y[i] > 100:
                return y[:i]
        return y + 1

    for x in (np.arange(50.0)[::-1].copy(), np.arange(80.0)):
        result, plan, _ = run(running, x, device=acc)
        np.testing.assert_array_equal(result, running(x))
        assert placed(plan, "store").device == HOST and "single elements" in placed(plan, "store").reason


def two_lines(x):
    y = x * 2
    return y + 1


def test_a_pin_beats_the_device_option(acc):
    pins = {line_of(two_lines, "y + 1"): "cpu"}
    result, plan, _ = run(two_lines, X, device=acc, pins=pins)
    np.testing.assert_array_equal(result, X * 2 + 1)
    assert placed(plan, "multiply").device == acc
    assert placed(plan, "add").device == HOST and "pinned" in placed(plan, "add").reason


def test_an_op_follows_its_data(acc):
    _, plan, counts = run(two_lines, X, pins={line_of(two_lines, "x * 2"): acc})
    assert (placed(plan, "add").device, placed(plan, "add").reason) == (acc, f"its data is on {acc}")
    assert counts["transfer/count"] == 2


def test_one_accelerator_sends_to_another(acc):
    result, plan, counts = run(two_lines, X, device=acc, pins={line_of(two_lines, "y + 1"): "virtual:1"})
    np.testing.assert_array_equal(result, X * 2 + 1)
    assert [(t.source, t.target) for t in plan.transfers] == [
        (HOST, acc),
        (acc, "virtual:1"),
        ("virtual:1", HOST),
    ]
    assert counts["transfer/count"] == 3


def test_the_placed_graph_shows_partitions_and_transfers(acc):
    text = printer.to_text(run(two_lines, X, device=acc)[1].graph)
    assert f"send %x from cpu:0 to {acc}" in text and f"partition {acc} other:" in text and "recv %x" in text


def test_an_observer_hears_of_each_piece_and_transfer(acc):
    events = []
    run(two_lines, X, device=acc)[1].run([X], observe=events.append)
    assert [(e.kind, e.device, e.bytes) for e in events] == [
        ("transfer", acc, X.nbytes),
        ("partition", acc, 0),
        ("transfer", HOST, X.nbytes),
    ]
    times = [time for event in events for time in (event.start, event.end)]
    assert times == sorted(times)


def test_the_virtual_device_has_memory_of_its_own():
    virtual = devices.named("virtual:0")
    assert not np.shares_memory(there := virtual.upload(X), X)
    assert not np.shares_memory(virtual.download(there), there)


class Handles:
    """A graph of calls that pass handles, one on each line."""

    def __init__(self, *homes):
        self.graph = Graph("handles", Location("<handles>", 1))
        self.graph.homes = dict(enumerate(homes))
        self.inputs = [self.graph.body.add_param(Value(HANDLE, f"d{at}")) for at in range(len(homes))]
        self.builder = Builder(self.graph)

    def call(self, line, *operands, anywhere=True, device=None, group=None, **attrs):
        """Its result is the name of the device where it ran."""
        self.builder.location = Location("<handles>", line, device=device, group=group)
        if anywhere:
            attrs["on_device"] = lambda device: lambda *_: [device.name]
        with self.builder.opened():
            return effects.custom_call(f"op{line}", lambda *_: [HOST], operands, [HANDLE], **attrs)[0]

    def run(self, *results, **options):
        with self.builder.opened():
            bind(RETURN, results, template=template.Group(tuple(map(template.Leaf, range(len(results))))))
        self.plan = placement.place(self.graph, settings.scope().options.changed(options))
        return self.plan.run([None] * len(self.inputs))


def test_the_users_of_a_handle_stay_with_it(acc):
    h = Handles(acc)
    first = h.call(2, h.inputs[0], colocated=True)
    second = h.call(3, first, colocated=True, device=HOST)
    assert h.run(first, second, h.call(4)) == (acc, acc, HOST)
    assert "colocated with line 2" in placed(h.plan, "op3").reason and not h.plan.transfers
    assert [p.group for p in h.plan.placements] == [0, 0, None]


def test_a_group_moves_together_if_one_op_has_no_kernel(acc):
    h = Handles()
    first = h.call(2, colocated=True)
    second = h.call(3, first, anywhere=False, colocated=True)
    assert h.run(first, second, h.call(4), device=acc) == (HOST, HOST, acc)
    assert "no kernel" in placed(h.plan, "op2").reason


def test_a_colocation_block_follows_its_anchor_but_not_without_a_kernel(acc):
    h = Handles(acc)
    h.call(2, h.inputs[0], anchor=7)
    assert h.run(h.call(3, group=7), h.call(4, group=7, anywhere=False), device=HOST) == (acc, HOST)


def test_conflicting_constraints_name_both_lines(acc):
    h = Handles(HOST)
    on_host, there = h.call(2, h.inputs[0], colocated=True), h.call(5, constraint=acc, colocated=True)
    with pytest.raises(ValueError, match=rf"(?s)line 2: .*cpu:0.*line 5: .*{acc}"):
        h.run(h.call(9, on_host, there, colocated=True))


def test_a_call_reads_a_view_and_a_computed_size_on_the_host(acc):
    graph, seen = Graph("call"), []
    x, n = (graph.body.add_param(Value(type)) for type in (layout.type_of_array(X), INT))
    with Builder(graph).opened():
        operands = [views.rearrange(x, [1, 0]), numbers.apply("add", n, 1)]
        note = lambda device: lambda *values: seen.extend([device.name, *values]) or ()  # noqa: E731
        effects.custom_call("note", None, operands, [], on_device=note, host_operands=(0,))
        bind(RETURN, template=template.Literal(None))
    with jl.counting() as counts:
        placement.place(graph, settings.scope().options.changed({"device": acc})).run([X, 4])
    assert (seen[0], seen[1].tolist(), seen[2]) == (acc, X.T.tolist(), 5) and not counts["transfer/count"]


def test_a_device_that_does_not_exist_is_an_error():
    with pytest.raises(ValueError, match="no device 'virtual:9'"):
        (h := Handles()).run(h.call(2, device="virtual:9"))
    with pytest.raises(ValueError, match="no device 'virtual:9'"):
        jl.function(two_lines, pins={1: "virtual:9"})


def relax(u, steps):
    for _ in range(steps):
        u = np.sqrt(u * u + 1)
    return u


@pytest.fixture
def fast(monkeypatch):
    """The virtual device with the figures of a GPU, as the only accelerator."""
    monkeypatch.setattr(devices.Virtual, "costs", devices.Costs(1e-5, 1e-5, 1e-5, 1e10, 1e12, 1e13))
    monkeypatch.setattr(devices, "gpus", lambda: ["virtual:0"])
    return "virtual:0"


def test_auto_stays_on_the_host_without_a_gpu(monkeypatch):
    monkeypatch.setattr(devices, "gpus", list)
    _, plan, _ = run(relax, np.ones(100_000), 3, device="auto")
    assert plan.on_host
    assert all(
        word in placed(plan, "sqrt").reason for word in ("auto chose cpu:0", "work", "transfers", "no GPU")
    )


def test_auto_weighs_work_against_launches_and_transfers(fast):
    def chosen(function, *args):
        return {
            p.device for p in run(function, *args, device="auto")[1].placements if p.op in ("add", "sqrt")
        }

    assert chosen(relax, np.ones(100_000), 200) == {fast}
    assert chosen(relax, np.ones(100), 200) == {HOST}  # launches
    assert chosen(relax, np.ones(100_000), 1) == {HOST}  # transfers
    assert chosen(lambda x: x + 1, np.ones(1_000_000)) == {HOST}


def test_auto_decides_by_the_sizes_of_each_call(fast):
    compiled = jl.function(relax, strict=True, device="auto")
    for size, transfers in [(10, 0), (11, 0), (200_000, 2), (12, 0), (300_000, 2)]:
        with jl.counting() as counts:
            result = compiled(np.ones(size), 30)
        np.testing.assert_array_equal(result, relax(np.ones(1), 30).repeat(size))
        assert counts["transfer/count"] == transfers


def test_auto_leaves_data_where_it_is(acc):
    with jl.device(acc):
        x = jl.constant(np.ones(100_000))
    _, plan, _ = run(lambda x: (x * 2).sum(), x, device="auto")
    assert placed(plan, "multiply").device == acc
