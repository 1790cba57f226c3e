"""The new workloads."""

import numpy as np
from numba import prange

from ...workloads.registry import Array
from ..sources import in_python


def gaussian_mixture(X: Array, k: int, iterations: int) -> tuple[Array, Array, float]:
    n, features = X.shape
    squares, means, weights = X**2, X[:k].copy(), np.full(k, 1 / k)
    variances, resp, likelihood = np.empty((k, features)), np.empty((n, k)), 0.0
    for f in range(features):
        variances[:, f] = X[:, f].var()
    for _ in range(iterations):
        offsets = np.log(weights) - 0.5 * np.log(2 * np.pi * variances).sum(axis=1)
        precisions, likelihood = 0.5 / variances, 0.0
        for i in prange(n):
            top, total = -np.inf, 0.0
            for j in range(k):
                value = offsets[j]
                for f in range(features):
                    value -= (X[i, f] - means[j, f]) ** 2 * precisions[j, f]
                resp[i, j], top = value, max(top, value)
            for j in range(k):
                resp[i, j] = np.exp(resp[i, j] - top)
                total += resp[i, j]
            for j in range(k):
                resp[i, j] /= total
            likelihood += top + np.log(total)
        counts, means, variances = np.ones(n) @ resp, resp.T @ X, resp.T @ squares
        for j, f in np.ndindex(k, features):
            weights[j] = counts[j] / n
            means[j, f] /= counts[j]
            variances[j, f] = variances[j, f] / counts[j] - means[j, f] ** 2 + 1e-6
    return means, variances, likelihood / n


def shock_tube(U: Array, dx: float, t_end: float, gamma: float = 1.4) -> tuple[Array, int]:
    n = U.shape[1]
    U, F, speed, flux = U.copy(), np.empty_like(U), np.empty(n), np.empty(n + 1)
    t, steps = 0.0, 0
    while t < t_end:
        for i in prange(n):
            u = U[1, i] / U[0, i]
            p = (gamma - 1) * (U[2, i] - 0.5 * U[1, i] * u)
            speed[i] = abs(u) + np.sqrt(gamma * p / U[0, i])
            F[0, i], F[1, i], F[2, i] = U[1, i], U[1, i] * u + p, (U[2, i] + p) * u
        dt = min(0.8 * dx / speed.max(), t_end - t)
        for k in range(3):
            flux[0], flux[n] = F[k, 0], F[k, n - 1]
            for i in prange(n - 1):
                damping = max(speed[i], speed[i + 1]) * (U[k, i + 1] - U[k, i])
                flux[i + 1] = 0.5 * (F[k, i] + F[k, i + 1] - damping)
            for i in prange(n):
                U[k, i] -= dt / dx * (flux[i + 1] - flux[i])
        t, steps = t + dt, steps + 1
    return U, steps


def back_projection(sinogram: Array, angles: Array) -> Array:
    n = sinogram.shape[1]
    middle, image = (n - 1) / 2, np.zeros((n, n))
    cosines, sines = np.cos(angles), np.sin(angles)
    for i in prange(n):
        for a in range(len(angles)):
            for j in range(n):
                x, y = j - middle, i - middle
                place = x * cosines[a] + y * sines[a] + middle
                if 0 <= place < n - 1 and x * x + y * y <= (n / 2) ** 2:
                    k = int(place)
                    image[i, j] += sinogram[a, k] + (place - k) * (sinogram[a, k + 1] - sinogram[a, k])
    return image * (np.pi / (2 * len(angles)))


def render_spheres_by_hand(rays: Array, centres: Array, radii: Array, colours: Array, light: Array) -> Array:
    image, reach = np.zeros_like(rays), (centres**2).sum(axis=1) - radii**2
    for r in prange(len(rays)):
        depth, nearest = np.inf, -1
        for i in range(len(radii)):
            b = rays[r, 0] * centres[i, 0] + rays[r, 1] * centres[i, 1] + rays[r, 2] * centres[i, 2]
            if b * b > reach[i]:
                t = b - np.sqrt(b * b - reach[i])
                if 0 < t < depth:
                    depth, nearest = t, i
        if nearest >= 0:
            facing = 0.0
            for k in range(3):
                facing += (rays[r, k] * depth - centres[nearest, k]) / radii[nearest] * light[k]
            for k in range(3):
                image[r, k] = colours[nearest, k] * (0.1 + max(facing, 0))
    return image


def savings_problem(assets: Array, income: Array, P: Array, r: float, beta: float) -> tuple[Array, Array]:
    states, n = len(income), len(assets)
    utility = np.empty((states, n, n))
    for i in prange(n):
        for s, j in np.ndindex(states, n):
            consumption = (1 + r) * assets[i] + income[s] - assets[j]
            utility[s, i, j] = np.log(consumption) if consumption > 0 else -np.inf
    V, rule, error = np.zeros((states, n)), np.empty((states, n)), 1.0
    while error > 1e-4:
        future, updated = beta * (P @ V), np.empty_like(V)
        for i in prange(n):
            for s in range(states):
                best, choice = -np.inf, 0
                for j in range(n):
                    if utility[s, i, j] + future[s, j] > best:
                        best, choice = utility[s, i, j] + future[s, j], j
                updated[s, i], rule[s, i] = best, assets[choice]
        error, V = np.max(np.abs(updated - V)), updated
    return V, rule


