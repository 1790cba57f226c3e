"""Histograms, binning, time series and Monte Carlo."""

import math

import numpy as np

from .registry import Args, Array, Rng, inputs_for


def equalize_histogram(image: Array) -> Array:
    counts = np.bincount(image.ravel(), minlength=256)
    cdf = counts.cumsum()
    lowest = cdf[cdf > 0].min()
    table = np.round(255 * (cdf - lowest) / (image.size - lowest)).clip(0, 255).astype(np.uint8)
    return table[image]


@inputs_for(equalize_histogram, tiny=20, small=1000, large=3600)
def _equalize_histogram(rng: Rng, n: int) -> Args:
    return (rng.integers(30, 110, (2, n, n), dtype=np.uint8).sum(axis=0, dtype=np.uint8),)


def radial_profile(image: Array, centre: tuple[float, float], bins: int) -> Array:
    y, x = np.indices(image.shape)
    radius = np.sqrt((x - centre[0]) ** 2 + (y - centre[1]) ** 2)
    totals, _ = np.histogram(radius, bins=bins, weights=image)
    counts, _ = np.histogram(radius, bins=bins)
    return totals / np.maximum(counts, 1)


@inputs_for(radial_profile, tiny=21, small=420, large=1700)
def _radial_profile(rng: Rng, n: int) -> Args:
    return rng.gamma(2.0, 50.0, (n, n)), (0.47 * n, 0.52 * n), n // 4


def binned_statistics(x: Array, y: Array, edges: Array) -> tuple[Array, Array]:
    bins = len(edges) - 1
    means = np.full(bins, np.nan)
    errors = np.full(bins, np.nan)
    for b in range(bins):
        inside = (x >= edges[b]) & (x < edges[b + 1])
        count = inside.sum()
        if count < 2:
            continue
        means[b] = y[inside].mean()
        errors[b] = y[inside].std(ddof=1) / np.sqrt(count)
    return means, errors


@inputs_for(binned_statistics, tiny=120, small=50_000, large=900_000)
def _binned_statistics(rng: Rng, n: int) -> Args:
    x = rng.normal(size=n)
    return x, x**2 + rng.normal(size=n), np.linspace(-4, 4, 25)


def cloud_in_cell(positions: Array, charges: Array, cells: int) -> Array:
    """Share each particle's charge among the four nearest nodes of a periodic grid."""
    grid = np.zeros((cells, cells))
    for p in range(positions.shape[0]):
        x, y = positions[p, 0] * cells, positions[p, 1] * cells
        i, j = math.floor(x), math.floor(y)
        fx, fy = x - i, y - j
        grid[i, j] += charges[p] * (1 - fx) * (1 - fy)
        grid[(i + 1) % cells, j] += charges[p] * fx * (1 - fy)
        grid[i, (j + 1) % cells] += charges[p] * (1 - fx) * fy
        grid[(i + 1) % cells, (j + 1) % cells] += charges[p] * fx * fy
    return grid


@inputs_for(cloud_in_cell, tiny=40, small=2000, large=35_000, scalar_loop=True)
def _cloud_in_cell(rng: Rng, n: int) -> Args:
    return rng.random((n, 2)), rng.normal(size=n), 32


def portfolio_risk(prices: Array) -> dict[str, Array]:
    """Risk figures per asset, from daily prices with gaps."""
    returns = np.diff(np.log(prices), axis=0)
    volatility = np.nanstd(returns, axis=0) * np.sqrt(252)
    sharpe = 252 * np.nanmean(returns, axis=0) / volatility
    wealth = np.cumprod(1 + np.where(np.isnan(returns), 0.0, np.expm1(returns)), axis=0)
    drawdown = 1 - wealth / np.maximum.accumulate(wealth, axis=0)
    return {"volatility": volatility, "sharpe": sharpe, "drawdown": drawdown.max(axis=0)}


@inputs_for(portfolio_risk, tiny=3, small=300, large=4500)
def _portfolio_risk(rng: Rng, n: int) -> Args:
    prices = 100 * np.exp(np.cumsum(rng.normal(3e-4, 0.015, (500, n)), axis=0))
    prices[rng.random(prices.shape) < 0.01] = np.nan
    return (prices,)


def asian_option(rng: Rng, paths: int, steps: int, strike: float, rate: float, vol: float) -> Args:
    """The price and its standard error, for a spot of 100 and one year to expiry."""
    dt = 1.0 / steps
    price = np.full(paths, 100.0)
    running = np.zeros(paths)
    for _ in range(steps):
        price *= np.exp((rate - 0.5 * vol**2) * dt + vol * math.sqrt(dt) * rng.standard_normal(paths))
        running += price
    payoff = math.exp(-rate) * np.maximum(running / steps - strike, 0.0)
    return payoff.mean(), payoff.std() / math.sqrt(paths)


@inputs_for(asian_option, tiny=50, small=5000, large=90_000)
def _asian_option(rng: Rng, n: int) -> Args:
    return rng, n, 52, 100.0, 0.03, 0.2


def ising_metropolis(spins: Array, beta: float, flips: int, rng: Rng) -> float:
    n = spins.shape[0]
    accepted = 0
    for _ in range(flips):
        i = rng.integers(n)
        j = rng.integers(n)
        field = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        cost = 2 * spins[i, j] * field
        if cost <= 0 or rng.random() < math.exp(-beta * cost):
            spins[i, j] *= -1
            accepted += 1
    return accepted / flips


@inputs_for(ising_metropolis, tiny=60, small=900, large=16_000, scalar_loop=True)
def _ising_metropolis(rng: Rng, n: int) -> Args:
    return rng.choice(np.array([-1, 1], dtype=np.int8), (32, 32)), 0.44, n, rng


def bootstrap_correlation(x: Array, y: Array, resamples: int, rng: Rng) -> Array:
    """A 95% interval for Pearson's r."""
    n = len(x)
    r = np.empty(resamples)
    for b in range(resamples):
        pick = rng.integers(0, n, size=n)
        dx = x[pick] - x[pick].mean()
        dy = y[pick] - y[pick].mean()
        r[b] = (dx * dy).sum() / np.sqrt((dx**2).sum() * (dy**2).sum())
    return np.percentile(r, [2.5, 97.5])


@inputs_for(bootstrap_correlation, tiny=10, small=130, large=2400)
def _bootstrap_correlation(rng: Rng, n: int) -> Args:
    x = rng.normal(size=500)
    return x, x + rng.normal(size=500), n, rng
