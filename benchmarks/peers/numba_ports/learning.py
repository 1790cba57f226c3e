"""Neural network layers, clustering and classification."""

import numpy as np
from numba import prange

from ...workloads.registry import Array
from ..sources import in_python


def _softmax_row(x: Array, out: Array) -> None:
    top, total = x[0], x.dtype.type(0)
    for j in range(len(x)):
        top = max(top, x[j])
    for j in range(len(x)):
        out[j] = np.exp(x[j] - top)
        total += out[j]
    for j in range(len(x)):
        out[j] /= total


def softmax(x: Array) -> Array:
    out = np.empty_like(x)
    for i in prange(len(x)):
        _softmax_row(x[i], out[i])
    return out


def layer_norm(x: Array, gain: Array, bias: Array, eps: float = 1e-5) -> Array:
    width = x.shape[-1]
    rows = x.reshape(-1, width)
    out = np.empty_like(rows)
    for i in prange(len(rows)):
        total, squares = np.float32(0), np.float32(0)
        for j in range(width):
            total += rows[i, j]
        mean = np.float32(total / width)
        for j in range(width):
            squares += (rows[i, j] - mean) * (rows[i, j] - mean)
        scale = np.float32(1 / np.sqrt(squares / width + eps))
        for j in range(width):
            out[i, j] = gain[j] * (rows[i, j] - mean) * scale + bias[j]
    return out.reshape(x.shape)


def conv_layer(images: Array, filters: Array, bias: Array) -> Array:
    batch, height, width, channels = images.shape
    k, features = filters.shape[0], filters.shape[3]
    out = np.zeros((batch, height - k + 1, width - k + 1, features), dtype=images.dtype)
    for n in prange(batch):
        for i, j in np.ndindex(height - k + 1, width - k + 1):
            total = out[n, i, j]
            for p in range(k):
                for q in range(k):
                    for c in range(channels):
                        pixel = images[n, i + p, j + q, c]
                        for f in range(features):
                            total[f] += pixel * filters[p, q, c, f]
            for f in range(features):
                total[f] = max(total[f] + bias[f], np.float32(0))
    return out


def max_pool(x: Array, size: int = 3, stride: int = 2) -> Array:
    batch, channels, height, width = x.shape
    out_h, out_w = (height - size) // stride + 1, (width - size) // stride + 1
    out = np.empty((batch, channels, out_h, out_w), dtype=x.dtype)
    for n in prange(batch):
        for c, i in np.ndindex(channels, out_h):
            for j in range(out_w):
                top = x[n, c, i * stride, j * stride]
                for p in range(size):
                    for q in range(size):
                        top = max(top, x[n, c, i * stride + p, j * stride + q])
                out[n, c, i, j] = top
    return out


def kmeans(points: Array, k: int, max_iter: int) -> tuple[Array, Array]:
    n, features = points.shape
    centres, labels = points[:k].copy(), np.full(n, -1)
    for _ in range(max_iter):
        moved = 0
        for i in prange(n):
            least, nearest = np.inf, 0
            for j in range(k):
                distance = 0.0
                for f in range(features):
                    distance += (points[i, f] - centres[j, f]) ** 2
                if distance < least:
                    least, nearest = distance, j
            moved += nearest != labels[i]
            labels[i] = nearest
        if moved == 0:
            break
        sums, counts = np.zeros((k, features)), np.bincount(labels, minlength=k)
        for i in range(n):
            for f in range(features):
                sums[labels[i], f] += points[i, f]
        for j, f in np.ndindex(k, features):
            if counts[j]:
                centres[j, f] = sums[j, f] / counts[j]
    return centres, labels


def nearest_neighbours(train: Array, labels: Array, queries: Array, k: int, classes: int) -> Array:
    products, lengths = queries @ train.T, (train**2).sum(axis=1)
    out = np.empty(len(queries), dtype=np.intp)
    for i in prange(len(queries)):
        nearest = np.argpartition(lengths - 2 * products[i], k)[:k]
        out[i] = np.bincount(labels[nearest], minlength=classes).argmax()
    return out


def _train(W1: Array, b1: Array, W2: Array, b2: Array, X: Array, y: Array, batch: int, rate: float) -> float:
    total = 0.0
    for start in range(0, len(X), batch):
        xb = X[start : start + batch]
        hidden = np.tanh(xb @ W1 + b1)
        dlogits = hidden @ W2 + b2
        for i in range(len(xb)):
            _softmax_row(dlogits[i], dlogits[i])
            total -= np.log(dlogits[i, y[start + i]])
            dlogits[i, y[start + i]] -= 1
        dlogits *= rate / len(xb)
        dhidden = dlogits @ W2.T * (1 - hidden**2)
        W1 -= xb.T @ dhidden
        b1 -= dhidden.sum(0)
        W2 -= hidden.T @ dlogits
        b2 -= dlogits.sum(0)
    return total / len(X)


@in_python
def train_classifier(params: dict[str, Array], X: Array, y: Array, batch: int, rate: float) -> float:
    return _train(params["W1"], params["b1"], params["W2"], params["b2"], X, y, batch, rate)


def causal_attention(x: Array, w_qkv: Array, w_out: Array, heads: int) -> Array:
    tokens, width = x.shape
    depth = width // heads
    parts = np.ascontiguousarray((x @ w_qkv).reshape(tokens, 3 * heads, depth).transpose(1, 0, 2))
    mixed = np.empty_like(x)
    for h in range(heads):
        scores = (parts[h] / np.float32(depth**0.5)) @ parts[heads + h].T
        for i in prange(tokens):
            _softmax_row(scores[i, : i + 1], scores[i, : i + 1])
            scores[i, i + 1 :] = 0
        mixed[:, h * depth : (h + 1) * depth] = scores @ parts[2 * heads + h]
    return mixed @ w_out
