"""Dynamic programming, checksums and other integer work."""

import numpy as np

from .registry import Args, Array, Rng, inputs_for


def knapsack(weights: Array, values: Array, capacity: int) -> int:
    best = np.zeros(capacity + 1, dtype=np.int64)
    for weight, value in zip(weights, values):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return best[-1]


@inputs_for(knapsack, tiny=12, small=450, large=2000)
def _knapsack(rng: Rng, n: int) -> Args:
    return rng.integers(1, 100, n), rng.integers(1, 500, n), 25 * n


def smith_waterman(a: Array, b: Array, substitution: Array, gap: int) -> tuple[int, tuple[int, int]]:
    H = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int32)
    best, end = 0, (0, 0)
    for i, x in enumerate(a, start=1):
        for j, y in enumerate(b, start=1):
            score = max(0, H[i - 1, j - 1] + substitution[x, y], H[i - 1, j] - gap, H[i, j - 1] - gap)
            H[i, j] = score
            if score > best:
                best, end = score, (i, j)
    return best, end


@inputs_for(smith_waterman, tiny=14, small=65, large=280, scalar_loop=True)
def _smith_waterman(rng: Rng, n: int) -> Args:
    a, b = rng.integers(0, 4, n, dtype=np.int8), rng.integers(0, 4, n + 7, dtype=np.int8)
    return a, b, 5 * np.eye(4, dtype=np.int32) - 2, 2


def viterbi(log_start: Array, log_transition: Array, log_emission: Array, observed: Array) -> Array:
    T = len(observed)
    back = np.zeros((T, len(log_start)), dtype=np.intp)
    score = log_start + log_emission[:, observed[0]]
    for t in range(1, T):
        candidates = score[:, None] + log_transition
        back[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + log_emission[:, observed[t]]
    path = np.empty(T, dtype=np.intp)
    path[-1] = score.argmax()
    for t in range(T - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path


@inputs_for(viterbi, tiny=20, small=500, large=9000)
def _viterbi(rng: Rng, n: int) -> Args:
    start = rng.dirichlet(np.ones(24))
    transition, emission = rng.dirichlet(np.ones(24), 24), rng.dirichlet(np.ones(10), 24)
    return np.log(start), np.log(transition), np.log(emission), rng.integers(0, 10, n)


def matrix_chain_order(dims: Array) -> Array:
    n = len(dims) - 1
    cost = np.zeros((n, n), dtype=np.int64)
    for length in range(1, n):
        for i in range(n - length):
            j = i + length
            splits = cost[i, i:j] + cost[i + 1 : j + 1, j] + dims[i] * dims[i + 1 : j + 1] * dims[j + 1]
            cost[i, j] = splits.min()
    return cost


@inputs_for(matrix_chain_order, tiny=9, small=45, large=190)
def _matrix_chain_order(rng: Rng, n: int) -> Args:
    return (rng.integers(2, 100, n + 1),)


def crc32(data: Array) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xEDB88320 if crc & 1 else crc >> 1
    return crc ^ 0xFFFFFFFF


@inputs_for(crc32, tiny=50, small=6000, large=100_000, scalar_loop=True)
def _crc32(rng: Rng, n: int) -> Args:
    return (rng.integers(0, 256, n, dtype=np.uint8),)


def rotate_left(x: Array, bits: int) -> Array:
    return (x << bits) | (x >> (32 - bits))


def murmur_hash_rows(records: Array, seed: int) -> Array:
    """MurmurHash3 of each row of 32-bit words; it relies on unsigned wrap-around."""
    h = np.full(len(records), seed, dtype=np.uint32)
    for word in records.T:
        h ^= rotate_left(word * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
        h = rotate_left(h, 13) * 5 + 0xE6546B64
    h ^= 4 * records.shape[1]
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        h ^= h >> shift
        h *= multiplier
    return h ^ (h >> 16)


@inputs_for(murmur_hash_rows, tiny=37, small=130_000, large=1_500_000)
def _murmur_hash_rows(rng: Rng, n: int) -> Args:
    return rng.integers(0, 2**32, (n, 8), dtype=np.uint32), 42


def prime_sieve(limit: int) -> Array:
    is_prime = np.ones(limit + 1, dtype=bool)
    is_prime[:2] = False
    for p in range(2, int(limit**0.5) + 1):
        if is_prime[p]:
            is_prime[p * p :: p] = False
    return np.flatnonzero(is_prime)


@inputs_for(prime_sieve, tiny=500, small=1_700_000, large=20_000_000)
def _prime_sieve(rng: Rng, n: int) -> Args:
    return (n,)
