"""Finite differences, cellular automata and fluid solvers."""

import numpy as np
from numba import prange

from ...workloads.registry import Array
from ...workloads.stencils import D2Q9_OPPOSITE, D2Q9_WEIGHTS, D2Q9_X, D2Q9_Y
from ..sources import in_python


def seismic_wave_2d(velocity: Array, wavelet: Array, dt: float, h: float) -> tuple[Array, Array]:
    # Python's floats would widen the arrays to double precision.
    nz, nx = velocity.shape
    own, near, far = np.float32(-5), np.float32(4 / 3), np.float32(1 / 12)
    courant = np.square(velocity * np.float32(dt / h))
    prev, cur = np.zeros_like(velocity), np.zeros_like(velocity)
    traces = np.empty((len(wavelet), nx), dtype=velocity.dtype)
    for t in range(len(wavelet)):
        for i in prange(nz - 4):
            for j in range(nx - 4):
                centre = cur[i + 2, j + 2]
                lap = near * (cur[i + 1, j + 2] + cur[i + 3, j + 2] + cur[i + 2, j + 1] + cur[i + 2, j + 3])
                lap -= far * (cur[i, j + 2] + cur[i + 4, j + 2] + cur[i + 2, j] + cur[i + 2, j + 4])
                lap += own * centre
                prev[i + 2, j + 2] = centre + centre - prev[i + 2, j + 2] + courant[i + 2, j + 2] * lap
        prev, cur = cur, prev
        cur[nz // 2, nx // 2] += wavelet[t]
        for j in range(nx):
            traces[t, j] = cur[nz // 2 - 3, j]
    return cur, traces


def _wrap_into(padded: Array, a: Array) -> None:
    rows, cols = a.shape
    for i in prange(rows + 2):
        line = a[(np.int64(i) - 1) % rows]
        for j in range(cols):
            padded[i, j + 1] = line[j]
        padded[i, 0], padded[i, -1] = line[-1], line[0]


def _react(u: Array, v: Array, rates: Array, steps: int) -> None:
    Du, Dv, feed, kill = rates
    rows, cols = u.shape
    U, V = np.empty((rows + 2, cols + 2), u.dtype), np.empty((rows + 2, cols + 2), u.dtype)
    one, four = np.float32(1), np.float32(4)
    for _ in range(steps):
        _wrap_into(U, u)
        _wrap_into(V, v)
        for i in prange(rows):
            for j in range(cols):
                a, b = U[i + 1, j + 1], V[i + 1, j + 1]
                lap_u = U[i, j + 1] + U[i + 2, j + 1] + U[i + 1, j] + U[i + 1, j + 2] - four * a
                lap_v = V[i, j + 1] + V[i + 2, j + 1] + V[i + 1, j] + V[i + 1, j + 2] - four * b
                u[i, j] = a + Du * lap_u - a * b * b + feed * (one - a)
                v[i, j] = b + Dv * lap_v + a * b * b - (feed + kill) * b


@in_python
def gray_scott(u: Array, v: Array, params: dict[str, float], steps: int) -> tuple[Array, Array]:
    _react(u, v, np.array([params[name] for name in ("Du", "Dv", "feed", "kill")], u.dtype), steps)
    return u, v


def game_of_life(board: Array, generations: int) -> Array:
    rows, cols = board.shape
    out, padded = board.copy(), np.empty((rows + 2, cols + 2), np.uint8)
    for _ in range(generations):
        _wrap_into(padded, out)
        for i in prange(rows):
            above, line, below = padded[i], padded[i + 1], padded[i + 2]
            for j in range(cols):
                sides = above[j] + line[j] + below[j] + above[j + 2] + line[j + 2] + below[j + 2]
                neighbours = np.uint8(sides + above[j + 1] + below[j + 1])
                out[i, j] = (neighbours == 3) | ((line[j + 1] == 1) & (neighbours == 2))
    return out


def lattice_boltzmann(f: Array, solid: Array, tau: float, steps: int) -> Array:
    rows, cols = solid.shape
    streamed = np.empty_like(f)
    for _ in range(steps):
        for i in prange(rows):
            for k in range(9):
                line = f[k, (np.int64(i) - D2Q9_Y[k]) % rows]
                for j in range(cols):
                    source = j - D2Q9_X[k]
                    streamed[k, i, j] = line[source if source < cols else 0]
        for i in prange(rows):
            for j in range(cols):
                rho, ux, uy = 0.0, 0.0, 0.0
                for k in range(9):
                    rho += streamed[k, i, j]
                    ux += D2Q9_X[k] * streamed[k, i, j]
                    uy += D2Q9_Y[k] * streamed[k, i, j]
                ux, uy = ux / rho, uy / rho
                for k in range(9):
                    cu = 3 * (D2Q9_X[k] * ux + D2Q9_Y[k] * uy)
                    equilibrium = D2Q9_WEIGHTS[k] * rho * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2))
                    relaxed = streamed[k, i, j] + (equilibrium - streamed[k, i, j]) / tau
                    f[k, i, j] = streamed[D2Q9_OPPOSITE[k], i, j] if solid[i, j] else relaxed
    return f.sum(axis=0)
