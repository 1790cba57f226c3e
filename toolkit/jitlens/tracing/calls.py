"""Calls: into the user's helpers, which are traced, and into libraries, for which there are rules."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from jitlens import pickling
from jitlens.decorator import Function
from jitlens.errors import Untraceable, WouldRaise
from jitlens.ir.graph import Value
from jitlens.tracing import (
    attributes,
    boxes,
    containers,
    guards,
    iteration,
    names,
    operators,
    rules,
    source,
    wording,
)
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import (
    UNBOUND,
    Closure,
    Either,
    External,
    Frame,
    Local,
    Method,
    Stream,
    Super,
    Wrapper,
    describe,
    is_static,
    retuple,
)

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
MAX_RECURSION = 3  # a helper may be open this many times at once, which lets recursion on constants finish


def call(t: Tracer, function: Any, args: Args, kwargs: Kwargs) -> Any:
    if isinstance(function, Either):
        return t.flow.dispatch(lambda plain: call(t, plain, args, kwargs), function)
    if isinstance(function, Method):
        if isinstance(function.function, str) and function.function.startswith("constant."):
            return _call_constant_method(
                t, function.receiver, function.function.partition(".")[2], args, kwargs
            )
        return call(t, function.function, (function.receiver, *args), kwargs)
    if isinstance(function, Closure):
        outer = function.frame
        frame = Frame(
            names.scope_of(function.node),
            outer.namespace,
            outer.file,
            getattr(function.node, "name", "<lambda>"),
        )
        frame.parent, frame.origin, frame.trusted = outer, outer.origin, outer.trusted
        return _enter(
            t, function.node, frame, bind_arguments(t, function.node, args, kwargs, function.defaults.get)
        )
    if isinstance(function, External):
        return _call_object(t, function, args, kwargs)
    if function is super and not kwargs:
        return _super(t, *args)
    if isinstance(function, (Local, Wrapper)):
        return call_special(t, function, "__call__", *args, **kwargs)
    if isinstance(function, (Value, tuple)) or function is None:
        raise WouldRaise(TypeError(f"{describe(function)} is not callable"))
    run = partial(_call_library, t, function, args, kwargs)
    real = _numpy_function(function)
    if (owner := _ours_that_takes_over(function, args)) is not None:
        if isinstance(function, np.ufunc):
            return call_special(t, owner, "__array_ufunc__", function, "__call__", *args, **kwargs)
        return call(t, attributes.get(t, owner, function.__name__), args[1:], kwargs)
    if boxes.are_opened_for(function) and boxes.any_in(t, (args, tuple(kwargs.values()))):
        return boxes.call(t, function, args, kwargs)
    return run() if real is None else wording.as_numpy(t, real, args, kwargs, run)


def _ours_that_takes_over(function: Any, args: Args) -> Any:
    """An instance of one of our classes that are traced into, if NumPy would hand it the call."""
    candidates = (
        args if isinstance(function, np.ufunc) else args[:1] if isinstance(function, type(np.sum)) else ()
    )
    for arg in candidates:
        kind = containers.kind_of(arg)
        if isinstance(arg, (External, Local)) and kind.__module__.startswith("jitlens."):
            if (
                isinstance(function, np.ufunc)
                or hasattr(kind, function.__name__)
                and function is not np.shape
            ):
                return arg
    return None


def _numpy_function(function: Any) -> Any:
    """What a rule stands for, if it is NumPy's and draws no random numbers."""
    if isinstance(function, str):
        owner, _, name = function.partition(".")
        return getattr(getattr(np, owner), name, None) if owner in ("ndarray", "ufunc") else None
    module = str(getattr(function, "__module__", ""))
    return function if module.startswith("numpy") and "random" not in module else None


def _super(t: Tracer, *args: Any) -> Super:
    if not args and "__class__" in t.frame.cells and t.frame.scope.first is not None:
        args = t.load("__class__"), t.load(t.frame.scope.first)
    if len(args) != 2 or not isinstance(args[0], type) or not isinstance(args[1], (External, Local)):
        raise Untraceable("it calls `super` on something other than an instance")
    return Super(*args)


