"""Programs that Numba takes as they are, but that a user who wants its full speed rewrites as loops."""

import numpy as np
from numba import prange

from ...workloads import core
from ...workloads.registry import Array, Rng
from ..sources import replacing


def hillshade_by_hand(elevation: Array, dx: float, dy: float, azimuth: float, altitude: float) -> Array:
    out = np.empty((elevation.shape[0] - 2, elevation.shape[1] - 2))
    zenith, sun = np.radians(90.0 - altitude), np.radians(450.0 - azimuth)
    up, side = np.cos(zenith), np.sin(zenith)
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            dzdx = (elevation[i + 1, j + 2] - elevation[i + 1, j]) / (2 * dx)
            dzdy = (elevation[i + 2, j + 1] - elevation[i, j + 1]) / (2 * dy)
            slope = np.arctan(np.sqrt(dzdx**2 + dzdy**2))
            shade = up * np.cos(slope) + side * np.sin(slope) * np.cos(sun - np.arctan2(dzdy, -dzdx))
            out[i, j] = 255 * min(max(shade, 0), 1)
    return out


def heat_equation_by_hand(u: Array, alpha: float, steps: int) -> None:
    old, new = u.copy(), u
    for _ in range(steps):
        for i in prange(u.shape[0] - 2):
            for j in range(u.shape[1] - 2):
                around = old[i + 2, j + 1] + old[i, j + 1] + old[i + 1, j + 2] + old[i + 1, j]
                new[i + 1, j + 1] = old[i + 1, j + 1] + alpha * (around - 4 * old[i + 1, j + 1])
        old, new = new, old
    for i, j in np.ndindex(u.shape):
        u[i, j] = old[i, j]


def _normal_cdf(x: float) -> float:
    k = 1.0 / (1.0 + 0.2316419 * abs(x))
    poly = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi) * poly
    return 1.0 - tail if x > 0 else tail


_price_one = replacing(core.black_scholes, normal_cdf=_normal_cdf)


def black_scholes_by_hand(
    spot: Array, strike: Array, expiry: Array, rate: float, vol: float
) -> tuple[Array, Array]:
    call, put = np.empty_like(spot), np.empty_like(spot)
    for i in prange(len(spot)):
        call[i], put[i] = _price_one(spot[i], strike[i], expiry[i], rate, vol)
    return call, put


def pairwise_distances_by_hand(a: Array, b: Array) -> Array:
    out = np.empty((len(a), len(b)))
    for i in prange(len(a)):
        for j in range(len(b)):
            total = 0.0
            for k in range(a.shape[1]):
                total += (a[i, k] - b[j, k]) ** 2
            out[i, j] = np.sqrt(total)
    return out


def dijkstra_by_hand(weights: Array, source: int) -> tuple[Array, Array]:
    n = len(weights)
    dist, parent, done = np.full(n, np.inf), np.full(n, -1), np.zeros(n, np.bool_)
    dist[source], u = 0, source
    while u >= 0:
        done[u] = True
        least, following = np.inf, -1
        for v in range(n):
            if dist[u] + weights[u, v] < dist[v]:
                dist[v], parent[v] = dist[u] + weights[u, v], u
            if dist[v] < least and not done[v]:
                least, following = dist[v], v
        u = following
    return dist, parent


def pagerank_by_hand(src: Array, dst: Array, n: int, damping: float = 0.85, tol: float = 1e-8) -> Array:
    degree, rank = np.bincount(src, minlength=n), np.full(n, 1 / n)
    while True:
        share, incoming = rank / degree, np.zeros(n)
        for edge in range(len(src)):
            incoming[dst[edge]] += share[src[edge]]
        new = (1 - damping) / n + damping * (incoming + np.sum(rank * (degree == 0)) / n)
        if np.abs(new - rank).sum() < tol:
            return new
        rank = new


