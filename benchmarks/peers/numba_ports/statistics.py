"""Histograms, binning, time series and Monte Carlo."""

import math

import numpy as np
from numba import prange

from ...workloads.registry import Array, Rng
from ..sources import in_python


def equalize_histogram(image: Array) -> Array:
    pixels, counts = image.ravel(), np.zeros(256, dtype=np.int64)
    for pixel in pixels:
        counts[pixel] += 1
    cdf = counts.cumsum()
    lowest = cdf[cdf > 0].min()
    table = np.rint(255 * (cdf - lowest) / (image.size - lowest)).clip(0, 255).astype(np.uint8)
    out = np.empty_like(pixels)
    for i in prange(len(pixels)):
        out[i] = table[pixels[i]]
    return out.reshape(image.shape)


def radial_profile(image: Array, centre: tuple[float, float], bins: int) -> Array:
    radius = np.empty(image.shape)
    for i in prange(image.shape[0]):
        for j in range(image.shape[1]):
            radius[i, j] = np.sqrt((j - centre[0]) ** 2 + (i - centre[1]) ** 2)
    low = radius.min()
    scale = bins / (radius.max() - low)
    totals, counts = np.zeros(bins), np.zeros(bins)
    for r, weight in zip(radius.ravel(), image.ravel()):
        b = min(int((r - low) * scale), bins - 1)
        totals[b] += weight
        counts[b] += 1
    return totals / np.maximum(counts, 1)


def binned_statistics(x: Array, y: Array, edges: Array) -> tuple[Array, Array]:
    means, errors = np.full(len(edges) - 1, np.nan), np.full(len(edges) - 1, np.nan)
    for b in prange(len(means)):
        low, high = edges[b], edges[b + 1]
        count, total, squares = 0, 0.0, 0.0
        for i in range(len(x)):
            inside, value = (x[i] >= low) & (x[i] < high), y[i]
            count += inside
            total += value if inside else 0.0
        if count >= 2:
            mean = total / count
            for i in range(len(x)):
                square = (y[i] - mean) ** 2
                squares += square if (x[i] >= low) & (x[i] < high) else 0.0
            means[b], errors[b] = mean, np.sqrt(squares / (count - 1) / count)
    return means, errors


def _risk(prices: Array) -> Array:
    figures = np.empty((3, prices.shape[1]))
    for asset in prange(prices.shape[1]):
        returns = np.diff(np.log(prices[:, asset]))
        wealth, peak, drawdown = 1.0, 0.0, 0.0
        for value in returns:
            if not np.isnan(value):
                wealth *= 1 + np.expm1(value)
            peak = max(peak, wealth)
            drawdown = max(drawdown, 1 - wealth / peak)
        volatility = np.nanstd(returns) * np.sqrt(252)
        figures[0, asset], figures[1, asset] = volatility, 252 * np.nanmean(returns) / volatility
        figures[2, asset] = drawdown
    return figures


@in_python
def portfolio_risk(prices: Array) -> dict[str, Array]:
    return dict(zip(("volatility", "sharpe", "drawdown"), _risk(prices)))


def ising_metropolis(spins: Array, beta: float, flips: int, rng: Rng) -> float:
    n, accepted = len(spins), 0
    for _ in range(flips):
        i, j = rng.integers(0, n), rng.integers(0, n)
        around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        if spins[i, j] * around <= 0 or rng.random() < math.exp(-beta * 2 * spins[i, j] * around):
            spins[i, j] = -spins[i, j]
            accepted += 1
    return accepted / flips
