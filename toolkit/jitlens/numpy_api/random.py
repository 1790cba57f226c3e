"""Random draws, from the user's own generator and so with NumPy's stream."""

from __future__ import annotations

import contextlib
import inspect
import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jitlens import settings
from jitlens.ir.builder import as_value, handle
from jitlens.ir.graph import HANDLE, Dim, Value
from jitlens.ir.layout import is_c_contiguous
from jitlens.ir.sizes import at_most, product
from jitlens.numpy_api import library, trials
from jitlens.numpy_api.arguments import constant_or_none, decline, shape_of
from jitlens.numpy_api.ufuncs import deliver
from jitlens.ops import draws, effects
from jitlens.ops.effects import UNKNOWN
from jitlens.tracing import calls, containers, guards, operators
from jitlens.tracing.rules import NotHandled, composite, intrinsic, lookup
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import External, Made

_LEGACY: Any = np.random.mtrand._rand  # type: ignore[attr-defined]
_NOT_DRAWS = {
    "bit_generator",
    "bytes",
    "random_integers",
    "tomaxint",
    "get_state",
    "seed",
    "set_state",
    "shuffle",
    "spawn",
}
_FEW = 64
_BY_DIMENSIONS = {"rand": "random_sample", "randn": "standard_normal"}
_OPTIONS = {"axis", "endpoint", "replace", "shuffle", "tol"}  # these change neither dtype nor rank
_GUESSES = ((1, 2, 3), (0.5, 0.5, 0.5), (2, 2, 2))  # of which every distribution takes one as its parameters


def _handle(t: Tracer, generator: Any) -> Value:
    if isinstance(generator, External):
        return t.inputs.handle(generator)
    return generator.value if isinstance(generator, Made) else handle(generator)


