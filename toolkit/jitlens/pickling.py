"""Pickles plain functions that cannot be imported: by value, with their source and that of their helpers.

The `__reduce__` of a decorator's object asks `is_importable`, and otherwise puts `parcel(function)` into its state.
A parcel unpickles as a function. What the function captures goes through the caller's own pickler, so it stays
shared with whatever else is in the same pickle.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import hashlib
import importlib
import importlib.util
import linecache
import marshal
import multiprocessing
import pickle
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__")
_MODULE_NAMES = ("__name__", "__package__", "__file__")
_MOST_ITEMS = 256  # of a container in which helpers are looked for; the tracer follows no more
_MOST_CODES = 1024
_PLAIN = (int, float, complex, str, bytes, type(None))


def _named(thing: Any) -> Any:
    """What the module and the qualified name of `thing` lead to."""
    found = sys.modules.get(thing.__module__)
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    return found


def _is_shared_module(name: Any) -> bool:
    cloudpickle = sys.modules.get("cloudpickle")
    by_value = cloudpickle.list_registry_pickle_by_value() if cloudpickle else ()
    is_registered = any(f"{name}.".startswith(f"{module}.") for module in by_value)
    return name in sys.modules and name not in ("__main__", "__mp_main__") and not is_registered


def is_importable(thing: Any) -> bool:
    """Whether any process finds this function or class under its name."""
    return _is_shared_module(thing.__module__) and _named(thing) is thing


def children_find(thing: Any) -> bool:
    """Whether the children that `multiprocessing` has started find `thing` under its name.

    They run a script's top level again, or inherit it. A notebook's names reach only those that were forked.
    """
    if _named(thing) is not thing:
        return False
    if hasattr(sys.modules[thing.__module__], "__file__"):
        return True
    default = multiprocessing.get_start_method(allow_none=True)
    methods = {child._start_method or default for child in multiprocessing.active_children()}  # type: ignore[attr-defined]
    return methods == {"fork"} and multiprocessing.context.get_spawning_popen() is None


class _Parcel:
    """Stands for one object in a pickle. `pack` gives what `__reduce__` would."""

    def __init__(self, thing: Any, pack: Callable[[Any], Any]) -> None:
        self.thing, self.pack = thing, pack

    def __reduce__(self) -> Any:
        return self.pack(self.thing)


class _Namespace:
    """Stands for the globals of a function, and unpickles as an empty function over them.

    It passes for that function with cloudpickle, which then gives it the same globals as the plain functions in
    the pickle. So a compiled function still sees what they assign.
    """

    __slots__ = ("_function", "__weakref__")
    __class__ = FunctionType  # type: ignore[assignment]

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._function = _empty_function(namespace)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __reduce__(self) -> Any:
        return _empty_function, ({k: self.__globals__[k] for k in _MODULE_NAMES if k in self.__globals__},)


def _empty_function(namespace: dict[str, Any]) -> FunctionType:
    namespace.setdefault("__builtins__", __builtins__)
    return FunctionType((lambda: None).__code__, namespace)


# A pickler keeps what it has seen alive, so within one pickle each object has one parcel.
_parcels: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _parcel_of(thing: Any, pack: Callable[[Any], Any]) -> _Parcel:
    return _parcels.setdefault(id(thing), _Parcel(thing, pack))


def parcel(thing: Any) -> Any:
    """What to pickle in place of `thing`, which may be a function or a module that pickle would refuse."""
    if type(thing) is FunctionType and not is_importable(thing):
        return _parcel_of(thing, _pack_function)
    if isinstance(thing, ModuleType) and _is_shared_module(thing.__name__):
        return _parcel_of(thing, lambda module: (importlib.import_module, (module.__name__,)))
    return thing


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@functools.lru_cache(_MOST_CODES)
def _names(code: CodeType) -> tuple[list[str], list[str]]:
    """The globals and the attributes that `code` mentions, in order, so that equal functions give equal pickles."""
    steps = list(_instructions(code))
    return (
        sorted({step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME", "_GLOBALS"))}),
        sorted({step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}),
    )


def _captured(function: FunctionType) -> list[dict[Any, Any]]:
    """The globals, cells, defaults, keyword defaults and attributes of a function."""
    namespace, cells = function.__globals__, {}
    for at, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it is empty
            cells[at] = cell.cell_contents
    used = {name: namespace[name] for name in _names(function.__code__)[0] if name in namespace}
    return [
        used,
        cells,
        dict(enumerate(function.__defaults__ or ())),
        function.__kwdefaults__ or {},
        vars(function),
    ]


def _pack_function(function: FunctionType) -> Any:
    wrapper = _named(function)
    if _is_shared_module(function.__module__) and getattr(wrapper, "__wrapped__", None) is function:
        return getattr, (wrapper, "__wrapped__")
    code, namespace, captured = function.__code__, function.__globals__, _captured(function)
    values = [value for group in captured for value in group.values()]
    shell = (
        _code_parcel(function),
        _parcels.setdefault(id(namespace), _Namespace(namespace)),
        tuple(_parcel_of(cell, lambda _: (_new_cell, ())) for cell in function.__closure__ or ()),
        [getattr(function, name) for name in _ATTRIBUTES],
    )
    state = (
        [{key: parcel(value) for key, value in group.items()} for group in captured],
        [parcel(module) for module in _submodules(values, _names(code)[1])],
        [_code_parcel(helper) for helper in _inner_functions(values)],
    )
    return _new_function, shell, state, None, None, _fill_function


def _submodules(values: Iterable[Any], attributes: list[str]) -> Iterator[ModuleType]:
    """After `import scipy.ndimage`, a function captures `scipy` and needs both."""
    for module in values:
        if isinstance(module, ModuleType):
            names = (f"{module.__name__}.{name}" for name in attributes)
            inner = [sys.modules[name] for name in names if sys.modules.get(name) not in (None, module)]
            yield from (*inner, *_submodules(inner, attributes))


def _inner_functions(values: list[Any]) -> Iterator[FunctionType]:
    """The functions inside objects, classes and containers. Only cloudpickle ships those, and without source."""
    pending, seen = [value for value in values if type(value) is not FunctionType], {}
    while pending:
        thing = pending.pop()
        kind = type(thing)
        if kind in _PLAIN or id(thing) in seen:
            continue
        seen[id(thing)] = thing
        if kind is FunctionType:
            if not is_importable(thing):
                yield thing
                pending += (value for group in _captured(thing) for value in group.values())
        elif kind in (tuple, list, dict):
            pending += (thing.values() if kind is dict else thing) if len(thing) <= _MOST_ITEMS else ()
        elif kind is functools.partial:
            pending += thing.func, thing.args, thing.keywords
        elif kind is property:
            pending += thing.fget, thing.fset
        elif kind in (MethodType, staticmethod, classmethod):
            pending += thing.__func__, getattr(thing, "__self__", None)
        elif issubclass(kind, type):
            pending += (
                () if _is_shared_module(thing.__module__) else (*vars(thing).values(), *thing.__bases__)
            )
        elif not is_importable(kind):
            pending += kind, getattr(thing, "__dict__", None)


def _code_parcel(function: FunctionType) -> _Parcel:
    code = code_of(function)
    linecache.lazycache(code.co_filename, function.__globals__)
    return _parcel_of(code, _pack_code)


def _pack_code(code: CodeType) -> Any:
    lines = linecache.getlines(code.co_filename)  # one list for each file, which a pickle holds once
    return _load_code, (importlib.util.MAGIC_NUMBER, code.co_qualname, marshal.dumps(code), lines)


_arrived: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()  # by hash


def code_of(function: FunctionType) -> CodeType:
    """The code of a function, under the name of its file. cloudpickle drops that name."""
    code = function.__code__
    known = _arrived.get(hash(code)) if code.co_filename == "<dynamic-code>" else None
    return known if known is not None and known == code else code


def _load_code(magic: bytes, name: str, data: bytes, lines: list[str]) -> CodeType:
    if magic != importlib.util.MAGIC_NUMBER:
        raise pickle.UnpicklingError(
            f"`{name}` was pickled by another version of Python. Use the same version on both sides, "
            "or move the function to a module that both can import."
        )
    code = marshal.loads(data)
    return _settled(code, code.co_filename, tuple(lines))


@functools.lru_cache(_MOST_CODES)
def _settled(code: CodeType, file: str, lines: tuple[str, ...]) -> CodeType:
    """One object for equal code, with its source in `linecache`."""
    if not lines:
        return code
    if tuple(linecache.getlines(file)) not in ((), lines):  # here that name means another text
        file = f"{file} ({hashlib.sha256(ascii(lines).encode()).hexdigest()[:8]})"
    if not linecache.getlines(file):
        linecache.cache[file] = sum(map(len, lines)), None, list(lines), file
    _arrived[hash(code)] = code = _moved(code, file)
    return code


def _moved(code: CodeType, file: str) -> CodeType:
    constants = (_moved(item, file) if isinstance(item, CodeType) else item for item in code.co_consts)
    return code.replace(co_filename=file, co_consts=tuple(constants))


def _new_cell() -> CellType:
    return CellType()


def _new_function(
    code: CodeType, sibling: FunctionType, cells: tuple[CellType, ...], attributes: list[Any]
) -> FunctionType:
    function = FunctionType(code, sibling.__globals__, None, None, cells)
    for name, value in zip(_ATTRIBUTES, attributes):
        setattr(function, name, value)
    return function


def _fill_function(function: FunctionType, state: Any) -> None:
    """This is a step of its own, because what a function captures may lead back to it."""
    used, cells, defaults, keyword_defaults, attributes = state[0]
    function.__globals__.update(used)
    for at, contents in cells.items():
        (function.__closure__ or ())[at].cell_contents = contents
    function.__defaults__, function.__kwdefaults__ = (
        tuple(defaults.values()) or None,
        keyword_defaults or None,
    )
    vars(function).update(attributes)


def is_copy(function: FunctionType) -> bool:
    """Whether `function` came out of a pickle, so that others with the same code and other globals may follow."""
    code = function.__code__
    return "__spec__" not in function.__globals__ and _arrived.get(hash(code)) == code
