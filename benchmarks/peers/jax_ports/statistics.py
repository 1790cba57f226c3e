"""Histograms, binning, time series and Monte Carlo."""

import jax
import jax.numpy as jnp
from jax import lax, random

from .helpers import Value


def equalize_histogram(image: Value) -> Value:
    cdf = jnp.zeros(256, int).at[image].add(1, mode="promise_in_bounds").cumsum()
    lowest = jnp.min(cdf, where=cdf > 0, initial=image.size)
    return jnp.round(255 * (cdf - lowest) / (image.size - lowest)).clip(0, 255).astype(jnp.uint8)[image]


def radial_profile(image: Value, centre: tuple[float, float], bins: int) -> Value:
    y, x = jnp.indices(image.shape)
    radius = jnp.sqrt((x - centre[0]) ** 2 + (y - centre[1]) ** 2).ravel()
    # `jnp.histogram` would search the edges for each value.
    which = jnp.minimum(((radius - radius.min()) * (bins / jnp.ptp(radius))).astype(jnp.int32), bins - 1)
    return jnp.bincount(which, image.ravel(), length=bins) / jnp.maximum(jnp.bincount(which, length=bins), 1)


def binned_statistics(x: Value, y: Value, edges: Value) -> Value:
    bins = len(edges) - 1
    which = jnp.searchsorted(edges, x, side="right", method="scan_unrolled") - 1
    counts = jax.ops.segment_sum(jnp.ones_like(y), which, bins)
    means = jax.ops.segment_sum(y, which, bins) / counts
    errors = jnp.sqrt(jax.ops.segment_sum((y - means[which]) ** 2, which, bins) / (counts - 1) / counts)
    return jnp.where(counts < 2, jnp.nan, means), jnp.where(counts < 2, jnp.nan, errors)


def cloud_in_cell(positions: Value, charges: Value, cells: int) -> Value:
    (fx, fy), whole = jnp.modf(positions.T * cells)
    i, j = whole.astype(jnp.int32)
    grid = jnp.zeros((cells, cells))
    for rows, across in ((i, 1 - fx), ((i + 1) % cells, fx)):
        for cols, along in ((j, 1 - fy), ((j + 1) % cells, fy)):
            grid = grid.at[rows, cols].add(charges * across * along)
    return grid


def portfolio_risk(prices: Value) -> Value:
    def day(state: Value, growth: Value) -> Value:
        wealth = state[0] * growth
        peak = jnp.maximum(state[1], wealth)
        return (wealth, peak, jnp.maximum(state[2], 1 - wealth / peak)), None

    returns = jnp.diff(jnp.log(prices), axis=0)
    volatility = jnp.nanstd(returns, axis=0) * 252**0.5
    zero = jnp.zeros_like(volatility)
    growth = 1 + jnp.where(jnp.isnan(returns), 0.0, jnp.expm1(returns))
    drawdown = lax.scan(day, (zero + 1, zero, zero), growth)[0][2]
    sharpe = 252 * jnp.nanmean(returns, axis=0) / volatility
    return {"volatility": volatility, "sharpe": sharpe, "drawdown": drawdown}


def asian_option(key: Value, paths: int, steps: int, strike: float, rate: float, vol: float) -> Value:
    def advance(state: Value, key: Value) -> Value:
        price = state[0] * jnp.exp(
            (rate - vol**2 / 2) / steps + vol / steps**0.5 * random.normal(key, [paths])
        )
        return (price, state[1] + price), None

    running = lax.scan(advance, (jnp.full(paths, 100.0), jnp.zeros(paths)), random.split(key, steps))[0][1]
    payoff = jnp.exp(-rate) * jnp.maximum(running / steps - strike, 0.0)
    return payoff.mean(), payoff.std() / paths**0.5


def ising_metropolis(spins: Value, beta: float, flips: int, key: Value) -> Value:
    n = len(spins)

    def attempt(state: Value, draw: Value) -> Value:
        (spins, accepted), ((i, j), chance) = state, draw
        field = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        accept = chance < jnp.exp(-beta * 2 * spins[i, j] * field)
        return (spins.at[i, j].set(jnp.where(accept, -spins[i, j], spins[i, j])), accepted + accept), None

    sites, chances = random.split(key)
    draws = random.randint(sites, (flips, 2), 0, n, jnp.int32), random.uniform(chances, [flips])
    spins, accepted = lax.scan(attempt, (spins, 0), draws)[0]
    return accepted / flips, spins


def bootstrap_correlation(x: Value, y: Value, resamples: int, key: Value) -> Value:
    picks = random.randint(key, (resamples, len(x)), 0, len(x), jnp.int32)
    dx, dy = (sample - sample.mean(axis=1, keepdims=True) for sample in (x[picks], y[picks]))
    r = (dx * dy).sum(axis=1) * lax.rsqrt((dx**2).sum(axis=1) * (dy**2).sum(axis=1))
    return jnp.percentile(r, jnp.array([2.5, 97.5]))
