"""The library of routines that compiled regions call. It is compiled once, when the first region is."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from functools import cache
from typing import Any

from jitlens.cpu import abi, buffers, machine
from jitlens.cpu.llvm import NULL, Module, Reg, reg
from jitlens.cpu.pool import Pool
from jitlens.cpu.spares import Spares

# The items of the list that a native entry gets as `self`.
SCOPE, ON_MISS, CODE = range(3)
_FASTCALL_WITH_KEYWORDS = 0x82
_PATH_TO_LOCK, _LOCK_METHODS = ("_bit_generator", "lock"), ("acquire", "release")


@dataclass(frozen=True)
class Support:
    library: machine.Library
    pool: Pool
    method: Any

    def callable(self, state: list[Any]) -> Any:
        """A built-in function that jumps to the address in `state[CODE]`."""
        new = abi.python_api(
            "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        return new(ctypes.addressof(self.method), state, None)


class _MethodDef(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    ]


@cache
def support() -> Support:
    module, pool, spares = Module(), Pool(), Spares()
    handler = buffers.define(module)
    pool.define(module)
    spares.define(module)
    for add in (_enter, _python, _generator, _numpy_loop, _pairwise, _integers):
        add(module)
    library = machine.load(module, [function.name for function in module.functions], {})
    handler.allocator[1:] = [library[name] for name in buffers.HANDLER_ROUTINES]
    spares.follow_forks(library["jl_free_spares"])
    pool.worker = library["jl_worker"]
    made = Support(
        library, pool, _MethodDef(b"compiled_region", library["jl_enter"], _FASTCALL_WITH_KEYWORDS)
    )
    # Workers and arrays use this code until the process ends, so it must not be unloaded at shutdown.
    abi.python_api("Py_IncRef", None, ctypes.py_object)(made)
    return made


def _enter(module: Module) -> None:
    f = module.function("jl_enter", "ptr", {"self": "ptr", "args": "ptr", "count": "i64", "keywords": "ptr"})
    boxed = f.load("ptr", f.load("ptr", f.params[0], abi.LIST_ITEMS), 8 * CODE)
    f.ret(f.call_pointer("ptr", f.load("ptr", boxed, abi.NUMBER), *f.params))


def _python(module: Module) -> None:
    """Routines that take over references, and pass a null on, so that their callers need one check at the end."""
    f = module.function("jl_pack", "ptr", {"items": "ptr", "count": "i64"})
    items, count = f.params
    packed, complete = f.call("ptr", "PyTuple_New", count), f.variable("i1", 1)
    with f.when(f.nonzero(packed)):
        with f.count(0, f.mul(count, 8), 8) as at:
            f.store(item := f.load("ptr", items, at), packed, f.add(at, abi.TUPLE_ITEMS))
            complete.set(f.binary("and", complete.get(), f.nonzero(item)))
        with f.when(complete.get()):
            f.ret(packed)
        f.call("void", "Py_DecRef", packed)
    f.ret(NULL)

    f = module.function("jl_apply", "ptr", {"function": "ptr", "args": "ptr"})
    with f.when(f.nonzero(f.params[1])):
        result = f.call("ptr", "PyObject_CallObject", *f.params)
        f.call("void", "Py_DecRef", f.params[1])
        f.ret(result)
    f.ret(NULL)

    f = module.function("jl_take_error", "ptr", {})
    slots = [f.words([NULL]) for _ in range(3)]
    f.call("void", "PyErr_Fetch", *slots)
    f.call("void", "PyErr_NormalizeException", *slots)
    for slot in slots[::2]:
        f.call("void", "Py_DecRef", f.load("ptr", slot))
    f.ret(f.load("ptr", slots[1]))

    # Lets signal handlers and other threads run. Gives the exception, if a handler raised one.
    f = module.function("jl_poll", "ptr", {"frame": "ptr"})
    f.call("void", "jl_hold_gil", f.params[0])
    with f.when(f.nonzero(f.call("i32", "PyErr_CheckSignals"))):
        f.ret(f.call("ptr", "jl_take_error"))
    f.call("void", "jl_release_gil", f.params[0])
    f.ret(NULL)


def _generator(module: Module) -> None:
    """NumPy fills arrays under a generator's lock, without the GIL. Once that lock has been free, the GIL keeps
    other threads from drawing. This gives the exception, if one ended the wait."""
    f = module.function("jl_await_generator", "ptr", {"generator": "ptr"})

    def checked(result: Reg) -> Reg:
        with f.when(f.compare("eq", result, NULL)):
            f.ret(f.call("ptr", "jl_take_error"))
        f.call("void", "Py_DecRef", result)  # the generator keeps it alive
        return result

    lock = f.params[0]
    for name in _PATH_TO_LOCK:
        lock = checked(f.call("ptr", "PyObject_GetAttr", lock, module.constant(name)))
    for name in _LOCK_METHODS:
        checked(f.call("ptr", "PyObject_VectorcallMethod", module.constant(name), f.words([lock]), 1, NULL))
    f.ret(NULL)


def _numpy_loop(module: Module) -> None:
    """Some of NumPy's loops clear the floating-point flags, which may hold what earlier ops raised."""
    f = module.function(
        "jl_numpy_loop", "void", {"loop": "ptr", "args": "ptr", "sizes": "ptr", "steps": "ptr", "data": "ptr"}
    )
    before = f.call("i32", "fetestexcept", reg(abi.ALL_FP_FLAGS, "i32"))
    f.call_pointer("void", *f.params)
    with f.when(f.nonzero(before)), f.when(f.compare("ne", f.call("i32", "fetestexcept", before), before)):
        f.call("i32", "feraiseexcept", before)
    f.ret()


