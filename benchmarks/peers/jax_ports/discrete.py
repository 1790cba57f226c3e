"""Graphs, sequences and sparse matrices."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..sources import in_python
from .helpers import Value, repeat, short_sum


def edit_distance(a: Value, b: Value) -> Value:
    def row(above: Value, x: Value) -> Value:
        def cell(left: Value, best: Value) -> Value:
            return (jnp.minimum(left + 1, best),) * 2

        candidates = jnp.minimum(above[1:] + 1, above[:-1] + (x != b))
        return jnp.append(above[0] + 1, lax.scan(cell, above[0] + 1, candidates)[1]), None

    return lax.scan(row, jnp.arange(len(b) + 1), a)[0][-1]


def floyd_warshall(weights: Value) -> Value:
    return lax.fori_loop(0, len(weights), lambda k, d: jnp.minimum(d, d[:, k, None] + d[k]), weights)


def dijkstra(weights: Value, source: int) -> Value:
    def visit(state: Value) -> Value:
        dist, parent, done = state
        u = jnp.argmin(jnp.where(done, jnp.inf, dist))
        through = dist[u] + weights[u]
        better = through < dist
        return jnp.where(better, through, dist), jnp.where(better, u, parent), done.at[u].set(True)

    n = len(weights)
    return repeat(n, visit, (jnp.full(n, jnp.inf).at[source].set(0), jnp.full(n, -1), jnp.zeros(n, bool)))[:2]


def pagerank(src: Value, dst: Value, n: int, damping: float = 0.85, tol: float = 1e-8) -> Value:
    degree = jnp.bincount(src, length=n)

    def spread(state: Value) -> Value:
        rank, _ = state
        incoming = jax.ops.segment_sum((rank / degree)[src], dst, n)
        new = (1 - damping) / n + damping * (incoming + jnp.sum(rank, where=degree == 0) / n)
        return new, jnp.abs(new - rank).sum()

    return lax.while_loop(lambda state: state[1] >= tol, spread, (jnp.full(n, 1 / n), jnp.inf))[0]


def _rows_of_entries(indptr: Value, entries: int) -> Value:
    return jnp.repeat(jnp.arange(len(indptr) - 1), jnp.diff(indptr), total_repeat_length=entries)


def breadth_first_search(indptr: Value, neighbours: Value, source: int) -> Value:
    origins = _rows_of_entries(indptr, len(neighbours))

    def expand(state: Value) -> Value:
        depth, level = state
        reached = jnp.zeros(len(depth), bool).at[neighbours].max(depth[origins] == level)
        return jnp.where(reached & (depth < 0), level + 1, depth), level + 1

    start = jnp.full(len(indptr) - 1, -1, jnp.int32).at[source].set(0)
    return lax.while_loop(lambda state: jnp.any(state[0] == state[1]), expand, (start, jnp.int32(0)))[0]


def kruskal(edges: Value, lengths: Value, n: int) -> Value:
    def consider(sets: Value, edge: Value) -> Value:
        # Union by size: compressing paths inside a loop would make XLA copy the array.
        a, b = (lax.while_loop(lambda x: sets[x] >= 0, lambda x: sets[x], end) for end in edge)
        size_a, size_b = -sets[a], -sets[b]
        small, big = jnp.where(size_a < size_b, a, b), jnp.where(size_a < size_b, b, a)
        values = jnp.where(a != b, jnp.array([big, -size_a - size_b]), -size_a)
        return sets.at[jnp.array([small, big])].set(values), a != b

    order = jnp.argsort(lengths)
    chosen = jnp.zeros(len(edges), bool).at[order].set(lax.scan(consider, jnp.full(n, -1), edges[order])[1])
    return jnp.sum(lengths, where=chosen), chosen


def knapsack(weights: Value, values: Value, capacity: int) -> Value:
    def add(best: Value, item: Value) -> Value:
        weight, value = item
        shifted = lax.dynamic_slice(jnp.pad(best, (len(best), 0)), [len(best) - weight], best.shape)
        return jnp.where(jnp.arange(len(best)) >= weight, jnp.maximum(best, shifted + value), best), None

    return lax.scan(add, jnp.zeros(capacity + 1, int), (weights, values))[0][-1]


def smith_waterman(a: Value, b: Value, substitution: Value, gap: int) -> Value:
    def row(above: Value, scores: Value) -> Value:
        candidates = jnp.maximum(jnp.maximum(jnp.pad(above[:-1], (1, 0)) + scores, above - gap), 0)
        return (lax.scan(lambda left, x: (jnp.maximum(left - gap, x),) * 2, jnp.int32(0), candidates)[1],) * 2

    H = lax.scan(row, jnp.zeros(len(b), jnp.int32), substitution[a][:, b])[1]
    i, j = jnp.unravel_index(H.argmax(), H.shape)
    return H.max(), (i + 1, j + 1)


def viterbi(log_start: Value, log_transition: Value, log_emission: Value, observed: Value) -> Value:
    def forward(score: Value, emission: Value) -> Value:
        candidates = score[:, None] + log_transition
        return candidates.max(axis=0) + emission, candidates.argmax(axis=0)

    emissions = log_emission.T[observed]
    score, back = lax.scan(forward, log_start + emissions[0], emissions[1:])
    first, path = lax.scan(lambda state, row: (row[state], state), score.argmax(), back, reverse=True)
    return jnp.append(first, path)


def matrix_chain_order(dims: Value) -> Value:
    n = len(dims) - 1
    i, k = jnp.arange(n), jnp.arange(n)[None, :]

    def diagonal(length: Value, cost: Value) -> Value:
        j = i + length
        splits = cost + jnp.roll(cost, -1, axis=0).T[j] + (dims[:-1] * dims[j + 1])[:, None] * dims[1:]
        inside = (i[:, None] <= k) & (k < j[:, None])
        return cost.at[i, j].set(jnp.min(splits, axis=1, where=inside, initial=2**62), mode="drop")

    return lax.fori_loop(1, n, diagonal, jnp.zeros((n, n), int))


def crc32(data: Value) -> Value:
    def take(crc: Value, byte: Value) -> Value:
        return repeat(8, lambda c: jnp.where(c & 1, (c >> 1) ^ 0xEDB88320, c >> 1), crc ^ byte, 8), None

    return lax.scan(take, jnp.uint32(0xFFFFFFFF), data)[0] ^ 0xFFFFFFFF


@partial(jax.jit, static_argnums=0)
def _sieve(limit: int) -> Value:
    def strike(p: Value, is_prime: Value) -> Value:
        stop = jnp.where(is_prime[p], limit // p + 1, 0)
        return lax.fori_loop(p, stop, lambda k, flags: flags.at[k * p].set(False), is_prime)

    return lax.fori_loop(2, int(limit**0.5) + 1, strike, jnp.arange(limit + 1) >= 2)


@in_python
def prime_sieve(limit: int) -> Value:
    # Compiled code cannot return an array whose length depends on the data.
    return np.flatnonzero(np.asarray(_sieve(limit)))


def csr_matvec(indptr: Value, indices: Value, data: Value, x: Value) -> Value:
    rows = _rows_of_entries(indptr, len(data))
    return jax.ops.segment_sum(data * x[indices], rows, len(indptr) - 1, indices_are_sorted=True)


def coo_matmul(rows: Value, cols: Value, values: Value, dense: Value) -> Value:
    return jax.ops.segment_sum(values[:, None] * dense[cols], rows, len(dense))


def conjugate_gradient(A: Value, b: Value, tol: float = 1e-6, max_iter: int = 200) -> Value:
    def improve(state: Value) -> Value:
        x, count, r, p, rr = state
        Ap = A.matvec(p)
        alpha = rr / (p @ Ap)
        r -= alpha * Ap
        return x + alpha * p, count + 1, r, r + (r @ r) / rr * p, r @ r

    target = tol**2 * (b @ b)
    start = jnp.zeros_like(b), 0, b, b, b @ b
    return lax.while_loop(lambda state: (state[4] >= target) & (state[1] < max_iter), improve, start)[:2]


def vertex_normals(vertices: Value, faces: Value) -> Value:
    a, b, c = vertices[faces.T]
    normals = jnp.zeros_like(vertices).at[faces].add(jnp.cross(b - a, c - a)[:, None])
    return normals / jnp.sqrt(short_sum(normals**2))[:, None]
