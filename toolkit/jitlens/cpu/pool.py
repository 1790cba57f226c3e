"""The thread pool, in native code.

A kernel's blocks are grouped into chunks. Each thread starts on its own share of the chunks, so that a loop finds
the same rows in the same cache, and then helps with the others'. The caller never waits for a worker that has not
begun, so a worker that is asleep or that BLAS has pushed off its core costs nothing.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading

from jitlens.cpu import abi, machine
from jitlens.cpu.llvm import NULL, Function, Int, Module, Reg, pointer, reg
from jitlens.settings import MAX_THREADS

# The shared state, with what different threads write on different cache lines.
_BUSY, _STATE, _SLEEPERS, _FLAGS, _JOB, _CORE, _MUTEX, _WAKE, _CURSORS = (
    0,
    128,
    256,
    264,
    384,
    440,
    512,
    640,
    768,
)
_OPEN, _GENERATION = (
    1 << 15,
    1 << 16,
)  # `_STATE` is a generation, whether a job is open, and its number of workers
_JOB_FIELDS = {
    "kernel": "ptr",
    "args": "ptr",
    "rows": "i64",
    "block": "i64",
    "chunks": "i64",
    "threads": "i64",
}
_SPINS, _YIELD_EVERY = 8192, 128  # a few hundred microseconds awake after a job
_CORE_SET = 128  # bytes
_SIZE = _CURSORS + 128 * MAX_THREADS


class Pool:
    def __init__(self) -> None:
        self._address = (
            abi.python_api("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)(_SIZE + 128) + 127 & ~127
        )
        self.worker = 0  # the address of the workers' routine
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """A forked child has no workers. Until it compiles something, it runs its kernels alone."""
        ctypes.memset(self._address, 0, _SIZE)
        abi.process().pthread_mutex_init(ctypes.c_void_p(self._address + _MUTEX), None)
        abi.process().pthread_cond_init(ctypes.c_void_p(self._address + _WAKE), None)
        self._threads, self._lock = 1, threading.Lock()

    def start(self, threads: int) -> None:
        with self._lock:
            for number in range(self._threads, threads):
                handle = ctypes.byref(ctypes.c_void_p())
                abi.process().pthread_create(
                    handle, None, ctypes.c_void_p(self.worker), ctypes.c_void_p(number)
                )
            self._threads = max(self._threads, threads)

    def define(self, module: Module) -> None:
        _chunk(module)
        for add in (_work, _worker, _run):
            add(module, pointer(self._address))


def _atomic(f: Function, name: str, base: Reg, at: Int, value: Int) -> Reg:
    return f.op("i64", f"atomicrmw {name} {f.offset(base, at)}, {reg(value)} seq_cst")


def _peek(f: Function, base: Reg, at: Int) -> Reg:
    return f.op("i64", f"load atomic i64, {f.offset(base, at)} seq_cst, align 8")


def _swap_if(f: Function, base: Reg, at: int, old: Int, new: Int) -> Reg:
    pair = f.op("{i64, i1}", f"cmpxchg {f.offset(base, at)}, {reg(old)}, {reg(new)} seq_cst seq_cst")
    return f.op("i1", f"extractvalue {pair}, 1")


def _relax(f: Function, spins: Reg) -> None:
    for pause in machine.host().pause:
        f.call("void", pause)
    with f.when(f.compare("eq", f.binary("and", spins, _YIELD_EVERY - 1), _YIELD_EVERY - 1)):
        f.call("i32", "sched_yield")


def _leave_callers_core(f: Function, state: Reg) -> None:
    """While a BLAS thread spins on the other cores, Linux wakes a worker on the caller's, where it is of no use."""
    core = f.cast("zext", f.call("i32", "sched_getcpu"), "i64")
    is_shared = f.binary(
        "and", f.compare("eq", core, f.load("i64", state, _CORE)), f.compare("ult", core, 8 * _CORE_SET)
    )
    allowed, own = f.stack(_CORE_SET), reg(0, "i32")
    with (
        f.when(is_shared),
        f.when(f.compare("eq", f.call("i32", "sched_getaffinity", own, _CORE_SET, allowed), 0)),
    ):
        byte = f.offset(allowed, f.div(core, 8))
        bit = f.cast("trunc", f.binary("shl", 1, f.binary("and", core, 7)), "i8")
        for _ in range(2):  # forbid that core, which moves the thread, and allow it again
            f.store(f.binary("xor", f.load("i8", byte), bit), byte)
            f.call("i32", "sched_setaffinity", own, _CORE_SET, allowed)


def _chunk(module: Module) -> None:
    f = module.function("jl_chunk", "void", _JOB_FIELDS | {"chunk": "i64", "thread": "i64"})
    kernel, args, rows, block, chunks, _, chunk, thread = f.params
    blocks = f.div(f.add(rows, f.sub(block, 1)), block)
    first, last = (f.mul(f.div(f.mul(blocks, f.add(chunk, k)), chunks), block) for k in (0, 1))
    with f.count(first, f.min(last, rows), block) as low:
        f.call_pointer("void", kernel, args, low, f.min(f.add(low, block), rows), chunk, thread)
    f.ret()


