"""`jl.outside`: a Python function with a declared result, which compiled code calls without tracing it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from types import MethodType
from typing import Any

import numpy as np

from jitlens import pickling
from jitlens.errors import NeedsConstant, Untraceable, WouldRaise
from jitlens.ir import template
from jitlens.ir.builder import as_value, scalar_type
from jitlens.ir.graph import Array, Const, Value
from jitlens.ir.layout import fresh
from jitlens.ops import effects, indexing, memory
from jitlens.placement.devices import Device
from jitlens.tensors import eager, operations, specs
from jitlens.tensors.specs import Bounded, Spec
from jitlens.tensors.tensor import Tensor
from jitlens.tracing import boxes, calls, containers, guards, operators
from jitlens.tracing.inputs import Inputs, reads
from jitlens.tracing.rules import composite, intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import External, Wrapper, evaluate, is_static

_CALL = eager.Operation("outside", lambda device: lambda call, *operands: call(device, operands))


def outside(
    function: Callable[..., Any] | None = None, /, *, result: Any, constants: Sequence[str] = ()
) -> Any:
    """Let compiled code call any pure Python function, as `@outside(result=...)`.

    `result` gets a `Spec` for each array and the value of each argument named in `constants`, and returns a `Spec`
    or a tuple of them.
    """
    if function is None:
        return functools.partial(outside, result=result, constants=constants)
    return Outside(function, result, (constants,) if isinstance(constants, str) else tuple(constants))


class Outside:
    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], result: Any, constants: tuple[str, ...]) -> None:
        self.__name__ = self.__qualname__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self.function, self.result, self.constants = function, result, constants
        self.signature = inspect.signature(function)
        if unknown := [name for name in constants if name not in self.signature.parameters]:
            raise ValueError(f"{self.__name__} has no parameter {unknown[0]!r} to be a constant.")
        self.key = f"{self.__name__}{self.signature} {constants}"  # all that a trace relies on

    def __repr__(self) -> str:
        return f"<jitlens.outside {self.__qualname__}>"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return self.__qualname__ if pickling.is_importable(self) else self._by_value()

    def _by_value(self) -> Any:
        """The function is in the state, because it may call this very object."""
        return object.__new__, (Outside,), (*map(_parcel, (self.function, self.result)), self.constants)

    def __setstate__(self, state: Any) -> None:
        Outside.__init__(self, *state)

    def arguments(
        self, args: Any, kwargs: Any, constant: Callable[[Any], Any], operand: Callable[[Any], Any]
    ) -> Any:
        """The arguments with the defaults filled in, and each passed through `constant` or `operand`."""
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            convert, kind = (
                constant if name in self.constants else operand,
                self.signature.parameters[name].kind,
            )
            if kind is inspect.Parameter.VAR_POSITIONAL:
                bound.arguments[name] = tuple(map(convert, value))
            elif kind is inspect.Parameter.VAR_KEYWORD:
                bound.arguments[name] = {key: convert(item) for key, item in value.items()}
            else:
                bound.arguments[name] = convert(value)
        return bound.args, bound.kwargs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if (graph := operations.graph_for(args, kwargs)) is not None:
            return graph.add(lambda t: graph.outward(_in_graph(t, graph, self, args, kwargs)))
        operands: list[Any] = []

        def operand(value: Any) -> Any:
            if not isinstance(value, (Tensor, list, tuple, int, float, complex)) and not hasattr(
                value, "dtype"
            ):
                return value
            operands.append(
                operations.numeric(value) if isinstance(value, (list, tuple, np.generic)) else value
            )
            return template.Leaf(len(operands) - 1)

        call = self.arguments(args, kwargs, _plain, operand)
        given, named = _filled(call, [Spec(np.shape(v), getattr(v, "dtype", type(v))) for v in operands])
        declared = self.result(*given, **named) if callable(self.result) else self.result
        results = eager.run(
            _CALL, (functools.partial(_run, self, call, declared), *operands), {}, small=False
        )
        if not any(isinstance(value, Tensor) for value in operands):
            results = [result.numpy() if isinstance(result, Tensor) else result for result in results]
        return results[0] if isinstance(declared, Spec) else tuple(results)


ForkingPickler.register(
    Outside, lambda own: own.__qualname__ if pickling.children_find(own) else own._by_value()
)


def _parcel(thing: Any) -> Any:
    return pickling.parcel(thing) if inspect.isfunction(thing) else thing


def _plain(constant: Any) -> Any:
    """Sequences and arrays become tuples, as they do in compiled code."""
    if isinstance(constant, (Tensor, np.ndarray)):
        constant = constant.tolist()
    return tuple(map(_plain, constant)) if type(constant) in (list, tuple) else constant


def _filled(call: Any, operands: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    def fill(thing: Any) -> Any:
        return operands[thing.at] if isinstance(thing, template.Leaf) else thing

    return [*map(fill, call[0])], {name: fill(thing) for name, thing in call[1].items()}


def _as_specs(name: str, declared: Any) -> Sequence[Spec]:
    found = [declared] if isinstance(declared, Spec) else declared
    if not isinstance(found, (tuple, list)) or not all(isinstance(spec, Spec) for spec in found):
        raise TypeError(f"`result` of {name} has to give a Spec or a tuple of them, not {declared!r:.60}.")
    return found


def _run(own: Outside, call: Any, declared: Any, device: Device, operands: Sequence[Any]) -> list[Any]:
    """Call the function, and give copies of its results if they are as declared."""
    __tracebackhide__ = __calls_user_code__ = True  # noqa: F841  (see `errors.locate`)
    xp, name, wanted = device.xp, own.__name__, _as_specs(own.__name__, declared)
    lent = [eager.protected(xp.asarray(v, order="C").view()) if hasattr(v, "dtype") else v for v in operands]
    given, named = _filled(call, lent)
    try:
        returned = own.function(*given, **named)
    except BaseException:
        raise  # catching it attaches the traceback, which native code would drop
    results = [returned] if isinstance(declared, Spec) else returned
    if not isinstance(results, (tuple, list)) or len(results) != len(wanted):
        found = (
            f"{len(results)} results" if isinstance(results, (tuple, list)) else f"a {type(results).__name__}"
        )
        raise ValueError(f"{name} returned {found}, but it declares {len(wanted)} results.")
    copies = []
    for at, (spec, result) in enumerate(zip(wanted, results)):
        if type(result) in (int, float, complex) and np.result_type(spec.dtype, result) == spec.dtype:
            with suppress(OverflowError):  # a Python number takes the dtype that it meets, if it fits
                result = np.array(result, spec.dtype)
        is_array = hasattr(result, "dtype") or scalar_type(result) is not None
        if not is_array or not specs.admits(spec, copy := xp.array(result, order="C")):
            found = f"{copy.dtype}{list(copy.shape)}" if is_array else f"a {type(result).__name__}"
            raise ValueError(
                f"{name} returned {found} as output {at}, but it declares {spec}. "
                "Correct the function or its `result`."
            )
        copies.append(copy)
    return copies


@dataclass(eq=False)
class Callee(Wrapper):
    """An `Outside` in traced code. It is an input, so that equal ones share compiled code."""

    given: External
    kind = Outside

    def take_apart(self) -> tuple[Hashable, tuple[Any, ...]]:
        return self.given, ()

    @classmethod
    def put_together(cls, key: Any, parts: list[Any]) -> Callee:
        return cls(key)

    def exported(self) -> Any:
        return self.given


@reads("jitlens", "Outside")
def _read(inputs: Inputs, given: External) -> Callee:
    inputs.read(guards.Attribute(given.source.label, given.source, "key"))
    return Callee(given)


@intrinsic(specs.bounded)
def _bounded(t: Tracer, limit: Any) -> Bounded:
    limit = t.size(indexing.as_index(boxes.unbox(t, limit)))
    return evaluate(specs.bounded, limit) if is_static(limit) else Bounded(limit)


@intrinsic(Spec)
def _spec(t: Tracer, shape: Any, dtype: Any) -> Spec:
    def size(n: Any) -> Any:
        return n if n is None or isinstance(n, Bounded) else t.size(indexing.as_index(n))

    if shape is not None:
        is_one = isinstance(shape, Bounded) or operators.scalar_of(shape) is not None
        shape = tuple(map(size, [shape] if is_one else containers.items(t, shape)))
    checked = evaluate(Spec, shape if is_static(shape) else None, t.constant(dtype, "the dtype"))
    return tuple.__new__(Spec, (shape, checked.dtype))


for _getter in (vars(Spec)["ndim"].fget, vars(Spec)["size"].fget):
    composite(_getter)(_getter)


def _constant(t: Tracer, value: Any) -> Any:
    value = boxes.unbox(t, value)
    if isinstance(value, External) and type(value.example) is not list:
        return t.inputs.pin(value.source)
    if not operators.is_array(value):
        return t.constant(value, "a constant of an outside call")
    while value.op is not None and value.op.kind is memory.COPY:
        value = value.op.operands[0]
    if isinstance(value, Const) and not t.inputs.has_written():
        return _plain(value.value)
    if (
        (where := t.inputs.sources.get(value)) is None
        or isinstance(where, guards.Model)
        or t.inputs.has_written()
    ):
        raise NeedsConstant("a constant of an outside call is computed", "Make it an operand instead.")
    known = where.load(t.inputs.args).tolist()
    t.inputs.guard(guards.Satisfies(where, lambda now: now.tolist() == known, f"equals {known}"))
    return _plain(known)


def _declared(t: Tracer, callee: Callee, given: list[Any], named: dict[str, Any]) -> Any:
    """Trace `result`, so that it works for sizes that vary. If that fails and none does, call it."""
    where, own = callee.given.source, callee.given.example
    if not callable(own.result):
        return t.inputs.pin(guards.Attribute(where.label, where, "result"))
    try:
        with t.flow.attempt():
            rule = t.inputs.read(guards.Attribute(f"{where.label}.result", where, "result"))
            declared = calls.call(t, rule, tuple(given), named)
            return declared if isinstance(declared, tuple) else tuple(containers.items(t, declared))
    except Untraceable as refusal:
        if isinstance(refusal, WouldRaise) or not is_static((*given, *named.values())):
            raise
    return evaluate(t.inputs.pin(guards.Attribute(where.label, where, "result")), *given, **named)


def _type(at: int, spec: Spec) -> Array:
    if spec.shape is None:
        raise Untraceable(f"output {at} has unknown rank", "Give its Spec a shape, with None for any size.")
    sizes = [effects.UNKNOWN if n is None or isinstance(n, Bounded) else n for n in spec.shape]
    return fresh(memory.supported(spec.dtype), sizes)


@intrinsic("Callee.__call__")
def _call(t: Tracer, callee: Callee, /, *args: Any, **kwargs: Any) -> Any:
    own, operands = callee.given.example, list[Value]()

    def operand(value: Any) -> Any:
        value = boxes.unbox(t, value)
        if not (
            operators.is_numeric(value) or containers.is_sequence(value) or isinstance(value, np.ndarray)
        ):
            return _constant(t, value)
        if isinstance(value, np.ndarray):  # a default
            value = t.inputs.read(guards.fixed("default", value))
        operands.append(
            as_value(value) if operators.is_python_number(value) else containers.as_array(t, value)
        )
        return template.Leaf(len(operands) - 1)

    evaluate(own.signature.bind, *args, **kwargs)
    call = own.arguments(args, kwargs, functools.partial(_constant, t), operand)
    declared = _declared(
        t, callee, *_filled(call, [tuple.__new__(Spec, (v.shape, v.dtype)) for v in operands])
    )
    wanted = evaluate(_as_specs, own.__name__, declared)
    types = [_type(at, spec) for at, spec in enumerate(wanted)]
    shape, sizes = t.flatten(declared if isinstance(declared, Spec) else tuple(declared))
    count = len(operands)

    def on_device(device: Device) -> Callable[..., Any]:
        return lambda *values: _run(
            values[-1], call, template.fill(shape, values[count:]), device, values[:count]
        )

    results = effects.custom_call(
        own.__name__,
        None,
        [*operands, *sizes, t.inputs.handle(callee.given)],
        types,
        on_device=on_device,
        laid_out=count,
    )
    for result, spec in zip(results, wanted):
        for size, want in zip(result.shape, spec.shape):
            if isinstance(want, Bounded) and isinstance(size, Value) and isinstance(want.limit, int):
                size.limits = 0, want.limit
    given = (args, tuple(kwargs.values()))
    made = tuple(map(memory.unwrap, results))
    made = boxes.like(t, made, given) if boxes.any_in(t, given) else made
    return made[0] if isinstance(declared, Spec) else made


def _in_graph(t: Tracer, graph: Any, own: Outside, args: Any, kwargs: Any) -> Any:
    named = {name: graph.inward(value) for name, value in kwargs.items()}
    return calls.call(t, graph.inward(own), graph.inward(args), named)
