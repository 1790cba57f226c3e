"""The headline programs: a first sample of everyday NumPy."""

import numpy as np

from .registry import Args, Array, Rng, inputs_for


def hillshade(elevation: Array, dx: float, dy: float, azimuth: float, altitude: float) -> Array:
    """Brightness of terrain under a sun at the given angles, in degrees."""
    dzdx = (elevation[1:-1, 2:] - elevation[1:-1, :-2]) / (2 * dx)
    dzdy = (elevation[2:, 1:-1] - elevation[:-2, 1:-1]) / (2 * dy)
    slope = np.arctan(np.sqrt(dzdx**2 + dzdy**2))
    aspect = np.arctan2(dzdy, -dzdx)
    zenith = np.radians(90.0 - altitude)
    sun = np.radians(450.0 - azimuth)
    shade = np.cos(zenith) * np.cos(slope) + np.sin(zenith) * np.sin(slope) * np.cos(sun - aspect)
    return 255 * np.clip(shade, 0, 1)


@inputs_for(hillshade, tiny=30, small=344, large=1400)
def _hillshade(rng: Rng, rows: int) -> Args:
    # Imported here so that the other workloads do not wait for matplotlib.
    from matplotlib import cbook

    path = cbook.get_sample_data("jacksboro_fault_dem.npz", asfileobj=False)
    with np.load(str(path)) as dem:
        z = dem["elevation"].astype(np.float64)
    cols = rows * z.shape[1] // z.shape[0]
    # Mirroring extends the terrain without cliffs at the seams.
    z = np.pad(z, ((0, max(0, rows - z.shape[0])), (0, max(0, cols - z.shape[1]))), mode="reflect")
    return z[:rows, :cols].copy(), 74.5, 92.5, 315.0, 45.0


def heat_equation(u: Array, alpha: float, steps: int) -> None:
    for _ in range(steps):
        u[1:-1, 1:-1] += alpha * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


@inputs_for(heat_equation, tiny=21, small=180, large=700)
def _heat_equation(rng: Rng, n: int) -> Args:
    u = rng.uniform(15, 25, (n, n))
    u[0] = 100.0
    return u, 0.2, 30


def normal_cdf(x: Array) -> Array:
    """Abramowitz and Stegun's polynomial, since NumPy has no erf."""
    k = 1.0 / (1.0 + 0.2316419 * np.abs(x))
    poly = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi) * poly
    return np.where(x > 0, 1.0 - tail, tail)


def black_scholes(spot: Array, strike: Array, expiry: Array, rate: float, vol: float) -> tuple[Array, Array]:
    spread = vol * np.sqrt(expiry)
    d1 = (np.log(spot / strike) + (rate + 0.5 * vol**2) * expiry) / spread
    d2 = d1 - spread
    discounted = strike * np.exp(-rate * expiry)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d2)
    put = call - spot + discounted
    return call, put


@inputs_for(black_scholes, tiny=203, small=80_000, large=1_500_000)
def _black_scholes(rng: Rng, n: int) -> Args:
    return rng.uniform(50, 150, n), rng.uniform(50, 150, n), rng.uniform(0.1, 3, n), 0.03, 0.25


def softmax(x: Array) -> Array:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@inputs_for(softmax, tiny=7, small=3000, large=36_000)
def _softmax(rng: Rng, n: int) -> Args:
    return (3 * rng.standard_normal((n, 500), dtype=np.float32),)


def layer_norm(x: Array, gain: Array, bias: Array, eps: float = 1e-5) -> Array:
    mean = x.mean(axis=-1, keepdims=True)
    var = x.var(axis=-1, keepdims=True)
    return gain * (x - mean) / np.sqrt(var + eps) + bias


@inputs_for(layer_norm, tiny=3, small=200, large=2400)
def _layer_norm(rng: Rng, n: int) -> Args:
    gain = rng.uniform(0.5, 1.5, 768).astype(np.float32)
    bias = rng.standard_normal(768, dtype=np.float32)
    return rng.standard_normal((8, n, 768), dtype=np.float32), gain, bias


def pairwise_distances(a: Array, b: Array) -> Array:
    diff = a[:, None, :] - b[None, :, :]
    return np.sqrt((diff**2).sum(axis=-1))


@inputs_for(pairwise_distances, tiny=19, small=400, large=1600)
def _pairwise_distances(rng: Rng, n: int) -> Args:
    return rng.normal(size=(n, 3)), rng.normal(size=(n + 10, 3))


def sigmoid(z: Array) -> Array:
    return 1 / (1 + np.exp(-z))


def logistic_regression(X: Array, y: Array, rate: float, tol: float) -> tuple[Array, float, int]:
    n, features = X.shape
    w = np.zeros(features)
    b = 0.0
    steps = 0
    while steps < 10_000:
        error = sigmoid(X @ w + b) - y
        grad = X.T @ error / n
        w -= rate * grad
        b -= rate * error.mean()
        steps += 1
        if np.linalg.norm(grad) < tol:
            break
    return w, b, steps


@inputs_for(logistic_regression, tiny=150, small=2000, large=50_000)
def _logistic_regression(rng: Rng, n: int) -> Args:
    X = rng.normal(size=(n, 10))
    y = rng.random(n) < sigmoid(X @ np.linspace(-1, 1, 10) + 0.3)
    return X, y.astype(np.float64), 1.0, 1e-5


def edit_distance(a: Array, b: Array) -> int:
    n, m = len(a), len(b)
    d = np.zeros((n + 1, m + 1), dtype=np.int64)
    d[:, 0] = np.arange(n + 1)
    d[0, :] = np.arange(m + 1)
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            if a[i - 1] == b[j - 1]:
                d[i, j] = d[i - 1, j - 1]
            else:
                d[i, j] = 1 + min(d[i - 1, j], d[i, j - 1], d[i - 1, j - 1])
    return int(d[n, m])


@inputs_for(edit_distance, tiny=15, small=85, large=400, scalar_loop=True)
def _edit_distance(rng: Rng, n: int) -> Args:
    return rng.integers(0, 4, n, dtype=np.uint8), rng.integers(0, 4, n + 5, dtype=np.uint8)
