"""Neural network layers, clustering and classification."""

import jax
import jax.numpy as jnp
from jax import lax

from .helpers import Value, short_sum


def pairwise_distances(a: Value, b: Value) -> Value:
    # Written out, a sum over a short axis fuses.
    return jnp.sqrt(sum((x[:, None] - y) ** 2 for x, y in zip(a.T, b.T)))


def logistic_regression(X: Value, y: Value, rate: float, tol: float) -> Value:
    def descend(state: Value) -> Value:
        w, b, steps, _ = state
        error = jax.nn.sigmoid(X @ w + b) - y
        grad = error @ X / len(X)
        return w - rate * grad, b - rate * error.mean(), steps + 1, jnp.linalg.norm(grad)

    start = jnp.zeros(X.shape[1]), 0.0, 0, jnp.inf
    return lax.while_loop(lambda state: (state[3] >= tol) & (state[2] < 10_000), descend, start)[:3]


def conv_layer(images: Value, filters: Value, bias: Value) -> Value:
    out = lax.conv_general_dilated(
        images, filters, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return jnp.maximum(out + bias, 0)


def max_pool(x: Value, size: int = 3, stride: int = 2) -> Value:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, size, size), (1, 1, stride, stride), "VALID")


def kmeans(points: Value, k: int, max_iter: int) -> Value:
    def improve(state: Value) -> Value:
        centres, labels, count, _ = state
        nearest = jnp.argmin(short_sum((points[:, None] - centres) ** 2), axis=1)
        members = jnp.bincount(nearest, length=k)[:, None]
        means = jax.ops.segment_sum(points, nearest, k) / members
        return jnp.where(members > 0, means, centres), nearest, count + 1, jnp.any(nearest != labels)

    start = points[:k], jnp.full(len(points), -1), 0, True
    return lax.while_loop(lambda state: state[3] & (state[2] < max_iter), improve, start)[:2]


def nearest_neighbours(train: Value, labels: Value, queries: Value, k: int, classes: int) -> Value:
    closeness = 2 * queries @ train.T - (train**2).sum(axis=1)
    # XLA has a quick top_k only for single precision, which is enough to rank by.
    votes = labels[lax.top_k(closeness.astype(jnp.float32), k)[1]]
    return jax.nn.one_hot(votes, classes).sum(axis=1).argmax(axis=1)


def train_classifier(params: Value, X: Value, y: Value, batch: int, rate: float) -> Value:
    def loss(p: Value, xb: Value, yb: Value) -> Value:
        logits = jnp.tanh(xb @ p["W1"] + p["b1"]) @ p["W2"] + p["b2"]
        return -jnp.sum(jax.nn.log_softmax(logits) * jax.nn.one_hot(yb, logits.shape[1]))

    def descend(p: Value, data: Value) -> Value:
        value, grads = jax.value_and_grad(loss)(p, *data)
        return jax.tree.map(lambda w, grad: w - rate / len(data[1]) * grad, p, grads), value

    whole = len(X) // batch * batch
    batches = X[:whole].reshape(-1, batch, X.shape[1]), y[:whole].reshape(-1, batch)
    params, losses = lax.scan(descend, params, batches)
    params, last = descend(params, (X[whole:], y[whole:])) if whole < len(X) else (params, 0.0)
    return (losses.sum() + last) / len(X), params
