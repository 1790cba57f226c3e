"""Attributes of arrays, modules, classes and the user's objects, by Python's own rules of lookup."""

from __future__ import annotations

import enum
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from jitlens.decorator import Function
from jitlens.errors import Untraceable, WouldRaise
from jitlens.ir.builder import as_value, scalar_type
from jitlens.ir.graph import Trait, Value
from jitlens.ops import elementwise
from jitlens.tracing import calls, containers, cupy_arrays, guards, iteration, operators, rules
from jitlens.tracing.tracer import Place, Tracer
from jitlens.tracing.values import (
    UNBOUND,
    Either,
    External,
    Local,
    Method,
    Range,
    Super,
    Symbolic,
    Wrapper,
    describe,
)

_IMMUTABLE_TYPE = 1 << 8
_PLAIN_LOOKUP = (object.__getattribute__, SimpleNamespace.__getattribute__, tuple.__getattribute__)
_PLAIN_STORE = (object.__setattr__, SimpleNamespace.__setattr__)
_IMMUTABLE = (
    str,
    range,
    slice,
    np.dtype,
    np.finfo,
    np.iinfo,
    np.ufunc,
    np.generic,
    int,
    float,
    complex,
    type(None),
)


def get(t: Tracer, thing: Any, name: str) -> Any:
    if isinstance(thing, Either):
        return t.flow.dispatch(lambda plain: get(t, plain, name), thing)
    value = find(t, thing, name)
    return t.require_bound(value, lambda: AttributeError(f"{describe(thing)} has no attribute '{name}'"))


def find(t: Tracer, thing: Any, name: str) -> Any:
    """`getattr(thing, name, UNBOUND)`."""
    if isinstance(thing, Value) or (isinstance(thing, np.generic) and scalar_type(thing)):
        return _of_number_or_array(t, as_value(thing), name)
    if isinstance(thing, ModuleType):
        return _of_module(t, thing, name)
    if isinstance(thing, Wrapper):
        return thing.attribute(t, name)
    if isinstance(thing, Super):
        return _of_super(t, thing, name)
    if isinstance(thing, Range) and name in ("start", "stop", "step"):
        return getattr(thing, name)
    if isinstance(thing, tuple) and name in getattr(thing, "_fields", ()):
        return getattr(thing, name)
    if name == "_replace" and hasattr(thing, "_fields"):
        return Method(thing, "tuple._replace")
    kind = containers.kind_of(thing)
    if rules.lookup(method := f"{kind.__name__}.{name}") and kind.__module__.partition(".")[0] in (
        "builtins",
        "numpy",
    ):
        return Method(thing, method)
    if isinstance(thing, _IMMUTABLE) or isinstance(thing, enum.Enum) and name in ("name", "value"):
        return _constant(t, getattr(thing, name, UNBOUND))
    if isinstance(thing, type) and type(thing).__getattribute__ is type.__getattribute__:
        if isinstance(thing, enum.EnumType) and name in thing.__members__:
            return thing[name]
        if not hasattr(type(thing), name):
            return _bind(t, guards.inherited(thing, name), None, thing)
    if isinstance(thing, (External, Local, tuple)) and kind.__module__.partition(".")[0] != "numpy":
        return _of_instance(t, thing, kind, name)
    raise Untraceable(f"it reads `.{name}` of {describe(thing)}")


def _constant(t: Tracer, value: Any) -> Any:
    if callable(value) and not isinstance(value, type):
        return Method(value.__self__, f"constant.{value.__name__}")
    if isinstance(value, (list, dict, np.ndarray)):
        raise Untraceable("it reads a changeable attribute of a constant")
    return value


def _of_number_or_array(t: Tracer, value: Value, name: str) -> Any:
    if not hasattr(elementwise.example(value), name):
        return UNBOUND
    if value.is_python and rules.lookup(method := f"{type(elementwise.example(value)).__name__}.{name}"):
        return Method(value, method)
    if rules.lookup(f"property.{name}"):
        return calls.call(t, f"property.{name}", (value,), {})
    if not callable(getattr(elementwise.example(value), name)):
        raise Untraceable(f"the attribute `.{name}` of an array is not compiled")
    return Method(value, f"ndarray.{name}")


