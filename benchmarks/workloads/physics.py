"""Particles, differential equations and iteration under a mask."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .registry import Args, Array, Rng, inputs_for

G = 1.0


def gravity(pos: Array, mass: Array, softening: float) -> Array:
    delta = pos[np.newaxis, :, :] - pos[:, np.newaxis, :]
    inv_r3 = (np.sum(delta**2, axis=2) + softening**2) ** -1.5
    return G * np.einsum("ijk,ij,j->ik", delta, inv_r3, mass)


def nbody(pos: Array, vel: Array, mass: Array, dt: float, steps: int) -> Array:
    """Leapfrog integration; returns the kinetic energy after each step."""
    energy = np.zeros(steps)
    acc = gravity(pos, mass, 0.1)
    for step in range(steps):
        vel += 0.5 * dt * acc
        pos += dt * vel
        acc = gravity(pos, mass, 0.1)
        vel += 0.5 * dt * acc
        energy[step] = 0.5 * np.sum(mass[:, None] * vel**2)
    return energy


@inputs_for(nbody, tiny=11, small=120, large=520)
def _nbody(rng: Rng, n: int) -> Args:
    return rng.normal(size=(n, 3)), rng.normal(0, 0.3, (n, 3)), rng.uniform(0.5, 1.5, n) / n, 0.01, 5


@dataclass
class Fluid:
    positions: Array
    box: float
    cutoff: float = 2.5

    def minimum_image(self, d: Array) -> Array:
        return d - self.box * np.round(d / self.box)


def lennard_jones(fluid: Fluid) -> tuple[Array, float]:
    x = fluid.positions
    forces = np.zeros_like(x)
    energy = 0.0
    for i in range(len(x) - 1):
        d = fluid.minimum_image(x[i] - x[i + 1 :])
        r2 = (d * d).sum(axis=1)
        near = r2 < fluid.cutoff**2
        inv6 = 1 / r2[near] ** 3
        energy += np.sum(4 * inv6 * (inv6 - 1))
        pair = (24 * inv6 * (2 * inv6 - 1) / r2[near])[:, None] * d[near]
        forces[i] += pair.sum(axis=0)
        forces[i + 1 :][near] -= pair
    return forces, energy


@inputs_for(lennard_jones, tiny=3, small=5, large=11)
def _lennard_jones(rng: Rng, n: int) -> Args:
    lattice = 1.2 * np.mgrid[:n, :n, :n].reshape(3, -1).T
    return (Fluid(np.ascontiguousarray(lattice + rng.normal(0, 0.04, lattice.shape)), 1.2 * n),)


def mandelbrot(width: int, height: int, max_iter: int) -> Array:
    x, y = np.meshgrid(np.linspace(-2.0, 0.6, width), np.linspace(-1.2, 1.2, height))
    c = x + 1j * y
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=np.int32)
    for _ in range(max_iter):
        active = np.abs(z) <= 2
        z[active] = z[active] ** 2 + c[active]
        counts[active] += 1
    return counts


@inputs_for(mandelbrot, tiny=14, small=130, large=560)
def _mandelbrot(rng: Rng, n: int) -> Args:
    return n * 4 // 3, n, 40


def kepler_equation(mean_anomaly: Array, eccentricity: Array, tol: float = 1e-10) -> Array:
    """Newton's method, continued only for the orbits that have not converged."""
    E = np.where(eccentricity < 0.8, mean_anomaly, np.pi)
    todo = np.ones(E.shape, dtype=bool)
    while todo.any():
        e, guess = eccentricity[todo], E[todo]
        step = (guess - e * np.sin(guess) - mean_anomaly[todo]) / (1 - e * np.cos(guess))
        E[todo] = guess - step
        todo[todo.copy()] = np.abs(step) > tol
    return E


@inputs_for(kepler_equation, tiny=45, small=22_000, large=400_000)
def _kepler_equation(rng: Rng, n: int) -> Args:
    return rng.uniform(0, 2 * np.pi, n), rng.uniform(0, 0.95, n)


def rk4_step(f: Callable[[Array], Array], y: Array, dt: float) -> Array:
    k1 = f(y)
    k2 = f(y + dt / 2 * k1)
    k3 = f(y + dt / 2 * k2)
    k4 = f(y + dt * k3)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def predator_prey(start: Array, rates: tuple[float, float, float, float], dt: float, steps: int) -> Array:
    growth, predation, death, gain = rates

    def derivative(state: Array) -> Array:
        prey, predators = state
        return np.array([prey * (growth - predation * predators), predators * (gain * prey - death)])

    history = np.empty((steps + 1, 2))
    history[0] = start
    for i in range(steps):
        history[i + 1] = rk4_step(derivative, history[i], dt)
    return history


@inputs_for(predator_prey, tiny=15, small=350, large=6000)
def _predator_prey(rng: Rng, n: int) -> Args:
    return np.array([10.0, 5.0]), (1.1, 0.4, 0.4, 0.1), 0.01, n


def split_step(psi: Array, potential: Array, dx: float, dt: float, coupling: float, steps: int) -> Array:
    """The Gross-Pitaevskii equation, alternating between real and momentum space."""
    k = 2 * np.pi * np.fft.fftfreq(psi.size, dx)
    drift = np.exp(-0.5j * dt * k**2)
    for _ in range(steps):
        psi = psi * np.exp(-1j * dt * (potential + coupling * np.abs(psi) ** 2))
        psi = np.fft.ifft(drift * np.fft.fft(psi))
    return psi / np.sqrt(np.sum(psi.real**2 + psi.imag**2) * dx)


@inputs_for(split_step, tiny=64, small=4096, large=65_536)
def _split_step(rng: Rng, n: int) -> Args:
    x = np.linspace(-8, 8, n, endpoint=False)
    return np.exp(-((x - 1) ** 2) / 4 + 2j * x), 0.5 * x**2, 16 / n, 0.002, 1.0, 20
