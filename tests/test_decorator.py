"""The decorator: the source that it finds, the callables that it takes, and its options."""

import contextlib
import importlib
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import jitlens as jl
from promise import agree, picture

RAMP = np.arange(1.0, 7.0)


# Source


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(source):
        (tmp_path / "sample.py").write_bytes(source)
        importlib.invalidate_caches()
        return importlib.import_module("sample")

    yield load
    sys.modules.pop("sample", None)


SOURCES = {
    "crlf": b"def f(x):\r\n    y = x * 2\r\n    return y + \\\r\n  1\r\n",
    "tabs": b"if 1:\n\tdef f(x):\n\t\t'''a\nb'''\n\t\treturn x * 2 + 1\n",
    "accents": "def f(x):\n    é, ﬁ = 'ñ', x * 2; return fi + len(é)\n".encode(),
    "latin-1": "# coding: latin-1\ndef f(x):\n    return x * 2 + len('é')\n".encode("latin-1"),
    "byte-order mark": b"\xef\xbb\xbfdef f(x):\n    return x * 2 + 1",
    "form feed": b"\x0c\n# \x0c\ndef f(x):\n    return x * 2 + 1\n",
    "lambdas": b"g, f, h = lambda x: x * 9, lambda x: x * 2 + 1, lambda x: x\n",
    "redefined": b"def f(x):\n    return x\ndef f(x):\n    return x * 2 + 1\n",
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_unusual_source_compiles(load, source):
    assert picture(jl.function(load(source).f, strict=True)(RAMP)) == picture(RAMP * 2 + 1)


@pytest.mark.parametrize("now", [b"def f(x):\n    return x * 3\n", b"def f(:\n", b"", None])
def test_an_edited_or_missing_file_runs_in_python(load, tmp_path, now):
    module = load(b"def f(x):\n    return x * 2\n")
    (tmp_path / "sample.py").unlink() if now is None else (tmp_path / "sample.py").write_bytes(now)
    trace = jl.trace(module.f, RAMP)
    assert picture(trace.result) == picture(RAMP * 2)
    [line] = trace.python_lines
    assert "has changed" in line.reason or "not available" in line.reason


# The decorator and its options


@dataclass
class Filter:
    gain: float

    @jl.function(strict=True)
    def apply(self, x, shift=0.0, *more, times=1, **named):
        return x * self.gain * times + shift + sum(more) + named.get("extra", 0)

    @jl.function(strict=True)
    @classmethod
    def of_class(cls, x):
        return cls(2.0).apply(x)

    @staticmethod
    @jl.function(strict=True)
    def of_nothing(x):
        return -x


def test_methods_keywords_and_defaults():
    one, plain = Filter(3.0), Filter.apply.__wrapped__
    for args, named in [
        ((RAMP,), {}),
        ((RAMP, 1.0, 2, 3), {}),
        ((), {"times": 2, "x": RAMP}),
        ((), {"x": RAMP, "times": 2}),
        ((RAMP,), {"extra": 5, "shift": 1}),
    ] * 2:
        assert picture(one.apply(*args, **named)) == picture(plain(one, *args, **named))
    assert picture((Filter.of_class(RAMP), one.of_nothing(RAMP))) == picture((RAMP * 2, -RAMP))
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'x'"):
        one.apply()


def test_nested_containers_go_in_and_out():
    def layers(net, x):
        for layer in net["layers"]:
            x = np.maximum(x * layer["w"][0] + layer["w"][1], 0)
        return {"out": [x, (x[0], None)], "same": net["layers"]}

    agree(layers, *(({"layers": [{"w": (RAMP, 0.5)}] * depth}, RAMP) for depth in (1, 3)))


def test_lower_compiles_without_running():
    @jl.function
    def bump(x, loud=False):
        x += 1
        if loud:
            print(x)

    x = RAMP.copy()
    assert "define" in bump.lower(x).ir("llvm") and x[0] == 1
    with pytest.raises(jl.TraceError, match="print"):
        bump.lower(x, loud=True)


def test_options_nest_and_are_part_of_the_key():
    chain = jl.function(lambda x: x * 2 + 1)
    with jl.options(fusion=False):
        with contextlib.suppress(KeyError), jl.options(fusion=True, threads=1):
            raise KeyError
        assert (jl.get_options()["fusion"], jl.get_options()["threads"]) == (False, 0)
        apart = jl.trace(chain, RAMP)
    together = jl.trace(chain, RAMP)
    assert "fused" in together.ir("optimized") and "fused" not in apart.ir("optimized")
    assert together.regions[0].recompiles == ["the options changed"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fuson": False}, "Did you mean 'fusion'"),
        ({"fusion": 0}, "True or False"),
        ({"threads": -1}, "from 0"),
    ],
)
def test_bad_options_are_explained(options, message):
    before = jl.get_options()
    for use in (jl.function, jl.set_options, lambda **named: jl.options(**named).__enter__()):
        with pytest.raises(ValueError, match=message):
            use(**options)
    assert jl.get_options() == before


def test_a_fault_of_the_compiler_leaves_the_code_running(monkeypatch):
    monkeypatch.setattr("jitlens.passes.fusion.Producers", lambda *args: 1 / 0)
    with pytest.warns(UserWarning, match="jitlens failed to compile"):
        assert picture(jl.function(lambda x: x * 2 + 1)(RAMP)) == picture(RAMP * 2 + 1)
