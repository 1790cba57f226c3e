"""Options, and the scope that says which are in force and whether a Trace is watching."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from jitlens import counters
from jitlens.errors import Location
from jitlens.placement import devices

MAX_THREADS = 64
_OTHERS: dict[str, tuple[Any, str]] = {
    "device": (None, "The device to prefer. Without one, ops run where their data is."),
    "pins": ((), "Devices for single lines, as `{line: device}` or `{(file, line): device}`."),
    "runtime_constant_optimization": (
        False,
        "Compile a variant for each value of a one-element boolean input.",
    ),
    "disable_meta_optimizer": (False, "Switch every optional pass off."),
    "jit_compile": (True, "Generate native code. Without it, the graph runs op by op."),
    "strict": (False, "Raise TraceError instead of running a statement in Python."),
    "threads": (0, "How many threads a kernel may use. Zero means as many as there are cores."),
}


def describe_options() -> dict[str, tuple[Any, str]]:
    """The default and the help text of each option."""
    from jitlens.passes import pipeline  # importing the compiler waits until it is needed

    return pipeline.optional_passes() | _OTHERS


class Options(dict[str, Any]):
    """Equal options are one object, so that native code can compare them by address."""

    recorder: Any = None
    passes: tuple[Any, ...] = ()  # those that the user has registered

    __hash__ = object.__hash__  # type: ignore[assignment]

    @property
    def options(self) -> Options:
        return self

    def changed(self, changes: Mapping[str, Any]) -> Options:
        return _changed(self, tuple(changes.items())) if changes else self


@cache
def _changed(old: Options, changes: tuple[tuple[str, Any], ...]) -> Options:
    return _interned(tuple((old | dict(changes)).items()), old.passes)


@cache
def _interned(items: tuple[tuple[str, Any], ...], passes: tuple[Any, ...]) -> Options:
    made = Options(items)
    made.passes = passes
    return made


@dataclass(frozen=True, eq=False)
class Watched:
    """Options under a Trace or a counter. No native entry accepts this scope, so every call is seen."""

    options: Options
    recorder: Any


SCOPE: ContextVar[Options | Watched] = ContextVar("jitlens.scope")
COLOCATED: ContextVar[Location | None] = ContextVar(
    "jitlens.colocated", default=None
)  # the open `colocate_with`
DEFAULT: list[Options] = []  # of one item, which native code reads


def _default() -> Options:
    if not DEFAULT:
        DEFAULT[:] = [_interned(tuple((name, value) for name, (value, _) in describe_options().items()), ())]
    return DEFAULT[0]


def scope() -> Options | Watched:
    return SCOPE.get(DEFAULT[0] if DEFAULT else _default())


def validate(changes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _checked(name, value) for name, value in changes.items()}


def _checked(name: str, value: Any) -> Any:
    if name not in _default():
        nearest = "".join(
            f" Did you mean {n!r}?" for n in difflib.get_close_matches(name, DEFAULT[0], 1, 0.5)
        )
        raise ValueError(f"Unknown option {name!r}.{nearest} The options are: {', '.join(DEFAULT[0])}.")
    if name == "device":
        return None if value is None else devices.resolve(devices.short_name(value))
    if name == "pins":
        return _pins(value)
    if name == "threads":
        if type(value) is not int or not 0 <= value <= MAX_THREADS:
            raise ValueError(
                f"threads must be an integer from 0 (all cores) to {MAX_THREADS}, not {value!r}."
            )
        return value
    if not isinstance(value, (bool, np.bool_)):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _pins(given: Any) -> tuple[tuple[tuple[str, int], str], ...]:
    """As pairs of (file, line) and device. An empty file stands for that of the region."""
    try:
        pins = {("", at) if type(at) is int else (str(at[0]), int(at[1])): d for at, d in dict(given).items()}
    except (TypeError, ValueError, IndexError):
        raise ValueError(f"pins must map line numbers to devices, not be {given!r}.") from None
    return tuple(sorted((at, devices.resolve(devices.short_name(name))) for at, name in pins.items()))


def get_options() -> dict[str, Any]:
    """The options that are in force here."""
    return dict(scope().options)


def set_options(**changes: Any) -> None:
    """Change the defaults, for all threads."""
    DEFAULT[0] = _default().changed(validate(changes))
    if SCOPE.get(None) is not None:
        SCOPE.set(_scope_with(changes, scope().recorder))


def register_pass(
    run: Callable[..., None] | None = None,
    /,
    *,
    after: str = "simplification",
    name: str | None = None,
    default: bool = True,
) -> Any:
    """Add `run(graph, log)` to the optimizer, as an option named after it. Use it as a decorator.

    A pass of the same name is replaced, and functions compile again at their next call.
    """
    from jitlens.passes import pipeline, registry

    if run is None:
        return partial(register_pass, after=after, name=name, default=default)
    new = registry.users_pass(run, name, default)
    if new.name in _OTHERS:
        raise ValueError(f"{new.name!r} is an option already. Choose another name.")
    _default()
    _use_passes(pipeline.register(new, after), {new.name: new.default})
    return run


def unregister_pass(name: str) -> None:
    """Remove a pass that `register_pass` has added, and its option."""
    from jitlens.passes import pipeline

    _use_passes(pipeline.unregister(name), {})


def _use_passes(passes: tuple[Any, ...], changes: dict[str, Any]) -> None:
    def renewed(old: Options) -> Options:
        values = old | changes
        return _interned(tuple((n, values.get(n, d)) for n, (d, _) in describe_options().items()), passes)

    DEFAULT[0] = renewed(_default())
    if (current := SCOPE.get(None)) is not None:
        chosen = renewed(current.options)
        SCOPE.set(Watched(chosen, current.recorder) if isinstance(current, Watched) else chosen)


def _scope_with(changes: Mapping[str, Any], recorder: Any) -> Options | Watched:
    chosen = scope().options.changed(validate(changes))
    return chosen if recorder is None and not counters.OPEN.get() else Watched(chosen, recorder)


@contextmanager
def watching(recorder: Any, changes: Mapping[str, Any]) -> Iterator[None]:
    token = SCOPE.set(_scope_with(changes, recorder))
    try:
        yield
    finally:
        SCOPE.reset(token)


@contextmanager
def options(**changes: Any) -> Iterator[None]:
    """Change options inside a `with` block."""
    with watching(scope().recorder, changes):
        yield


def device(name: str) -> AbstractContextManager[None]:
    """Prefer a device inside a `with` block: "cpu", "gpu:0", "cuda:0", "/device:GPU:0", "virtual:0" or "auto"."""
    preferred = devices.resolve(devices.short_name(name))
    return options(device=preferred if (constraint := COLOCATED.get()) is None else constraint.device)


@contextmanager
def counting() -> Iterator[Counter[str]]:
    """Count what the runtime does inside a `with` block: cache hits, runs, partitions and transfers."""
    counts: Counter[str] = Counter()
    token = counters.OPEN.set((*counters.OPEN.get(), counts))
    try:
        with options():
            yield counts
    finally:
        counters.OPEN.reset(token)


def default_errstate() -> Any:
    return Context().run(np._core.umath._extobj_contextvar.get)  # type: ignore[attr-defined]