def _of_module(t: Tracer, module: ModuleType, name: str) -> Any:
    if (found := cupy_arrays.function_of(module, name)) is not None:
        return found
    if module.__name__.partition(".")[0] in guards.STABLE_MODULES:
        value = getattr(module, name, UNBOUND)  # this also loads NumPy's lazy submodules
        if t.frame.trusted:
            return value
        if name in vars(module):
            where = guards.Item(f"{module.__name__}.{name}", guards.fixed("", vars(module)), name)
            return t.inputs.read(where) if module.__name__ == "jitlens" else t.inputs.pin(where)
    if name not in vars(module) and "__getattr__" in vars(module):
        raise Untraceable(f"the module {module.__name__} computes `{name}`")
    return t.get(_module_place(t, module, name))


def _module_place(t: Tracer, module: ModuleType, name: str) -> Place:
    return t.entry(
        t.inputs.external(guards.fixed("globals", vars(module))), name, f"{module.__name__}.{name}"
    )


def defined(t: Tracer, kind: type, name: str) -> Any:
    """What a class has under `name`, which may be `UNBOUND`. Classes can be changed, so this is guarded."""
    where = guards.inherited(kind, name)
    return where.load(()) if kind.__flags__ & _IMMUTABLE_TYPE else t.inputs.pin(where)


def _of_super(t: Tracer, thing: Super, name: str) -> Any:
    kind = containers.kind_of(thing.instance)
    if thing.after not in kind.__mro__:
        raise WouldRaise("the object of `super` is of another class")
    for base in kind.__mro__[kind.__mro__.index(thing.after) + 1 :]:
        if base is object and name == "__init__":
            return Method(thing.instance, "object.__init__")
        if name in vars(base):
            return _bind(t, guards.inherited(base, name), thing.instance, kind)
        if base is not object:
            t.inputs.pin(guards.inherited(base, name))
    return UNBOUND


rules.intrinsic("object.__init__")(lambda t, instance, /: None)


def _instance_place(t: Tracer, thing: External, name: str, slot: bool) -> Place:
    label = f"{thing.source.label}.{name}"
    if slot:
        return Place(thing, name, guards.Attribute(label, thing.source, name))
    fields = guards.Attribute(thing.source.label, thing.source, "__dict__")
    return t.entry(t.inputs.external(fields), name, label)


def _has_dict(kind: type) -> bool:
    return kind.__dictoffset__ != 0


def _of_instance(t: Tracer, thing: Any, kind: type, name: str) -> Any:
    where = guards.inherited(kind, name)
    inherited = where.load(())
    computed = hasattr(type(inherited), "__set__") and not isinstance(
        inherited, (property, MemberDescriptorType)
    )
    if defined(t, kind, "__getattribute__") not in _PLAIN_LOOKUP or kind is FunctionType or computed:
        raise Untraceable(
            f"it uses `.{name}` of {describe(thing)}", transient=not iteration.is_container(thing)
        )
    own: Any = UNBOUND
    slot = isinstance(inherited, MemberDescriptorType)
    if isinstance(thing, Local) and not isinstance(inherited, property):
        own = t.get(thing).get(name, UNBOUND)
    elif isinstance(thing, External) and not isinstance(inherited, property) and (slot or _has_dict(kind)):
        own = t.get(_instance_place(t, thing, name, slot))
    if isinstance(own, Either) and inherited is not UNBOUND and not slot:
        return t.flow.dispatch(lambda found: _bind(t, where, thing, kind) if found is UNBOUND else found, own)
    if own is not UNBOUND or slot:
        defined(t, kind, name)  # a property of that name would come first
        return own
    if inherited is UNBOUND and defined(t, kind, "__getattr__") is not UNBOUND:
        raise Untraceable(f"{describe(thing)} computes `.{name}`", transient=True)
    return _bind(t, where, thing, kind)