def propagate_covariance_by_hand(F: Array, P: Array, G: Array, Q: Array, fading: float) -> Array:
    first, second = F @ P @ F.T, G @ Q @ G.T
    out = np.empty_like(first)
    for i in prange(len(out)):
        for j in range(len(out)):
            out[i, j] = 0.5 * (fading * (first[i, j] + first[j, i]) + second[i, j] + second[j, i])
    return out


def ridge_gradient_by_hand(A: Array, x: Array, b: Array, weights: Array, penalty: float) -> Array:
    return 2 * ((weights * (A @ x - b)) @ A) + penalty * x


def bfgs_update_by_hand(H: Array, s: Array, y: Array, grad: Array) -> Array:
    rho, Hy, direction = 1 / (y @ s), H @ y, np.empty_like(s)
    scale = rho + rho**2 * (y @ Hy)
    for i in prange(len(s)):
        along, across, total = scale * s[i] - rho * Hy[i], rho * s[i], 0.0
        for j in range(len(s)):
            H[i, j] += along * s[j] - across * Hy[j]
            total += H[i, j] * grad[j]
        direction[i] = -total
    return direction


def gram_schmidt_by_hand(A: Array) -> tuple[Array, Array]:
    rows = A.T.copy()
    R = np.zeros((len(rows), len(rows)))
    for k in range(len(rows)):
        q = rows[k]
        R[k, k] = np.sqrt(q @ q)
        for i in range(len(q)):
            q[i] /= R[k, k]
        for j in prange(k + 1, len(rows)):
            R[k, j] = overlap = q @ rows[j]
            for i in range(len(q)):
                rows[j, i] -= overlap * q[i]
    return rows.T, R


def tridiagonal_columns_by_hand(lower: Array, diag: Array, upper: Array, rhs: Array) -> Array:
    x, levels = np.empty_like(rhs), rhs.shape[2]
    for i in prange(rhs.shape[0]):
        c = np.empty(levels)
        for j in range(rhs.shape[1]):
            factor, value = 0.0, 0.0
            for k in range(levels):
                scale = 1.0 / (diag[i, j, k] - lower[i, j, k] * factor)
                factor = c[k] = upper[i, j, k] * scale
                value = x[i, j, k] = (rhs[i, j, k] - lower[i, j, k] * value) * scale
            for k in range(levels - 2, -1, -1):
                value = x[i, j, k] = x[i, j, k] - c[k] * value
    return x


def kepler_equation_by_hand(mean_anomaly: Array, eccentricity: Array, tol: float = 1e-10) -> Array:
    out = np.empty_like(mean_anomaly)
    for i in prange(len(out)):
        e, step = eccentricity[i], np.inf
        E = mean_anomaly[i] if e < 0.8 else np.pi
        while abs(step) > tol:
            step = (E - e * np.sin(E) - mean_anomaly[i]) / (1 - e * np.cos(E))
            E -= step
        out[i] = E
    return out


def knapsack_by_hand(weights: Array, values: Array, capacity: int) -> int:
    best, new = np.zeros(capacity + 1, np.int64), np.zeros(capacity + 1, np.int64)
    for weight, value in zip(weights, values):
        for room in range(weight):
            new[room] = best[room]
        without, target = best[weight:], new[weight:]
        for room in prange(len(target)):
            target[room] = max(without[room], best[room] + value)
        best, new = new, best
    return best[-1]


def matrix_chain_order_by_hand(dims: Array) -> Array:
    n = len(dims) - 1
    cost = np.zeros((n, n), dtype=np.int64)
    for length in range(1, n):
        for i in range(n - length):
            j, least = i + length, 2**62
            for k in range(i, j):
                least = min(least, cost[i, k] + cost[k + 1, j] + dims[i] * dims[k + 1] * dims[j + 1])
            cost[i, j] = least
    return cost


