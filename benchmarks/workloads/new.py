"""Programs of further kinds, on which the compiler has not been tuned."""

import numpy as np

from .registry import Args, Array, Rng, inputs_for


def gaussian_mixture(X: Array, k: int, iterations: int) -> tuple[Array, Array, float]:
    """Expectation-maximization with diagonal covariances; returns means, variances and log-likelihood."""
    means = X[:k].copy()
    variances = np.tile(X.var(axis=0), (k, 1))
    weights = np.full(k, 1 / k)
    for _ in range(iterations):
        z2 = (X[:, None, :] - means) ** 2 / variances
        log_p = np.log(weights) - 0.5 * (z2.sum(axis=2) + np.log(2 * np.pi * variances).sum(axis=1))
        top = log_p.max(axis=1, keepdims=True)
        log_total = top + np.log(np.exp(log_p - top).sum(axis=1, keepdims=True))
        resp = np.exp(log_p - log_total)
        counts = resp.sum(axis=0)
        weights = counts / len(X)
        means = resp.T @ X / counts[:, None]
        variances = resp.T @ X**2 / counts[:, None] - means**2 + 1e-6
    return means, variances, log_total.mean()


@inputs_for(gaussian_mixture, tiny=60, small=1500, large=25_000)
def _gaussian_mixture(rng: Rng, n: int) -> Args:
    return rng.normal(0, 2, (5, 6))[np.arange(n) % 5] + rng.normal(size=(n, 6)), 5, 8


def shock_tube(U: Array, dx: float, t_end: float, gamma: float = 1.4) -> tuple[Array, int]:
    """The Euler equations by finite volumes, with Rusanov's flux and a time step from the fastest wave."""
    t, steps = 0.0, 0
    while t < t_end:
        W = np.concatenate([U[:, :1], U, U[:, -1:]], axis=1)
        rho, momentum, energy = W
        u = momentum / rho
        p = (gamma - 1) * (energy - 0.5 * rho * u**2)
        speed = np.abs(u) + np.sqrt(gamma * p / rho)
        F = np.stack([momentum, momentum * u + p, (energy + p) * u])
        flux = 0.5 * (F[:, 1:] + F[:, :-1]) - 0.5 * np.maximum(speed[1:], speed[:-1]) * np.diff(W, axis=1)
        dt = min(0.8 * dx / speed.max(), t_end - t)
        U = U - dt / dx * np.diff(flux, axis=1)
        t += dt
        steps += 1
    return U, steps


@inputs_for(shock_tube, tiny=30, small=4000, large=60_000)
def _shock_tube(rng: Rng, n: int) -> Args:
    left = np.arange(n) < n // 2
    return np.array([np.where(left, 1.0, 0.125), np.zeros(n), np.where(left, 2.5, 0.25)]), 1 / n, 16 / n


def back_projection(sinogram: Array, angles: Array) -> Array:
    """Smear each filtered projection of a CT scan across the image."""
    n = sinogram.shape[1]
    detector = np.arange(n) - (n - 1) / 2
    x, y = np.meshgrid(detector, detector)
    image = np.zeros((n, n))
    for projection, theta in zip(sinogram, angles):
        image += np.interp(x * np.cos(theta) + y * np.sin(theta), detector, projection, left=0, right=0)
    image[x**2 + y**2 > (n / 2) ** 2] = 0
    return image * np.pi / (2 * len(angles))


