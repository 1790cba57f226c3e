"""Everyday Python around NumPy compiles whole."""

import enum
import itertools
import math
from collections import namedtuple
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

from promise import agree

X = np.round(np.sin(np.arange(24.0)) * 40) / 8
M = X.reshape(4, 6)
K = np.arange(24) * 7 % 11
Span = namedtuple("Span", "low high")
PROGRAMS = []


def given(*args):
    return lambda program: PROGRAMS.append(pytest.param(program, args, id=program.__name__)) or program


@given(X, K)
def numbers(x, k):
    a, n = float(x[1]), int(k[2])
    rounded = round(a), round(a, 1), round(x[1], 1), round(n, 2), math.floor(a), math.ceil(x[2]), int(-a)
    whole = divmod(n, 2), pow(n, 3), math.gcd(n, 12), math.isqrt(n * 1000), abs(-n), n.bit_length()
    more = math.factorial(n), math.comb(n + 4, 2), math.lcm(n, 4), a.is_integer()
    return (
        rounded,
        whole,
        more,
        math.isclose(a, a + 1e-12),
        math.hypot(a, n),
        math.fsum(x),
        complex(a, n).real,
    )


@given(X)
def sums_of_python_floats(x):
    a = float(x[1])
    return sum(float(v) * 0.1 for v in x), sum([1e100, a, 1, -1e100]), sum([0.1, 1e9, a / 3, x[2], a / 7])


@given(X)
def searches(x):
    k = 0
    while k < len(x) and x[k] < 9:
        k += 1
    else:
        k = -k
    for i, (a, b) in enumerate(zip(x, reversed(x), strict=True), start=1):
        if a > b + i:
            break
    else:
        i = None
    return k, i, any(v > 4 for v in x), all(abs(v) < 6 for v in x), 0 < x[1] <= 5 or x[0], k in {1, -24}


@given(X)
def neighbours(x):
    steps = [b - a for a, b in itertools.pairwise(x)]
    pairs = sum(x[i] * x[j] for i, j in itertools.combinations(range(len(x)), 2))
    return steps, pairs, list(itertools.accumulate(x)), sum(itertools.chain(x, x[:3]))


@given(X)
def counts_up(x):
    for n in itertools.count(1):
        if x[n] < -4:
            return n, max(range(len(x)), key=lambda i: x[i]), min(zip(x, range(len(x))))


@given(M)
def unpacking(m):
    rows, columns = m.shape
    first, *middle, last = m
    (a, b), c = m[0, :2], m[1]
    m[0], m[1] = m[1].copy(), m[0].copy()
    u = v = m[2, 0] = a + b
    xs, ys = zip(*[(row[0], row[1]) for row in m])
    return rows * columns, first + last, len(middle), c, u, v, xs, np.array(ys), (*m.shape, 1) > (4, 5)


@given(M, K)
def indexing_in_loops(m, k):
    out = np.zeros((4, 6))
    for i in range(1, 4):
        out[i, :i] = m[i - 1, i - 1 :: -1]
        out[i, k[i] % 6 :] += 1
        out[..., i, None] -= m[:, i : i + 1]
        out[k[:3] % 4, i] = m[i, :3]
        out[i][m[i] > 0] *= 2
        out[[0, i], [i, 0]] += 1
        out[1:, i] += out[:-1, i]
    return out


@given(X)
def changing_lengths(x):
    kept = np.empty(0)
    while len(x) > 2:
        x = x[x > x.min()] if len(x) % 2 else x[1:]
        kept = np.append(kept, x[:2])
    flat = np.arange(6)
    flat.shape = 2, 3
    return kept, flat


@given(X)
def closures(x):
    calls = 0

    def scaled(k):
        def apply(v, shift=1):
            nonlocal calls
            calls += 1
            return v * k + shift

        return apply

    stages = {"double": scaled(2), "shift": partial(scaled(1), shift=3), "flip": lambda v: -v}
    for _ in range(len(x)):
        for name in ("double", "shift", "flip"):
            x = stages[name](x) / 2
    return x, calls