def _pairwise(module: Module) -> None:
    """Pairwise summation of a stream: like a binary counter, level `k` holds the sum of `2**k` terms or nothing."""
    for name in ("jl_push", "jl_drain"):
        f = module.function(name, "double", {"levels": "ptr", "count": "i64", "term": "double"})
        levels, count, term = f.params
        total = f.variable("double", term)
        with f.count(0, 64) as level:
            remaining, slot = f.binary("lshr", count, level), f.offset(levels, f.mul(level, 8))
            with f.when(
                f.compare("eq", remaining, 0)
                if name == "jl_drain"
                else f.negate(f.cast("trunc", remaining, "i1"))
            ):
                f.store(total.get(), slot)
                f.ret(total.get())
            with f.when(f.cast("trunc", remaining, "i1")):
                total.set(f.binary("fadd", f.load("double", slot), total.get()))


def _integers(module: Module) -> None:
    f = module.function("jl_power", "i64", {"base": "i64", "exponent": "i64"})
    base, exponent, result = (f.variable("i64", start) for start in (*f.params, reg(1)))
    with f.forever() as done:
        f.leave_if(f.compare("sle", exponent.get(), 0), done)
        result.set(f.mul(result.get(), f.select(f.cast("trunc", exponent.get(), "i1"), base.get(), 1)))
        base.set(f.mul(base.get(), base.get()))
        exponent.set(f.div(exponent.get(), 2))
    f.ret(result.get())

    # Every position is written and only the true ones are kept, so that there is no branch to mispredict.
    f = module.function(
        "jl_nonzero", "void", {"mask": "ptr", "size": "i64", "positions": "ptr", "count": "i64"}
    )
    mask, size, positions, count = f.params
    found, at = f.variable("i64", 0), f.variable("i64", 0)

    def step(position: Any) -> None:
        f.store(position, positions, f.mul(found.get(), 8))
        found.set(f.add(found.get(), f.cast("zext", f.nonzero(f.load("i8", mask, position)), "i64")))

    with f.forever() as done:
        f.leave_if(
            f.binary("or", f.compare("sgt", f.add(at.get(), 8), size), f.compare("sge", found.get(), count)),
            done,
        )
        with f.when(f.nonzero(f.load("i64", mask, start := at.get()))):
            f.leave_if(f.compare("sgt", f.add(found.get(), 8), count), done)
            for k in range(8):
                step(f.add(start, k))
        at.set(f.add(start, 8))
    with f.count(at.get(), size) as position, f.when(f.compare("slt", found.get(), count)):
        step(position)
    f.ret()
