"""Lists, dicts and records that loops build and change."""

import functools
import math
import random
from dataclasses import dataclass

import numpy as np
import pytest

import jitlens as jl
from promise import agree, agree_in_part, cell_agrees, compilations, define

X = np.sin(np.arange(100.0)) * 5
COUNTS = np.arange(100) * 7 % 13


def positives(x):
    found = []
    for v in x:
        if v > 0:
            found.append(v)
    return found, len(found), sum(found), np.array(found)


def peaks(x):
    places = [i for i in range(1, len(x) - 1) if x[i - 1] < x[i] > x[i + 1]]
    return np.array(places), x[places], places[-1] if places else None


def euler(x):
    path = [0]
    for v in x:
        path.append(path[-1] * 0.5 + v)
    return path, np.array(path), max(path)


def snapshots(x):
    frames = []
    for step in range(len(x)):
        x = x * 0.5 + step
        frames.append(x)
    return np.stack(frames, axis=1), np.concatenate(frames), np.array(frames), np.vstack(frames), frames


def one_array_many_times(x):
    frames = []
    for _ in range(len(x)):
        frames.append(x)
        x += 1
    return np.array(frames)


def reads_arrays_back(x):
    states = [x * 1.0]
    for _ in range(len(x)):
        states.append(states[-1][::-1] * 0.5 + 1)
    return states[len(states) // 2] + states[0], sum(states)


def records(x):
    rows = []
    for i, v in enumerate(x):
        rows.append((i, v, "up" if v > 0 else "down", None))
    return rows, [v for i, v, way, _ in rows if way == "up"]


def table(x):
    grid = np.array([[a * b for b in x[:70]] for a in x])
    return grid, np.array([[v, v * 2] for v in x]), [{"at": i, "value": v} for i, v in enumerate(x)]


def edits(x):
    items = list(x)
    items.insert(3, x[0] * 2)
    items.insert(-200, x[1])
    first, last = items.pop(0), items.pop()
    items.reverse()
    items[1] += 1
    items.remove(x[1])
    del items[0]
    return first, last, items[::-3] + items[:2], items.count(x[2]), x[2] in items


def ordering(x):
    pairs = [(round(v), i) for i, v in enumerate(x)]
    pairs.sort(reverse=True)
    return pairs, sorted(x), sorted(range(len(x)), key=lambda i: -abs(x[i]))[:3], sorted([x[2], x[1], 0.5])


def running_minimum(x):
    stack, spans = [], [0] * len(x)
    for i in range(len(x)):
        while stack and x[stack[-1]] <= x[i]:
            stack.pop()
        spans[i] = i - stack[-1] if stack else i + 1
        stack.append(i)
    return spans, stack


def rows_made_anew(x):
    previous = list(range(len(x) + 1))
    for a in x:
        current = [previous[0] + 1]
        for j, b in enumerate(x[::-1]):
            current.append(min(previous[j] + int(a != b), previous[j + 1] + 1, current[-1] + 1))
        previous = current
    return previous[-1]


def state_in_a_dict(x):
    state, best = {"total": 0, "count": 0}, {"value": -math.inf, "at": None}
    for i, v in enumerate(x):
        state["total"] += v
        state.update(count=state["count"] + 1)
        if v > best["value"]:
            best["value"], best["at"] = v, i
    return state, dict(best, extra=1)


@dataclass
class Body:
    position: float
    speed: float


def record_made_anew(x):
    body, memory = Body(0.0, 1.0), {"last": 0.0}
    for force in x:
        body = Body(body.position + body.speed, body.speed + float(force) - memory["last"])
        memory = {"last": float(force)}
    return body, memory


def functional(x):
    first = next((v for v in x if v > 4), None)
    total = functools.reduce(lambda a, b: a + b, filter(lambda v: v < 0, x), 0)
    return first, total, list(map(float, x)), [round(float(v), 2) for v in x], round(x.sum().item(), -1) * 0


PROGRAMS = [
    *(positives, peaks, euler, snapshots, one_array_many_times, reads_arrays_back, records, table),
    *(edits, ordering, running_minimum, rows_made_anew, state_in_a_dict, record_made_anew, functional),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_program_compiles_whole(program):
    agree(program, (X,), (-abs(X),), (X[:70].copy(),))
    agree(program, (X,), jit_compile=False)


@pytest.mark.parametrize("program", [positives, peaks, euler, snapshots])
def test_short_and_empty_lists(program):
    agree(program, (X,), (X[:90].copy(),), (X[:3].copy(),), (X[:0].copy(),), (COUNTS[:3].copy(),))


def test_a_list_that_grows_while_a_loop_goes_through_it():
    def reachable(successor):
        queue, seen = [0], np.zeros(len(successor), bool)
        for node in queue:
            for other in (int(successor[node]), (node * 2) % len(successor)):
                if not seen[other]:
                    seen[other] = True
                    queue.append(other)
        return queue

    def grows_on_the_last_trip(x):
        items = [1, 2]
        for item in items:
            if item == 2:
                items.append(3)
            x += item
        return items

    agree(reachable, (COUNTS + 1,))
    agree(grows_on_the_last_trip, (X,))


@pytest.mark.parametrize("native", [True, False])
def test_integers_in_a_list_never_wrap(native):
    def fibonacci(n):
        numbers = [1, -1]
        while len(numbers) < n:
            numbers.append(numbers[-2] - numbers[-1])
        return numbers, numbers[-1] % 1000, sum(numbers)

    agree(fibonacci, (20,), (91,), (92,), (150,), jit_compile=native)


def test_errors_of_lists():
    def drain(x, count, at):
        items = [v for v in x if v > 0]
        for _ in range(count):
            items.pop()
        a, b = items[:2]
        return items[at] + a + b

    left = int((X > 0).sum())
    agree(drain, *((X, np.int64(n), np.int64(at)) for n, at in [(1, -1), (1, 99), (left - 1, 0), (99, 0)]))


def test_lists_of_numbers_as_inputs():
    def weighted(values, weights):
        total = 0
        for i, v in enumerate(values):
            total += v * weights[i % len(weights)]
        return total, np.array(values), max(values)

    floats, integers = X.tolist() * 10, COUNTS.tolist() * 5
    compiled = agree(weighted, (floats, integers), (floats[:700], integers[:400]), (floats[:300], integers))
    assert len(compilations(compiled)) == 1
    agree(weighted, (floats, integers), ([*floats, 1], integers), (floats, [2**70, *integers]), strict=False)


def test_a_list_of_shapes_or_of_unlike_things_still_unrolls():
    def shapes(x):
        sizes, steps = [], []
        for k in range(10):
            sizes.append(1 + k % 2)
            steps.append(np.sqrt if k % 2 else np.abs)
        return np.zeros(tuple(sizes)).shape, steps[0](x)

    agree(shapes, (X,))


def test_shared_containers_run_in_python():
    def same_row(x):
        row, rows = [0.0], []
        for v in x:  # python
            rows.append(row)
            row[0] += v
        return rows

    def changed_later(x):
        rows = [[v] for v in x]
        rows[3].append(1)
        return rows

    def written_through_the_list(x):
        rows = [x * k for k in range(len(x))]
        kept = rows[len(x) // 2]
        kept += 1
        return rows[len(x) // 2] * 1

    def written_behind_the_list(x):
        rows = [x for _ in range(len(x))]
        kept = rows[-1]
        before = kept * 2
        x += 1
        return before, kept * 2

    def two_names(x):
        old = current = [0.0]
        for v in x:
            current = [current[0] + v]
        return old, current

    def remembers_the_last(x):
        old, current = [0.0], [1.0]
        for v in x:
            old, current = current, [old[0] + current[0] * v]
        return old, current

    agree_in_part(same_row, (X,))
    for program in (changed_later, written_through_the_list, written_behind_the_list, two_names):
        agree(program, (X,), strict=False)
        with pytest.raises(jl.TraceError):
            jl.function(program, strict=True)(X.copy())
    agree(remembers_the_last, (X,), strict=False)


def test_a_list_that_is_stored_on_an_object():
    def stored(model, x):
        model.scores = [v * 2 for v in x]
        return max(model.scores)

    def stored_and_changed(model, x):
        model.scores = scores = []
        for v in x:
            scores.append(v)
        return scores is model.scores

    agree(stored, (Body(0, 0), X))
    agree(stored_and_changed, (Body(0, 0), X), strict=False)


def test_the_end_of_a_long_list_is_read_in_python():
    def recent(history, x):
        return x * history[-1] + sum(history[-3:])

    compiled = agree(recent, ([1.0] * 40, X), ([2.0] * 50, X), ([3.0] * 1000, X), strict=False)
    assert not jl.trace(compiled, [1.0] * 60, X).python_lines
    assert "long list" in jl.trace(compiled, [1.0] * 5000, X).python_lines[0].reason


STATEMENTS = """
    A.append(V) | A.append(V) | A += [V, V] | A.extend(B[:2]) | A.insert(i - 3, V) | A.reverse() | A.sort()
    if A: A.pop() | if len(A) > 3: del A[1] | if A: A[i % len(A)] = V | if V in A: A.remove(V) | A = B[1:]
    A = [V] | A = [w + 1 for w in B[:9] if w > 0] | if v > 3: A.clear() | if v < -4.9: break | s = s + len(A)
    if A: s = s + A[-1] | s = s + sum(A[:5]) | if v > 0: continue | A, B = B, A | s = A[i - 5] if i == 7 else s
"""


def random_program(rng):
    def statement():
        text = rng.choice(STATEMENTS.strip().replace("\n", "|").split("|")).strip()
        first, second = rng.sample("ab", 2)
        return text.replace("A", first).replace("B", second).replace("V", rng.choice(values))

    values = rng.sample(["i", "v", "float(v)", "1", "i * 2**60"], 2)
    body = [f" {statement()}" for _ in range(rng.randint(2, 5))]
    start = f"a, b, s = [], [{rng.choice(['', '1, 2', '0.5'])}], 0"
    return [start, "for i, v in enumerate(x):", *body, "return a, b, s"]


def test_random_programs_on_lists():
    whole = 0
    for seed in range(12):
        function = define(random_program(random.Random(seed)))
        compiled = agree(function, (X[:30],), strict=False, jit_compile=seed % 3 == 0)
        whole += any(v.traced.graph for variants in compiled.site.variants.values() for v in variants)
    assert whole >= 8


def test_a_list_that_is_returned_twice_is_one_list():
    @jl.function(strict=True)
    def twice(x):
        a, b = [], []
        for v in x:
            a.append(v)
            a, b = b, a
        return a, b, {"again": a}

    a, b, more = twice(X[:99])
    assert more["again"] is a and (a, b) == (list(X[1:99:2]), list(X[:99:2]))


@pytest.mark.parametrize("n", [20, 93, 120])
def test_a_cell_starts_again_for_an_array_of_big_integers(n):
    text = "runs += 1\na, b = 0, 1\nfor _ in range(n):\n    a, b = b, a + b\nout = np.array([a, 1])\n"
    assert bool(cell_agrees(text, n=n, runs=0).python_lines) == (n > 92)


@pytest.mark.parametrize("convert", [np.array, np.sum, lambda items: np.array([(v, 1) for v in items])])
def test_a_function_starts_again_for_an_array_of_big_integers(convert):
    def powers(n):
        return convert([3**k for k in range(n)])

    compiled = jl.function(powers)
    assert not jl.trace(compiled, 30).python_lines
    assert [repr(compiled(n)) for n in (30, 41, 70, 30)] == [repr(powers(n)) for n in (30, 41, 70, 30)]
