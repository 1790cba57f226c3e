"""numexpr, on the workloads whose time goes into elementwise expressions over large arrays."""

import sys
from typing import Any

import numpy as np
from numexpr import evaluate

from ..workloads import Workload, core
from ..workloads.registry import Array
from .forms import Form
from .sources import ports_of, replacing


def _value(expression: str, out: Array | None = None, **names: Any) -> Array:
    return evaluate(expression, names, out=out)


def _neighbours(u: Array) -> dict[str, Array]:
    return {"north": u[:-2, 1:-1], "south": u[2:, 1:-1], "west": u[1:-1, :-2], "east": u[1:-1, 2:]}


def hillshade(elevation: Array, dx: float, dy: float, azimuth: float, altitude: float) -> Array:
    sides = _neighbours(elevation)
    p, q = _value("(east - west) / d", d=2 * dx, **sides), _value("(south - north) / d", d=2 * dy, **sides)
    slope, zenith = _value("arctan(sqrt(p**2 + q**2))", p=p, q=q), np.radians(90 - altitude)
    light = {"up": np.cos(zenith), "side": np.sin(zenith), "sun": np.radians(450 - azimuth)}
    formula = "up * cos(slope) + side * sin(slope) * cos(sun - arctan2(q, -p))"
    shade = _value(formula, slope=slope, p=p, q=q, **light)
    return _value("255 * where(shade < 0, 0, where(shade > 1, 1, shade))", shade, shade=shade)


def heat_equation(u: Array, alpha: float, steps: int) -> None:
    inner, new = u[1:-1, 1:-1], np.empty_like(u[1:-1, 1:-1])
    for _ in range(steps):
        inner[:] = _value(
            "u + a * (north + south + east + west - 4 * u)", new, u=inner, a=alpha, **_neighbours(u)
        )


def _normal_cdf(x: Array) -> Array:
    k = _value("1 / (1 + 0.2316419 * abs(x))", x=x)
    poly = "k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))"
    tail = _value(f"exp(-0.5 * x * x) * scale * {poly}", k, x=x, k=k, scale=(2 * np.pi) ** -0.5)
    return _value("where(x > 0, 1 - tail, tail)", tail, x=x, tail=tail)


def black_scholes(spot: Array, strike: Array, expiry: Array, rate: float, vol: float) -> tuple[Array, Array]:
    names = {"S": spot, "K": strike, "T": expiry, "r": rate, "v": vol}
    d1 = evaluate("(log(S / K) + (r + 0.5 * v**2) * T) / (v * sqrt(T))", names)
    d2, D = evaluate("d1 - v * sqrt(T)", names | {"d1": d1}), evaluate("K * exp(-r * T)", names)
    call = _value("S * N1 - D * N2", S=spot, D=D, N1=_normal_cdf(d1), N2=_normal_cdf(d2))
    return call, _value("call - S + D", D, call=call, S=spot, D=D)


def softmax(x: Array) -> Array:
    e = _value("exp(x - top)", x=x, top=x.max(axis=-1, keepdims=True))
    return _value("e / total", e, e=e, total=e.sum(axis=-1, keepdims=True))


def layer_norm(x: Array, gain: Array, bias: Array, eps: float = 1e-5) -> Array:
    d = _value("x - mean", x=x, mean=x.mean(axis=-1, keepdims=True))
    scale = (np.vecdot(d, d)[..., None] / x.shape[-1] + eps) ** -0.5
    return _value("gain * d * scale + bias", d, gain=gain, d=d, scale=scale, bias=bias)


def pairwise_distances(a: Array, b: Array) -> Array:
    axes = range(a.shape[1])
    names = {f"a{k}": a[:, k, None] for k in axes} | {f"b{k}": b[:, k].copy() for k in axes}
    return evaluate(f"sqrt({' + '.join(f'(a{k} - b{k})**2' for k in axes)})", names)


logistic_regression = replacing(core.logistic_regression, sigmoid=lambda z: _value("1 / (1 + exp(-z))", z=z))


def bfgs_update(H: Array, s: Array, y: Array, grad: Array) -> Array:
    rho, Hy = 1 / (y @ s), H @ y
    left = (rho + rho**2 * (y @ Hy)) * s - rho * Hy
    _value("H + a * s - b * Hy", H, H=H, a=left[:, None], s=s, b=rho * s[:, None], Hy=Hy)
    return -(H @ grad)


def burgers_1d(u0: Array, nu: float, dx: float, dt: float, steps: int) -> Array:
    u, new = u0.copy(), np.empty_like(u0)
    for _ in range(steps):
        formula = "u - c * u * (u - left) + d * (right - 2 * u + left)"
        _value(formula, new[1:-1], u=u[1:-1], left=u[:-2], right=u[2:], c=dt / dx, d=nu * dt / dx**2)
        new[0], new[-1] = new[-2], new[1]
        u, new = new, u
    return u


def kepler_equation(mean_anomaly: Array, eccentricity: Array, tol: float = 1e-10) -> Array:
    E, todo = np.where(eccentricity < 0.8, mean_anomaly, np.pi), np.arange(len(mean_anomaly))
    while len(todo):
        formula = "(E - e * sin(E) - M) / (1 - e * cos(E))"
        step = _value(formula, E=E[todo], e=eccentricity[todo], M=mean_anomaly[todo])
        E[todo] -= step
        todo = todo[np.abs(step) > tol]
    return E


def lomb_scargle(t: Array, y: Array, frequencies: Array) -> Array:
    y, names = y - y.mean(), {"w": 2 * np.pi * frequencies[:, None], "t": t}
    sines, cosines = (evaluate(f"{f}(2 * w * t)", names).sum(axis=1, keepdims=True) for f in ("sin", "cos"))
    names["shift"] = np.arctan2(sines, cosines) / 2
    waves = (evaluate(f"{f}(w * t - shift)", names) for f in ("sin", "cos"))
    return sum((wave @ y) ** 2 / np.vecdot(wave, wave) for wave in waves) / (2 * y.var())


def forms(workload: Workload) -> list[Form]:
    return [Form("evaluate", port) for port in ports_of(workload.name, [sys.modules[__name__]])]
