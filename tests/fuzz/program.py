"""A test program as text, and the data that it runs on."""

import linecache
from dataclasses import dataclass
from textwrap import indent

import numpy as np

HELPERS = """\
def blend(x, y, weight=2):
    return x * weight - y

def larger(x, y):
    if x > y:
        return x
    return y

def bump(target, amount):
    target += amount
    return target

def first_above(values, limit):
    for at in range(min(len(values), 9)):
        if values[at] > limit:
            return at
    return -1

def noted(value):
    LOG.append(np.copy(value))
    return value
"""
_SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 0.0, 1e30]


@dataclass(frozen=True)
class Program:
    seed: int
    setup: str  # makes the arguments from `n`, `m` and `data`
    parameters: tuple[str, ...]
    body: str
    is_cell: bool
    options: dict
    sizes: tuple[tuple[int, int], ...]  # `n` and `m` for each call

    @property
    def source(self):
        if self.is_cell:
            return self.body
        return f"def program({', '.join(self.parameters)}):\n{indent(self.body, '    ')}"

    def __str__(self):
        form = "cell" if self.is_cell else "function"
        head = f"# seed {self.seed}: a {form}, (n, m) in {list(self.sizes)}, options {self.options}"
        return f"{head}\n{self.setup}\n\n{self.source}"

    def arguments(self, call):
        """Fresh arguments for one call by name, and the buffers behind them."""
        data = Data([self.seed, call])
        names = dict(zip("nm", self.sizes[call]), np=np, data=data)
        exec(self.setup, names)
        return {name: names[name] for name in self.parameters}, data.buffers


class Data:
    """Makes arrays and remembers them, so that a write outside a view is noticed too."""

    def __init__(self, seed):
        self.rng, self.buffers = np.random.default_rng(seed), []

    def numbers(self, dtype, shape, special=False):
        if dtype == "bool":
            return self._kept(self.rng.random(shape) < 0.5)
        if "int" in dtype:
            return self._kept(self.rng.integers(-9 * (dtype[0] != "u"), 20, shape).astype(dtype))
        values = self.rng.normal(0, 3, shape)
        if special:
            values = np.where(self.rng.random(shape) < 0.1, self.rng.choice(_SPECIAL, shape), values)
        return self._kept(values.astype(dtype))

    def quarters(self, dtype, shape):
        """Floats whose sums and dot products are exact in any order."""
        return self._kept((self.rng.integers(-8, 9, shape) / 4).astype(dtype))

    def extremes(self, dtype, shape):
        """Numbers of every size that the dtype has, with its limits among them."""
        if "int" not in dtype:
            return self.numbers(dtype, shape, special=True)
        limits = np.iinfo(dtype)
        values = self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        values >>= self.rng.integers(0, limits.bits, shape, dtype)
        edges = self.rng.choice(np.array([limits.min, limits.max], dtype), shape)
        return self._kept(np.where(self.rng.random(shape) < 0.03, edges, values))

    def positions(self, size):
        return self._kept(self.rng.integers(0, max(size, 1), size))

    def _kept(self, array):
        self.buffers.append(array)
        return array


def define(source, file, names):
    """Run `source` such that the functions it defines can be traced."""
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names)


def new_namespace():
    names = {"__name__": "fuzzed", "np": np, "LOG": [], "SCALE": 1.5}
    define(HELPERS, "<helpers>", names)
    return names