def bootstrap_correlation_by_hand(x: Array, y: Array, resamples: int, rng: Rng) -> Array:
    picks, r = rng.integers(0, len(x), (resamples, len(x))), np.empty(resamples)
    for b in prange(resamples):
        mean_x, mean_y, xy, xx, yy = 0.0, 0.0, 0.0, 0.0, 0.0
        for i in picks[b]:
            mean_x, mean_y = mean_x + x[i] / len(x), mean_y + y[i] / len(x)
        for i in picks[b]:
            dx, dy = x[i] - mean_x, y[i] - mean_y
            xy, xx, yy = xy + dx * dy, xx + dx * dx, yy + dy * dy
        r[b] = xy / np.sqrt(xx * yy)
    return np.percentile(r, [2.5, 97.5])


def burgers_1d_by_hand(u0: Array, nu: float, dx: float, dt: float, steps: int) -> Array:
    u, new = u0.copy(), np.empty_like(u0)
    for _ in range(steps):
        for i in prange(len(u) - 2):
            left, mid, right = u[i], u[i + 1], u[i + 2]
            new[i + 1] = mid - dt / dx * mid * (mid - left) + nu * dt / dx**2 * (right - 2 * mid + left)
        new[0], new[-1] = new[-2], new[1]
        u, new = new, u
    return u


def poisson_3d_by_hand(phi: Array, rho: Array, h: float, sweeps: int) -> float:
    old, new = phi.copy(), phi
    for _ in range(sweeps):
        for i in prange(phi.shape[0] - 2):
            for j in range(phi.shape[1] - 2):
                for k in range(phi.shape[2] - 2):
                    around = old[i + 2, j + 1, k + 1] + old[i, j + 1, k + 1] + old[i + 1, j + 2, k + 1]
                    around += old[i + 1, j, k + 1] + old[i + 1, j + 1, k + 2] + old[i + 1, j + 1, k]
                    new[i + 1, j + 1, k + 1] = (around + h * h * rho[i + 1, j + 1, k + 1]) / 6
        old, new = new, old
    change = 0.0
    for index in np.ndindex(phi.shape):
        change = max(change, np.abs(old[index] - new[index]))
        phi[index] = old[index]
    return change


def _solve_pressure(p: Array, source: Array, h: float, sweeps: int = 15) -> None:
    new = np.empty_like(source)
    rows, cols = source.shape
    for _ in range(sweeps):
        for i in prange(rows):
            for j in range(cols):
                new[i, j] = (
                    p[i + 1, j + 2] + p[i + 1, j] + p[i + 2, j + 1] + p[i, j + 1] - h**2 * source[i, j]
                ) / 4
        for i in prange(rows):
            for j in range(cols):
                p[i + 1, j + 1] = new[i, j]
            p[i + 1, 0], p[i + 1, -1] = new[i, 0], new[i, -1]
        for j in range(cols + 2):
            p[0, j], p[-1, j] = p[1, j], 0


def cavity_flow_by_hand(u: Array, v: Array, p: Array, nu: float, h: float, dt: float, steps: int) -> None:
    rows, cols = u.shape[0] - 2, u.shape[1] - 2
    source = np.empty((rows, cols))
    for _ in range(steps):
        u[-1, :] = 1.0
        un, vn = u.copy(), v.copy()
        for f, new in ((un, u), (vn, v)):
            for i in prange(rows):
                for j in range(cols):
                    east, west, south, north = f[i + 1, j + 2], f[i + 1, j], f[i + 2, j + 1], f[i, j + 1]
                    carried = (un[i + 1, j + 1] * (east - west) + vn[i + 1, j + 1] * (south - north)) / (
                        2 * h
                    )
                    new[i + 1, j + 1] += dt * (
                        nu * (east + west + south + north - 4 * f[i + 1, j + 1]) / h**2 - carried
                    )
        for i in prange(rows):
            for j in range(cols):
                source[i, j] = (u[i + 1, j + 2] - u[i + 1, j] + v[i + 2, j + 1] - v[i, j + 1]) / (2 * h * dt)
        _solve_pressure(p, source, h)
        for i in prange(rows):
            for j in range(cols):
                u[i + 1, j + 1] -= dt * (p[i + 1, j + 2] - p[i + 1, j]) / (2 * h)
                v[i + 1, j + 1] -= dt * (p[i + 2, j + 1] - p[i, j + 1]) / (2 * h)
