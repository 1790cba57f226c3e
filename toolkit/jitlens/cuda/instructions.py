"""Prints one scalar instruction as CUDA C, and holds the few helpers that kernels share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitlens.loops.expr import Expr

PRELUDE = """\
// Compile with --fmad=false, so that every product is rounded as NumPy rounds it.
template <class T> __device__ inline T load(const char* at) { return *(const T*)at; }
template <class T> __device__ inline void store(char* at, T value) { *(T*)at = value; }

// Neighbouring numbers, which move in one instruction if all are wanted and they are aligned.
template <class T, int N> struct alignas(N * sizeof(T)) Pack { T item[N]; };
template <class T, int N> __device__ inline Pack<T, N> load_pack(const char* at, int count) {
  if (count == N && (unsigned long long)at % sizeof(Pack<T, N>) == 0) return load<Pack<T, N>>(at);
  Pack<T, N> pack;
  #pragma unroll
  for (int k = 0; k < N; k++) pack.item[k] = ((const T*)at)[k < count ? k : 0];
  return pack;
}
template <class T, int N> __device__ inline void store_pack(char* at, Pack<T, N> pack, int count) {
  if (count == N && (unsigned long long)at % sizeof(pack) == 0) return store(at, pack);
  #pragma unroll
  for (int k = 0; k < N; k++) if (k < count) ((T*)at)[k] = pack.item[k];
}

template <class T> __device__ inline T integer_power(T base, T exponent) {
  unsigned long long result = 1, square = base;
  for (; exponent > 0; exponent /= 2, square *= square) if (exponent % 2) result *= square;
  return (T)result;
}
"""
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_INFIX |= {"shl": "<<", "shr": ">>", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_WRAPPING = ("add", "sub", "mul", "shl", "neg")
_BITS = {4: ("__float_as_int", "__int_as_float"), 8: ("__double_as_longlong", "__longlong_as_double")}


def type_of(dtype: np.dtype) -> str:
    if dtype.kind in "bf":
        return {1: "bool", 4: "float", 8: "double"}[dtype.itemsize]
    sign = "unsigned " if dtype.kind == "u" else "signed " * (dtype.itemsize == 1)
    return sign + _INTEGERS[dtype.itemsize]


def stored_type(dtype: np.dtype) -> str:
    """A boolean in memory may be any byte."""
    return "unsigned char" if dtype.kind == "b" else type_of(dtype)


def to_bits(text: str, dtype: np.dtype) -> str:
    return f"{_BITS[dtype.itemsize][0]}({text})" if dtype.kind == "f" else text


def from_bits(text: str, dtype: np.dtype) -> str:
    return f"{_BITS[dtype.itemsize][1]}({text})" if dtype.kind == "f" else f"({stored_type(dtype)})({text})"


def constant(value: np.generic) -> str:
    dtype, number = value.dtype, value.item()
    if dtype.kind == "b":
        return str(number).lower()
    if dtype.kind == "f":
        if not np.isfinite(value):
            return from_bits(hex(value.view(f"u{dtype.itemsize}")), dtype)
        text = repr(number) + "f" * (dtype.itemsize == 4)
    elif dtype.itemsize < 4:
        return f"({type_of(dtype)}){number}"
    else:
        suffix = "U" * (dtype.kind == "u") + "LL" * (dtype.itemsize == 8)
        is_least = number == -(2 ** (8 * dtype.itemsize - 1))
        text = f"{number + 1}{suffix} - 1" if is_least else f"{number}{suffix}"
    return f"({text})" if text.startswith("-") else text


def text_of(e: Expr, args: Sequence[str]) -> str:
    """An instruction that is no leaf. Its result is assigned to a variable of its type, which narrows it."""
    op, source = e.op, e.args[0].dtype
    if op == "select":
        return "{} ? {} : {}".format(*args)
    if op == "convert":
        return _convert(args[0], source, e.dtype)
    if op == "bits":
        return to_bits(args[0], source) if source.kind == "f" else from_bits(args[0], e.dtype)
    if op == "flag":  # a GPU has no floating-point flags
        return args[1]
    if op in ("call", "libm", "fma"):
        return f"{e.detail or op}{'f' * (e.dtype == np.float32)}({', '.join(args)})"
    if op in _WRAPPING and source.kind in "iu" and not (source.kind == "u" and source.itemsize >= 4):
        # C leaves the overflow of signed integers undefined, and small unsigned ones become signed.
        args = [f"({'unsigned long long' if source.itemsize == 8 else 'unsigned'}){args[0]}", *args[1:]]
    return f"-{args[0]}" if op == "neg" else f" {_INFIX[op]} ".join(args)


def _convert(text: str, source: np.dtype, target: np.dtype) -> str:
    """Out of range CUDA saturates, where NumPy on x86 gives the least integer."""
    if source.kind != "f" or target.kind == "f":
        return f"({type_of(target)}){text}"
    signed, limit = np.dtype(f"i{target.itemsize}"), constant(source.type(2.0 ** (8 * target.itemsize - 1)))
    least = constant(signed.type(np.iinfo(signed).min))
    cut = f"{text} >= -{limit} && {text} < {limit} ? ({type_of(signed)}){text} : {least}"
    if target.kind == "u":
        return f"{text} >= {limit} ? ({text} < 2 * {limit} ? ({type_of(target)}){text} : 0) : ({cut})"
    return cut
