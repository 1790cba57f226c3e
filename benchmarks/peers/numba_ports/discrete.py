"""Graphs, sequences and sparse matrices."""

import numpy as np
from numba import prange, uint32

from ...workloads import sparse
from ...workloads.registry import Array
from ..sources import in_python


def floyd_warshall(weights: Array) -> Array:
    dist = weights.copy()
    n = len(dist)
    for k in range(n):
        via = dist[k].copy()
        for i in prange(n):
            row, first = dist[i], dist[i, k]
            for j in range(n):
                row[j] = min(row[j], np.int32(first + via[j]))
    return dist


def smith_waterman(a: Array, b: Array, substitution: Array, gap: int) -> tuple[int, tuple[int, int]]:
    H = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int32)
    best, end = 0, (0, 0)
    for i in range(len(a)):
        for j in range(len(b)):
            score = max(0, H[i, j] + substitution[a[i], b[j]], H[i, j + 1] - gap, H[i + 1, j] - gap)
            H[i + 1, j + 1] = score
            if score > best:
                best, end = score, (i + 1, j + 1)
    return best, end


def viterbi(log_start: Array, log_transition: Array, log_emission: Array, observed: Array) -> Array:
    steps, states = len(observed), len(log_start)
    back = np.zeros((steps, states), dtype=np.intp)
    score = log_start + log_emission[:, observed[0]]
    new = np.empty(states)
    for t in range(1, steps):
        for j in range(states):
            best, origin = -np.inf, 0
            for i in range(states):
                if score[i] + log_transition[i, j] > best:
                    best, origin = score[i] + log_transition[i, j], i
            new[j], back[t, j] = best + log_emission[j, observed[t]], origin
        score, new = new, score
    path = np.full(steps, score.argmax())
    for t in range(steps - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path


def murmur_hash_rows(records: Array, seed: int) -> Array:
    # Numba widens integer arithmetic to 64 bits, so each step is cut back.
    out = np.empty(len(records), dtype=np.uint32)
    for i in prange(len(records)):
        h = uint32(seed)
        for j in range(records.shape[1]):
            k = uint32(records[i, j] * 0xCC9E2D51)
            h = uint32(h ^ uint32((k << 15 | k >> 17) * 0x1B873593))
            h = uint32((h << 13 | h >> 19) * 5 + 0xE6546B64)
        h = uint32(h ^ 4 * records.shape[1])
        h = uint32((h ^ h >> 16) * 0x85EBCA6B)
        h = uint32((h ^ h >> 13) * 0xC2B2AE35)
        out[i] = h ^ h >> 16
    return out


def csr_matvec_by_hand(indptr: Array, indices: Array, data: Array, x: Array) -> Array:
    y = np.empty(len(indptr) - 1)
    for row in prange(len(y)):
        total = 0.0
        for k in range(indptr[row], indptr[row + 1]):
            total += data[k] * x[indices[k]]
        y[row] = total
    return y


def coo_matmul(rows: Array, cols: Array, values: Array, dense: Array) -> Array:
    out = np.zeros_like(dense)
    for k in range(len(rows)):
        target, source, value = out[rows[k]], dense[cols[k]], values[k]
        for j in range(len(source)):
            target[j] += value * source[j]
    return out


def _solve_ell(columns: Array, values: Array, b: Array, tol: float, max_iter: int) -> tuple[Array, int]:
    x, r, p, Ap = np.zeros_like(b), b.copy(), b.copy(), np.empty_like(b)
    rr = np.sum(r * r)
    target = tol * np.sqrt(rr)
    for iteration in range(max_iter):
        curvature, rr_new = 0.0, 0.0
        for i in prange(len(b)):
            total = 0.0
            for k in range(columns.shape[1]):
                total += values[i, k] * p[columns[i, k]]
            Ap[i] = total
            curvature += p[i] * total
        alpha = rr / curvature
        for i in prange(len(b)):
            x[i] += alpha * p[i]
            r[i] -= alpha * Ap[i]
            rr_new += r[i] * r[i]
        if np.sqrt(rr_new) < target:
            return x, iteration + 1
        beta, rr = rr_new / rr, rr_new
        for i in prange(len(b)):
            p[i] = r[i] + beta * p[i]
    return x, max_iter


@in_python
def conjugate_gradient(A: sparse.EllMatrix, b: Array) -> tuple[Array, int]:
    return _solve_ell(A.columns, A.values, b, 1e-6, 200)


def vertex_normals(vertices: Array, faces: Array) -> Array:
    normals = np.zeros(vertices.shape)
    for f in range(len(faces)):
        a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
        for axis in range(3):
            p, q = (axis + 1) % 3, (axis + 2) % 3
            value = (vertices[b, p] - vertices[a, p]) * (vertices[c, q] - vertices[a, q])
            value -= (vertices[b, q] - vertices[a, q]) * (vertices[c, p] - vertices[a, p])
            for corner in (a, b, c):
                normals[corner, axis] += value
    for i in prange(len(normals)):
        length = np.sqrt(normals[i, 0] ** 2 + normals[i, 1] ** 2 + normals[i, 2] ** 2)
        for axis in range(3):
            normals[i, axis] /= length
    return normals
