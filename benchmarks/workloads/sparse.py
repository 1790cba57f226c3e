"""Sparse matrices held as index arrays."""

import numpy as np

from .registry import Args, Array, Rng, inputs_for


def csr_matvec(indptr: Array, indices: Array, data: Array, x: Array) -> Array:
    y = np.zeros(len(indptr) - 1)
    for row in range(len(y)):
        start, end = indptr[row], indptr[row + 1]
        y[row] = data[start:end] @ x[indices[start:end]]
    return y


def random_csr(rng: Rng, n: int, most_per_row: int) -> tuple[Array, Array, Array]:
    indptr = np.concatenate([[0], np.cumsum(rng.integers(0, most_per_row + 1, n))]).astype(np.int32)
    return indptr, rng.integers(0, n, indptr[-1], dtype=np.int32), rng.normal(size=indptr[-1])


@inputs_for(csr_matvec, tiny=30, small=1400, large=35_000)
def _csr_matvec(rng: Rng, n: int) -> Args:
    return *random_csr(rng, n, 30), rng.normal(size=n)


def coo_matmul(rows: Array, cols: Array, values: Array, dense: Array) -> Array:
    out = np.zeros_like(dense)
    np.add.at(out, rows, values[:, np.newaxis] * dense[cols])
    return out


@inputs_for(coo_matmul, tiny=20, small=3000, large=45_000)
def _coo_matmul(rng: Rng, n: int) -> Args:
    rows, cols = rng.integers(0, n, (2, 8 * n))
    return rows, cols, rng.random(8 * n, dtype=np.float32), rng.standard_normal((n, 16), dtype=np.float32)


class EllMatrix:
    """A sparse matrix with the same number of entries in every row."""

    def __init__(self, columns: Array, values: Array) -> None:
        self.columns = columns
        self.values = values

    def matvec(self, x: Array) -> Array:
        return (self.values * x[self.columns]).sum(axis=1)


def conjugate_gradient(A: EllMatrix, b: Array, tol: float = 1e-6, max_iter: int = 200) -> tuple[Array, int]:
    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    rr = r @ r
    target = tol * np.sqrt(rr)
    for iteration in range(max_iter):
        Ap = A.matvec(p)
        alpha = rr / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rr_new = r @ r
        if np.sqrt(rr_new) < target:
            return x, iteration + 1
        p = r + (rr_new / rr) * p
        rr = rr_new
    return x, max_iter


@inputs_for(conjugate_gradient, tiny=9, small=75, large=320)
def _conjugate_gradient(rng: Rng, n: int) -> Args:
    columns = (np.arange(n * n)[:, None] + np.array([0, -1, 1, -n, n])) % (n * n)
    values = np.full(columns.shape, -1.0)
    values[:, 0] = rng.uniform(4.5, 5.5, n * n)
    return EllMatrix(columns, values), rng.normal(size=n * n)


def vertex_normals(vertices: Array, faces: Array) -> Array:
    corners = vertices[faces]
    face_normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals = np.zeros(vertices.shape)
    for corner in range(3):
        np.add.at(normals, faces[:, corner], face_normals)
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


@inputs_for(vertex_normals, tiny=5, small=90, large=360)
def _vertex_normals(rng: Rng, n: int) -> Args:
    y, x = np.mgrid[:n, :n]
    vertices = np.column_stack([x.ravel(), y.ravel(), rng.normal(0, 0.3, n * n)])
    first = (y * n + x)[:-1, :-1].reshape(-1, 1)
    return vertices, np.vstack([first + [0, 1, n], first + [1, n + 1, n]])
