"""A few large blocks that were freed a moment ago, so that the next call need not wait for fresh pages.

They never add to the peak: an allocation that finds no spare first frees as many bytes as it wants, and all go before
Python code is called. A thread that lives only as long as there are spares frees those that have lain for a while.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

from jitlens.cpu import abi
from jitlens.cpu.llvm import NULL, Function, Int, Module, Reg, pointer, reg

LEAST, _TOTAL, _COUNT = 1 << 17, 1 << 29, 8  # bytes of one and of all, and how many
_NAP, _NAPS = 100_000, 4  # microseconds between two looks, and the looks after which a spare is freed
_MUTEX, _BYTES, _IS_WATCHED, _SLOTS = 0, 128, 136, 144
_MEMORY, _SIZE, _AGE, _SLOT = 0, 8, 16, 24
_END = _SLOTS + _COUNT * _SLOT


class Spares:
    def __init__(self) -> None:
        self._address = abi.python_api("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)(_END)
        self._state = pointer(self._address)
        self._reset()

    def _reset(self) -> None:
        ctypes.memset(self._address, 0, _END)
        abi.process().pthread_mutex_init(ctypes.c_void_p(self._address + _MUTEX), None)

    def follow_forks(self, free_spares: int) -> None:
        """`free_spares` is the address of that routine. A child has no thread that would call it."""
        free = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(free_spares)
        os.register_at_fork(before=lambda: free(_TOTAL), after_in_child=self._reset)

    def define(self, module: Module) -> None:
        for add in (self._free, self._take, self._keep, self._watch):
            add(module)

    @contextmanager
    def _locked(self, f: Function) -> Iterator[None]:
        f.call("i32", "pthread_mutex_lock", self._state)
        yield
        f.call("i32", "pthread_mutex_unlock", self._state)

    @contextmanager
    def _each(self, f: Function, filled: bool = True) -> Iterator[Reg]:
        with f.count(_SLOTS, _END, _SLOT) as at:
            slot = f.offset(self._state, at)
            with f.when(f.compare("ne" if filled else "eq", f.load("i64", slot, _SIZE), 0)):
                yield slot

    def _resize(self, f: Function, slot: Reg, size: Int) -> None:
        change = f.sub(size, f.load("i64", slot, _SIZE))
        f.store(f.add(f.load("i64", self._state, _BYTES), change), self._state, _BYTES)
        f.store(size, slot, _SIZE)

    def _drop(self, f: Function, slot: Reg) -> None:
        f.call("void", "PyMem_RawFree", f.load("ptr", slot, _MEMORY))
        self._resize(f, slot, 0)

    def _free(self, module: Module) -> None:
        f = module.function("jl_free_spares", "void", {"bytes": "i64"})
        wanted = f.variable("i64", f.params[0])
        with f.when(f.nonzero(f.load("i64", self._state, _BYTES))), self._locked(f):
            with self._each(f) as slot, f.when(f.compare("sgt", wanted.get(), 0)):
                wanted.set(f.sub(wanted.get(), f.load("i64", slot, _SIZE)))
                self._drop(f, slot)
        f.ret()

    def _take(self, module: Module) -> None:
        f = module.function("jl_take_spare", "ptr", {"size": "i64"})
        size, found = f.params[0], f.variable("ptr", NULL)
        with self._locked(f), self._each(f) as slot:
            fits = f.compare("ule", f.sub(f.load("i64", slot, _SIZE), size), f.div(size, 16))
            with f.when(f.binary("and", fits, f.compare("eq", found.get(), NULL))):
                found.set(f.load("ptr", slot, _MEMORY))
                self._resize(f, slot, 0)
        with f.when(f.nonzero(found.get())):
            f.call("i32", "PyTraceMalloc_Track", reg(0, "i32"), found.get(), size)
        f.ret(found.get())

    def _keep(self, module: Module) -> None:
        f = module.function("jl_keep_spare", "void", {"memory": "ptr", "size": "i64"})
        memory, size = f.variable("ptr", f.params[0]), f.params[1]
        f.call("i32", "PyTraceMalloc_Untrack", reg(0, "i32"), f.params[0])
        with (
            self._locked(f),
            f.when(f.compare("sle", f.add(f.load("i64", self._state, _BYTES), size), _TOTAL)),
        ):
            with f.when(f.compare("eq", f.load("i64", self._state, _IS_WATCHED), 0)):
                failed = f.call(
                    "i32", "pthread_create", thread := f.stack(8), NULL, Reg("ptr", "@jl_watch"), NULL
                )
                with f.when(f.compare("eq", failed, 0)):
                    f.call("i32", "pthread_detach", f.load("ptr", thread))
                    f.store(1, self._state, _IS_WATCHED)
            with f.when(f.nonzero(f.load("i64", self._state, _IS_WATCHED))):
                with self._each(f, filled=False) as slot, f.when(f.nonzero(memory.get())):
                    f.store(memory.get(), slot, _MEMORY)
                    f.store(0, slot, _AGE)
                    self._resize(f, slot, size)
                    memory.set(NULL)
        f.call("void", "PyMem_RawFree", memory.get())
        f.ret()

    def _watch(self, module: Module) -> None:
        f = module.function("jl_watch", "ptr", {"nothing": "ptr"})
        with f.forever() as done:
            f.call("i32", "usleep", reg(_NAP, "i32"))
            with self._locked(f):
                with self._each(f) as slot:
                    f.store(age := f.add(f.load("i64", slot, _AGE), 1), slot, _AGE)
                    with f.when(f.compare("sge", age, _NAPS)):
                        self._drop(f, slot)
                f.store(left := f.load("i64", self._state, _BYTES), self._state, _IS_WATCHED)
            f.leave_if(f.compare("eq", left, 0), done)
        f.ret(NULL)
