"""The support routines for memory, and for turning buffers into Python objects.

A *block* is a header with the data behind it. Each call of a region has a *frame*, which lists the blocks that it
has allocated, so that a loop recycles them and an error leaks none. A block that becomes a NumPy array is freed
by NumPy, through a memory handler of ours.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np

from jitlens.cpu import abi, spares
from jitlens.cpu.llvm import FALSE, NULL, TRUE, Function, Module, Reg, pointer, reg
from jitlens.loops.schedule import LAZY_ZEROS

# A block: uses by native code; the next block; its size; its Python object; how many frames and arrays hold it.
USES, NEXT, CAPACITY, OBJECT, HOLDERS, RAW, HEADER = 0, 8, 16, 24, 32, 40, 64
FOREIGN, BORROWED = -1, -2  # capacities: the memory belongs to OBJECT, or is on the stack or a constant
# A frame: its blocks; the thread state while the GIL is released.
BLOCKS, THREAD, FRAME_SIZE = 0, 8, 16
_SMALL, _HUGE, _PAGE = 16384, 1 << 22, 4096

borrowed = (ctypes.c_ssize_t * 8)(0, 0, BORROWED)
undefined = (ctypes.c_ssize_t * 8)(0, 0, FOREIGN, id(None))


class _Handler(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("allocator", ctypes.c_void_p * 5),
    ]


def _immortal_handler() -> tuple[_Handler, Any]:
    """Arrays may outlive this module at shutdown, so what they need to free themselves is never released."""
    allocate = abi.python_api("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    address = allocate(1, ctypes.sizeof(_Handler) + 16)
    handler, name = _Handler.from_address(address), address + ctypes.sizeof(_Handler)
    handler.name, handler.version = b"jitlens", 1
    ctypes.memmove(name, b"mem_handler", 11)
    capsule = abi.python_api("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)(address, name, None)
    abi.python_api("Py_IncRef", None, ctypes.py_object)(capsule)
    return handler, capsule


def define(module: Module) -> _Handler:
    """Add the routines to `module`. The handler that is returned still needs the addresses of `HANDLER_ROUTINES`."""
    handler, capsule = _immortal_handler()
    for add in (_gil, _blocks, _alloc, _adopt, _finish, _handler_routines):
        add(module)
    _box(module, pointer(id(capsule)))
    return handler


HANDLER_ROUTINES = ("jl_malloc", "jl_calloc", "jl_realloc", "jl_free")


def _bump(f: Function, block: Reg, field: int, by: int) -> Reg:
    f.store(count := f.binary("add", f.load("i64", block, field), by), block, field)
    return count


def _gil(module: Module) -> None:
    f = module.function("jl_hold_gil", "void", {"frame": "ptr"})
    with f.when(f.nonzero(thread := f.load("ptr", f.params[0], THREAD))):
        f.call("void", "PyEval_RestoreThread", thread)
        f.store(NULL, f.params[0], THREAD)
    f.ret()
    f = module.function("jl_release_gil", "void", {"frame": "ptr"})
    with f.when(f.compare("eq", f.load("ptr", f.params[0], THREAD), NULL)):
        f.store(f.call("ptr", "PyEval_SaveThread"), f.params[0], THREAD)
    f.ret()


def _blocks(module: Module) -> None:
    f = module.function("jl_new_block", "ptr", {"size": "i64", "zeroed": "i1"})
    size, zeroed = f.params
    memory, total = f.variable("ptr"), f.add(size, 2 * HEADER)
    memory.set(NULL)
    with f.when(f.compare("sge", size, spares.LEAST)):
        with f.when(f.negate(zeroed)):
            memory.set(f.call("ptr", "jl_take_spare", size))
        with f.when(f.compare("eq", memory.get(), NULL)):
            f.call("void", "jl_free_spares", size)
    with f.when(is_new := f.compare("eq", memory.get(), NULL)):
        f.either(
            zeroed,
            lambda: memory.set(f.call("ptr", "PyMem_RawCalloc", total, 1)),
            lambda: memory.set(f.call("ptr", "PyMem_RawMalloc", total)),
        )
    raw = memory.get()
    with f.when(f.compare("eq", raw, NULL)):
        f.ret(NULL)
    address = f.cast("ptrtoint", raw, "i64")
    block = f.offset(raw, f.binary("and", f.sub(0, address), HEADER - 1))
    for field, value in {USES: 1, NEXT: 0, CAPACITY: size, OBJECT: 0, HOLDERS: 1, RAW: raw}.items():
        f.store(value, block, field)  # type: ignore[arg-type]
    if sys.platform == "linux":
        with f.when(is_new), f.when(f.compare("sge", size, _HUGE)):  # huge pages, as NumPy asks for too
            page = f.offset(raw, f.binary("and", f.sub(0, address), _PAGE - 1))
            f.call("i32", "madvise", page, f.sub(size, _PAGE), reg(14, "i32"))
    f.ret(block)

    f = module.function("jl_drop", "void", {"block": "ptr"})
    block = f.params[0]
    with f.when(f.compare("eq", _bump(f, block, HOLDERS, -1), 0)):
        with f.when(f.compare("sge", capacity := f.load("i64", block, CAPACITY), spares.LEAST)):
            f.call("void", "jl_keep_spare", f.load("ptr", block, RAW), capacity)
            f.ret()
        with f.when(f.compare("eq", capacity, FOREIGN)):
            f.call("void", "Py_DecRef", f.load("ptr", block, OBJECT))
        f.call("void", "PyMem_RawFree", f.load("ptr", block, RAW))
    f.ret()

    # Drop the blocks that nothing uses, except small ones, which are likely to be wanted again.
    f = module.function("jl_sweep", "void", {"frame": "ptr"})
    link = f.variable("ptr", f.params[0])
    with f.forever() as done:
        f.leave_if(f.compare("eq", block := f.load("ptr", link.get()), NULL), done)
        large = f.compare("ugt", capacity := f.load("i64", block, CAPACITY), _SMALL)
        shared = f.binary(
            "or", f.compare("slt", capacity, 0), f.compare("ne", f.load("i64", block, HOLDERS), 1)
        )

        def drop() -> None:
            f.store(f.load("ptr", block, NEXT), link.get())
            with f.when(shared):
                f.call("void", "jl_hold_gil", f.params[0])
            f.call("void", "jl_drop", block)

        unused = f.compare("eq", f.load("i64", block, USES), 0)
        f.either(
            f.binary("and", unused, f.binary("or", large, shared)),
            drop,
            lambda: link.set(f.offset(block, NEXT)),
        )
    f.ret()


def _link(f: Function, frame: Reg, block: Reg) -> None:
    with f.when(f.nonzero(block)):
        f.store(f.load("ptr", frame, BLOCKS), block, NEXT)
        f.store(block, frame, BLOCKS)
    f.ret(block)


def _alloc(module: Module) -> None:
    """`limit` is the largest block that will do: a result should not hold on to much more than it needs."""
    f = module.function("jl_alloc", "ptr", {"frame": "ptr", "size": "i64", "limit": "i64"})
    frame, size, limit = f.params
    cursor = f.variable("ptr", f.load("ptr", frame, BLOCKS))
    with f.forever() as done:
        f.leave_if(f.compare("eq", block := cursor.get(), NULL), done)
        capacity = f.load("i64", block, CAPACITY)
        fits = f.binary("and", f.compare("sge", capacity, size), f.compare("sle", capacity, limit))
        idle = f.binary(
            "and",
            f.compare("eq", f.load("i64", block, USES), 0),
            f.compare("eq", f.load("i64", block, HOLDERS), 1),
        )
        with f.when(f.binary("and", fits, idle)):
            f.store(1, block, USES)
            f.ret(block)
        cursor.set(f.load("ptr", block, NEXT))
    f.call("void", "jl_sweep", frame)
    # Small sizes are rounded up to a power of two, so that a length that grows on every trip needs few blocks.
    zeros = f.call("i64", "llvm.ctlz.i64", f.sub(f.max(size, 2), 1), reg(0, "i1"))
    rounded = f.select(f.compare("sle", size, _SMALL), f.binary("shl", 1, f.sub(64, zeros)), size)
    _link(f, frame, f.call("ptr", "jl_new_block", rounded, FALSE))

    # The system hands out large stretches of zeros for free, and they take no memory until they are written.
    f = module.function("jl_alloc_zeros", "ptr", {"frame": "ptr", "size": "i64", "limit": "i64"})
    frame, size, _ = f.params
    with f.when(f.compare("sge", size, LAZY_ZEROS)):
        f.call("void", "jl_sweep", frame)
        _link(f, frame, f.call("ptr", "jl_new_block", size, TRUE))
    with f.when(f.nonzero(block := f.call("ptr", "jl_alloc", *f.params))):
        f.call("ptr", "memset", f.offset(block, HEADER), reg(0, "i32"), size)
    f.ret(block)


def _adopt(module: Module) -> None:
    f = module.function("jl_adopt", "ptr", {"frame": "ptr", "array": "ptr"})
    with f.when(f.nonzero(block := f.call("ptr", "jl_new_block", 0, FALSE))):
        f.call("void", "Py_IncRef", f.params[1])
        f.store(FOREIGN, block, CAPACITY)
        f.store(f.params[1], block, OBJECT)
    _link(f, f.params[0], block)


def _finish(module: Module) -> None:
    f = module.function("jl_finish", "void", {"frame": "ptr"})
    cursor = f.variable("ptr", f.load("ptr", f.params[0], BLOCKS))
    with f.forever() as done:
        f.leave_if(f.compare("eq", block := cursor.get(), NULL), done)
        cursor.set(f.load("ptr", block, NEXT))
        f.call("void", "jl_drop", block)
    f.ret()


def _handler_routines(module: Module) -> None:
    f = module.function("jl_malloc", "ptr", {"context": "ptr", "size": "i64"})
    block = f.call("ptr", "jl_new_block", f.params[1], FALSE)
    f.ret(f.select(f.nonzero(block), f.offset(block, HEADER), NULL))
    f = module.function("jl_calloc", "ptr", {"context": "ptr", "count": "i64", "itemsize": "i64"})
    with f.when(f.nonzero(data := f.call("ptr", "jl_malloc", NULL, size := f.mul(*f.params[1:])))):
        f.call("ptr", "memset", data, reg(0, "i32"), size)
    f.ret(data)
    f = module.function("jl_realloc", "ptr", {"context": "ptr", "old": "ptr", "size": "i64"})
    _, old, size = f.params
    with f.when(f.nonzero(data := f.call("ptr", "jl_malloc", NULL, size))):
        f.call("ptr", "memcpy", data, old, f.min(size, f.load("i64", old, CAPACITY - HEADER)))
        f.call("void", "jl_free", NULL, old, 0)
    f.ret(data)
    f = module.function("jl_free", "void", {"context": "ptr", "data": "ptr", "size": "i64"})
    f.call("void", "jl_drop", f.offset(f.params[1], -HEADER))
    f.ret()


def _box(module: Module, capsule: Reg) -> None:
    def new_array(f: Function, descr: Reg, ndim: Reg, shape: Reg, strides: Reg, data: Reg, flags: Reg) -> Reg:
        f.call("void", "Py_IncRef", descr)
        array = f.call(
            "ptr",
            "PyArray_NewFromDescr",
            pointer(id(np.ndarray)),
            descr,
            ndim,
            shape,
            strides,
            data,
            flags,
            NULL,
        )
        with f.when(f.compare("eq", array, NULL), rarely=True):
            f.ret(NULL)
        return array

    def own(f: Function, array: Reg, block: Reg) -> None:
        f.store(f.binary("or", f.load("i32", array, abi.FLAGS), abi.OWNDATA), array, abi.FLAGS)
        f.call("void", "Py_IncRef", capsule)
        f.store(capsule, array, abi.MEM_HANDLER)
        _bump(f, block, HOLDERS, 1)

    # `whole` says that this is the array itself and no view of it. With `last`, it is remembered for later views.
    params = {"block": "ptr", "data": "ptr", "whole": "i1", "last": "i1", "descr": "ptr", "itemsize": "i64"}
    f = module.function(
        "jl_box", "ptr", params | {"ndim": "i32", "shape": "ptr", "strides": "ptr", "flags": "i32"}
    )
    block, data, whole, last, descr, itemsize, ndim, shape, strides, flags = f.params
    known, capacity = f.load("ptr", block, OBJECT), f.load("i64", block, CAPACITY)
    with f.when(f.binary("and", whole, f.nonzero(known))):
        f.call("void", "Py_IncRef", known)
        f.ret(known)
    allowed = f.variable("i32", flags)
    with f.when(f.nonzero(known)):
        allowed.set(f.binary("and", flags, f.load("i32", known, abi.FLAGS)))
    array = new_array(f, descr, ndim, shape, strides, data, allowed.get())
    with f.when(f.compare("eq", capacity, BORROWED)):
        f.ret(array)
    with f.when(whole):
        own(f, array, block)
        f.store(f.select(last, array, NULL), block, OBJECT)
        f.ret(array)
    base = f.variable("ptr", known)

    def flat_owner() -> None:
        size = f.words([f.div(capacity, itemsize)])
        base.set(
            owner := new_array(
                f, descr, reg(1, "i32"), size, NULL, f.offset(block, HEADER), reg(abi.WRITEABLE, "i32")
            )
        )
        own(f, owner, block)

    f.either(f.nonzero(known), lambda: f.call("void", "Py_IncRef", known), flat_owner)
    f.call("i32", "PyArray_SetBaseObject", array, base.get())
    f.ret(array)
