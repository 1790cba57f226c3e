"""Neural network layers, clustering and classification."""

import numpy as np

from .registry import Args, Array, Rng, inputs_for


def conv_layer(images: Array, filters: Array, bias: Array) -> Array:
    """A valid convolution in NHWC layout, one output position at a time, then ReLU."""
    batch, height, width, _ = images.shape
    k = filters.shape[0]
    out = np.empty((batch, height - k + 1, width - k + 1, filters.shape[3]), dtype=images.dtype)
    for i in range(out.shape[1]):
        for j in range(out.shape[2]):
            patch = images[:, i : i + k, j : j + k, :, np.newaxis]
            out[:, i, j, :] = np.sum(patch * filters, axis=(1, 2, 3))
    return np.maximum(out + bias, 0)


@inputs_for(conv_layer, tiny=6, small=20, large=80)
def _conv_layer(rng: Rng, n: int) -> Args:
    return tuple(rng.standard_normal(s, dtype=np.float32) for s in ((4, n, n, 3), (3, 3, 3, 16), (16,)))


def max_pool(x: Array, size: int = 3, stride: int = 2) -> Array:
    batch, channels, height, width = x.shape
    out_h = (height - size) // stride + 1
    out_w = (width - size) // stride + 1
    out = np.zeros((batch, channels, out_h, out_w), dtype=x.dtype)
    for i in range(out_h):
        for j in range(out_w):
            top, left = i * stride, j * stride
            out[:, :, i, j] = x[:, :, top : top + size, left : left + size].max(axis=(2, 3))
    return out


@inputs_for(max_pool, tiny=8, small=54, large=220)
def _max_pool(rng: Rng, n: int) -> Args:
    return (rng.standard_normal((4, 16, n, n), dtype=np.float32),)


def kmeans(points: Array, k: int, max_iter: int) -> tuple[Array, Array]:
    centres = points[:k].copy()
    labels = np.full(len(points), -1)
    for _ in range(max_iter):
        distances = np.linalg.norm(points[:, None] - centres, axis=2)
        nearest = np.argmin(distances, axis=1)
        if np.array_equal(nearest, labels):
            break
        labels = nearest
        for j in range(k):
            members = points[labels == j]
            if len(members) > 0:
                centres[j] = members.mean(axis=0)
    return centres, labels


def blobs(rng: Rng, n: int, classes: int, features: int) -> tuple[Array, Array]:
    labels = rng.integers(0, classes, n)
    return rng.normal(size=(classes, features))[labels] + rng.normal(size=(n, features)), labels


@inputs_for(kmeans, tiny=60, small=1400, large=24_000)
def _kmeans(rng: Rng, n: int) -> Args:
    return blobs(rng, n, 6, 4)[0], 6, 10


def nearest_neighbours(train: Array, labels: Array, queries: Array, k: int, classes: int) -> Array:
    d2 = (queries**2).sum(axis=1)[:, None] - 2 * queries @ train.T + (train**2).sum(axis=1)
    votes = labels[np.argsort(d2, axis=1)[:, :k]]
    return (votes[:, :, None] == np.arange(classes)).sum(axis=1).argmax(axis=1)


@inputs_for(nearest_neighbours, tiny=40, small=1200, large=4800)
def _nearest_neighbours(rng: Rng, n: int) -> Args:
    points, labels = blobs(rng, n + n // 4, 5, 8)
    return points[:n].copy(), labels[:n].copy(), points[n:].copy(), 7, 5


def train_classifier(params: dict[str, Array], X: Array, y: Array, batch: int, rate: float) -> float:
    """One epoch of stochastic gradient descent on a two-layer network; returns the mean loss."""
    total = 0.0
    for start in range(0, len(X), batch):
        xb, yb = X[start : start + batch], y[start : start + batch]
        rows = np.arange(len(xb))
        hidden = np.tanh(xb @ params["W1"] + params["b1"])
        logits = hidden @ params["W2"] + params["b2"]
        probs = np.exp(logits - logits.max(axis=1, keepdims=True))
        probs /= probs.sum(axis=1, keepdims=True)
        total -= np.log(probs[rows, yb]).sum()

        probs[rows, yb] -= 1
        dlogits = probs / len(xb)
        dhidden = dlogits @ params["W2"].T * (1 - hidden**2)
        grads = {"W1": xb.T @ dhidden, "b1": dhidden.sum(0), "W2": hidden.T @ dlogits, "b2": dlogits.sum(0)}
        for name, grad in grads.items():
            params[name] -= rate * grad
    return total / len(X)


@inputs_for(train_classifier, tiny=150, small=3000, large=50_000)
def _train_classifier(rng: Rng, n: int) -> Args:
    shapes = {"W1": (20, 48), "b1": (48,), "W2": (48, 10), "b2": (10,)}
    params = {name: rng.normal(0, 0.1, shape) for name, shape in shapes.items()}
    return params, *blobs(rng, n, 10, 20), 64, 0.05


def causal_attention(x: Array, w_qkv: Array, w_out: Array, heads: int) -> Array:
    tokens, width = x.shape
    depth = width // heads
    q, k, v = [part.reshape(tokens, heads, depth).transpose(1, 0, 2) for part in np.split(x @ w_qkv, 3, -1)]
    scores = q @ k.transpose(0, 2, 1) / depth**0.5
    scores = np.where(np.tril(np.ones((tokens, tokens), dtype=bool)), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return (weights @ v).transpose(1, 0, 2).reshape(tokens, width) @ w_out


@inputs_for(causal_attention, tiny=9, small=380, large=1500)
def _causal_attention(rng: Rng, n: int) -> Args:
    x, w_qkv, w_out = (rng.standard_normal(s, dtype=np.float32) for s in ((n, 128), (128, 384), (128, 128)))
    return x, w_qkv / 12, w_out / 12, 4
