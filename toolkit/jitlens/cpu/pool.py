"""The thread pool, in native code.

A job's rows are cut into chunks, and each thread has its own share of them, so that a loop finds the same rows in
the same cache. Only in a long job does a thread go on to help with the others' shares. The caller never waits for a
worker that has not begun, so a worker that is asleep or that BLAS has pushed off its core costs nothing.

Moving a cache line between cores can take a quarter of a microsecond. So each worker has a *mailbox* of one line,
which holds the job, the claim on it and the answer.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading

from jitlens.cpu import abi, machine
from jitlens.cpu.llvm import NULL, Function, Int, Module, Reg, pointer, reg
from jitlens.settings import MAX_THREADS

# The shared state, with what different threads write on different cache lines. `_SLEEPERS` has a bit for each.
_LINE = 128
_BUSY, _SLEEPERS, _CORE, _MUTEX, _WAKE, _MAILBOXES = range(0, 6 * _LINE, _LINE)
_CURSORS = _MAILBOXES + _LINE * MAX_THREADS
_SIZE = _CURSORS + _LINE * MAX_THREADS
# A mailbox starts with its status. One that is not negative means idle, and holds the last job's floating-point flags.
_SHORT_JOB, _LONG_JOB, _RUNNING = -2, -3, -1
# `kernel` is called on at most `block` rows at a time. A chunk starts at a multiple of `grain`.
_JOB_FIELDS = {"kernel": "ptr", "args": "ptr"} | dict.fromkeys(
    ("rows", "block", "grain", "chunks", "threads"), "i64"
)
KERNEL_PARAMS = {"args": "ptr", "lo": "i64", "hi": "i64", "chunk": "i64", "thread": "i64"}
_SPINS, _EAGER_SPINS, _YIELD_EVERY = 8192, 1024, 128  # a few hundred microseconds awake after a job
_CORE_SET = 128  # bytes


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
        _chunks(module)
        for add in (_work, _worker, _run):
            add(module, pointer(self._address))


def _atomic(f: Function, name: str, base: Reg, at: Int, value: Int) -> Reg:
    return f.op("i64", f"atomicrmw {name} {f.offset(base, at)}, {reg(value)} seq_cst")


def _peek(f: Function, base: Reg, at: Int) -> Reg:
    return f.op("i64", f"load atomic i64, {f.offset(base, at)} seq_cst, align 8")


def _swap_if(f: Function, base: Reg, at: Int, old: Int, new: Int) -> Reg:
    pair = f.op("{i64, i1}", f"cmpxchg {f.offset(base, at)}, {reg(old)}, {reg(new)} seq_cst seq_cst")
    return f.op("i1", f"extractvalue {pair}, 1")


def _post(f: Function, base: Reg, value: Int) -> None:
    f.do(f"store atomic {reg(value)}, {base} release, align 8")


def _mailbox(f: Function, state: Reg, thread: Int) -> Reg:
    return f.offset(state, f.add(_MAILBOXES, f.mul(thread, _LINE)))


def _relax(f: Function, spins: Reg) -> None:
    for pause in machine.host().pause:
        f.call("void", pause)
    is_due = f.compare("eq", f.binary("and", spins, _YIELD_EVERY - 1), 0)
    with f.when(is_due), f.when(f.compare("sge", spins, _EAGER_SPINS)):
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


def _chunks(module: Module) -> None:
    f = module.function("jl_chunks", "void", _JOB_FIELDS | {"first": "i64", "last": "i64", "thread": "i64"})
    kernel, args, rows, block, grain, chunks, _, first, last, thread = f.params
    grains = f.div(f.add(rows, f.sub(grain, 1)), grain)
    with f.count(first, last) as chunk:
        start, stop = (f.mul(f.div(f.mul(grains, f.add(chunk, k)), chunks), grain) for k in (0, 1))
        with f.count(start, stop := f.min(stop, rows), block) as low:
            f.call_pointer("void", kernel, args, low, f.min(f.add(low, block), stop), chunk, thread)
    for fence in machine.host().stream_fence:
        f.call("void", fence)
    f.ret()


def _work(module: Module, state: Reg) -> None:
    f = module.function("jl_work", "void", _JOB_FIELDS | {"is_long": "i1", "share": "i64", "thread": "i64"})
    *job, is_long, own, thread = f.params
    chunks, threads = job[-2:]
    with f.when(f.negate(is_long)):
        f.call(
            "void", "jl_chunks", *job, *(f.div(f.mul(f.add(own, k), chunks), threads) for k in (0, 1)), thread
        )
        f.ret()
    with f.count(0, threads) as turn:
        share = f.binary("urem", f.add(own, turn), threads)
        end = f.div(f.mul(f.add(share, 1), chunks), threads)
        with f.forever() as done:
            chunk = _atomic(f, "add", state, f.add(_CURSORS, f.mul(share, _LINE)), 1)
            f.leave_if(f.compare("sge", chunk, end), done)
            f.call("void", "jl_chunks", *job, chunk, f.add(chunk, 1), thread)
    f.ret()


def _worker(module: Module, state: Reg) -> None:
    f = module.function("jl_worker", "ptr", {"thread": "i64"})
    thread, spins, kinds = f.params[0], f.variable("i64", 0), reg(abi.ALL_FP_FLAGS, "i32")
    mutex, wake, mailbox = f.offset(state, _MUTEX), f.offset(state, _WAKE), _mailbox(f, state, thread)
    with f.forever():
        with f.when(f.compare("slt", status := _peek(f, mailbox, 0), _RUNNING)):
            with f.when(_swap_if(f, mailbox, 0, status, _RUNNING)):
                job = [f.load(type, mailbox, 8 * at) for at, type in enumerate(_JOB_FIELDS.values(), 1)]
                f.call("void", "jl_work", *job, f.compare("eq", status, _LONG_JOB), thread, thread)
                _post(f, mailbox, f.cast("zext", flags := f.call("i32", "fetestexcept", kinds), "i64"))
                with f.when(f.nonzero(flags)):
                    f.call("i32", "feclearexcept", kinds)
            spins.set(1)
        if sys.platform == "linux":
            with f.when(f.compare("eq", f.binary("and", spins.get(), _EAGER_SPINS - 1), 0)):
                _leave_callers_core(f, state)
        spins.set(count := f.binary("add", spins.get(), 1))
        _relax(f, count)
        with f.when(f.compare("sgt", count, _SPINS)):
            f.call("i32", "pthread_mutex_lock", mutex)
            _atomic(f, "or", state, _SLEEPERS, f.binary("shl", 1, thread))
            with f.when(f.compare("sge", _peek(f, mailbox, 0), _RUNNING)):
                f.call("i32", "pthread_cond_wait", wake, mutex)
            f.call("i32", "pthread_mutex_unlock", mutex)
            spins.set(0)
    f.ret(NULL)


def _open(f: Function, state: Reg, job: list[Reg], is_long: Reg) -> None:
    chunks, threads = job[-2:]
    with f.when(is_long), f.count(0, threads) as share:
        f.store(f.div(f.mul(share, chunks), threads), state, f.add(_CURSORS, f.mul(share, _LINE)))
    with f.count(1, threads) as worker:
        mailbox = _mailbox(f, state, worker)
        for at, field in enumerate(job, 1):
            f.store(field, mailbox, 8 * at)
        _post(f, mailbox, f.select(is_long, _LONG_JOB, _SHORT_JOB))
    if sys.platform == "linux":
        core = f.cast("zext", f.call("i32", "sched_getcpu"), "i64")
        with f.when(f.compare("ne", core, f.load("i64", state, _CORE))):
            f.store(core, state, _CORE)
    with f.when(
        is_long
    ):  # a short job does not wait for this: at worst it misses a worker that is falling asleep
        f.do("fence seq_cst")
    wanted = f.binary("lshr", -1, f.sub(64, threads))
    with f.when(f.nonzero(f.binary("and", _peek(f, state, _SLEEPERS), wanted))):
        f.call("i32", "pthread_mutex_lock", f.offset(state, _MUTEX))
        _atomic(f, "xchg", state, _SLEEPERS, 0)
        f.call("i32", "pthread_mutex_unlock", f.offset(state, _MUTEX))
        f.call("i32", "pthread_cond_broadcast", f.offset(state, _WAKE))


def _run(module: Module, state: Reg) -> None:
    f = module.function("jl_run", "void", _JOB_FIELDS | {"is_long": "i1"})
    *job, is_long = f.params
    chunks, threads = job[-2:]
    with (
        f.when(f.compare("sgt", threads, 1)),
        f.when(f.compare("eq", _peek(f, state, _BUSY), 0)),
        f.when(_swap_if(f, state, _BUSY, 0, 1)),
    ):
        _open(f, state, job, is_long)
        f.call("void", "jl_work", *job, is_long, 0, 0)
        with f.count(1, threads) as worker:
            mailbox = _mailbox(f, state, worker)
            with f.when(f.compare("slt", status := _peek(f, mailbox, 0), _RUNNING)):
                with f.when(_swap_if(f, mailbox, 0, status, 0)), f.when(f.negate(is_long)):
                    f.call("void", "jl_work", *job, is_long, worker, 0)
        with f.count(1, threads) as worker:
            mailbox, spins = _mailbox(f, state, worker), f.variable("i64", 0)
            with f.forever() as done:
                f.leave_if(f.compare("sge", flags := _peek(f, mailbox, 0), 0), done)
                spins.set(count := f.binary("add", spins.get(), 1))
                _relax(f, count)
            with f.when(f.nonzero(flags)):
                f.call("i32", "feraiseexcept", f.cast("trunc", flags, "i32"))
        _post(f, f.offset(state, _BUSY), 0)
        f.ret()
    f.call("void", "jl_chunks", *job, 0, chunks, 0)
    f.ret()
