"""The host processor: how LLVM compiles for it and loads the result, and how many threads it has to give."""

from __future__ import annotations

import itertools
import math
import multiprocessing
import os
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from jitlens.cpu import abi
from jitlens.cpu.llvm import Module
from jitlens.settings import MAX_THREADS

_LIBRARIES_PER_LINKER = 16
_numbers = itertools.count()
_lock = threading.RLock()


@dataclass(frozen=True)
class Host:
    machine: llvm.TargetMachine
    vector_bytes: int
    has_fma: bool
    pause: tuple[str, ...]  # the intrinsic for a spin loop, if there is one
    stream_fence: tuple[str, ...]  # the one that orders stores past the caches, if they need it
    has_avx512: bool  # the processor, whatever the code is generated for
    registers: int  # for vectors


@cache
def host() -> Host:
    """`JITLENS_CPU=avx2` keeps the code to AVX2 on a processor that has more."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features, triple = llvm.get_host_cpu_features(), llvm.get_process_triple()
    cpu, has_avx512 = llvm.get_host_cpu_name(), bool(features.get("avx512vl"))
    wanted = os.environ.get("JITLENS_CPU") or "native"
    if wanted not in ("native", "avx2"):
        raise ValueError(f"JITLENS_CPU must be native or avx2, not {wanted!r}.")
    if wanted == "avx2" and has_avx512:
        cpu = "haswell"
        features.update(
            {name: False for name in features if name.startswith(("avx512", "avx10", "amx", "evex"))}
        )
    machine = llvm.Target.from_triple(triple).create_target_machine(
        cpu, features.flatten(), 1, "pic", "small"
    )
    is_x86 = triple.startswith("x86")
    width = 64 if features.get("avx512vl") else 32 if features.get("avx2") else 16
    registers = 16 if is_x86 and width < 64 else 32
    return Host(
        machine,
        width,
        features.get("fma", not is_x86),
        ("llvm.x86.sse2.pause",) * is_x86,
        ("llvm.x86.sse.sfence",) * is_x86,
        has_avx512,
        registers,
    )


@cache
def available_threads() -> int:
    """The cores that this process may use. A container often sees many and has a quota of one.

    Dask and joblib give each worker its share in `OMP_NUM_THREADS`. Other pools start a process for each core.
    """
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = Path("/sys/fs/cgroup/cpu.max")
    if limit.exists() and (fields := limit.read_text().split())[0] != "max":
        count = min(count, math.ceil(int(fields[0]) / int(fields[1])))
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if share.isdecimal() and int(share):
        count = min(count, int(share))
    elif multiprocessing.parent_process() is not None:
        count = 1
    return min(count, MAX_THREADS)


def _optimized(module: Module) -> llvm.ModuleRef:
    """Kernels are emitted as vector code and only need their variables in registers. Scalar loops get more."""
    machine = host().machine
    parsed = llvm.parse_assembly(str(module), llvm.create_context())
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    with (
        llvm.create_pipeline_tuning_options(2) as tuning,
        llvm.create_pass_builder(machine, tuning) as builder,
    ):
        for function in module.functions:
            with (
                builder.getFunctionPassManager()
                if function.tidy
                else llvm.create_new_function_pass_manager() as passes
            ):
                if not function.tidy:
                    passes.add_sroa_pass()
                passes.run(code := parsed.get_function(function.name), builder)
            for attribute in ("noinline", "optnone") if function.hasty and not function.tidy else ():
                code.add_function_attribute(attribute)
    return parsed


def listing(module: Module, stage: str) -> str:
    with _lock:
        parsed = _optimized(module)
        return str(parsed) if stage == "llvm" else host().machine.emit_assembly(parsed)


class Library(dict[str, int]):
    """The addresses of some functions, whose code stays loaded for as long as this lives."""


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps about 12 kB for each library that it has ever loaded, so it is replaced now and then."""
    return llvm.create_lljit_compiler(host().machine, use_jit_link=True)


def load(module: Module, exports: list[str], support: Mapping[str, int]) -> Library:
    with _lock:
        builder = llvm.JITLibraryBuilder().add_object_img(host().machine.emit_object(_optimized(module)))
        for name in module.imports():
            builder.import_symbol(name, support[name] if name.startswith("jl_") else abi.address_of(name))
        for name in exports:
            builder.export_symbol(name)
        number = next(_numbers)
        linker = _linker(number // _LIBRARIES_PER_LINKER)
        loaded = builder.add_current_process().link(linker, f"jitlens{number}")
    library = Library({name: loaded[name] for name in exports})
    # The linker has to outlive its code, which the garbage collector's own order would not ensure.
    weakref.finalize(library, lambda linker: loaded.close(), linker).atexit = False
    return library


os.register_at_fork(after_in_child=available_threads.cache_clear)
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]
