"""Finite differences, cellular automata and fluid solvers."""

from functools import partial

import jax.numpy as jnp
from jax import lax

from ...workloads import stencils
from ...workloads.stencils import D2Q9_OPPOSITE, D2Q9_WEIGHTS, D2Q9_X, D2Q9_Y, ddx, ddy, laplacian
from ..sources import replacing
from .helpers import Value, on_jax, repeat


def heat_equation(u: Value, alpha: float, steps: int) -> Value:
    return repeat(steps, lambda u: u + jnp.pad(alpha * laplacian(u, 1), 1), u)


def burgers_1d(u0: Value, nu: float, dx: float, dt: float, steps: int) -> Value:
    def step(u: Value) -> Value:
        left, mid, right = u[:-2], u[1:-1], u[2:]
        new = mid - dt / dx * mid * (mid - left) + nu * dt / dx**2 * (right - 2 * mid + left)
        return jnp.concatenate([new[-1:], new, new[:1]])

    return repeat(steps, step, u0)


def seismic_wave_2d(velocity: Value, wavelet: Value, dt: float, h: float) -> Value:
    nz, nx = velocity.shape
    courant = (velocity * dt / h) ** 2

    def step(state: Value, amplitude: Value) -> Value:
        prev, cur = state

        def ring(d: int) -> Value:
            offsets = (d, 0), (-d, 0), (0, d), (0, -d)
            return sum(cur[2 + i : nz - 2 + i, 2 + j : nx - 2 + j] for i, j in offsets)

        lap = jnp.pad(-5 * cur[2:-2, 2:-2] + 4 / 3 * ring(1) - 1 / 12 * ring(2), 2)
        new = (2 * cur - prev + courant * lap).at[nz // 2, nx // 2].add(amplitude)
        return (cur, new), new[nz // 2 - 3]

    (_, cur), traces = lax.scan(step, (jnp.zeros_like(velocity),) * 2, wavelet, unroll=2)
    return cur, traces


def poisson_3d(phi: Value, rho: Value, h: float, sweeps: int) -> Value:
    inner = (slice(1, -1),) * 3
    inside = jnp.pad(jnp.ones(phi[inner].shape, bool), 1)

    def sweep(phi: Value) -> Value:
        sides = slice(2, None), slice(-2)
        around = sum(phi[*inner[:axis], side, *inner[axis + 1 :]] for axis in range(3) for side in sides)
        # XLA threads a selection, but not the update of a slice.
        return jnp.where(inside, jnp.pad((around + h * h * rho[inner]) / 6, 1), phi)

    before = repeat(sweeps - 1, sweep, phi, unroll=2)
    after = sweep(before)
    return jnp.abs(after - before).max(), after


def gray_scott(u: Value, v: Value, params: dict[str, float], steps: int) -> Value:
    return repeat(steps, lambda state: on_jax(stencils.gray_scott)(*state, params, 1), (u, v)) * 2


def _padded_laplacian(a: Value) -> Value:
    padded: Value = jnp.pad(a, 1, "wrap")
    return laplacian(padded, 1)


def gray_scott_by_padding(u: Value, v: Value, params: dict[str, float], steps: int) -> Value:
    once = replacing(stencils.gray_scott, periodic_laplacian=_padded_laplacian)
    return repeat(steps, lambda state: once(*state, params, 1), (u, v)) * 2


def game_of_life(board: Value, generations: int) -> Value:
    return repeat(generations, partial(on_jax(stencils.game_of_life), generations=1), board)


def over_relaxation(u: Value, omega: float, sweeps: int) -> Value:
    def row(above: Value, lines: Value) -> Value:
        line, below = lines
        known = (1 - omega) * line[1:-1] + omega / 4 * (above[1:-1] + below[1:-1] + line[2:])
        new = lax.scan(lambda left, rest: (rest + omega / 4 * left,) * 2, line[0], known)[1]
        return (line.at[1:-1].set(new),) * 2

    return repeat(sweeps, lambda u: u.at[1:-1].set(lax.scan(row, u[0], (u[1:-1], u[2:]))[1]), u)


def cavity_flow(u: Value, v: Value, p: Value, nu: float, h: float, dt: float, steps: int) -> Value:
    def relax(source: Value, p: Value) -> Value:
        new = (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1] - h**2 * source) / 4
        p = p.at[1:-1, 1:-1].set(new).at[1:-1, 0].set(new[:, 0]).at[1:-1, -1].set(new[:, -1])
        return p.at[0].set(p[1]).at[-1].set(0)

    def step(state: Value) -> Value:
        u, v, p = state
        u = u.at[-1].set(1.0)
        u, v = (
            f + dt * jnp.pad(nu * laplacian(f, h) - u[1:-1, 1:-1] * ddx(f, h) - v[1:-1, 1:-1] * ddy(f, h), 1)
            for f in (u, v)
        )
        p = repeat(15, partial(relax, (ddx(u, h) + ddy(v, h)) / dt), p)
        return u - dt * jnp.pad(ddx(p, h), 1), v - dt * jnp.pad(ddy(p, h), 1), p

    return repeat(steps, step, (u, v, p))


def lattice_boltzmann(f: Value, solid: Value, tau: float, steps: int) -> Value:
    directions = list(zip(D2Q9_X.tolist(), D2Q9_Y.tolist()))

    def step(f: list[Value]) -> list[Value]:
        f = [jnp.roll(part, (y, x), (0, 1)) for part, (x, y) in zip(f, directions)]
        rho = sum(f)
        ux, uy = (sum(int(c) * part for c, part in zip(axis, f) if c) / rho for axis in (D2Q9_X, D2Q9_Y))
        new = []
        for k, (x, y) in enumerate(directions):
            cu = 3 * (x * ux + y * uy)
            equilibrium = D2Q9_WEIGHTS[k] * rho * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2))
            new.append(jnp.where(solid, f[D2Q9_OPPOSITE[k]], f[k] + (equilibrium - f[k]) / tau))
        return new

    f = jnp.stack(repeat(steps, step, list(f)))
    return f.sum(axis=0), f