def _work(module: Module, state: Reg) -> None:
    f = module.function("jl_work", "void", {"thread": "i64"})
    job = [f.load(type, state, _JOB + 8 * at) for at, type in enumerate(_JOB_FIELDS.values())]
    chunks, threads = job[-2:]
    with f.when(f.compare("slt", f.params[0], threads)), f.count(0, threads) as turn:
        share = f.binary("urem", f.add(f.params[0], turn), threads)
        end = f.div(f.mul(f.add(share, 1), chunks), threads)
        with f.forever() as done:
            chunk = _atomic(f, "add", state, f.add(_CURSORS, f.mul(share, 128)), 1)
            f.leave_if(f.compare("sge", chunk, end), done)
            f.call("void", "jl_chunk", *job, chunk, f.params[0])
    f.ret()


def _worker(module: Module, state: Reg) -> None:
    f = module.function("jl_worker", "ptr", {"thread": "i64"})
    seen, spins, kinds = f.variable("i64", 0), f.variable("i64", 0), reg(abi.ALL_FP_FLAGS, "i32")
    mutex, wake = f.offset(state, _MUTEX), f.offset(state, _WAKE)

    def is_new(word: Reg) -> Reg:
        is_open = f.nonzero(f.binary("and", word, _OPEN))
        return f.binary("and", is_open, f.compare("ne", f.div(word, _GENERATION), seen.get()))

    with f.forever():
        with (
            f.when(is_new(word := _peek(f, state, _STATE))),
            f.when(_swap_if(f, state, _STATE, word, f.add(word, 1))),
        ):
            seen.set(f.div(word, _GENERATION))
            f.call("void", "jl_work", f.params[0])
            with f.when(f.nonzero(flags := f.call("i32", "fetestexcept", kinds))):
                _atomic(f, "or", state, _FLAGS, f.cast("zext", flags, "i64"))
                f.call("i32", "feclearexcept", kinds)
            _atomic(f, "sub", state, _STATE, 1)
            spins.set(0)
        if sys.platform == "linux":
            with f.when(f.compare("eq", f.binary("and", spins.get(), _YIELD_EVERY - 1), 0)):
                _leave_callers_core(f, state)
        spins.set(count := f.binary("add", spins.get(), 1))
        _relax(f, count)
        with f.when(f.compare("sgt", count, _SPINS)):
            f.call("i32", "pthread_mutex_lock", mutex)
            _atomic(f, "xchg", state, _SLEEPERS, 1)
            with f.when(f.negate(is_new(_peek(f, state, _STATE)))):
                f.call("i32", "pthread_cond_wait", wake, mutex)
            f.call("i32", "pthread_mutex_unlock", mutex)
            spins.set(0)
    f.ret(NULL)


def _run(module: Module, state: Reg) -> None:
    f = module.function("jl_run", "void", _JOB_FIELDS)
    chunks, threads = f.params[-2:]
    with f.when(f.compare("sgt", threads, 1)), f.when(_swap_if(f, state, _BUSY, 0, 1)):
        for at, field in enumerate(f.params):
            f.store(field, state, _JOB + 8 * at)
        with f.count(0, threads) as share:
            f.store(f.div(f.mul(share, chunks), threads), state, f.add(_CURSORS, f.mul(share, 128)))
        if sys.platform == "linux":
            f.store(f.cast("zext", f.call("i32", "sched_getcpu"), "i64"), state, _CORE)
        _atomic(f, "add", state, _STATE, _GENERATION + _OPEN)
        with f.when(f.nonzero(_peek(f, state, _SLEEPERS))):
            f.call("i32", "pthread_mutex_lock", f.offset(state, _MUTEX))
            _atomic(f, "xchg", state, _SLEEPERS, 0)
            f.call("i32", "pthread_mutex_unlock", f.offset(state, _MUTEX))
            f.call("i32", "pthread_cond_broadcast", f.offset(state, _WAKE))
        f.call("void", "jl_work", 0)
        _atomic(f, "sub", state, _STATE, _OPEN)
        with f.count(0, 2**62) as spins:
            with f.when(f.compare("eq", f.binary("and", _peek(f, state, _STATE), _OPEN - 1), 0)):
                with f.when(f.nonzero(flags := _peek(f, state, _FLAGS))):
                    f.store(0, state, _FLAGS)
                    f.call("i32", "feraiseexcept", f.cast("trunc", flags, "i32"))
                _atomic(f, "xchg", state, _BUSY, 0)
                f.ret()
            _relax(f, spins)
    with f.count(0, chunks) as chunk:
        f.call("void", "jl_chunk", *f.params, chunk, 0)
    f.ret()
