"""The new workloads."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..sources import in_python
from .helpers import Value, repeat, short_sum


def gaussian_mixture(X: Value, k: int, iterations: int) -> Value:
    def improve(state: Value) -> Value:
        means, variances, _, weights = state
        z2 = (X[:, None, :] - means) ** 2 / variances
        log_p = jnp.log(weights) - 0.5 * (short_sum(z2) + jnp.log(2 * jnp.pi * variances).sum(axis=1))
        log_total = jax.nn.logsumexp(log_p, axis=1, keepdims=True)
        resp = jnp.exp(log_p - log_total)
        counts = resp.sum(axis=0)
        means = resp.T @ X / counts[:, None]
        return means, resp.T @ X**2 / counts[:, None] - means**2 + 1e-6, log_total.mean(), counts / len(X)

    return repeat(iterations, improve, (X[:k], jnp.tile(X.var(axis=0), (k, 1)), 0.0, jnp.full(k, 1 / k)))[:3]


def shock_tube(U: Value, dx: float, t_end: float, gamma: float = 1.4) -> Value:
    def advance(state: Value) -> Value:
        U, steps, t = state
        rho, momentum, energy = W = [jnp.pad(row, 1, "edge") for row in U]
        u = momentum / rho
        p = (gamma - 1) * (energy - 0.5 * momentum * u)
        speed = jnp.abs(u) + jnp.sqrt(gamma * p / rho)
        dt = jnp.minimum(0.8 * dx / speed.max(), t_end - t)
        fluxes = [
            0.5 * (F[1:] + F[:-1] - jnp.maximum(speed[1:], speed[:-1]) * jnp.diff(row))
            for row, F in zip(W, (momentum, momentum * u + p, (energy + p) * u))
        ]
        return [row - dt / dx * jnp.diff(flux) for row, flux in zip(U, fluxes)], steps + 1, t + dt

    rows, steps, _ = lax.while_loop(lambda state: state[2] < t_end, advance, (list(U), 0, 0.0))
    return jnp.stack(rows), steps


def back_projection(sinogram: Value, angles: Value) -> Value:
    n = sinogram.shape[1]
    x = jnp.arange(n) - (n - 1) / 2

    # `jnp.interp` would search the even grid for each pixel.
    def smear(image: Value, view: Value) -> Value:
        projection, cos, sin = view
        place = x * cos + x[:, None] * sin + (n - 1) / 2
        k = jnp.clip(place.astype(jnp.int32), 0, n - 2)
        value = projection[k] + (place - k) * (projection[k + 1] - projection[k])
        return image + jnp.where((place >= 0) & (place <= n - 1), value, 0), None

    image = lax.scan(smear, jnp.zeros((n, n)), (sinogram, jnp.cos(angles), jnp.sin(angles)))[0]
    return jnp.where(x**2 + x[:, None] ** 2 > (n / 2) ** 2, 0, image) * jnp.pi / (2 * len(angles))


def render_spheres(rays: Value, centres: Value, radii: Value, colours: Value, light: Value) -> Value:
    depth, which = jnp.full(len(rays), jnp.inf), jnp.zeros(len(rays), jnp.int32)
    for i, reach in enumerate((centres**2).sum(axis=1) - radii**2):
        b = sum(rays[:, k] * centres[i, k] for k in range(3))
        t = b - jnp.sqrt(b**2 - reach)
        closer = (t > 0) & (t < depth)
        depth, which = jnp.where(closer, t, depth), jnp.where(closer, i, which)
    facing = (rays * depth[:, None] - centres[which]) @ light / radii[which]
    return colours[which] * jnp.where(depth < jnp.inf, 0.1 + jnp.maximum(facing, 0), 0)[:, None]


def savings_problem(assets: Value, income: Value, P: Value, r: float, beta: float) -> Value:
    consumption = (1 + r) * assets[:, None] + income[:, None, None] - assets
    utility = jnp.where(consumption > 0, jnp.log(consumption), -jnp.inf)

    def objective(V: Value) -> Value:
        return utility + beta * (P @ V)[:, None, :]

    zero = jnp.zeros(utility.shape[:2])
    V, previous = lax.while_loop(
        lambda pair: jnp.abs(pair[0] - pair[1]).max() > 1e-4,
        lambda pair: (objective(pair[0]).max(axis=2), pair[0]),
        (zero, zero + 1),
    )
    return V, assets[objective(previous).argmax(axis=2)]


def spiking_network(weights: Value, drive: Value, dt: float) -> Value:
    n = len(weights)

    def step(state: Value, external: Value) -> Value:
        v, current, refractory, counts = state
        current *= np.exp(-dt / 5.0)
        v += (refractory <= 0) * dt / 10.0 * (-65.0 - v + current + external)
        fired = v >= -50.0
        # Few neurons fire, so their rows cost far less than a product with the whole matrix.
        which = jnp.nonzero(fired, size=n)[0]
        current = lax.fori_loop(0, fired.sum(), lambda k, total: total + weights[which[k]], current)
        state = jnp.where(fired, -65.0, v), current, jnp.where(fired, 2.0, refractory - dt), counts + fired
        return state, fired.sum() / n

    state, activity = lax.scan(
        step, (jnp.full(n, -65.0), jnp.zeros(n), jnp.zeros(n), jnp.zeros(n, int)), drive
    )
    return state[3], activity


def quantum_circuit(gates: Value) -> Value:
    qubits = gates.shape[1]
    basis = jnp.arange(2**qubits)

    # As loops: unrolled, XLA fuses the gates and computes each amplitude many times over.
    def apply_layer(state: Value, layer: Value) -> Value:
        def rotate(state: Value, gate: Value) -> Value:
            # The lowest qubit moves to the top, so a whole layer restores the order.
            return (gate[:, :1] * state[::2] + gate[:, 1:] * state[1::2]).reshape(-1), None

        def entangle(q: Value, state: Value) -> Value:
            return state[basis ^ (((basis >> q) & 1) << (q + 1))]

        return lax.fori_loop(0, qubits - 1, entangle, lax.scan(rotate, state, layer)[0]), None

    state = lax.scan(apply_layer, (basis == 0).astype(complex), gates)[0]
    return (1 - 2 * ((basis >> jnp.arange(qubits)[:, None]) & 1)) @ (state.real**2 + state.imag**2)


@jax.jit
def _best_split(columns: Value, orders: Value, gradient: Value, hessian: Value, penalty: float) -> Value:
    G, H, values = gradient.sum(), hessian.sum(), jnp.take_along_axis(columns, orders, 1)
    G_left, H_left = gradient[orders].cumsum(axis=1)[:, :-1], hessian[orders].cumsum(axis=1)[:, :-1]
    gain = G_left**2 / (H_left + penalty) + (G - G_left) ** 2 / (H - H_left + penalty) - G**2 / (H + penalty)
    gain = jnp.where(values[:, 1:] == values[:, :-1], 0, gain)
    feature, i = jnp.unravel_index(gain.argmax(), gain.shape)
    return feature, (values[feature, i] + values[feature, i + 1]) / 2, gain[feature, i]


@in_python
def best_split(X: Value, gradient: Value, hessian: Value, penalty: float) -> Value:
    # NumPy's sort is several times as fast as XLA's on a CPU.
    columns = np.asarray(X).T.copy()
    return _best_split(columns, np.argsort(columns), gradient, hessian, penalty)


@jax.jit
def _survivors(boxes: Value, scores: Value, threshold: float) -> Value:
    order, index = jnp.argsort(-scores), jnp.arange(len(scores))
    x1, y1, x2, y2 = boxes[order].T
    areas = (x2 - x1) * (y2 - y1)

    def suppress(state: Value) -> Value:
        alive, i = state
        w = jnp.maximum(0, jnp.minimum(x2[i], x2) - jnp.maximum(x1[i], x1))
        h = jnp.maximum(0, jnp.minimum(y2[i], y2) - jnp.maximum(y1[i], y1))
        alive &= (index <= i) | (w * h / (areas[i] + areas - w * h) <= threshold)
        return alive, jnp.min(index, where=alive & (index > i), initial=len(index))

    return order, lax.while_loop(lambda state: state[1] < len(index), suppress, (index >= 0, 0))[0]


@in_python
def suppress_overlaps(boxes: Value, scores: Value, threshold: float) -> Value:
    order, alive = map(np.asarray, _survivors(boxes, scores, threshold))
    return order[alive]


def lomb_scargle(t: Value, y: Value, frequencies: Value) -> Value:
    y -= y.mean()

    def power(w: Value) -> Value:
        tau = jnp.arctan2(jnp.sin(2 * w * t).sum(), jnp.cos(2 * w * t).sum()) / (2 * w)
        c, s = jnp.cos(w * (t - tau)), jnp.sin(w * (t - tau))
        return (y @ c) ** 2 / (c @ c) + (y @ s) ** 2 / (s @ s)

    return jax.vmap(power)(2 * jnp.pi * frequencies) / (2 * y.var())
