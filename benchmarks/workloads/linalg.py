"""Chains of products, and factorizations and solves as loops over slices."""

import numpy as np

from .registry import Args, Array, Rng, inputs_for


def propagate_covariance(F: Array, P: Array, G: Array, Q: Array, fading: float) -> Array:
    P = fading * F @ P @ F.T + G @ Q @ G.T
    return 0.5 * (P + P.T)


def positive_definite(rng: Rng, n: int) -> Array:
    a = rng.normal(size=(n, n))
    return a @ a.T / n + np.eye(n)


@inputs_for(propagate_covariance, tiny=10, small=380, large=1000)
def _propagate_covariance(rng: Rng, n: int) -> Args:
    F, G = rng.normal(size=(n, n)), rng.normal(size=(n, n // 2))
    return F, positive_definite(rng, n), G, positive_definite(rng, n // 2), 1.02


def ridge_gradient(A: Array, x: Array, b: Array, weights: Array, penalty: float) -> Array:
    return 2 * A.T @ (weights * (A @ x - b)) + penalty * x


@inputs_for(ridge_gradient, tiny=14, small=1200, large=3600)
def _ridge_gradient(rng: Rng, n: int) -> Args:
    m = n * 3 // 2
    return rng.normal(size=(m, n)), rng.normal(size=n), rng.normal(size=m), rng.random(m), 0.1


def bfgs_update(H: Array, s: Array, y: Array, grad: Array) -> Array:
    """Update the inverse Hessian in place and return the next search direction."""
    rho = 1.0 / np.dot(y, s)
    Hy = H @ y
    H += (rho + rho**2 * (y @ Hy)) * np.outer(s, s) - rho * (np.outer(Hy, s) + np.outer(s, Hy))
    return -H @ grad


@inputs_for(bfgs_update, tiny=13, small=800, large=2600)
def _bfgs_update(rng: Rng, n: int) -> Args:
    s = rng.normal(size=n)
    return np.diag(rng.uniform(0.5, 2, n)), s, s * rng.uniform(0.5, 2, n), rng.normal(size=n)


def power_iteration(A: Array, tol: float) -> tuple[float, Array]:
    v = np.ones(A.shape[0]) / np.sqrt(A.shape[0])
    value, previous = 0.0, np.inf
    while abs(value - previous) > tol:
        w = A.dot(v)
        previous, value = value, v.dot(w)
        v = w / np.linalg.norm(w)
    return value, v


@inputs_for(power_iteration, tiny=15, small=1100, large=3400)
def _power_iteration(rng: Rng, n: int) -> Args:
    noise, spike = rng.normal(size=(n, n)), rng.normal(size=n)
    return (noise + noise.T) / np.sqrt(2 * n) + 3 * np.outer(spike, spike) / (spike @ spike), 1e-8


def cholesky(A: Array) -> Array:
    n = A.shape[0]
    L = np.zeros_like(A)
    for i in range(n):
        for j in range(i):
            L[i, j] = (A[i, j] - np.dot(L[i, :j], L[j, :j])) / L[j, j]
        pivot = A[i, i] - np.sum(L[i, :i] ** 2)
        if pivot <= 0:
            raise ValueError("matrix is not positive definite")
        L[i, i] = np.sqrt(pivot)
    return L


@inputs_for(cholesky, tiny=11, small=85, large=380)
def _cholesky(rng: Rng, n: int) -> Args:
    return (positive_definite(rng, n),)


def lu_with_pivoting(A: Array) -> Array:
    """Overwrite A with its factors and return the row order."""
    n = len(A)
    order = np.arange(n)
    for k in range(n - 1):
        p = k + int(np.argmax(np.abs(A[k:, k])))
        if p != k:
            A[[k, p]] = A[[p, k]]
            order[k], order[p] = order[p], order[k]
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])
    return order


@inputs_for(lu_with_pivoting, tiny=11, small=150, large=500)
def _lu_with_pivoting(rng: Rng, n: int) -> Args:
    return (rng.normal(size=(n, n)),)


def triangular_solves(L: Array, b: Array) -> Array:
    """Solve L L^T x = b by forward and back substitution."""
    n = b.size
    y = np.empty(n)
    for i in range(n):
        y[i] = (b[i] - L[i, :i] @ y[:i]) / L[i, i]
    x = np.empty(n)
    for i in reversed(range(n)):
        x[i] = (y[i] - L[i + 1 :, i] @ x[i + 1 :]) / L[i, i]
    return x


@inputs_for(triangular_solves, tiny=13, small=900, large=4200)
def _triangular_solves(rng: Rng, n: int) -> Args:
    L = np.tril(rng.uniform(-1, 1, (n, n))) / np.sqrt(n)
    np.fill_diagonal(L, rng.uniform(2, 3, n))
    return L, rng.normal(size=n)


def gram_schmidt(A: Array) -> tuple[Array, Array]:
    Q = A.copy()
    n = Q.shape[1]
    R = np.zeros((n, n))
    for k in range(n):
        R[k, k] = np.linalg.norm(Q[:, k])
        Q[:, k] /= R[k, k]
        for j in range(k + 1, n):
            R[k, j] = Q[:, k] @ Q[:, j]
            Q[:, j] -= R[k, j] * Q[:, k]
    return Q, R


@inputs_for(gram_schmidt, tiny=7, small=52, large=200)
def _gram_schmidt(rng: Rng, n: int) -> Args:
    return (rng.normal(size=(3 * n, n)),)


def tridiagonal_columns(lower: Array, diag: Array, upper: Array, rhs: Array) -> Array:
    """The Thomas algorithm along the last axis, for every column of an atmosphere at once."""
    levels = rhs.shape[-1]
    c = np.empty_like(rhs)
    x = np.empty_like(rhs)
    c[..., 0] = upper[..., 0] / diag[..., 0]
    x[..., 0] = rhs[..., 0] / diag[..., 0]
    for k in range(1, levels):
        scale = 1.0 / (diag[..., k] - lower[..., k] * c[..., k - 1])
        c[..., k] = upper[..., k] * scale
        x[..., k] = (rhs[..., k] - lower[..., k] * x[..., k - 1]) * scale
    for k in range(levels - 2, -1, -1):
        x[..., k] -= c[..., k] * x[..., k + 1]
    return x


@inputs_for(tridiagonal_columns, tiny=4, small=60, large=190)
def _tridiagonal_columns(rng: Rng, n: int) -> Args:
    shape = (n, n + 1, 40)
    return -rng.random(shape), 3 + rng.random(shape), -rng.random(shape), rng.normal(size=shape)


def elastic_stress(F: Array, mu: float, lam: float) -> tuple[Array, Array]:
    """St Venant-Kirchhoff stress and energy from a deformation gradient per element."""
    identity = np.eye(3)
    strain = 0.5 * (np.einsum("eki,ekj->eij", F, F) - identity)
    trace = np.einsum("eii->e", strain)
    S = lam * trace[:, None, None] * identity + 2 * mu * strain
    return F @ S, 0.5 * np.einsum("eij,eij->e", S, strain)


@inputs_for(elastic_stress, tiny=21, small=16_000, large=250_000)
def _elastic_stress(rng: Rng, n: int) -> Args:
    return np.eye(3) + rng.normal(0, 0.1, (n, 3, 3)), 0.8, 1.2