@inputs_for(back_projection, tiny=12, small=96, large=260)
def _back_projection(rng: Rng, n: int) -> Args:
    return rng.normal(size=(n // 2, n)), np.linspace(0.01, np.pi, n // 2, endpoint=False)


def render_spheres(rays: Array, centres: Array, radii: Array, colours: Array, light: Array) -> Array:
    """Cast unit rays from the origin, and shade the nearest hit by Lambert's law."""
    depth = np.full(len(rays), np.inf)
    nearest = np.full(len(rays), -1)
    for i, (centre, radius) in enumerate(zip(centres, radii)):
        b = rays @ centre
        discriminant = b**2 - centre @ centre + radius**2
        t = b - np.sqrt(np.maximum(discriminant, 0))
        closer = (discriminant > 0) & (t > 0) & (t < depth)
        depth[closer] = t[closer]
        nearest[closer] = i
    hit = nearest >= 0
    which = nearest[hit]
    normals = (rays[hit] * depth[hit, None] - centres[which]) / radii[which, None]
    image = np.zeros_like(rays)
    image[hit] = colours[which] * (0.1 + np.clip(normals @ light, 0, None))[:, None]
    return image


@inputs_for(render_spheres, tiny=9, small=170, large=620)
def _render_spheres(rng: Rng, n: int) -> Args:
    y, x = np.mgrid[-0.5 : 0.5 : n * 1j, -0.5 : 0.5 : n * 1j]  # type: ignore[misc]
    rays = np.column_stack([x.ravel(), y.ravel(), np.ones(n * n)])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    centres = rng.uniform([-3, -3, 6], [3, 3, 10], (16, 3))
    return rays, centres, rng.uniform(0.4, 1.1, 16), rng.random((16, 3)), np.array([0.48, 0.6, -0.64])


def savings_problem(assets: Array, income: Array, P: Array, r: float, beta: float) -> tuple[Array, Array]:
    """Value function iteration for a household with risky income; returns the value and the savings rule."""
    consumption = (1 + r) * assets[None, :, None] + income[:, None, None] - assets[None, None, :]
    utility = np.full(consumption.shape, -np.inf)
    feasible = consumption > 0
    utility[feasible] = np.log(consumption[feasible])
    V = np.zeros((len(income), len(assets)))
    error = 1.0
    while error > 1e-4:
        objective = utility + beta * (P @ V)[:, None, :]
        updated = objective.max(axis=2)
        error = np.max(np.abs(updated - V))
        V = updated
    return V, assets[objective.argmax(axis=2)]


@inputs_for(savings_problem, tiny=8, small=85, large=400)
def _savings_problem(rng: Rng, n: int) -> Args:
    P = 0.7 * np.eye(5) + 0.3 * rng.dirichlet(np.ones(5), 5)
    return np.linspace(0, 4, n) ** 2, np.exp(np.linspace(-0.5, 1, 5)), P, 0.03, 0.9


def spiking_network(weights: Array, drive: Array, dt: float) -> tuple[Array, Array]:
    """Leaky integrate-and-fire neurons; returns each one's spike count and the population's activity."""
    steps, n = drive.shape
    v, current, refractory = np.full(n, -65.0), np.zeros(n), np.zeros(n)
    counts, activity = np.zeros(n, dtype=int), np.zeros(steps)
    for t in range(steps):
        current *= np.exp(-dt / 5.0)
        v += (refractory <= 0) * dt / 10.0 * (-65.0 - v + current + drive[t])
        refractory -= dt
        fired = np.nonzero(v >= -50.0)[0]
        v[fired] = -65.0
        refractory[fired] = 2.0
        current += weights[fired].sum(axis=0)
        counts[fired] += 1
        activity[t] = len(fired) / n
    return counts, activity


@inputs_for(spiking_network, tiny=10, small=400, large=2600)
def _spiking_network(rng: Rng, n: int) -> Args:
    sign = np.where(np.arange(n) < 0.8 * n, 1.0, -4.5)[:, None]
    weights = sign * rng.random((n, n)) * (rng.random((n, n)) < 0.1) * 200 / n
    return weights, rng.uniform(12, 30, n) + rng.normal(0, 5, (150 + n // 4, n)), 0.5


def apply_gate(state: Array, gate: Array, qubit: int) -> Array:
    pairs = state.reshape(-1, 2, 2**qubit)
    out = np.empty_like(pairs)
    out[:, 0] = gate[0, 0] * pairs[:, 0] + gate[0, 1] * pairs[:, 1]
    out[:, 1] = gate[1, 0] * pairs[:, 0] + gate[1, 1] * pairs[:, 1]
    return out.reshape(-1)


def quantum_circuit(gates: Array) -> Array:
    """Layers of one-qubit gates and a chain of CNOTs on a state vector; returns each qubit's mean Z."""
    qubits = gates.shape[1]
    basis = np.arange(2**qubits)
    state = np.zeros(2**qubits, dtype=complex)
    state[0] = 1
    for layer in gates:
        for q in range(qubits):
            state = apply_gate(state, layer[q], q)
        for q in range(qubits - 1):
            state = state[basis ^ (((basis >> q) & 1) << (q + 1))]
    probabilities = np.abs(state) ** 2
    return np.array([np.sum(probabilities * (1 - 2 * ((basis >> q) & 1))) for q in range(qubits)])


@inputs_for(quantum_circuit, tiny=3, small=13, large=17)
def _quantum_circuit(rng: Rng, n: int) -> Args:
    shape = (4, n, 2, 2)
    return (np.linalg.qr(np.eye(2) + 0.2 * (rng.normal(size=shape) + 1j * rng.normal(size=shape)))[0],)


def best_split(X: Array, gradient: Array, hessian: Array, penalty: float) -> tuple[int, float, float]:
    """The feature and threshold that gain most at a node of a boosted tree, and that gain."""
    G, H = gradient.sum(), hessian.sum()
    best = (-1, 0.0, 0.0)
    for feature in range(X.shape[1]):
        order = np.argsort(X[:, feature])
        values = X[order, feature]
        G_left, H_left = np.cumsum(gradient[order])[:-1], np.cumsum(hessian[order])[:-1]
        gain = (
            G_left**2 / (H_left + penalty) + (G - G_left) ** 2 / (H - H_left + penalty) - G**2 / (H + penalty)
        )
        gain[values[1:] == values[:-1]] = 0
        i = gain.argmax()
        if gain[i] > best[2]:
            best = (feature, (values[i] + values[i + 1]) / 2, gain[i])
    return best


@inputs_for(best_split, tiny=40, small=10_000, large=110_000)
def _best_split(rng: Rng, n: int) -> Args:
    X = rng.normal(size=(n, 12))
    p, y = rng.uniform(0.3, 0.7, n), X[:, 7] + 0.5 * X[:, 2] + rng.normal(size=n) > 0.3
    return X, p - y, p * (1 - p), 1.0


def suppress_overlaps(boxes: Array, scores: Array, threshold: float) -> Array:
    """Non-maximum suppression: the detections that no better one overlaps by more than the threshold."""
    x1, y1, x2, y2 = boxes.T
    areas = (x2 - x1) * (y2 - y1)
    order = scores.argsort()[::-1]
    keep = []
    while order.size > 0:
        i, rest = order[0], order[1:]
        keep.append(i)
        w = np.maximum(0, np.minimum(x2[i], x2[rest]) - np.maximum(x1[i], x1[rest]))
        h = np.maximum(0, np.minimum(y2[i], y2[rest]) - np.maximum(y1[i], y1[rest]))
        overlap = w * h / (areas[i] + areas[rest] - w * h)
        order = rest[overlap <= threshold]
    return np.array(keep)


@inputs_for(suppress_overlaps, tiny=20, small=550, large=3200)
def _suppress_overlaps(rng: Rng, n: int) -> Args:
    corners = rng.uniform(0, 30 * np.sqrt(n), (n, 2))
    return np.hstack([corners, corners + rng.uniform(40, 160, (n, 2))]).astype(np.float32), rng.random(n), 0.4


def lomb_scargle(t: Array, y: Array, frequencies: Array) -> Array:
    """The periodogram of a star's unevenly sampled brightness."""
    y = y - y.mean()
    power = np.empty(len(frequencies))
    for i, f in enumerate(frequencies):
        w = 2 * np.pi * f
        tau = np.arctan2(np.sum(np.sin(2 * w * t)), np.sum(np.cos(2 * w * t))) / (2 * w)
        c, s = np.cos(w * (t - tau)), np.sin(w * (t - tau))
        power[i] = np.dot(y, c) ** 2 / np.dot(c, c) + np.dot(y, s) ** 2 / np.dot(s, s)
    return power / (2 * y.var())


@inputs_for(lomb_scargle, tiny=8, small=130, large=2200)
def _lomb_scargle(rng: Rng, n: int) -> Args:
    t = np.sort(rng.uniform(0, 30, 400))
    return t, np.sin(2 * np.pi * 0.7 * t) + rng.normal(0, 0.5, 400), np.linspace(0.05, 2, n)
