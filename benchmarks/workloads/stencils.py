"""Finite differences, cellular automata and fluid solvers."""

import numpy as np

from .registry import Args, Array, Rng, inputs_for


def burgers_1d(u0: Array, nu: float, dx: float, dt: float, steps: int) -> Array:
    u = u0.copy()
    for _ in range(steps):
        un = u.copy()
        advection = un[1:-1] * dt / dx * (un[1:-1] - un[:-2])
        diffusion = nu * dt / dx**2 * (un[2:] - 2 * un[1:-1] + un[:-2])
        u[1:-1] = un[1:-1] - advection + diffusion
        u[0] = u[-2]
        u[-1] = u[1]
    return u


@inputs_for(burgers_1d, tiny=41, small=8000, large=150_000)
def _burgers_1d(rng: Rng, n: int) -> Args:
    x, dx = np.linspace(0, 2 * np.pi, n, retstep=True)
    return 1.5 + np.sin(x), 0.5 * float(dx), float(dx), 0.1 * float(dx), 100


def seismic_wave_2d(velocity: Array, wavelet: Array, dt: float, h: float) -> tuple[Array, Array]:
    """Acoustic propagation from a point source, recorded along a line of receivers."""
    nz, nx = velocity.shape
    courant = (velocity * dt / h) ** 2
    prev = np.zeros_like(velocity)
    cur = np.zeros_like(velocity)
    traces = np.empty((len(wavelet), nx), dtype=velocity.dtype)
    for t, amplitude in enumerate(wavelet):
        lap = np.zeros_like(cur)
        lap[2:-2, 2:-2] = (
            -5 * cur[2:-2, 2:-2]
            + 4 / 3 * (cur[1:-3, 2:-2] + cur[3:-1, 2:-2] + cur[2:-2, 1:-3] + cur[2:-2, 3:-1])
            - 1 / 12 * (cur[:-4, 2:-2] + cur[4:, 2:-2] + cur[2:-2, :-4] + cur[2:-2, 4:])
        )
        prev, cur = cur, 2 * cur - prev + courant * lap
        cur[nz // 2, nx // 2] += amplitude
        traces[t] = cur[nz // 2 - 3]
    return cur, traces


@inputs_for(seismic_wave_2d, tiny=18, small=150, large=700)
def _seismic_wave_2d(rng: Rng, n: int) -> Args:
    arg = (np.pi * np.linspace(-1, 2, 30)) ** 2
    ricker = (1 - 2 * arg) * np.exp(-arg)
    return rng.uniform(2000, 3500, (n, n + 3)).astype(np.float32), ricker.astype(np.float32), 1e-3, 10.0


def poisson_3d(phi: Array, rho: Array, h: float, sweeps: int) -> float:
    """Jacobi relaxation; returns the largest change of the last sweep."""
    change = 0.0
    for _ in range(sweeps):
        new = (
            phi[2:, 1:-1, 1:-1]
            + phi[:-2, 1:-1, 1:-1]
            + phi[1:-1, 2:, 1:-1]
            + phi[1:-1, :-2, 1:-1]
            + phi[1:-1, 1:-1, 2:]
            + phi[1:-1, 1:-1, :-2]
            + h * h * rho[1:-1, 1:-1, 1:-1]
        ) / 6
        change = np.abs(new - phi[1:-1, 1:-1, 1:-1]).max()
        phi[1:-1, 1:-1, 1:-1] = new
    return change


@inputs_for(poisson_3d, tiny=8, small=36, large=100)
def _poisson_3d(rng: Rng, n: int) -> Args:
    shape = (n, n + 1, n + 2)
    return np.zeros(shape), rng.normal(size=shape), 1 / n, 10


def periodic_laplacian(a: Array) -> Array:
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def gray_scott(u: Array, v: Array, params: dict[str, float], steps: int) -> tuple[Array, Array]:
    feed, kill = params["feed"], params["kill"]
    for _ in range(steps):
        reaction = u * v * v
        u += params["Du"] * periodic_laplacian(u) - reaction + feed * (1 - u)
        v += params["Dv"] * periodic_laplacian(v) + reaction - (feed + kill) * v
    return u, v


@inputs_for(gray_scott, tiny=13, small=170, large=900)
def _gray_scott(rng: Rng, n: int) -> Args:
    v = 0.25 * rng.random((n, n), dtype=np.float32)
    return 1 - 2 * v, v, {"Du": 0.16, "Dv": 0.08, "feed": 0.035, "kill": 0.06}, 20


def game_of_life(board: Array, generations: int) -> Array:
    rows, cols = board.shape
    for _ in range(generations):
        padded = np.pad(board, 1, mode="wrap")
        neighbours = sum(
            padded[i : i + rows, j : j + cols] for i in range(3) for j in range(3) if (i, j) != (1, 1)
        )
        board = ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(np.uint8)
    return board


@inputs_for(game_of_life, tiny=17, small=400, large=2000)
def _game_of_life(rng: Rng, n: int) -> Args:
    return rng.integers(0, 2, (n, n), dtype=np.uint8), 20


def over_relaxation(u: Array, omega: float, sweeps: int) -> None:
    n, m = u.shape
    for _ in range(sweeps):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                mean = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
                u[i, j] += omega * (mean - u[i, j])


@inputs_for(over_relaxation, tiny=9, small=38, large=160, scalar_loop=True)
def _over_relaxation(rng: Rng, n: int) -> Args:
    return rng.random((n, n)), 1.5, 5


def ddx(f: Array, h: float) -> Array:
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)


def ddy(f: Array, h: float) -> Array:
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def laplacian(f: Array, h: float) -> Array:
    return (f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1] - 4 * f[1:-1, 1:-1]) / h**2