def call_special(t: Tracer, thing: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if rules.lookup(rule := f"{type(thing).__name__}.{name}"):
        return call(t, rule, (thing, *args), kwargs)
    if (method := attributes.special_method(t, thing, name)) is None:
        verb = "calls" if name == "__call__" else "takes the length of" if name == "__len__" else "indexes"
        raise Untraceable(f"it {verb} {describe(thing)}", transient=name != "__call__")
    return call(t, method, args, kwargs)


def _call_constant_method(t: Tracer, receiver: Any, name: str, args: Args, kwargs: Kwargs) -> Any:
    if not is_static((args, tuple(kwargs.values()))) or isinstance(receiver, np.ufunc):
        raise Untraceable(f"it calls `.{name}` of {describe(receiver)}")
    return _from_constant(t, operators.evaluate(getattr(receiver, name), *args, **kwargs))


def _from_constant(t: Tracer, result: Any) -> Any:
    if isinstance(result, (np.ndarray, dict, set)):
        raise Untraceable(f"it makes {describe(result)} from constants")
    return t.new_local(list, tuple(result)) if type(result) is list else result


def _call_library(t: Tracer, function: Any, args: Args, kwargs: Kwargs) -> Any:
    if rules.is_pure(function) and is_static((args, tuple(kwargs.values()))):
        return _from_constant(t, operators.evaluate(function, *args, **kwargs))
    if isinstance(function, np.ufunc) and function.signature is None:
        function, args = "ufunc.__call__", (function, *args)
    candidates = [rule for rule in rules.lookup(function) if rule.accepts(args, kwargs)]

    def attempt(args: Args, values: Args) -> Any:
        named = dict(zip(kwargs, values))
        for rule in candidates:
            run = (
                partial(call_own, t, rule.function, args, named)
                if rule.traced
                else partial(rule.function, t, *args, **named)
            )
            try:
                return containers.converting(t, run, (rules.NotHandled,))
            except rules.NotHandled:
                continue
        raise rules.NotHandled() if t.frame.trusted else _unknown(function)

    if candidates:
        splits = candidates[0].splits
        return (
            t.flow.dispatch(attempt, args, tuple(kwargs.values()))
            if splits
            else attempt(args, tuple(kwargs.values()))
        )
    if t.frame.trusted and isinstance(function, FunctionType) and function.__module__.startswith("jitlens."):
        return call_own(t, function, args, kwargs)
    if (
        isinstance(function, type) and function.__flags__ & 0x200 and not rules.lookup(function)
    ):  # defined in Python
        return _instantiate(t, function, args, kwargs)
    raise _unknown(function, (*args, *kwargs.values()))


def _unknown(function: Any, args: Args = ()) -> Untraceable:
    name = function if isinstance(function, str) else getattr(function, "__name__", describe(function))
    if rules.lookup(function):
        return Untraceable(
            f"`{name}` is not compiled for these arguments",
            "See the table of supported NumPy.",
            transient=True,
        )
    if function is print:
        return Untraceable("`print` has a side effect", "Print outside the hot loop.")
    module = (getattr(function, "__module__", None) or "builtins").partition("._")[0]  # its public part
    callbacks = [
        arg.source.label for arg in args if isinstance(arg, External) and type(arg.example) is FunctionType
    ]
    return Untraceable(
        f"it calls `{name if module == 'builtins' else f'{module}.{name}'}`, which jitlens does not know",
        *(f"To compile what it calls back, pass `jl.function({label})`." for label in callbacks[:1]),
    )


def call_own(t: Tracer, function: Any, args: Args, kwargs: Kwargs) -> Any:
    node = source.own_definition(function.__code__)
    frame = Frame(names.scope_of(node), function.__globals__, t.frame.file, function.__name__, trusted=True)
    defaults = dict(zip(reversed(_positional(node)), reversed(function.__defaults__ or ()))) | (
        function.__kwdefaults__ or {}
    )
    return _enter(t, node, frame, bind_arguments(t, node, args, kwargs, defaults.get))


def _call_object(t: Tracer, function: External, args: Args, kwargs: Kwargs) -> Any:
    def part(name: str) -> Any:
        return t.inputs.read(guards.Attribute(function.source.label, function.source, name))

    example = function.example
    if isinstance(example, FunctionType):
        node, frame, variables = prepare(t, function, args, kwargs)
        return _enter(t, node, frame, variables)
    if isinstance(example, Function):
        return call(t, part("__wrapped__"), args, kwargs)
    if isinstance(example, MethodType):
        return call(t, part("__func__"), (part("__self__"), *args), kwargs)
    if type(example) is partial:
        bound = part("keywords")
        named = {key: containers.lookup(t, bound, key) for key in iteration.keys(t, bound)}
        return call(t, part("func"), (*part("args"), *args), named | kwargs)
    return call_special(t, function, "__call__", *args, **kwargs)


def prepare(
    t: Tracer, function: External, args: Args, kwargs: Kwargs
) -> tuple[source.Definition, Frame, Kwargs]:
    """The definition of one of the user's functions, a frame for it, and the values of its parameters."""
    where, example = function.source, function.example

    def field(name: str) -> guards.Source:
        return guards.Attribute(f"{where.label}.{name}", where, name)

    def cell(at: int) -> guards.Source:
        return guards.Element(f"{where.label}.__closure__[{at}]", field("__closure__"), at)

    code, origin = pickling.code_of(example), None
    if pickling.is_copy(example):  # what is compiled for one copy serves the next
        t.inputs.guard(guards.Equals(field("__code__"), code))
        origin = field("__globals__")
    else:
        t.inputs.pin(field("__code__"))
        if not isinstance(where, guards.Fixed):
            t.inputs.pin(field("__globals__"))
    node = source.definition(example)
    frame = Frame(names.scope_of(node), example.__globals__, code.co_filename, code.co_name, origin=origin)
    frame.cells = {name: partial(cell, at) for at, name in enumerate(code.co_freevars)}

    def default(name: str, absent: Any) -> Any:
        if name in _positional(node):
            defaults, back = example.__defaults__ or (), _positional(node)[::-1].index(name)
            if back >= len(defaults):
                return absent
            t.inputs.guard(guards.HasType(field("__defaults__"), tuple))
            t.inputs.guard(guards.HasLength(field("__defaults__"), len(defaults)))
            return t.inputs.read(guards.Element(name, field("__defaults__"), len(defaults) - 1 - back))
        t.inputs.guard(guards.HasType(field("__kwdefaults__"), type(example.__kwdefaults__)))
        return (
            t.inputs.read(guards.Item(name, field("__kwdefaults__"), name))
            if example.__kwdefaults__
            else absent
        )

    return node, frame, bind_arguments(t, node, args, kwargs, default)


def _positional(node: source.Definition) -> list[str]:
    return [arg.arg for arg in (*node.args.posonlyargs, *node.args.args)]


def bind_arguments(
    t: Tracer, node: source.Definition, args: Args, kwargs: Kwargs, default: Callable[[str, Any], Any]
) -> Kwargs:
    spec, positional = node.args, _positional(node)
    variables = dict(zip(positional, args))
    by_name = [arg.arg for arg in (*spec.args, *spec.kwonlyargs)]
    extra = {name: value for name, value in kwargs.items() if name not in by_name}
    if (
        (len(args) > len(positional) and not spec.vararg)
        or (extra and not spec.kwarg)
        or variables.keys() & (kwargs.keys() - extra.keys())
    ):
        raise WouldRaise("the arguments do not fit the function")
    variables |= {name: value for name, value in kwargs.items() if name in by_name}
    for name in (*positional, *by_name):
        if name not in variables:
            variables[name] = default(name, UNBOUND)
            if variables[name] is UNBOUND:
                raise WouldRaise(f"the argument `{name}` is missing")
    if spec.vararg:
        variables[spec.vararg.arg] = args[len(positional) :]
    if spec.kwarg:
        variables[spec.kwarg.arg] = t.new_local(dict, extra)
    return variables


@contextmanager
def running(t: Tracer, frame: Frame) -> Iterator[Frame]:
    t.frames.append(frame)
    try:
        yield frame
    finally:
        t.frames.pop()


def _enter(t: Tracer, node: source.Definition, frame: Frame, variables: Kwargs) -> Any:
    if not frame.scope.is_generator:
        return _run_body(t, node, frame, variables)

    def drive(consume: Callable[[Any], None]) -> None:
        """The body of the loop over a generator is traced in the place of each `yield`."""
        consumer, location = t.frame, t.builder.location

        def give(item: Any) -> None:
            inner, t.builder.location = t.builder.location, location
            with running(t, consumer):
                consume(item)
            t.builder.location = inner

        frame.yields = give
        if _run_body(t, node, frame, variables) is not None:
            raise Untraceable(f"the generator `{frame.name}` returns a value")

    return Stream(None, None, drive, home=t.builder.block)


def _run_body(t: Tracer, node: source.Definition, frame: Frame, variables: Kwargs) -> Any:
    if not frame.trusted and sum(other.scope is frame.scope for other in t.frames) >= MAX_RECURSION:
        raise Untraceable(f"`{frame.name}` is recursive", "Write it as a loop.")
    frame.caller = t.builder.location

    def body(end: Any) -> None:
        frame.returns = lambda value: t.flow.leave(end, value)
        t.flow.state.own.update({(frame, name): value for name, value in variables.items()})
        t.run_all(names.body_of(node))

    with running(t, frame):
        result = t.flow.scope(body)
    if not frame.captured:
        for name in frame.scope.locals:
            t.flow.state.own.pop((frame, name), None)
    return result


def _instantiate(t: Tracer, kind: Any, args: Args, kwargs: Kwargs) -> Any:
    if (
        issubclass(kind, tuple)
        and hasattr(kind, "_fields")
        and kind.__new__.__module__.startswith("namedtuple")
    ):
        values = _fill_fields(t, kind._fields, kind._field_defaults, args, kwargs)
        return retuple(tuple.__new__(kind), values.values())
    if type(kind) is not type or kind.__new__ is not object.__new__ or hasattr(kind, "__del__"):
        raise _unknown(kind)
    if dataclasses.is_dataclass(kind) and kind.__init__.__code__.co_filename.startswith("<string"):
        fields = dataclasses.fields(kind)
        is_plain = kind.__setattr__ is object.__setattr__ or attrgetter("__dataclass_params__.frozen")(kind)
        if (
            not is_plain
            or len(fields) != len(kind.__dataclass_fields__)
            or any(not f.init or f.kw_only for f in fields)
        ):
            raise _unknown(kind)
        attributes.defined(t, kind, "__init__")
        defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
        made = {
            f.name: call(t, t.inputs.read(guards.fixed(f.name, f.default_factory)), (), {})
            for f in fields[len(args) :]
            if f.default_factory is not dataclasses.MISSING and f.name not in kwargs
        }
        instance = t.new_local(kind, _fill_fields(t, [f.name for f in fields], defaults, args, made | kwargs))
        if attributes.defined(t, kind, "__post_init__") is not UNBOUND:
            call_special(t, instance, "__post_init__")
        return instance
    instance = t.new_local(kind, {})
    if (method := attributes.special_method(t, instance, "__init__")) is not None:
        call(t, method, args, kwargs)
    elif args or kwargs or attributes.defined(t, kind, "__init__") is not object.__init__:
        raise _unknown(kind)
    return instance


def _fill_fields(t: Tracer, fields: Any, defaults: Kwargs, args: Args, kwargs: Kwargs) -> Kwargs:
    given = dict(zip(fields, args)) | kwargs
    if len(given) != len(args) + len(kwargs) or (defaults | given).keys() != set(fields):
        raise Untraceable("the fields of a record are not all given plainly")
    return {
        name: given[name] if name in given else t.inputs.read(guards.fixed(name, defaults[name]))
        for name in fields
    }


def closure(t: Tracer, node: ast.FunctionDef | ast.Lambda) -> Closure:
    spec = node.args
    defaults = dict(
        zip(_positional(node)[len(_positional(node)) - len(spec.defaults) :], map(t.run, spec.defaults))
    )
    defaults |= {
        arg.arg: t.run(value) for arg, value in zip(spec.kwonlyargs, spec.kw_defaults) if value is not None
    }
    frame: Frame | None = t.frame
    while frame is not None:
        frame.captured, frame = True, frame.parent
    return Closure(node, t.frame, defaults)
