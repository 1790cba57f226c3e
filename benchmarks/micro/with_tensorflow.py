"""TensorFlow on the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import tensorflow as tf

from benchmarks.micro import ELEMENTS, MATRIX, Case, fresh_trips, operands, sum_of_squares


def _brancher(trips: int) -> Any:
    @tf.function(jit_compile=True)
    def branch(flag: Any) -> Any:
        x = tf.constant(1)
        for _ in tf.range(trips):
            if flag:
                x += 1
            else:
                x += 2
        return x

    return branch


def _build() -> tuple[Any, Any]:
    with tf.Graph().as_default() as graph:
        c = tf.constant(MATRIX)
        return graph, c @ c


def _sessions() -> Iterator[Case]:
    graph, product = _build()
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
    yield Case("build a graph", _build)
    yield Case("open and close a session", lambda: tf.compat.v1.Session(graph=graph, config=config).close())
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        yield Case("run a session", partial(session.run, product), [[7, 10], [15, 22]])


def cases() -> Iterator[Case]:
    for name, op, a in operands():
        x, own = tf.constant(a), tf.matmul if "matmul" in name else tf.bitwise.bitwise_and
        yield Case(f"{name}, eager", partial(own, x, x), op(a, a))
        yield Case(f"{name}, compiled", partial(tf.function(own, autograph=False), x, x), op(a, a))
    shape, flag = tf.constant([3]), tf.constant(True)
    yield Case("normal with a computed shape", lambda: tf.random.normal(shape + shape))
    yield Case("brancher, first call", lambda: _brancher(fresh_trips())(flag))
    yield Case("brancher, warm", partial(_brancher(1000), flag), 1001)
    yield from _sessions()
    squares = tf.data.Dataset.range(ELEMENTS).map(tf.square)
    total = tf.function(lambda: squares.reduce(tf.constant(0, tf.int64), tf.add), autograph=False)
    yield Case("dataset element, eager", lambda: [*squares][-1], (ELEMENTS - 1) ** 2, ELEMENTS)
    yield Case("dataset element, compiled", total, sum_of_squares(ELEMENTS), ELEMENTS)