def solve_pressure(p: Array, source: Array, h: float, sweeps: int = 15) -> None:
    for _ in range(sweeps):
        p[1:-1, 1:-1] = (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1] - h**2 * source) / 4
        p[:, 0] = p[:, 1]
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[-1, :] = 0


def cavity_flow(u: Array, v: Array, p: Array, nu: float, h: float, dt: float, steps: int) -> None:
    """Incompressible Navier-Stokes in a box with a moving lid, by Chorin's projection."""
    inner = (slice(1, -1), slice(1, -1))
    for _ in range(steps):
        u[-1, :] = 1.0
        du = nu * laplacian(u, h) - u[inner] * ddx(u, h) - v[inner] * ddy(u, h)
        dv = nu * laplacian(v, h) - u[inner] * ddx(v, h) - v[inner] * ddy(v, h)
        u[inner] += dt * du
        v[inner] += dt * dv
        solve_pressure(p, (ddx(u, h) + ddy(v, h)) / dt, h)
        u[inner] -= dt * ddx(p, h)
        v[inner] -= dt * ddy(p, h)


@inputs_for(cavity_flow, tiny=11, small=65, large=321)
def _cavity_flow(rng: Rng, n: int) -> Args:
    h = 1 / (n - 1)
    return np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n)), 0.1, h, h * h, 8


D2Q9_X = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
D2Q9_Y = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
D2Q9_WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
D2Q9_OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])


def lattice_boltzmann(f: Array, solid: Array, tau: float, steps: int) -> Array:
    for _ in range(steps):
        for k in range(9):
            f[k] = np.roll(f[k], (D2Q9_Y[k], D2Q9_X[k]), axis=(0, 1))
        bounced = f[:, solid][D2Q9_OPPOSITE]
        rho = f.sum(axis=0)
        ux = np.tensordot(D2Q9_X, f, axes=1) / rho
        uy = np.tensordot(D2Q9_Y, f, axes=1) / rho
        cu = 3 * (D2Q9_X[:, None, None] * ux + D2Q9_Y[:, None, None] * uy)
        equilibrium = D2Q9_WEIGHTS[:, None, None] * rho * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2))
        f += (equilibrium - f) / tau
        f[:, solid] = bounced
    return f.sum(axis=0)


@inputs_for(lattice_boltzmann, tiny=8, small=44, large=180)
def _lattice_boltzmann(rng: Rng, n: int) -> Args:
    f = D2Q9_WEIGHTS[:, None, None] * rng.normal(1, 0.01, (9, n, 3 * n))
    f[1] *= 1.5
    y, x = np.ogrid[:n, : 3 * n]
    return f, (x - n) ** 2 + (y - n / 2) ** 2 < (n / 5) ** 2, 0.8, 8
