"""The fixed costs of jitlens (a warm call, a first call, the import): `python -m benchmarks.overhead`."""

import argparse
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import jitlens

from . import machine
from .compare import Mismatch, Reference, differences
from .runner import checked_call, warm_up_compiler
from .workloads.registry import Array

CALLS = 20_000
ROUNDS = 15


def bit_and(a: Array, b: Array) -> Array:
    return a & b


def product(a: Array, b: Array) -> Array:
    return a @ b


def opaque(value: object) -> str:
    # There is no numeric work here, so it stays in Python however much the tracer learns.
    return repr(value)


def warm_calls() -> None:
    # Defined here so that importing this module does not compile or decorate anything.
    class Methods:
        @jitlens.function(strict=True)
        def bit_and(self, a: Array, b: Array) -> Array:
            return a & b

        @jitlens.function(strict=True)
        def product(self, a: Array, b: Array) -> Array:
            return a @ b

    def report(label: str, baseline: str, statement: str, names: dict[str, Any]) -> None:
        expected = eval(baseline, names)
        # Twice, since the first call traces and only the second is like the ones timed.
        for _ in range(2):
            if problems := list(differences(eval(statement, names), expected, label, exact=True)):
                raise Mismatch("; ".join(problems))
        # Statements, as a lambda around each would cost as much as the call under test. The sides
        # alternate, and the best round counts, because noise at this scale only ever adds time.
        timers = [timeit.Timer(code, globals=names) for code in (baseline, statement)]
        rounds = [[timer.timeit(CALLS) / CALLS * 1e9 for timer in timers] for _ in range(ROUNDS)]
        plain, ours = (min(side) for side in zip(*rounds))
        print(
            f"{label:<34}{plain:>10.0f}{ours:>12.0f}{ours - plain:>+10.0f}{plain / ours:>9.2f}x", flush=True
        )

    print(f"{'Warm call, 2x2':<34}{'plain ns':>10}{'jitlens ns':>12}{'extra ns':>10}{'speed-up':>10}")
    for function, operator, dtype in ((bit_and, "a & b", "int32"), (product, "a @ b", "float32")):
        names = {
            "a": np.array([[1, 2], [3, 4]], dtype),
            "b": np.array([[5, 6], [7, 8]], dtype),
            "f": jitlens.function(function, strict=True),
            "obj": Methods(),
        }
        report(f"{operator}, {dtype}", operator, "f(a, b)", names)
        report(f"{operator}, {dtype}, by keyword", operator, "f(a=a, b=b)", names)
        report(f"{operator}, {dtype}, as a method", operator, f"obj.{function.__name__}(a, b)", names)
    names = {"plain": opaque, "f": jitlens.function(opaque), "value": object()}
    report("a function that cannot compile", "plain(value)", "f(value)", names)


# Ten array operations each, not counting views, and unlike each other so that no cache can help.


def polynomial(x: Array, y: Array) -> Array:
    return ((((0.5 * x + 1.5) * x - 2.0) * x + 0.25) * x - 3.0) * y + x


def transcendental(x: Array, y: Array) -> Array:
    return np.exp(-x * x) * np.sin(y) + np.log(1.0 + y) * np.tanh(x)


def selection(x: Array, y: Array) -> Array:
    return np.where((x > 0.5) & (y < 0.7), np.maximum(x, y) * 2.0, np.abs(x - y) / 3.0) + 1.0


def stencil(x: Array, y: Array) -> Array:
    centre = x[1:-1, 1:-1]
    flux = x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2] - 4.0 * centre
    return centre + 0.1 * flux * y[1:-1, 1:-1] - 0.01 * centre


def row_reductions(x: Array, y: Array) -> Array:
    centred = x - x.mean(axis=1, keepdims=True)
    scale = np.sqrt((centred * centred).sum(axis=1, keepdims=True) + 1e-6)
    return (centred / scale * y + 1.0).max(axis=1)


def dense_layers(x: Array, y: Array) -> Array:
    hidden = np.maximum(x @ y - 16.0, 0.0)
    return 1.0 / (1.0 + np.exp(-(hidden @ y * 0.01 + x)))


TEN_OPS: tuple[Callable[[Array, Array], Array], ...] = (
    polynomial,
    transcendental,
    selection,
    stencil,
    row_reductions,
    dense_layers,
)


def first_calls() -> None:
    inputs = tuple(np.random.default_rng(0).random((2, 64, 64)))
    print(f"{'First call, ten ops on 64x64':<34}{'ms':>10}")
    times = []
    for function in TEN_OPS:
        reference = Reference(function, inputs)
        # Decorating counts too, or work could hide there.
        start = time.perf_counter()
        compiled = jitlens.function(function, strict=True)
        decorating = time.perf_counter() - start
        times.append(decorating + checked_call(compiled, inputs, reference))
        print(f"{function.__name__:<34}{times[-1] * 1e3:>10.1f}", flush=True)
    print(f"{'median':<34}{statistics.median(times) * 1e3:>10.1f}")


def import_time() -> float:
    """Seconds that `import jitlens` takes in a new process that has imported NumPy."""
    script = "import time, numpy; t = time.perf_counter(); import jitlens; print(time.perf_counter() - t)"
    command = [sys.executable, "-c", script]
    return statistics.median(float(subprocess.check_output(command, text=True)) for _ in range(5))


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__).parse_args()
    print(f"{machine.banner()}\n")
    warm_up_compiler()
    warm_calls()
    print()
    first_calls()
    print(f"\nimport jitlens, on top of NumPy: {import_time() * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
