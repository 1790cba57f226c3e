"""Shortest paths, ranking and connectivity."""

import numpy as np

from .registry import Args, Array, Rng, inputs_for


def floyd_warshall(weights: Array) -> Array:
    dist = weights.copy()
    for k in range(len(dist)):
        np.minimum(dist, dist[:, k, None] + dist[k], out=dist)
    return dist


@inputs_for(floyd_warshall, tiny=13, small=190, large=560)
def _floyd_warshall(rng: Rng, n: int) -> Args:
    weights = np.where(rng.random((n, n)) < 0.2, rng.integers(1, 100, (n, n)), 10**6).astype(np.int32)
    np.fill_diagonal(weights, 0)
    return (weights,)


def dijkstra(weights: Array, source: int) -> tuple[Array, Array]:
    n = weights.shape[0]
    dist = np.full(n, np.inf)
    parent = np.full(n, -1)
    done = np.zeros(n, dtype=bool)
    dist[source] = 0
    for _ in range(n):
        u = np.argmin(np.where(done, np.inf, dist))
        if done[u] or np.isinf(dist[u]):
            break
        done[u] = True
        through = dist[u] + weights[u]
        better = ~done & (through < dist)
        dist[better] = through[better]
        parent[better] = u
    return dist, parent


@inputs_for(dijkstra, tiny=25, small=500, large=3400)
def _dijkstra(rng: Rng, n: int) -> Args:
    return np.where(rng.random((n, n)) < 0.15, rng.uniform(1, 10, (n, n)), np.inf), 0


def pagerank(src: Array, dst: Array, n: int, damping: float = 0.85, tol: float = 1e-8) -> Array:
    degree = np.bincount(src, minlength=n)
    dangling = degree == 0
    rank = np.full(n, 1 / n)
    while True:
        incoming = np.bincount(dst, weights=rank[src] / degree[src], minlength=n)
        new = (1 - damping) / n + damping * (incoming + rank[dangling].sum() / n)
        if np.abs(new - rank).sum() < tol:
            return new
        rank = new


@inputs_for(pagerank, tiny=40, small=9000, large=130_000)
def _pagerank(rng: Rng, n: int) -> Args:
    return rng.integers(0, n, 5 * n), (n * rng.random(5 * n) ** 2).astype(np.int64), n


def breadth_first_search(indptr: Array, neighbours: Array, source: int) -> Array:
    n = len(indptr) - 1
    depth = -np.ones(n, dtype=np.int32)
    queue = np.empty(n, dtype=np.int32)
    queue[0] = source
    depth[source] = 0
    head, tail = 0, 1
    while head < tail:
        u = queue[head]
        head += 1
        for v in neighbours[indptr[u] : indptr[u + 1]]:
            if depth[v] < 0:
                depth[v] = depth[u] + 1
                queue[tail] = v
                tail += 1
    return depth


@inputs_for(breadth_first_search, tiny=40, small=2700, large=45_000, scalar_loop=True)
def _breadth_first_search(rng: Rng, n: int) -> Args:
    indptr = np.concatenate([[0], np.cumsum(rng.integers(1, 9, n))])
    return indptr, rng.integers(0, n, indptr[-1], dtype=np.int32), 0


def find_root(parent: Array, x: int) -> int:
    while parent[x] != x:
        parent[x] = parent[parent[x]]
        x = parent[x]
    return x


def kruskal(edges: Array, lengths: Array, n: int) -> tuple[float, Array]:
    """The length of a minimum spanning forest, and which edges are in it."""
    parent = np.arange(n)
    chosen = np.zeros(len(edges), dtype=bool)
    total = 0
    for e in np.argsort(lengths):
        u, v = edges[e]
        a, b = find_root(parent, u), find_root(parent, v)
        if a != b:
            parent[a] = b
            chosen[e] = True
            total += lengths[e]
    return total, chosen


@inputs_for(kruskal, tiny=20, small=550, large=9000, scalar_loop=True)
def _kruskal(rng: Rng, n: int) -> Args:
    return rng.integers(0, n, (4 * n, 2)), rng.random(4 * n), n