class Edge(enum.Enum):
    WRAP = 1
    CLAMP = 2


class Vector(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, k):
        return Vector(k * self.x, k * self.y)

    @property
    def square(self):
        return self.x**2 + self.y**2


@given(X, Edge.WRAP)
def records(x, edge):
    position, span = Vector(0.0, 0.0), Span(0.0, 0.0)
    for v in x:
        position = position + 0.5 * Vector(float(v), 1.0)
        span = span._replace(low=min(span.low, position.x))
    return position.square, span, np.roll(x, 1) if edge is Edge.WRAP else x


@given(X, "mean", None)
def matching(x, how, axis):
    match how, axis:
        case "sum" | "total", _:
            return x.sum()
        case ("mean", None) if len(x) > 2:
            result = x.max()
        case _:
            raise ValueError(f"unknown {how!r}")
    for v in x:
        match int(v):
            case 0:
                result += 1
            case other if other < 0:
                result -= other
    return result


@dataclass
class Welford:
    count: int = 0
    mean: float = 0.0
    seen: list = field(default_factory=list)

    def push(self, v):
        self.count += 1
        self.mean += (v - self.mean) / self.count
        self.seen.append(self.mean)


@given(X)
def accumulator(x):
    state = Welford()
    for v in x:
        state.push(v)
    return state


class Ring:
    __slots__ = ("data", "head")

    def __init__(self, size):
        self.data, self.head = np.zeros(size), 0

    def __len__(self):
        return len(self.data)

    def __getitem__(self, at):
        return self.data[(self.head + at) % len(self)]

    def __setitem__(self, at, value):
        self.data[(self.head + at) % len(self)] = value


@given(X)
def delay_line(x):
    ring, out = Ring(5), np.empty_like(x)
    for i, v in enumerate(x):
        ring[0] = v
        ring[1] += v / 2
        out[i] = ring[-2]
        ring.head += 1
    return out


@given(M, [{"w": M.T, "b": 0.5}, {"w": M, "b": X[:6]}], {"w": 0.0})
def layers(m, net, totals):
    outputs = [m]
    for layer in net:
        outputs.append(np.maximum(outputs[-1] @ layer["w"] + layer["b"], 0))
    for layer, out in zip(net[::-1], reversed(outputs)):
        layer["w"] -= 0.5
        totals["w"] += out.max()
    return {f"out{k}": out for k, out in enumerate(outputs)}


@given(K)
def tallies(k):
    counts, moves = [0] * 11, [(0, 1), (1, 0), (-1, 0)]
    x = y = 0
    for v in k:
        counts[v] += 1
        dx, dy = moves[v % 3]
        x, y = x + dx, y + dy
    return counts, (x, y), counts.index(max(counts)), k.tolist()


def batches(x, size):
    for start in range(0, len(x), size):
        if x[start] < -4:
            return
        yield x[start : start + size]
    yield from (x[:1], x[-1:])


@given(X, 4)
def generators(x, size):
    total = 0
    for k, batch in enumerate(batches(x, size)):
        total += batch.sum() * k
        x[-1] += 1
    for k, v in enumerate(v * 2 for v in x):
        x[(k + 1) % len(x)] += v
        if k == 9:
            break
    return total, [b[0] for b in batches(abs(x), size)]


@given(M)
def starts_as_none(m):
    previous = total = None
    for row in m:
        total = row if total is None else total + row
        if previous is not None:
            row -= previous * 0.5
        previous = row
    if total is None:
        return None
    return np.cumsum(total)


@given(X)
def local_imports(x):
    from math import pi

    import numpy

    return numpy.abs(x) * pi


@pytest.mark.parametrize(("program", "args"), PROGRAMS)
def test_program_compiles_whole(program, args):
    agree(program, args)
