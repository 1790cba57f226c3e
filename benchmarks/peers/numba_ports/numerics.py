"""Linear algebra and physics."""

import numpy as np
from numba import prange

from ...workloads import physics
from ...workloads.registry import Array
from ..sources import in_python


def lu_with_pivoting(A: Array) -> Array:
    n = len(A)
    order = np.arange(n)
    for k in range(n - 1):
        p = k
        for i in range(k, n):
            if abs(A[i, k]) > abs(A[p, k]):
                p = i
        for j in range(n):
            A[k, j], A[p, j] = A[p, j], A[k, j]
        order[k], order[p] = order[p], order[k]
        for i in prange(k + 1, n):
            factor = A[i, k] / A[k, k]
            A[i, k] = factor
            row, pivot_row = A[i, k + 1 :], A[k, k + 1 :]
            for j in range(len(row)):
                row[j] -= factor * pivot_row[j]
    return order


def triangular_solves(L: Array, b: Array) -> Array:
    x = b.copy()
    for i in range(b.size):
        x[i] = (x[i] - L[i, :i] @ x[:i]) / L[i, i]
    # By rows, since Numba would copy each column for its product.
    for i in range(b.size - 1, -1, -1):
        x[i] /= L[i, i]
        solved = x[i]
        for j in range(i):
            x[j] -= L[i, j] * solved
    return x


def elastic_stress(F: Array, mu: float, lam: float) -> tuple[Array, Array]:
    stress, energy = np.empty_like(F), np.empty(len(F))
    for e in prange(len(F)):
        trace, squares = -1.5, 0.0
        for i in range(3):
            for j in range(3):
                trace += 0.5 * F[e, i, j] ** 2
        for j in range(3):
            x, y, z = lam * trace * F[e, 0, j], lam * trace * F[e, 1, j], lam * trace * F[e, 2, j]
            for i in range(3):
                product = F[e, 0, i] * F[e, 0, j] + F[e, 1, i] * F[e, 1, j] + F[e, 2, i] * F[e, 2, j]
                strain = 0.5 * (product - (i == j))
                squares += strain**2
                x += 2 * mu * strain * F[e, 0, i]
                y += 2 * mu * strain * F[e, 1, i]
                z += 2 * mu * strain * F[e, 2, i]
            stress[e, 0, j], stress[e, 1, j], stress[e, 2, j] = x, y, z
        energy[e] = 0.5 * lam * trace**2 + mu * squares
    return stress, energy


def _gravity(pos: Array, mass: Array, softening: float) -> Array:
    acc = np.empty_like(pos)
    for i in prange(len(pos)):
        x, y, z = 0.0, 0.0, 0.0
        for j in range(len(pos)):
            dx, dy, dz = pos[j, 0] - pos[i, 0], pos[j, 1] - pos[i, 1], pos[j, 2] - pos[i, 2]
            r2 = dx * dx + dy * dy + dz * dz + softening**2
            pull = physics.G * mass[j] / (r2 * np.sqrt(r2))
            x += pull * dx
            y += pull * dy
            z += pull * dz
        acc[i, 0], acc[i, 1], acc[i, 2] = x, y, z
    return acc


def nbody(pos: Array, vel: Array, mass: Array, dt: float, steps: int) -> Array:
    energy, acc = np.zeros(steps), _gravity(pos, mass, 0.1)
    for step in range(steps):
        for i, k in np.ndindex(pos.shape):
            vel[i, k] += 0.5 * dt * acc[i, k]
            pos[i, k] += dt * vel[i, k]
        acc = _gravity(pos, mass, 0.1)
        for i, k in np.ndindex(pos.shape):
            vel[i, k] += 0.5 * dt * acc[i, k]
            energy[step] += 0.5 * mass[i] * vel[i, k] ** 2
    return energy


def _pair_forces(x: Array, box: float, cutoff: float) -> tuple[Array, float]:
    forces, energy, d = np.zeros_like(x), 0.0, np.empty(3)
    for i in range(len(x) - 1):
        for j in range(i + 1, len(x)):
            r2 = 0.0
            for k in range(3):
                d[k] = x[i, k] - x[j, k] - box * np.rint((x[i, k] - x[j, k]) / box)
                r2 += d[k] ** 2
            if r2 < cutoff**2:
                inv6 = 1 / r2**3
                energy += 4 * inv6 * (inv6 - 1)
                strength = 24 * inv6 * (2 * inv6 - 1) / r2
                for k in range(3):
                    forces[i, k] += strength * d[k]
                    forces[j, k] -= strength * d[k]
    return forces, energy


@in_python
def lennard_jones(fluid: physics.Fluid) -> tuple[Array, float]:
    return _pair_forces(fluid.positions, fluid.box, fluid.cutoff)


def mandelbrot(width: int, height: int, max_iter: int) -> Array:
    x, y = np.linspace(-2.0, 0.6, width), np.linspace(-1.2, 1.2, height)
    counts = np.empty((height, width), dtype=np.int32)
    for i in prange(height):
        for j in range(width):
            z, c, count = 0j, complex(x[j], y[i]), 0
            while count < max_iter and z.real**2 + z.imag**2 <= 4:
                z = z * z + c
                count += 1
            counts[i, j] = count
    return counts


def predator_prey(start: Array, rates: tuple[float, float, float, float], dt: float, steps: int) -> Array:
    # Numba cannot pass a closure on, and a pair of scalars saves it an allocation for each stage.
    def slope(prey: float, predators: float) -> tuple[float, float]:
        return prey * (rates[0] - rates[1] * predators), predators * (rates[3] * prey - rates[2])

    history = np.empty((steps + 1, 2))
    x, y = start
    history[0, 0], history[0, 1] = x, y
    for i in range(1, steps + 1):
        x1, y1 = slope(x, y)
        x2, y2 = slope(x + dt / 2 * x1, y + dt / 2 * y1)
        x3, y3 = slope(x + dt / 2 * x2, y + dt / 2 * y2)
        x4, y4 = slope(x + dt * x3, y + dt * y3)
        x, y = x + dt / 6 * (x1 + 2 * x2 + 2 * x3 + x4), y + dt / 6 * (y1 + 2 * y2 + 2 * y3 + y4)
        history[i, 0], history[i, 1] = x, y
    return history


def _kick(psi: Array, potential: Array, dt: float, coupling: float) -> Array:
    out = np.empty_like(psi)
    for i in prange(len(psi)):
        phase = -dt * (potential[i] + coupling * (psi[i].real ** 2 + psi[i].imag ** 2))
        out[i] = psi[i] * complex(np.cos(phase), np.sin(phase))
    return out


@in_python
def split_step(psi: Array, potential: Array, dx: float, dt: float, coupling: float, steps: int) -> Array:
    drift = np.exp(-0.5j * dt * (2 * np.pi * np.fft.fftfreq(psi.size, dx)) ** 2)
    for _ in range(steps):
        psi = np.fft.ifft(drift * np.fft.fft(_kick(psi, potential, dt, coupling)))
    return psi / np.sqrt(np.sum(psi.real**2 + psi.imag**2) * dx)
