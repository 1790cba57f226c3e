"""A place where a region may start, with its cache of variants."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import jitlens.numpy_api  # noqa: F401  (registers the rules)
from jitlens import counters, settings
from jitlens.cpu.native import NativeCode
from jitlens.errors import (
    CompilerFault,
    InvalidArgumentError,
    Location,
    TraceError,
    Untraceable,
    WouldRaise,
    too_deep,
)
from jitlens.ops import executor
from jitlens.passes.registry import PassError
from jitlens.runtime.variant import Signature, Variant
from jitlens.settings import Options
from jitlens.tracing import guards
from jitlens.tracing.inputs import History
from jitlens.tracing.regions import Traced

MAX_VARIANTS = 32  # for each set of options
_NATIVE_REFUSAL_AFTER = 200  # calls that ran in Python for one reason, after which its guards are compiled
Entry = Callable[..., Any]

# One lock for all sites, so that a fork can wait until no thread is halfway through compiling.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


class Site:
    """Subclasses say how to trace, how to run in Python, and where callers find the entry."""

    location: Location

    def __init__(self, overrides: dict[str, Any]) -> None:
        self.overrides = overrides
        self.variants: dict[Options, list[Variant]] = {}
        self.history = History()
        self.refusal: Untraceable | None = None  # set once no inputs can make this compile
        self.entry: Entry = self.miss
        self._entries: dict[tuple[Variant, Options | None], Entry] = {}

    def trace(self, args: guards.Arguments, keywords: tuple[str, ...]) -> Traced:
        raise NotImplementedError

    def in_python(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def install(self, entry: Entry | None) -> None:
        """From now on callers go to `entry`, or with None straight to Python."""
        raise NotImplementedError

    def refused(self, refusal: Untraceable) -> Entry:
        """What to call when there is no variant."""
        return self.in_python

    def is_strict(self, options: Options) -> bool:
        return options["strict"]

    @property
    def is_full(self) -> bool:
        return any(len(variants) >= MAX_VARIANTS for variants in self.variants.values())

    def miss(self, /, *args: Any, **kwargs: Any) -> Any:
        """The slow way in: no compiled guard has held, or a Trace is watching."""
        __tracebackhide__ = True
        scope = settings.scope()
        if scope.recorder is not None:
            return scope.recorder.visit(self, args, kwargs)
        variant = self.choose(args, kwargs)
        if isinstance(variant, Untraceable):
            return self.refused(variant)(*args, **kwargs)
        variant.count()
        if scope is scope.options:
            self.chain(variant, scope.options)
        return self.direct(variant)(*args, **kwargs)

    def chain(self, variant: Variant, scope: Options) -> None:
        """Put the guards of a variant in front of the entry, for calls under `scope`."""
        if (variant, scope) not in self._entries:
            self._chain(variant, scope, lambda: variant.entry(scope, self.entry))

    def _chain(self, variant: Variant, scope: Options, make: Callable[[], Entry]) -> None:
        with LOCK:
            self.entry = self._entries[variant, scope] = make()
            self.install(self.entry)

    def direct(self, variant: Variant) -> Entry:
        """An entry to one variant that does not ask which options are in force."""
        if (variant, None) not in self._entries:
            with LOCK:
                self._entries[variant, None] = variant.entry(None, self.in_python)
        return self._entries[variant, None]

    def choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Variant | Untraceable:
        """The variant for this call, which is traced now if need be, or the reason to run in Python."""
        __tracebackhide__ = True
        scope = settings.scope().options
        chosen = scope.changed(self.overrides)
        with LOCK:
            settled = None if self.is_strict(chosen) else self.refusal
            found = settled or self._find((*args, *kwargs.values()), tuple(kwargs), chosen)
        if isinstance(found, Variant):
            if found.traced.refusal is None and executor.errstate_allows_compiled_code():
                return found
            found = self._count_refusal(found, scope)
        if self.is_strict(chosen) and not isinstance(found, WouldRaise):
            raise TraceError(found.location or self.location, found.cause, found.remedy)
        return found

    def _count_refusal(self, variant: Variant, scope: Options) -> Untraceable:
        if variant.traced.refusal is None:
            return Untraceable(
                "`np.errstate` asks for more than a warning", "Use the mode 'warn' or 'ignore'."
            )
        variant.refusals += 1
        if (
            variant.refusals == _NATIVE_REFUSAL_AFTER
            and variant.has_native_entry
            and not variant.options["strict"]
        ):
            code = NativeCode(None, variant.traced.guards, (), variant.signature, 1, self.in_python)
            self._chain(variant, scope, lambda: code.callable(scope, self.entry))
        return variant.traced.refusal

    def _find(
        self, args: guards.Arguments, keywords: tuple[str, ...], chosen: Options
    ) -> Variant | Untraceable:
        variants, signature = self.variants.setdefault(chosen, []), (len(args), keywords)
        failed: list[guards.Guard] = []
        for variant in reversed(variants):
            if variant.signature == signature:
                if (guard := guards.first_failure(variant.traced.guards, args)) is None:
                    counters.count("cache/hit")
                    return variant
                failed.append(guard)
        nearest = min(failed, key=lambda guard: guard.is_about_type(args), default=None)
        reason = nearest.explain(args) if nearest else self._first_reason(variants, signature)
        if len(variants) >= MAX_VARIANTS and chosen["runtime_constant_optimization"]:
            return self._find(args, keywords, chosen.changed({"runtime_constant_optimization": False}))
        counters.count("cache/miss")
        if len(variants) >= MAX_VARIANTS:
            return Untraceable(
                f"it has been compiled {MAX_VARIANTS} times, and {reason}",
                "Keep that the same between calls.",
            )
        self.history.size_changes += any(guard.is_about_size(args) for guard in failed)
        variant = self._compile(args, keywords, chosen, reason)
        refusal = variant.traced.refusal
        if refusal and not (refusal.transient or self.is_strict(chosen) or any(self.variants.values())):
            self.refusal = refusal
            self.install(None)
            return refusal
        variants.append(variant)
        return variant

    def _compile(
        self, args: guards.Arguments, keywords: tuple[str, ...], chosen: Options, reason: str | None
    ) -> Variant:
        signature, started, traced = (len(args), keywords), time.perf_counter(), Traced([])
        token = settings.SCOPE.set(chosen)
        try:
            traced = self.trace(args, keywords)
            traced.seconds = time.perf_counter() - started
            variant = Variant(traced, signature, chosen, reason)
            variant.prepare()
            return variant
        except RecursionError:
            refusal = too_deep()
        except Exception as fault:  # the user's code is fine, so it still has to run
            if chosen["strict"] or isinstance(fault, (PassError, InvalidArgumentError)):
                raise
            refusal = Untraceable(f"jitlens failed to compile it ({fault!r})", "Please report this.")
            where = self.location
            warnings.warn_explicit(
                f"This runs in Python: {refusal.cause}", CompilerFault, where.file, where.line
            )
        finally:
            settings.SCOPE.reset(token)
        return Variant(Traced(traced.guards, refusal=refusal), signature, chosen, reason)

    def _first_reason(self, variants: list[Variant], signature: Signature) -> str | None:
        if variants:
            return "the arguments are passed in another way"
        return "the options changed" if any(self.variants.values()) else None