@dataclass
class Draw:
    """The rule that calls a method of the generator when the compiled code runs."""

    name: str

    def __call__(self, t: Tracer, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
        from jitlens.cpu import generators

        if self.name in _BY_DIMENSIONS:
            return Draw(_BY_DIMENSIONS[self.name])(t, generator, args or None, **kwargs)
        kind = containers.kind_of(generator)
        method = getattr(kind, self.name)
        _, *bound = operators.evaluate(
            inspect.signature(method).bind, None, *args, **kwargs
        ).arguments.items()
        given = dict(bound)
        size, out = given.pop("size", None), given.pop("out", None)
        given = {k: containers.to_array(t, v) if containers.is_sequence(v) else v for k, v in given.items()}
        if "axis" in given:
            given["axis"] = t.constant(given["axis"], "the axis")
        if out is not None:
            if (
                size is not None
                or "x" in given
                or not (operators.is_array(out) and is_c_contiguous(out.array))
            ):
                raise NotHandled
            size = out.shape
        sizes = None if size is None else tuple(shape_of(t, size))
        names, values = tuple(given), library.plain_arguments(t, tuple(given.values()))
        if sizes is not None:
            names, values = (*names, "size"), (*values, sizes)
        shape, operands = t.flatten(values, set())
        arguments = library.filler(shape)

        is_bulk = bool(sizes) and _has_bulk_form(self.name, given)
        is_bulk = is_bulk and not at_most(product(sizes or ()), generators.FEWEST - 1)

        def run(own: Any, *operands: Any) -> list[Any]:
            named = dict(zip(names, arguments(operands)))
            drawn = generators.draw(own, self.name, named["size"], named) if is_bulk else None
            return [method(own, **named) if drawn is None else drawn]

        sample = _sample(kind, self.name, given, sizes)
        lengths = (
            sizes if sizes is not None and len(sizes) == np.ndim(sample) else [UNKNOWN] * np.ndim(sample)
        )
        operands, types = [_handle(t, generator), *operands], [trials.type_of(sample, lengths)]
        (result,) = effects.custom_call(f"random.{self.name}", run, operands, types, effect=True)
        return deliver(result, out)


def _has_bulk_form(name: str, given: dict[str, Any]) -> bool:
    """Whether `cpu/generators.py` may make the draws."""
    kinds = "iu" if name == "integers" else "iuf"
    numbers = all(
        (type := operators.scalar_of(value)) and type.dtype.kind in kinds for value in given.values()
    )
    is_known = name in ("random", "random_sample", "standard_normal", "normal", "uniform", "integers")
    return is_known and numbers and "endpoint" not in given and settings.scope().options["jit_compile"]


def _sample(kind: type, name: str, given: dict[str, Any], sizes: tuple[Dim, ...] | None) -> Any:
    """A draw of the same dtype and rank, which the values of the parameters never decide."""
    generator = np.random.default_rng(0) if kind is np.random.Generator else np.random.RandomState(0)
    fixed: dict[str, Any] = {} if sizes is None else {"size": (2,) * len(sizes)}
    fixed |= {key: given[key] for key in ("axis", "dtype") if key in given}
    parameters = {
        key: as_value(value)
        for key, value in given.items()
        if operators.is_numeric(value) and key not in _OPTIONS and (name, key) != ("choice", "p")
    }
    for guess in _GUESSES:
        values = {
            key: trials.filled(
                value, [2] * value.ndim, number if value.dtype.kind == "f" else math.ceil(number)
            )
            for (key, value), number in zip(parameters.items(), guess)
        }
        with contextlib.suppress(ValueError, TypeError), warnings.catch_warnings(action="ignore"):
            return getattr(generator, name)(**values, **fixed)
    raise NotHandled


def one(generator: Any, name: str, *bounds: Any) -> Any:
    """For composites: a single draw, which native code makes without Python."""
    return getattr(generator, name)(*bounds)


@intrinsic(one)
def _one(t: Tracer, generator: Any, name: str, *bounds: Any) -> Value:
    if isinstance(generator, Made):
        capsule = generator.detail
    else:
        source = generator.source if isinstance(generator, External) else guards.fixed("np.random", generator)
        bits = guards.Attribute(source.label, source, "_bit_generator")
        capsule = t.inputs.handle(t.inputs.external(guards.Attribute(source.label, bits, "capsule")))
    return draws.draw(name, _handle(t, generator), capsule, *bounds)


def _numbers(*values: Any) -> None:
    if not all(isinstance(value, (int, float, np.integer, np.floating)) for value in values):
        decline()


def _is_negative(value: Any) -> Any:
    """As NumPy tests a parameter: by the sign, which a zero has too."""
    return math.copysign(1.0, value) < 0 and value == value


def _few(draw: Any, size: Any) -> Any:
    """One draw, or an array so small that a call into NumPy would cost more than its draws."""
    if size is None:
        return draw()
    result = np.empty(size)
    count = constant_or_none(result.size)
    if count is None or count > _FEW:
        decline()
    flat = result.reshape(count)
    for at in range(count):
        flat[at] = draw()
    return result


@composite("Generator.random", "RandomState.random", "RandomState.random_sample")
def _random(self: Any, /, size: Any = None) -> Any:
    return _few(lambda: one(self, "random"), size)


composite("RandomState.rand")(lambda self, /, *dimensions: _random(self, dimensions or None))


@composite("Generator.standard_normal")
def _standard_normal(self: Any, /, size: Any = None) -> Any:
    return _few(lambda: one(self, "standard_normal"), size)


@composite("Generator.normal")
def _normal(self: Any, /, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    _numbers(loc, scale)
    if _is_negative(scale):
        raise ValueError("scale < 0")
    return _few(lambda: float(loc) + float(scale) * one(self, "standard_normal"), size)


@composite("Generator.exponential")
def _exponential(self: Any, /, scale: Any = 1.0, size: Any = None) -> Any:
    _numbers(scale)
    if _is_negative(scale):
        raise ValueError("scale < 0")
    return _few(lambda: float(scale) * one(self, "standard_exponential"), size)


@composite("Generator.uniform", "RandomState.uniform")
def _uniform(self: Any, /, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    _numbers(low, high)
    span = float(high) - float(low)
    if not abs(span) < np.inf:
        raise OverflowError("high - low range exceeds valid bounds")
    if _is_negative(span) and isinstance(self, np.random.Generator):
        raise ValueError("high - low < 0")
    return _few(lambda: float(low) + span * one(self, "random"), size)


@composite("Generator.integers")
def _integers(self: Any, /, low: Any, high: Any = None) -> Any:
    low, high = (0, low) if high is None else (low, high)
    if not isinstance(low, (int, np.signedinteger)) or not isinstance(high, (int, np.signedinteger)):
        decline()
    if low >= high:
        raise ValueError("low >= high")
    return one(self, "integers", int(low), int(high))


@composite("Generator.shuffle", "RandomState.shuffle")
def _shuffle(self: Any, x: Any, /) -> None:
    if not isinstance(x, np.ndarray) or not x.ndim:
        decline()
    if x.size:
        x[...] = x[self.permutation(len(x))]


@composite("Generator.shuffle")
def _shuffle_along(self: Any, x: Any, axis: Any) -> None:
    self.shuffle(np.swapaxes(x, 0, axis))


def _seeded(kind: type, make: Any, t: Tracer, seed: Any = None) -> Any:
    if containers.kind_of(seed) is kind is np.random.Generator:
        return seed
    if not (seed is None or operators.is_numeric(seed)):
        raise NotHandled

    def run(*seeds: Any) -> list[Any]:
        return [generator := make(*seeds), generator._bit_generator.capsule]

    seeds = [] if seed is None else [seed]
    generator, capsule = effects.custom_call(f"random.{make.__name__}", run, seeds, [HANDLE] * 2, effect=True)
    return Made(kind, generator, capsule)


intrinsic(np.random.default_rng)(
    lambda t, seed=None: _seeded(np.random.Generator, np.random.default_rng, t, seed)
)
intrinsic(np.random.RandomState)(
    lambda t, seed=None: _seeded(np.random.RandomState, np.random.RandomState, t, seed)
)


@intrinsic(np.random.seed)
def _seed(t: Tracer, seed: Any) -> None:
    def run(value: Any) -> list[Any]:
        np.random.seed(value)
        return []

    effects.custom_call("random.seed", run, [as_value(seed)], [], effect=True)


def _legacy(name: str, t: Tracer, /, *args: Any, **kwargs: Any) -> Any:
    return calls.call(t, f"RandomState.{name}", (_LEGACY, *args), kwargs)


for _kind in (np.random.Generator, np.random.RandomState):
    for _name in vars(_kind):
        if not _name.startswith("_") and _name not in _NOT_DRAWS:
            intrinsic(f"{_kind.__name__}.{_name}")(Draw(_name))
for _name in np.random.__all__:
    _method = "random_sample" if _name in ("ranf", "sample") else _name
    if lookup(f"RandomState.{_method}"):
        intrinsic(getattr(np.random, _name))(partial(_legacy, _method))
