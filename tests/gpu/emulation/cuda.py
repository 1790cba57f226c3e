"""Stands in for the parts of `cupy.cuda` that jitlens calls, with the behaviour that CuPy's source shows.

Work waits in its stream until something waits for it, and memory is reused as CuPy's pool reuses it, filled with
rubbish. So a missing wait, or a buffer that is given back too early, gives a wrong result here too.
"""

import atexit
import collections
import ctypes
import functools
import itertools
import mmap
import re
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

HERE = Path(__file__).parent
CAPACITY, GAP = 1 << 32, 512
# The sanitizer's calls go to `threads.cpp`. Products must not contract, and signed overflow is a fault.
_FLAGS = """-std=c++17 -shared -fPIC -pipe -w -ffp-contract=off -fno-exceptions -nostdlib -fsanitize=kernel-address
    --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0 --param=asan-globals=0""".split()

counts = collections.Counter()  # of launches, graphs, waits and copies, for tests to look at
lock = threading.RLock()
_local = threading.local()
_numbers = itertools.count()


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


@functools.cache
def _machine():
    folder = Path(tempfile.mkdtemp(prefix="jitlens-emulation-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    command = ["g++", "-std=c++17", "-O2", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", HERE / "threads.cpp"]
    subprocess.run([*command, "-o", folder / "threads.so"], check=True)
    library = ctypes.CDLL(str(folder / "threads.so"))
    library.launch.restype = ctypes.c_char_p
    memory, allocated = (np.frombuffer(mmap.mmap(-1, CAPACITY, mmap.MAP_PRIVATE), np.uint8) for _ in range(2))
    library.set_memory(*map(ctypes.c_void_p, (memory.ctypes.data, CAPACITY, allocated.ctypes.data)))
    free = collections.defaultdict(list)
    start = memory.ctypes.data
    return SimpleNamespace(
        folder=folder, library=library, memory=memory, allocated=allocated, start=start, used=GAP, free=free
    )


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else next(_numbers) + 2
        self._queue, self._captured = collections.deque(), None

    def __enter__(self):
        _local.__dict__.setdefault("streams", []).append(self)
        return self

    def __exit__(self, *args):
        _local.streams.pop()

    def _submit(self, work, capturable=False):
        if self._captured is not None and not capturable:
            raise RuntimeError("the current stream is capturing")
        (self._queue if self._captured is None else self._captured).append(work)
        if len(self._queue) > 1000:
            self._drain()

    def _drain(self, until=None):
        with lock:
            while self._queue and not (until and until._time):
                self._queue.popleft()()

    def synchronize(self):
        counts["waits"] += 1
        self._drain()

    def record(self, event=None):
        (event := event or Event()).record(self)
        return event

    def wait_event(self, event):
        self._submit(event.synchronize)

    def begin_capture(self, mode=None):
        if self.ptr == 0:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self._captured = []

    def end_capture(self):
        counts["captures"] += 1
        graph, self._captured = Graph(self._captured), None
        return graph


_null = Stream(null=True)


def get_current_stream(device_id=-1):
    return (getattr(_local, "streams", None) or [_null])[-1]


class Graph:
    def __init__(self, work):
        self._work = work

    def launch(self, stream=None):
        counts["graph launches"] += 1
        for work in self._work:
            (stream or get_current_stream())._submit(work)


class Event:
    def __init__(self):
        self._time = self._stream = None

    def record(self, stream=None):
        self._stream = stream or get_current_stream()
        self._stream._submit(lambda: setattr(self, "_time", time.perf_counter()))

    def synchronize(self):
        self._stream._drain(until=self)


def get_elapsed_time(start_event, end_event):
    if start_event._time is None or end_event._time is None:
        raise CUDARuntimeError("cudaErrorNotReady")
    return 1000 * (end_event._time - start_event._time)


class Device:
    compute_capability = "90"

    def __init__(self, device=None):
        self.id = int(device or 0)

    def __enter__(self):
        if self.id:
            raise CUDARuntimeError("cudaErrorInvalidDevice")
        return self

    def __exit__(self, *args):
        pass

    def synchronize(self):
        get_current_stream().synchronize()


def is_available():
    return True


runtime = SimpleNamespace(getDeviceCount=lambda: 1, getDevice=lambda: 0)


class Memory:
    ptr = size = 0

    def __init__(self, size):
        if size:
            machine, stream, self._counts = _machine(), get_current_stream(), counts
            self._pool = machine.free[stream.ptr, size]
            with lock:
                if not self._pool:
                    if machine.used + size + GAP > CAPACITY:
                        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
                    self._pool.append(machine.used)
                    machine.allocated[machine.used : machine.used + -(-size // 4) * 4] = 1
                    machine.used += -(-size // GAP) * GAP + GAP
                self._pool.sort()  # CuPy merges free neighbours, so equal requests get equal addresses again
                self._offset = at = self._pool.pop(0)
            self.ptr, self.size = machine.start + at, size
            counts["bytes in use"] += size
            stream._submit(lambda: machine.memory[at : at + size].fill(0xCD))

    def __del__(self):
        if self.size:
            self._counts["bytes in use"] -= self.size
            self._pool.append(self._offset)


class MemoryPointer:
    def __init__(self, mem, offset):
        assert mem.ptr != 0 or offset == 0
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        assert type(offset) is int
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def _enqueue(self, size, stream, work):
        assert size == 0 or self.mem.ptr <= self.ptr <= self.mem.ptr + self.mem.size - size
        if size:
            (stream or get_current_stream())._submit(work)

    def copy_from_host_async(self, mem, size, stream=None):
        """The driver takes its own copy of pageable memory at once, and reads pinned memory later."""
        counts["uploads"] += 1
        is_pinned = any(low <= mem < high for low, high in _pinned)
        counts["pinned uploads"] += is_pinned
        source = mem if is_pinned else ctypes.string_at(mem, size)
        self._enqueue(size, stream, functools.partial(ctypes.memmove, self.ptr, source, size))

    def copy_to_host_async(self, mem, size, stream=None):
        counts["downloads"] += 1
        self._enqueue(size, stream, functools.partial(ctypes.memmove, mem, self.ptr, size))

    def memset_async(self, value, size, stream=None):
        self._enqueue(size, stream, functools.partial(ctypes.memset, self.ptr, value, size))


def alloc(size):
    return MemoryPointer(Memory(size), 0)


_pinned = set()


class PinnedMemoryPointer(bytearray):
    def __del__(self):
        _pinned.discard(self.bounds)


def alloc_pinned_memory(size):
    memory = PinnedMemoryPointer(size)
    start = np.frombuffer(memory, np.uint8).ctypes.data
    memory.bounds = start, start + size
    _pinned.add(memory.bounds)
    return memory


class NVRTCError(RuntimeError):
    pass


def _compile(prog, options):
    prog.path = _machine().folder / f"kernels{next(_numbers)}.so"
    exports = "".join(
        f"EXPORT({name})\n" for name in re.findall(r"__launch_bounds__\(\d+\) (\w+)\(", prog.source)
    )
    command = ["g++", *_FLAGS, "-include", HERE / "kernel.h", "-x", "c++", "-", "-o", prog.path]
    command += ["-x", "none", _machine().folder / "threads.so", "-lm", "-lgcc"]
    done = subprocess.run(command, input=prog.source + exports, capture_output=True, text=True)
    prog.log = done.stderr
    counts["compilations"] += 1
    if done.returncode:
        raise NVRTCError("NVRTC_ERROR_COMPILATION")
    for observe in observers:
        observe(prog.source)


observers = []  # each is called with every source that is compiled
nvrtc = SimpleNamespace(
    NVRTCError=NVRTCError,
    createProgram=lambda src, name, headers, include_names: SimpleNamespace(source=src),
    compileProgram=_compile,
    getCUBIN=lambda prog: bytes(prog.path),
    getProgramLog=lambda prog: prog.log,
    destroyProgram=lambda prog: None,
)


class Module:
    def load(self, cubin):
        self._library = ctypes.CDLL(cubin.decode())
        Path(cubin.decode()).unlink()

    def get_function(self, name):
        return Function(self, name)


class Function:
    backwards = itertools.cycle([True, False, True])

    def __init__(self, module, funcname):
        self._thread = getattr(module._library, f"{funcname}_thread")
        signature = getattr(module._library, f"{funcname}_signature")
        signature.restype = ctypes.c_char_p
        self._signature = signature().decode()

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        assert type(grid) is tuple and type(block) is tuple and 0 < grid[0] < 2**31
        assert all(type(x) is int or isinstance(x, np.generic) for x in args)
        values = [np.array(x, np.int64 if type(x) is int else None) for x in args]
        given = "".join(x.dtype.char if x.dtype.kind == "f" else str(x.itemsize) for x in values)
        assert given == self._signature, f"the kernel takes {self._signature}, not {given}"
        counts["launches"] += stream is None or stream._captured is None

        def run():
            addresses = (ctypes.c_void_p * len(values))(*(x.ctypes.data for x in values))
            fault = _machine().library.launch(
                self._thread, addresses, grid[0], block[0], next(self.backwards)
            )
            counts["kernels"] += 1
            if fault:
                raise CUDARuntimeError(fault.decode())

        (stream or get_current_stream())._submit(run, capturable=True)
