"""Random draws, from the user's own generator and so with NumPy's stream."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

import numpy as np

from jitlens.ir import template
from jitlens.ir.builder import as_value, handle
from jitlens.ir.graph import HANDLE, Value
from jitlens.numpy_api import library
from jitlens.numpy_api.arguments import decline, shape_of
from jitlens.ops import draws, effects
from jitlens.ops.effects import UNKNOWN
from jitlens.tracing import containers, guards, operators
from jitlens.tracing.rules import NotHandled, composite, intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import External, Made

_LEGACY: Any = np.random.mtrand._rand  # type: ignore[attr-defined]
_NOT_DRAWS = {"bit_generator", "bytes", "get_state", "seed", "set_state", "shuffle", "spawn"}


def _handle(t: Tracer, generator: Any) -> Value:
    return (
        t.inputs.handle(generator)
        if isinstance(generator, External)
        else generator.value
        if isinstance(generator, Made)
        else handle(generator)
    )


def _draw(name: str, t: Tracer, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    kind = containers.kind_of(generator)
    method, throwaway = (
        getattr(kind, name),
        np.random.default_rng(0) if kind is np.random.Generator else np.random.RandomState(0),
    )
    if name in ("rand", "randn"):
        name, args, kwargs = (
            {"rand": "random_sample", "randn": "standard_normal"}[name],
            (args or None,),
            kwargs,
        )
        method = getattr(kind, name)
    given = dict(operators.evaluate(inspect.signature(method).bind, None, *args, **kwargs).arguments)
    del given["self"]
    if given.pop("out", None) is not None:
        raise NotHandled
    size = given.pop("size", None)
    sizes = None if size is None else shape_of(t, size)
    shape, operands = t.flatten(
        library.plain_arguments(t, (tuple(given.values()), None if sizes is None else tuple(sizes))), set()
    )
    names = tuple(given)

    def run(own: Any, *values: Any) -> list[Any]:
        parameters, size = template.fill(shape, values)
        return [method(own, **dict(zip(names, parameters)), **({} if size is None else {"size": size}))]

    sample = _sample(method, throwaway, given, sizes)
    known = list(sizes or ())
    lengths = (
        known
        if len(known) == np.ndim(sample) and name != "choice" or np.ndim(sample) == len(known) == 1
        else [UNKNOWN] * np.ndim(sample)
    )
    return effects.custom_call(
        f"random.{name}",
        run,
        [_handle(t, generator), *operands],
        [library.type_of_result(sample, lengths)],
        effect=True,
    )[0]


def _sample(method: Any, generator: Any, given: dict[str, Any], sizes: Any) -> Any:
    """A draw of the same dtype and rank, with every array and size cut down to one element."""

    def small(name: str, thing: Any) -> Any:
        if isinstance(thing, Value):
            number = thing.dtype.type(
                2
                if name in ("high", "right")
                else 0
                if name == "left" or name == "low" and "high" in given
                else 1
            )
            return (
                np.full((1,) * thing.ndim, number)
                if thing.is_array
                else number.item()
                if thing.is_python
                else number
            )
        return thing

    values = {name: small(name, thing) for name, thing in given.items()}
    if "high" in values and isinstance(given["high"], Value) != isinstance(given.get("low"), Value):
        values["low"], values["high"] = (
            np.full_like(values.get(k, 0), n)[()] for k, n in (("low", 0), ("high", 2))
        )
    if method.__name__ == "choice":
        values.pop("p", None)
    try:
        return method(generator, **values, **({} if sizes is None else {"size": (1,) * len(sizes)}))
    except Exception:
        raise NotHandled from None


def _with_arrays(name: str, t: Tracer, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Lists of parameters become arrays first. A list that is the size stays one."""
    position = list(inspect.signature(getattr(containers.kind_of(generator), name)).parameters)[1:]

    def convert(key: str, thing: Any) -> Any:
        return (
            containers.to_array(t, thing)
            if key not in ("size", "args") and containers.is_sequence(thing)
            else thing
        )

    args = tuple(convert(key, thing) for key, thing in zip(position + ["args"] * len(args), args))
    return _draw(name, t, generator, *args, **{key: convert(key, thing) for key, thing in kwargs.items()})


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


composite("Generator.random", "RandomState.random", "RandomState.rand", "RandomState.random_sample")(
    lambda self, /: one(self, "random")
)
composite("Generator.standard_normal")(lambda self, /: one(self, "standard_normal"))


@composite("Generator.normal")
def _normal(self: Any, /, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    _numbers(loc, scale)
    if scale < 0:
        raise ValueError("scale < 0")
    return float(loc) + float(scale) * one(self, "standard_normal")


@composite("Generator.exponential")
def _exponential(self: Any, /, scale: Any = 1.0) -> Any:
    _numbers(scale)
    if scale < 0:
        raise ValueError("scale < 0")
    return float(scale) * one(self, "standard_exponential")


@composite("Generator.uniform", "RandomState.uniform")
def _uniform(self: Any, /, low: Any = 0.0, high: Any = 1.0) -> Any:
    _numbers(low, high)
    span = float(high) - float(low)
    if not abs(span) < np.inf:
        raise OverflowError("high - low range exceeds valid bounds")
    if span < 0 and isinstance(self, np.random.Generator):
        raise ValueError("high - low < 0")
    return float(low) + span * one(self, "random")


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
    x[...] = x[self.permutation(len(x))]


@intrinsic(np.random.default_rng)
def _default_rng(t: Tracer, seed: Any = None) -> Any:
    if containers.kind_of(seed) is np.random.Generator:
        return seed
    if not (seed is None or operators.is_numeric(seed)):
        raise NotHandled

    def make(*seeds: Any) -> list[Any]:
        return [generator := np.random.default_rng(*seeds), generator.bit_generator.capsule]

    generator, capsule = effects.custom_call(
        "random.default_rng", make, [] if seed is None else [seed], [HANDLE] * 2, effect=True
    )
    return Made(np.random.Generator, generator, capsule)


@intrinsic(np.random.seed)
def _seed(t: Tracer, seed: Any) -> None:
    effects.custom_call(
        "random.seed", lambda value: np.random.seed(value) or [], [as_value(seed)], [], effect=True
    )  # type: ignore[func-returns-value]


def _legacy(name: str, t: Tracer, /, *args: Any, **kwargs: Any) -> Any:
    from jitlens.tracing.calls import call

    return call(t, f"RandomState.{name}", (_LEGACY, *args), kwargs)


for _kind in (np.random.Generator, np.random.RandomState):
    for _name in (name for name in vars(_kind) if not name.startswith("_") and name not in _NOT_DRAWS):
        intrinsic(f"{_kind.__name__}.{_name}")(partial(_with_arrays, _name))
for _name in (
    name
    for name in vars(np.random.RandomState)
    if name in np.random.__all__ and name not in _NOT_DRAWS - {"shuffle"}
):
    intrinsic(getattr(np.random, _name))(partial(_legacy, _name))
