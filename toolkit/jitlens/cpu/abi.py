"""What native code assumes of CPython, NumPy and the C library, and the check that it holds."""

from __future__ import annotations

import ctypes
import platform
import sys
from functools import cache
from typing import Any

import numpy as np

# Offsets in bytes into the C structs.
TYPE, LENGTH, NUMBER, LIST_ITEMS, CELL_CONTENTS = 8, 16, 16, 24, 16
TUPLE_ITEMS = tuple.__basicsize__  # from Python 3.14 on, a hash comes first
DATA, NDIM, SHAPE, STRIDES, BASE, DESCR, FLAGS, MEM_HANDLER = 16, 24, 32, 40, 48, 56, 64, 88
_TYPE_FLAGS, _HAS_VECTORCALL, _METHOD_DESCRIPTOR = 168, 1 << 11, 1 << 17
DESCR_CHAR, DESCR_BYTEORDER = 25, 26
UFUNC_FUNCTIONS, UFUNC_DATA, UFUNC_LOOPS = 32, 40, 48
ERRSTATE_MASK, ERRSTATE_ACTIVE = (
    0,
    0b110_110_110_110,
)  # three bits a kind; more than 1 is raise, call, print or log
C_CONTIGUOUS, F_CONTIGUOUS, OWNDATA, ALIGNED, WRITEABLE = 0x1, 0x2, 0x4, 0x100, 0x400

_FLAG_BITS = {"x86_64": (1, 4, 8, 16), "aarch64": (1, 2, 4, 8), "arm64": (1, 2, 4, 8)}
FP_FLAGS = dict(zip(("invalid", "divide", "over", "under"), _FLAG_BITS.get(platform.machine(), (0,) * 4)))
ALL_FP_FLAGS = sum(FP_FLAGS.values())
ERRSTATE = np._core.umath._extobj_contextvar  # type: ignore[attr-defined]
_NUMPY_API = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}


def word(address: int) -> int:
    return ctypes.c_ssize_t.from_address(address).value


def python_api(name: str, result: Any, *params: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *params)((name, ctypes.pythonapi))


def capsule_pointer(capsule: Any, name: bytes | None) -> int:
    return python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        capsule, name
    )


@cache
def process() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def address_of(name: str) -> int:
    if name in _NUMPY_API:
        table = capsule_pointer(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
        return word(table + 8 * _NUMPY_API[name])
    library = ctypes.CDLL(np.random._generator.__file__) if name.startswith("random_") else process()  # type: ignore[attr-defined]
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


def inner_loop(ufunc: np.ufunc, signature: str) -> tuple[int, int]:
    """The address of a ufunc's C loop, and the data pointer that goes with it."""
    at, data = 8 * ufunc.types.index(signature), word(id(ufunc) + UFUNC_DATA)
    return word(word(id(ufunc) + UFUNC_FUNCTIONS) + at), data and word(data + at)


@cache
def holds() -> bool:
    """Whether this interpreter and NumPy are laid out as assumed. If not, graphs run op by op."""
    if (
        sys.platform == "win32"
        or not ALL_FP_FLAGS
        or sys.maxsize < 2**32
        or not getattr(sys, "_is_gil_enabled", lambda: True)()
    ):
        return False
    owner = np.zeros((3, 5))
    view, pair, items = owner[::2].T, (owner, None), [owner]
    at, number, scalar = id(view), 1.5, np.int64(7)
    cell: Any = (lambda: owner).__closure__
    with np.errstate(all="warn", invalid="raise"):
        mask = word(capsule_pointer(ERRSTATE.get(), b"numpy.ufunc.extobj") + ERRSTATE_MASK) & 0xFFF
    return (
        word(at + TYPE) == id(np.ndarray)
        and (word(at + DATA), word(at + NDIM) & 0xFFFFFFFF, word(at + BASE))
        == (view.ctypes.data, 2, id(owner))
        and (word(at + DESCR), word(at + FLAGS) & 0xFFFF) == (id(view.dtype), view.flags.num & 0xFFFF)
        and (word(word(at + SHAPE) + 8), word(word(at + STRIDES) + 8)) == (view.shape[1], view.strides[1])
        and (word(at + MEM_HANDLER), np.ndarray.__basicsize__) == (0, MEM_HANDLER + 8)
        and word(id(owner) + MEM_HANDLER) != 0
        and ctypes.string_at(id(view.dtype) + DESCR_CHAR, 2) == b"d="
        and (word(id(pair) + LENGTH), word(id(pair) + TUPLE_ITEMS)) == (2, id(owner))
        and word(word(id(items) + LIST_ITEMS)) == word(id(cell[0]) + CELL_CONTENTS) == id(owner)
        and (ctypes.c_double.from_address(id(number) + NUMBER).value, word(id(scalar) + NUMBER))
        == (number, 7)
        and word(id(np.exp) + UFUNC_LOOPS) & 0xFFFFFFFF == np.exp.ntypes
        and mask == 0b010_001_001_001
    )


def inherit_vectorcall(kind: type) -> None:
    """Let instances of a subclass of `partial` be called as cheaply as functions, and as methods too.

    That is with no tuple and dict of arguments, as Python 3.12 arranges by itself, and with no bound method.
    """
    flags = ctypes.c_ulong.from_address(id(kind) + _TYPE_FLAGS)
    if flags.value == kind.__flags__ and kind.__base__ is not None:
        flags.value |= kind.__base__.__flags__ & _HAS_VECTORCALL | _METHOD_DESCRIPTOR