def spiking_network(weights: Array, drive: Array, dt: float) -> tuple[Array, Array]:
    steps, n = drive.shape
    v, current, refractory = np.full(n, -65.0), np.zeros(n), np.zeros(n)
    counts, activity, decay = np.zeros(n, np.int64), np.zeros(steps), np.exp(-dt / 5.0)
    for t in range(steps):
        for i in prange(n):
            current[i] *= decay
            v[i] += (refractory[i] <= 0) * dt / 10.0 * (-65.0 - v[i] + current[i] + drive[t, i])
            refractory[i] -= dt
        for i in range(n):
            if v[i] >= -50.0:
                v[i], refractory[i] = -65.0, 2.0
                counts[i] += 1
                activity[t] += 1 / n
                for j in range(n):
                    current[j] += weights[i, j]
    return counts, activity


def quantum_circuit(gates: Array) -> Array:
    qubits = gates.shape[1]
    state = np.zeros(2**qubits, np.complex128)
    state[0] = 1
    for layer in gates:
        for q in range(qubits):
            a, b, c, d, bit = layer[q, 0, 0], layer[q, 0, 1], layer[q, 1, 0], layer[q, 1, 1], 1 << q
            for pair in prange(len(state) // 2):
                low = np.int64(pair) + (np.int64(pair) & -bit)
                x, y = state[low], state[low + bit]
                state[low], state[low + bit] = a * x + b * y, c * x + d * y
        for q in range(qubits - 1):
            bit = 1 << q
            for pair in prange(len(state) // 4):
                low = np.int64(pair) + 3 * (np.int64(pair) & -bit) + bit
                state[low], state[low + 2 * bit] = state[low + 2 * bit], state[low]
    means = np.empty(qubits)
    for q in prange(qubits):
        total = 0.0
        for i in range(len(state)):
            total += (state[i].real ** 2 + state[i].imag ** 2) * (1 - 2 * ((i >> np.int64(q)) & 1))
        means[q] = total
    return means


def _splits(columns: Array, orders: Array, gradient: Array, hessian: Array, penalty: float) -> Array:
    G, H = gradient.sum(), hessian.sum()
    found = np.zeros((len(columns), 2))
    for feature in prange(len(columns)):
        values, order, G_left, H_left = columns[feature], orders[feature], 0.0, 0.0
        for i in range(len(order) - 1):
            G_left, H_left = G_left + gradient[order[i]], H_left + hessian[order[i]]
            gain = G_left**2 / (H_left + penalty) + (G - G_left) ** 2 / (H - H_left + penalty)
            gain -= G**2 / (H + penalty)
            if gain > found[feature, 1] and values[order[i]] != values[order[i + 1]]:
                found[feature, 0], found[feature, 1] = (values[order[i]] + values[order[i + 1]]) / 2, gain
    return found


@in_python
def best_split_by_hand(X: Array, gradient: Array, hessian: Array, penalty: float) -> tuple[int, float, float]:
    # NumPy's sort is several times as fast as Numba's.
    columns = X.T.copy()
    found = _splits(columns, np.argsort(columns), gradient, hessian, penalty)
    feature = int(found[:, 1].argmax())
    return feature, found[feature, 0], found[feature, 1]


def suppress_overlaps_by_hand(boxes: Array, scores: Array, threshold: float) -> Array:
    order = scores.argsort()[::-1]
    x1, y1, x2, y2 = boxes[order, 0], boxes[order, 1], boxes[order, 2], boxes[order, 3]
    areas, alive, zero = (x2 - x1) * (y2 - y1), np.ones(len(order), np.bool_), np.float32(0)
    for i in range(len(order)):
        if alive[i]:
            left, top, right, bottom, area = x1[i], y1[i], x2[i], y2[i], areas[i]
            # Unsigned indices spare the test for negative ones, so the loop vectorizes.
            for j in range(np.uint64(i + 1), np.uint64(len(order))):
                w = max(zero, min(right, x2[j]) - max(left, x1[j]))
                h = max(zero, min(bottom, y2[j]) - max(top, y1[j]))
                alive[j] &= w * h / (area + areas[j] - w * h) <= np.float32(threshold)
    return order[alive]


def lomb_scargle_by_hand(t: Array, y: Array, frequencies: Array) -> Array:
    centred, power = y - y.mean(), np.empty(len(frequencies))
    for i in prange(len(frequencies)):
        w, sines, cosines = 2 * np.pi * frequencies[i], 0.0, 0.0
        for time in t:
            sines, cosines = sines + np.sin(2 * w * time), cosines + np.cos(2 * w * time)
        tau, yc, cc, ys, ss = np.arctan2(sines, cosines) / (2 * w), 0.0, 0.0, 0.0, 0.0
        for j in range(len(t)):
            c, s = np.cos(w * (t[j] - tau)), np.sin(w * (t[j] - tau))
            yc, cc, ys, ss = yc + centred[j] * c, cc + c * c, ys + centred[j] * s, ss + s * s
        power[i] = yc**2 / cc + ys**2 / ss
    return power / (2 * y.var())
