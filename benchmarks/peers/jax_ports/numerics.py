"""Linear algebra and physics. Shapes are fixed in JAX, so masks stand in for slices of varying length."""

import jax.numpy as jnp
from jax import lax

from ...workloads import physics
from .helpers import Value, on_jax, repeat, short_sum


def ridge_gradient(A: Value, x: Value, b: Value, weights: Value, penalty: float) -> Value:
    return 2 * ((weights * (A @ x - b)) @ A) + penalty * x


def bfgs_update(H: Value, s: Value, y: Value, grad: Value) -> Value:
    rho, Hy = 1 / (y @ s), H @ y
    H += (rho + rho**2 * (y @ Hy)) * s[:, None] * s - rho * (Hy[:, None] * s + s[:, None] * Hy)
    return -(H @ grad), H


def power_iteration(A: Value, tol: float) -> Value:
    def multiply(state: Value) -> Value:
        value, v, _ = state
        w = A @ v
        return v @ w, w / jnp.linalg.norm(w), value

    start = 0.0, jnp.full(len(A), len(A) ** -0.5), jnp.inf
    return lax.while_loop(lambda state: abs(state[0] - state[2]) > tol, multiply, start)[:2]


def cholesky(A: Value) -> Value:
    def column(j: Value, L: Value) -> Value:
        rest = A[j] - L @ L[j]
        return L.at[:, j].set(jnp.where(jnp.arange(len(A)) >= j, rest / jnp.sqrt(rest[j]), 0))

    return lax.fori_loop(0, len(A), column, jnp.zeros_like(A))


def lu_with_pivoting(A: Value) -> Value:
    index = jnp.arange(len(A))

    def eliminate(k: Value, state: Value) -> Value:
        order, A = state
        pair = jnp.array([k, jnp.argmax(jnp.where(index >= k, abs(A[:, k]), -1))])
        order, A = order.at[pair].set(order[pair[::-1]]), A.at[pair].set(A[pair[::-1]])
        column = jnp.where(index > k, A[:, k] / A[k, k], A[:, k])
        A -= jnp.outer(jnp.where(index > k, column, 0), jnp.where(index > k, A[k], 0))
        return order, A.at[:, k].set(column)

    return lax.fori_loop(0, len(A) - 1, eliminate, (index, A))


def triangular_solves(L: Value, b: Value) -> Value:
    n = len(b)

    def backward(step: Value, x: Value) -> Value:
        i = n - 1 - step
        solved = x[i] / L[i, i]
        return (x - solved * L[i]).at[i].set(solved)

    y = lax.fori_loop(0, n, lambda i, y: y.at[i].set((b[i] - L[i] @ y) / L[i, i]), jnp.zeros(n))
    return lax.fori_loop(0, n, backward, y)


def gram_schmidt(A: Value) -> Value:
    index = jnp.arange(A.shape[1])

    def project(rows: Value, k: Value) -> Value:
        q = rows[k] / jnp.linalg.norm(rows[k])
        r = jnp.where(index >= k, rows @ q, 0)
        return rows - jnp.outer(r, q), (q, r)

    Q, R = lax.scan(project, A.T, index)[1]
    return Q.T, R


def tridiagonal_columns(lower: Value, diag: Value, upper: Value, rhs: Value) -> Value:
    def forward(previous: Value, level: Value) -> Value:
        (c, x), (low, middle, up, right) = previous, level
        scale = 1 / (middle - low * c)
        return ((up * scale, (right - low * x) * scale),) * 2

    zero = jnp.zeros(rhs.shape[:-1])
    swept = lax.scan(forward, (zero, zero), [jnp.moveaxis(a, -1, 0) for a in (lower, diag, upper, rhs)])[1]
    x = lax.scan(lambda x, level: (level[1] - level[0] * x,) * 2, zero, swept, reverse=True)[1]
    return jnp.moveaxis(x, 0, -1)


