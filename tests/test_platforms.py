"""Other processors, and source files as other systems and editors save them."""

import codecs
import importlib
import multiprocessing
import os
import pickle
import sys
import zipfile
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import llvmlite.binding as llvm
import numpy as np
import pytest

import jitlens as jl
from benchmarks.workloads import WORKLOADS
from jitlens.cpu import machine

AARCH64 = 183  # in the header of an ELF file
SAMPLE = list(WORKLOADS.values())[:: 1 if os.environ.get("JITLENS_ARM_CASES") == "all" else 8]


def compile_for_arm():
    """Takes this for an Arm machine, which spoils the process for other tests.

    The compiler runs some of its code to check it, so each module is loaded for the real processor as well.
    """
    real, load, objects = machine.host(), machine.load, []
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.get_process_triple = lambda: "aarch64-unknown-linux-gnu"
    llvm.get_host_cpu_name = lambda: "neoverse-n1"
    llvm.get_host_cpu_features = lambda: llvm.FeatureMap(neon=True)
    arm = machine.host.__wrapped__()

    def for_both(module, *args):
        objects.append(arm.machine.emit_object(machine._optimized(module)))
        with mock.patch.object(machine, "host", lambda: real):
            return load(module, *args)

    machine.host, machine.load = lambda: arm, for_both
    for workload in SAMPLE:
        jl.function(workload.function, threads=2).lower(*workload.inputs("small"))
    assert len(objects) > len(SAMPLE)  # the allocator and the thread pool too
    assert {int.from_bytes(code[18:20], "little") for code in objects} == {AARCH64}
    assembly = jl.function(lambda x: np.sqrt(x * x + 1)).lower(np.ones(1000)).ir("asm")
    assert any("fsqrt" in line and ".2d" in line for line in assembly.splitlines())
    assert "fmla" not in assembly


def test_the_code_compiles_for_arm():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(compile_for_arm).result()


SOURCE = '''import jitlens as jl


def glätten(x):
    """Mittelwert über zwei Nachbarn.

Diese Zeile ist nicht eingerückt."""
    return (x[1:] + \\
  x[:-1]) / 2  # café


class Maß:
    @staticmethod
    @jl.function(strict=True)
    def f(x, µ=2):
        größe = len("é°"); halb = lambda v: v / größe
        return halb(glätten(x)) * µ
'''
FORMS = {
    "plain": SOURCE.encode(),
    "crlf": SOURCE.replace("\n", "\r\n").encode(),
    "cr": SOURCE.replace("\n", "\r").encode(),
    "tabs": SOURCE.replace("    ", "\t").encode(),
    "bom": codecs.BOM_UTF8 + SOURCE.encode(),
    "no last newline": SOURCE.rstrip().encode(),
    "form feeds": SOURCE.replace("\n\n\n", "\n\f\n").encode(),
    "line separator in a comment": SOURCE.replace("café", "ca\u2028fé").encode(),
    "decomposed accents": SOURCE.replace("ä", "a\u0308").encode(),
    "latin-1": f"# coding: latin-1\n{SOURCE}".encode("latin-1"),
    "cp1252 with crlf": f"# -*- coding: cp1252 -*-\n# 5 €\n{SOURCE}".replace("\n", "\r\n").encode("cp1252"),
    "gb18030": f"# coding: gb18030\n# 平滑\n{SOURCE}".encode("gb18030"),
}


@pytest.mark.parametrize(("form", "zipped"), [*((form, False) for form in FORMS), ("crlf", True)])
def test_source_files_compile_however_they_were_saved(form, zipped, tmp_path, monkeypatch):
    (folder := tmp_path / "mes données").mkdir()
    if zipped:
        with zipfile.ZipFile(folder := folder / "modules.zip", "w") as archive:
            archive.writestr("saved.py", FORMS[form])
    else:
        (folder / "saved.py").write_bytes(FORMS[form])
    monkeypatch.syspath_prepend(folder)
    function = importlib.import_module("saved").Maß.f
    del sys.modules["saved"]  # so that it pickles by value
    for compiled in (function, pickle.loads(pickle.dumps(function))):
        assert compiled(np.arange(4.0)).tolist() == [0.5, 1.5, 2.5]
