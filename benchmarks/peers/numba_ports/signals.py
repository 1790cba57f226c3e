"""Transforms and filters for signals and images."""

import numpy as np
from numba import prange

from ...workloads.registry import Array
from ...workloads.signals import SOBEL, Biquad
from ..sources import in_python


def radix2_fft(x: Array) -> Array:
    n = len(x)
    X, Y = x.astype(np.complex128), np.empty(n, dtype=np.complex128)
    rows = 1
    while rows < n:
        half = n // rows // 2
        for r in prange(rows):
            twiddle = np.exp(-1j * np.pi * r / rows)
            for c in range(half):
                even, odd = X[2 * r * half + c], twiddle * X[(2 * r + 1) * half + c]
                Y[r * half + c], Y[(r + rows) * half + c] = even + odd, even - odd
        X, Y, rows = Y, X, 2 * rows
    return X


def _filter(block: Array, b: Array, a: Array, z1: float, z2: float) -> tuple[Array, float, float]:
    (b0, b1, b2), (a1, a2) = b, a
    out = np.empty_like(block)
    for i, x in enumerate(block):
        y = b0 * x + z1
        z1, z2, out[i] = b1 * x - a1 * y + z2, b2 * x - a2 * y, y
    return out, z1, z2


@in_python
def biquad_cascade(sections: list[Biquad], audio: Array) -> Array:
    for section in sections:
        audio, section.z1, section.z2 = _filter(audio, section.b, section.a, section.z1, section.z2)
    return audio


def _blend(line: Array, previous: Array, keep: np.float32, decay: np.float32) -> None:
    for j in range(len(line)):
        line[j] = keep * line[j] + decay * previous[j]


def recursive_blur(image: Array, decay: float) -> Array:
    out = image.astype(np.float32)
    rows, cols = out.shape
    keep, carry = np.float32(1 - decay), np.float32(decay)
    for i in range(1, rows):
        _blend(out[i], out[i - 1], keep, carry)
    for i in range(rows - 2, -1, -1):
        _blend(out[i], out[i + 1], keep, carry)
    for i in prange(rows):
        value = out[i, 0]
        for j in range(1, cols):
            value = out[i, j] = keep * out[i, j] + carry * value
        for j in range(cols - 2, -1, -1):
            value = out[i, j] = keep * out[i, j] + carry * value
    return out


def sobel_edges(rgb: Array) -> Array:
    rows, cols, _ = rgb.shape
    red, green, blue = np.float32(0.299 / 255), np.float32(0.587 / 255), np.float32(0.114 / 255)
    grey = np.empty((rows + 2, cols + 2), dtype=np.float32)
    for i in prange(rows + 2):
        line = rgb[min(max(np.int64(i) - 1, 0), rows - 1)]
        for j in range(cols):
            grey[i, j + 1] = red * line[j, 0] + green * line[j, 1] + blue * line[j, 2]
        grey[i, 0], grey[i, -1] = grey[i, 1], grey[i, -2]
    magnitude = np.empty((rows, cols), dtype=np.float32)
    for i in prange(rows):
        for j in range(cols):
            gx, gy = np.float32(0), np.float32(0)
            for p in range(3):
                for q in range(3):
                    gx += SOBEL[p, q] * grey[i + p, j + q]
                    gy += SOBEL[q, p] * grey[i + p, j + q]
            magnitude[i, j] = np.sqrt(gx * gx + gy * gy)
    return (np.float32(255) * magnitude / magnitude.max()).astype(np.uint8)


def _windowed_frames(x: Array, window: Array, hop: int) -> Array:
    length = len(window)
    frames = np.empty(((len(x) - length) // hop + 1, length))
    for i in prange(len(frames)):
        frame, total = x[i * hop : i * hop + length], 0.0
        for j in range(length):
            total += frame[j]
        for j in range(length):
            frames[i, j] = (frame[j] - total / length) * window[j]
    return frames


def _mean_power(spectra: Array) -> Array:
    power = np.zeros(spectra.shape[1])
    for spectrum in spectra:
        for j in range(len(power)):
            power[j] += spectrum[j].real ** 2 + spectrum[j].imag ** 2
    return power / len(spectra)


@in_python
def welch_spectrum(x: Array, length: int, hop: int) -> Array:
    window = np.hanning(length + 1)[:-1]
    return 10 * np.log10(_mean_power(np.fft.rfft(_windowed_frames(x, window, hop))) / np.sum(window**2))