def elastic_stress(F: Value, mu: float, lam: float) -> Value:
    # Written out, the small products fuse; as `@` each would be a batched call.
    def product(a: Value, b: Value) -> Value:
        return sum(a[:, :, k, None] * b[:, None, k, :] for k in range(3))

    strain = 0.5 * (product(F.mT, F) - jnp.eye(3))
    S = lam * sum(strain[:, k, k, None, None] for k in range(3)) * jnp.eye(3) + 2 * mu * strain
    return product(F, S), 0.5 * short_sum(short_sum(S * strain))


def nbody(pos: Value, vel: Value, mass: Value, dt: float, steps: int) -> Value:
    def gravity(pos: Value) -> Value:
        delta = [x - x[:, None] for x in pos.T]
        pull = physics.G * mass * lax.rsqrt(sum(d**2 for d in delta) + 0.1**2) ** 3
        return jnp.stack([jnp.sum(d * pull, axis=1) for d in delta], axis=1)

    def leap(state: Value, _: None) -> Value:
        pos, vel, acc = state
        vel += 0.5 * dt * acc
        pos += dt * vel
        acc = gravity(pos)
        vel += 0.5 * dt * acc
        return (pos, vel, acc), 0.5 * jnp.sum(mass[:, None] * vel**2)

    (pos, vel, _), energy = lax.scan(leap, (pos, vel, gravity(pos)), length=steps)
    return energy, pos, vel


def lennard_jones(fluid: Value) -> Value:
    delta = [on_jax(physics.Fluid.minimum_image)(fluid, x[:, None] - x) for x in fluid.positions.T]
    r2 = sum(d * d for d in delta)
    inv2 = jnp.where((r2 > 0) & (r2 < fluid.cutoff**2), 1 / r2, 0)
    inv6 = inv2**3
    forces = [jnp.sum(24 * inv6 * (2 * inv6 - 1) * inv2 * d, axis=1) for d in delta]
    return jnp.stack(forces, axis=1), jnp.sum(2 * inv6 * (inv6 - 1))


def mandelbrot(width: int, height: int, max_iter: int) -> Value:
    x, y = jnp.meshgrid(jnp.linspace(-2.0, 0.6, width), jnp.linspace(-1.2, 1.2, height))

    def iterate(state: Value) -> Value:
        counts, a, b = state
        return counts + (a * a + b * b <= 4), a * a - b * b + x, 2 * a * b + y

    return repeat(max_iter, iterate, (jnp.zeros(x.shape, jnp.int32), 0 * x, 0 * x), unroll=4)[0]


def kepler_equation(mean_anomaly: Value, eccentricity: Value, tol: float = 1e-10) -> Value:
    def newton(state: Value) -> Value:
        E, _ = state
        step = (E - eccentricity * jnp.sin(E) - mean_anomaly) / (1 - eccentricity * jnp.cos(E))
        return E - step, jnp.abs(step).max()

    start = jnp.where(eccentricity < 0.8, mean_anomaly, jnp.pi), jnp.inf
    return lax.while_loop(lambda state: state[1] > tol, newton, start)[0]


def predator_prey(start: Value, rates: tuple[float, ...], dt: float, steps: int) -> Value:
    def derivative(state: Value) -> Value:
        return state * jnp.array([rates[0] - rates[1] * state[1], rates[3] * state[0] - rates[2]])

    return lax.scan(lambda y, _: (physics.rk4_step(derivative, y, dt), y), start, length=steps + 1)[1]


def split_step(psi: Value, potential: Value, dx: float, dt: float, coupling: float, steps: int) -> Value:
    drift = jnp.exp(-0.5j * dt * (2 * jnp.pi * jnp.fft.fftfreq(psi.size, dx)) ** 2)

    def step(psi: Value) -> Value:
        phase = -dt * (potential + coupling * (psi.real**2 + psi.imag**2))
        return jnp.fft.ifft(drift * jnp.fft.fft(psi * lax.complex(jnp.cos(phase), jnp.sin(phase))))

    psi = repeat(steps, step, psi)
    return psi / jnp.sqrt(jnp.vdot(psi, psi).real * dx)