def _bind(t: Tracer, where: guards.Source, instance: Any, kind: type) -> Any:
    """What a class attribute gives when it is read through `instance`, or through the class."""
    found = where.load(())
    if isinstance(found, (property, staticmethod, classmethod)) and (
        instance is not None or type(found) is not property
    ):
        t.inputs.guard(guards.HasType(where, type(found)))
        function = t.inputs.read(
            guards.Attribute(where.label, where, "fget" if isinstance(found, property) else "__func__")
        )
        if isinstance(found, property):
            return calls.call(t, function, (instance,), {})
        return function if isinstance(found, staticmethod) else Method(kind, function)
    if isinstance(found, (FunctionType, Function)):
        return t.inputs.read(where) if instance is None else Method(instance, t.inputs.read(where))
    if hasattr(type(found), "__get__"):
        raise Untraceable(f"it uses `{where.label}`, which is not plain Python", transient=True)
    return t.inputs.read(where)


def special_method(t: Tracer, thing: Any, name: str) -> Any:
    """A method such as `__call__`, which Python looks up on the class alone."""
    kind = containers.kind_of(thing)
    is_users = isinstance(thing, (External, Local, tuple)) and not kind.__flags__ & _IMMUTABLE_TYPE
    if is_users and issubclass(kind, np.ndarray) and kind.__module__.startswith("numpy"):
        raise Untraceable(
            f"NumPy is given {describe(thing)}", "Use plain NumPy arrays and numbers.", transient=True
        )
    if is_users and isinstance(guards.inherited(kind, name).load(()), (FunctionType, Function)):
        return _bind(t, guards.inherited(kind, name), thing, kind)
    return None


def assign(t: Tracer, thing: Any, name: str, value: Any) -> None:
    if isinstance(thing, Either):
        return t.flow.dispatch(lambda plain: assign(t, plain, name, value), thing)
    if type(thing) is ModuleType and thing.__name__.partition(".")[0] not in guards.STABLE_MODULES:
        return t.set(_module_place(t, thing, name), value)
    if operators.is_array(thing) and name == "shape":
        return _assign_shape(t, thing, value)
    kind = containers.kind_of(thing)
    where = guards.inherited(kind, name)
    if (
        isinstance(thing, (External, Local))
        and defined(t, kind, "__setattr__") in _PLAIN_STORE
        and not iteration.is_container(thing)
    ):
        inherited = defined(t, kind, name)
        slot = isinstance(inherited, MemberDescriptorType)
        if isinstance(inherited, property) and inherited.fset is not None:
            return calls.call(
                t, t.inputs.read(guards.Attribute(where.label, where, "fset")), (thing, value), {}
            )
        if slot or (_has_dict(kind) and not hasattr(type(inherited), "__set__") and kind is not FunctionType):
            if isinstance(thing, Local):
                return t.set(thing, {**t.get(thing), name: value})
            return t.set(_instance_place(t, thing, name, slot), value)
    if not isinstance(thing, (Symbolic, Value, type)):
        raise WouldRaise(f"{describe(thing)} has no attribute `{name}` to assign")
    raise Untraceable(f"it assigns `.{name}` of {describe(thing)}")


def _assign_shape(t: Tracer, array: Value, shape: Any) -> None:
    """Every variable that holds the array gets the reshaped one, which is right if nothing else holds it."""
    published = any(array in op.operands for op in t.builder.graph.walk() if op.kind.has(Trait.EFFECT))
    if array.op is None or array.op.blocks or array.op.parent is not t.builder.block or published:
        raise Untraceable("it assigns the shape of an array that was made elsewhere", "Use reshape.")
    if not array.array.dense or array.array.order != tuple(range(array.ndim)):
        raise Untraceable("it assigns the shape of an array that is not contiguous", "Use reshape.")
    reshaped = calls.call(t, np.reshape, (array, shape), {})

    def swap(held: Any) -> Any:
        if isinstance(held, (tuple, dict)) and any(
            swap(v) is not v for v in (held.values() if isinstance(held, dict) else held)
        ):
            return {k: swap(v) for k, v in held.items()} if isinstance(held, dict) else tuple(map(swap, held))
        return reshaped if held is array else held

    t.flow.state.own.update({key: swap(held) for key, held in t.flow.state.since(None).items()})
