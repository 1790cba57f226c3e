"""Transforms and filters for signals and images."""

import numpy as np

from .registry import Args, Array, Rng, inputs_for


def radix2_fft(x: Array) -> Array:
    n = len(x)
    assert n & (n - 1) == 0, "the length must be a power of two"
    X = x.astype(np.complex128).reshape(1, n)
    while X.shape[0] < n:
        rows, cols = X.shape
        even, odd = X[:, : cols // 2], X[:, cols // 2 :]
        twiddled = np.exp(-1j * np.pi * np.arange(rows) / rows)[:, None] * odd
        X = np.vstack([even + twiddled, even - twiddled])
    return X.ravel()


@inputs_for(radix2_fft, tiny=32, small=2**15, large=2**19)
def _radix2_fft(rng: Rng, n: int) -> Args:
    return (rng.normal(size=n),)


def butterfly_fft(a: Array) -> None:
    """Cooley-Tukey in place, one butterfly at a time."""
    n = len(a)
    j = 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j ^= bit
            bit >>= 1
        j |= bit
        if i < j:
            a[i], a[j] = a[j], a[i]
    twiddles = np.exp(-2j * np.pi * np.arange(n // 2) / n)
    span = 1
    while span < n:
        stride = n // (2 * span)
        for start in range(0, n, 2 * span):
            for k in range(span):
                top = a[start + k]
                bottom = twiddles[k * stride] * a[start + k + span]
                a[start + k] = top + bottom
                a[start + k + span] = top - bottom
        span *= 2


@inputs_for(butterfly_fft, tiny=32, small=1024, large=16_384, scalar_loop=True)
def _butterfly_fft(rng: Rng, n: int) -> Args:
    return (rng.normal(size=n) + 1j * rng.normal(size=n),)


class Biquad:
    """A second-order low-pass section that keeps its state from block to block."""

    def __init__(self, cutoff: float, q: float) -> None:
        cos, alpha = np.cos(2 * np.pi * cutoff), np.sin(2 * np.pi * cutoff) / (2 * q)
        self.b = np.array([0.5, 1.0, 0.5]) * (1 - cos) / (1 + alpha)
        self.a = np.array([-2 * cos, 1 - alpha]) / (1 + alpha)
        self.z1 = 0.0
        self.z2 = 0.0

    def process(self, block: Array) -> Array:
        b0, b1, b2 = self.b
        a1, a2 = self.a
        out = np.empty_like(block)
        for i, x in enumerate(block):
            y = b0 * x + self.z1
            self.z1 = b1 * x - a1 * y + self.z2
            self.z2 = b2 * x - a2 * y
            out[i] = y
        return out


def biquad_cascade(sections: list[Biquad], audio: Array) -> Array:
    for section in sections:
        audio = section.process(audio)
    return audio


@inputs_for(biquad_cascade, tiny=60, small=4000, large=70_000, scalar_loop=True)
def _biquad_cascade(rng: Rng, n: int) -> Args:
    return [Biquad(0.1, 0.5412), Biquad(0.1, 1.3066)], rng.normal(size=n)


def recursive_blur(image: Array, decay: float) -> Array:
    """Exponential smoothing, forwards and backwards along both axes."""
    out = image.astype(np.float32)
    for lines in (out, out.T):
        for i in range(1, len(lines)):
            lines[i] = (1 - decay) * lines[i] + decay * lines[i - 1]
        for i in range(len(lines) - 2, -1, -1):
            lines[i] = (1 - decay) * lines[i] + decay * lines[i + 1]
    return out


@inputs_for(recursive_blur, tiny=13, small=330, large=2100)
def _recursive_blur(rng: Rng, n: int) -> Args:
    return rng.integers(0, 256, (n, n * 4 // 3), dtype=np.uint8), 0.7


def kalman_filter(measurements: Array, F: Array, H: Array, Q: Array, R: Array) -> tuple[Array, Array]:
    n = F.shape[0]
    x = np.zeros(n)
    P = np.eye(n)
    track = np.zeros((len(measurements), n))
    for t, z in enumerate(measurements):
        x = F @ x
        P = F @ P @ F.T + Q
        if not np.isnan(z).any():
            K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
            x = x + K @ (z - H @ x)
            P = (np.eye(n) - K @ H) @ P
        track[t] = x
    return track, P


@inputs_for(kalman_filter, tiny=20, small=200, large=3500)
def _kalman_filter(rng: Rng, n: int) -> Args:
    z = np.cumsum(rng.normal(size=(n, 2)), axis=0)
    z[5::11] = np.nan
    return z, np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4), 0.05 * np.eye(4), 0.5 * np.eye(2)


SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], dtype=np.float32)


def correlate_2d(image: Array, kernel: Array) -> Array:
    kh, kw = kernel.shape
    padded = np.pad(image, ((kh // 2, kh // 2), (kw // 2, kw // 2)), mode="edge")
    out = np.zeros_like(image)
    for i in range(kh):
        for j in range(kw):
            out += kernel[i, j] * padded[i : i + image.shape[0], j : j + image.shape[1]]
    return out


def sobel_edges(rgb: Array) -> Array:
    pixels = rgb.astype(np.float32) / 255
    grey = 0.299 * pixels[..., 0] + 0.587 * pixels[..., 1] + 0.114 * pixels[..., 2]
    gx, gy = correlate_2d(grey, SOBEL), correlate_2d(grey, SOBEL.T)
    magnitude = np.sqrt(gx**2 + gy**2)
    return (255 * magnitude / magnitude.max()).astype(np.uint8)


@inputs_for(sobel_edges, tiny=13, small=430, large=1600)
def _sobel_edges(rng: Rng, n: int) -> Args:
    return (rng.integers(0, 256, (n, n * 4 // 3, 3), dtype=np.uint8),)


def welch_spectrum(x: Array, length: int, hop: int) -> Array:
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(length) / length)
    frames = np.lib.stride_tricks.sliding_window_view(x, length)[::hop]
    frames = frames - frames.mean(axis=1, keepdims=True)
    power = np.abs(np.fft.rfft(frames * window, axis=1)) ** 2
    return 10 * np.log10(power.mean(axis=0) / np.sum(window**2))


@inputs_for(welch_spectrum, tiny=1000, small=250_000, large=3_500_000)
def _welch_spectrum(rng: Rng, n: int) -> Args:
    return 5 * np.sin(0.3 * np.arange(n)) + rng.normal(0, 3, n), 256, 128
