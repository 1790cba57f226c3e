"""Transforms and filters for signals and images."""

import jax.numpy as jnp
from jax import lax

from ...workloads import signals
from .helpers import Value, on_jax

# The same butterflies, a stage at a time.
butterfly_fft = on_jax(signals.radix2_fft)


def biquad_cascade(sections: list[Value], audio: Value) -> Value:
    def take(states: Value, x: Value) -> Value:
        new = []
        for section, (z1, z2) in zip(sections, states):
            (b0, b1, b2), (a1, a2) = section["b"], section["a"]
            y = b0 * x + z1
            new.append((b1 * x - a1 * y + z2, b2 * x - a2 * y))
            x = y
        return new, x

    states, out = lax.scan(take, [(section["z1"], section["z2"]) for section in sections], audio)
    return out, [section | {"z1": z1, "z2": z2} for section, (z1, z2) in zip(sections, states)]


def recursive_blur(image: Value, decay: float) -> Value:
    def blend(previous: Value, line: Value) -> Value:
        return ((1 - decay) * line + decay * previous,) * 2

    def smooth(lines: Value) -> Value:
        last, lines = lax.scan(blend, lines[0], lines)
        return lax.scan(blend, last, lines, reverse=True)[1]

    return smooth(smooth(image.astype(jnp.float32)).T).T


def kalman_filter(measurements: Value, F: Value, H: Value, Q: Value, R: Value) -> Value:
    def update(state: Value, z: Value) -> Value:
        x, P = F @ state[0], F @ state[1] @ F.T + Q
        # The inverse is written out, as a call to LAPACK would cost more than the rest of the step.
        (a, b), (c, d) = H @ P @ H.T + R
        K = P @ H.T @ jnp.array([[d, -b], [-c, a]]) / (a * d - b * c)
        missing = jnp.isnan(z).any()
        x, P = jnp.where(missing, x, x + K @ (z - H @ x)), jnp.where(missing, P, P - K @ H @ P)
        return (x, P), x

    (_, P), track = lax.scan(update, (jnp.zeros(len(F)), jnp.eye(len(F))), measurements)
    return track, P


def welch_spectrum(x: Value, length: int, hop: int) -> Value:
    window = jnp.hanning(length + 1)[:-1]
    starts = jnp.arange(0, len(x) - length + 1, hop)
    frames = lax.map(lambda start: lax.dynamic_slice(x, [start], [length]), starts, batch_size=len(starts))
    spectra = jnp.fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * window)
    return 10 * jnp.log10(jnp.mean(spectra.real**2 + spectra.imag**2, axis=0) / jnp.sum(window**2))
