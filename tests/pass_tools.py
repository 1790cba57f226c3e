"""What the tests of the passes share: data, ways to look at a graph, and an example for each pass."""

import numpy as np

from jitlens.ir.graph import Trait
from promise import agree

X = np.random.default_rng(0).normal(size=24)
Y = X[::-1].copy()
GRID = np.random.default_rng(1).normal(size=(40, 40))
TALL = np.random.default_rng(2).normal(size=(301, 12))
WIDE = np.random.default_rng(3).normal(size=(90, 100))
SQUARE = np.random.default_rng(4).integers(-4, 5, (130, 131)) * 1.0  # its products are exact


def region(function, *args, **options):
    """The function's one region, once both executors have agreed with NumPy."""
    agree(function, args, jit_compile=False, **options)
    (only,) = agree(function, args, **options).lower(*args).regions
    return only


def record(name, function, *args, **options):
    return next(r for r in region(function, *args, **options).passes if r.name == name)


def names(graph):
    return [op.kind.name for op in graph.walk()]


def in_loops(graph):
    return [op.kind.name for op in graph.walk() if any(o.kind.has(Trait.LOOP) for o in op.ancestors())]


def reasons(found):
    return " ".join(note.text for note in found.declined)


def scaled(x, factor):
    return x * factor


def calls_a_helper(x):
    return scaled(x, 2.0) + 1


def sums_a_window(grid):
    total = np.zeros((38, 40))
    for k in range(3):
        total += grid[k : k + 38]
    return total


def uses_constants(x):
    return x * np.sqrt(np.arange(4.0).sum())


def updates_a_temporary(x):
    t = x * 2
    t += 1
    return t


def has_identities(x):
    return np.negative(-(x * 1)) / 4 + 3


def repeats_itself(x, y):
    return (x + y) * (x + y)


def doubles_positives(x):
    x[x > 0] *= 2


def wastes_work(x):
    np.sqrt(np.abs(x))
    return x + 1


def repeats_in_a_loop(x, y, steps):
    for _ in range(steps):
        x += np.sqrt(np.abs(y))


def branches_in_a_loop(x, flag):
    for i in range(len(x)):
        if flag:
            x[i] += 1
        else:
            x[i] -= 1
        if flag:
            x[i] *= 2


def averages_by_element(x, y):
    for i in range(1, len(x)):
        x[i] = (y[i - 1] + y[i]) * 0.5 + i


def chain(x, y):
    return np.sqrt(x * x + y * y) - 1


def doubles(x):
    return x * 2


def sorts_twice(x):
    return np.sort(np.sort(x) * -1)


def sweeps(grid):
    for j in range(1, grid.shape[1]):
        carry = grid[:, j - 1] * 0.5
        grid[:, j] += carry


def updates_a_column_twice(grid):
    grid[:, 1] = grid[:, 0] * 2
    grid[:, 2] += 1
    grid[:, 1] = grid[:, 1] / 3


def overwrites_a_copy(grid):
    new = grid.copy()
    new[1:-1, 2:] = grid[:-2, 2:] + grid[2:, :-2]
    return new


def relaxes(grid, steps):
    for _ in range(steps):
        grid[1:-1, 1:-1] = (grid[:-2, 1:-1] + grid[1:-1, 2:]) * 0.5
        grid[0] = grid[1]


def smooths(x, y, n, dx):
    for i in range(1, n - 1):
        x[i] = y[i - 1] + y[i + 1]
        x[i] *= 1 / dx**2


def upper_products(a):
    out = np.zeros((a.shape[1], a.shape[1]))
    for i in range(a.shape[1] - 1):
        out[i, i + 1 :] = a[:, i] @ a[:, i + 1 :]
    return out
