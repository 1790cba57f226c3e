"""Lists what compiles, and how. `python -m jitlens.numpy_api.catalogue` prints docs/supported-numpy.md."""

from __future__ import annotations

import cmath
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from jitlens.ir.builder import NUMERIC
from jitlens.loops import forms
from jitlens.numpy_api.library import Routine
from jitlens.numpy_api.random import Draw
from jitlens.ops import reductions
from jitlens.tracing import builtins, rules  # noqa: F401  (`builtins` has the rules for `math`)

_KINDS = {"b": "bool", "i": "signed", "u": "unsigned", "f": "float", "c": "complex"}
_MODULES = {
    "np": np,
    "np.linalg": np.linalg,
    "np.fft": np.fft,
    "np.lib.stride_tricks": np.lib.stride_tricks,
    "np.random": np.random,
    "math": math,
    "cmath": cmath,
}
_INTRODUCTION = """\
# Supported NumPy

This page is generated from the rules and op definitions, with NumPy {version}:

```
python -m jitlens.numpy_api.catalogue > docs/supported-numpy.md
```

Everything on it compiles, inside loops too, in one of these ways.

| Way | What happens |
|---|---|
| native | It becomes ops of the graph: fused native code, a view or a constant |
| NumPy's loop | A fused kernel calls NumPy's own inner loop on a block of elements, with no Python in between |
| call | The compiled region calls the function itself, and the code around it still compiles |
| native or call | Native for the usual arguments, and a call for the others |

A ufunc inside a native function runs as the table of ufuncs says, and a large matrix product runs NumPy's BLAS loop.

Arrays may have any strides and order, and any boolean, integer, `float32`, `float64`, `complex64` or `complex128`
dtype. A line runs in Python if it has:

- a function that is not listed here, or arguments that its rule does not take;
- `float16` or `longdouble`, in a result too (`np.sin` of `int8` is `float16`);
- a masked, structured, object or byte-swapped array, or a subclass of `ndarray`;
- a cast from complex to real, or a single boolean as an index.

`Trace.python_lines` gives the line and the reason.

## Ufuncs

Operators are these ufuncs. They take `out=` (positional too), `where=` and `dtype=`, and have `.outer`. `.reduce`,
`.accumulate` and `.at` are native for {reductions}, and calls for the others, as `.reduceat` is.
Numeric ufuncs of other libraries, such as those of `scipy.special`, run their own loops in the same way.
The columns give the kinds of dtype that the ufunc computes in, after NumPy's promotion.
"""


def _way(target: Any) -> str | None:
    functions = [rule.function for rule in rules.lookup(target)]
    if len(functions) == 1 and isinstance(functions[0], partial):  # a function of `np.random`
        return _way(f"RandomState.{functions[0].args[0]}")
    ways = {"call" if isinstance(function, (Routine, Draw)) else "native" for function in functions}
    return " or ".join(sorted(ways, reverse=True)) or ("native" if rules.is_pure(target) else None)


def _public(owner: Any) -> list[str]:
    return sorted(name for name in getattr(owner, "__all__", dir(owner)) if not name.startswith("_"))


def _is_elementwise(thing: Any) -> bool:
    return isinstance(thing, np.ufunc) and thing.signature is None


def _ufunc_rows() -> Iterator[str]:
    for name in _public(np):
        if _is_elementwise(ufunc := getattr(np, name)):
            present = {np.dtype(types[0]).kind for types in ufunc.types if types[0] in NUMERIC}
            native = {kind for kind in present if forms.has_form(ufunc, kind)}
            columns = (native, present - native, set()) if ufunc.nout == 1 else (set(), set(), present)
            if present:
                cells = (
                    ", ".join(word for kind, word in _KINDS.items() if kind in kinds) for kinds in columns
                )
                yield f"| `np.{name}` | {' | '.join(cells)} |"


def _sections() -> Iterator[tuple[str, dict[str, str | None]]]:
    for prefix, module in _MODULES.items():
        members = {name: getattr(module, name) for name in _public(module)}
        ways = {
            f"{prefix}.{name}": _way(thing) or _way(f"{type(thing).__name__}.__getitem__")
            for name, thing in members.items()
        }
        yield f"`{prefix}`", ways
    for kind in (np.ndarray, np.random.Generator, np.random.RandomState):
        own = kind.__name__
        ways = {f"{own}.{name}": _way(f"{own}.{name}") for name in _public(kind)}
        if kind is np.ndarray:
            ways |= {f"{own}.{name}": way for name in _public(kind) if (way := _way(f"property.{name}"))}
        yield f"`{own}`", ways


def page() -> str:
    native = ", ".join(f"`{ufunc.__name__}`" for ufunc in reductions.NATIVE)
    lines = [_INTRODUCTION.format(version=".".join(np.__version__.split(".")[:2]), reductions=native)]
    lines += ["| Name | Native | NumPy's loop | Call |", "|---|---|---|---|", *_ufunc_rows()]
    for title, ways in _sections():
        lines += ["", f"## {title}", "", "| Name | Way |", "|---|---|"]
        lines += [f"| `{name}` | {way} |" for name, way in ways.items() if way]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
