"""The text of one kernel, with its parameters and the size of its grid."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jitlens.cuda.instructions import PRELUDE, type_of
from jitlens.ir.graph import Op, Value, fresh_id
from jitlens.ir.printer import Line
from jitlens.ir.sizes import Poly, poly
from jitlens.loops import expr

THREADS, WARP = 256, 32  # in a block


@dataclass(frozen=True)
class Reach:
    """The symbol for how far an array's memory goes `below` its first element, or for its length, in elements."""

    array: Value
    below: bool
    id: int = field(default_factory=fresh_id, compare=False)
    limits = None


@dataclass(frozen=True)
class Context:
    """What the kernels of one graph have in common."""

    indirect: Container[Value]  # scalars that may be in device memory when a kernel is launched
    guarded: bool  # whether kernels do nothing once a check has failed
    regroups: bool  # whether sums across rows may leave NumPy's order


@dataclass(eq=False)
class Kernel:
    """Its parameters are `arrays`, `symbols`, `scalars`, and then the failure flag and a ticket if it has them.

    An indirect scalar is a pointer and a value, which counts if the pointer is null.
    """

    op: Op
    summary: str
    body: list[Line]  # from the parameters on
    arrays: list[Any]
    symbols: list[Any]
    scalars: list[Value]
    threads: int
    items: Poly  # the grid has a block for every `per_block` of these
    per_block: int

    @cached_property
    def text(self) -> str:
        return "\n".join(line.text for line in self.body)


@dataclass
class Plan:
    """The kernels for one op in the order of their launches, and the bytes that they hand each other."""

    kernels: list[Kernel] = field(default_factory=list)
    temporaries: dict[Any, Poly] = field(default_factory=dict)


def kernel_name(number: int) -> str:
    return f"kernel{number}"


def unit_lines(kernels: Iterable[Kernel]) -> list[Line]:
    """One translation unit, which needs no header."""
    lines = [Line(text, None) for text in PRELUDE.splitlines()]
    for number, kernel in enumerate(kernels):
        head = f'extern "C" __global__ void __launch_bounds__({kernel.threads}) {kernel_name(number)}('
        comment = f"// line {kernel.op.location.line}: {kernel.summary}"
        lines += [Line("", None), Line(comment, kernel.op), Line(head, kernel.op), *kernel.body]
    return lines


def joined(lines: Iterable[Line]) -> str:
    return "".join(f"{line.text}\n" for line in lines)


class Writer:
    def __init__(self, op: Op, context: Context) -> None:
        self.op, self.context = op, context
        self.written: set[Any] = set()
        self.local: dict[Any, str] = {}  # arrays that are no parameters
        self._arrays: dict[Any, str] = {}
        self._symbols: dict[Any, str] = {}
        self._scalars: dict[Value, str] = {}
        self._lines: list[Line] = []
        self._depth, self._names = 1, 0

    def fresh(self, hint: str) -> str:
        self._names += 1
        return f"{hint}{self._names}"

    def line(self, text: str, origin: Op | None = None) -> None:
        self._lines.append(Line("  " * self._depth + text, origin))

    def define(self, type: str, hint: str, text: str, origin: Op | None = None) -> str:
        self.line(f"const {type} {(name := self.fresh(hint))} = {text};", origin)
        return name

    @contextmanager
    def block(self, head: str, unroll: bool = False) -> Iterator[None]:
        if unroll:
            self.line("#pragma unroll")
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def _named(self, names: dict[Any, str], key: Any, otherwise: str) -> str:
        """After the user's variable, in a form that is no keyword, macro or other name of the kernel."""
        if key not in names:
            own = re.sub("[^a-z0-9]", "", getattr(key, "name", "").lower()).lstrip("0123456789")[:24]
            names[key] = self.fresh(f"{own or otherwise}_")
        return names[key]

    def array(self, base: Any, writes: bool = False) -> str:
        if writes:
            self.written.add(base)
        return self.local.get(base) or self._named(self._arrays, base, "array")

    def scalar(self, value: Value, part: int = 0) -> str:
        return self._named(self._scalars, value, "scalar") + ("", "_imag")[part]

    def size(self, size: Poly) -> str:
        terms = []
        for monomial, coefficient in size.ordered():
            names = [
                self.scalar(s) if isinstance(s, Value) else self._named(self._symbols, s, "size")
                for s in monomial
            ]
            terms.append(" * ".join(([] if names and coefficient == 1 else [str(coefficient)]) + names))
        text = " + ".join(terms).replace("+ -", "- ") or "0"
        return f"({text})" if " " in text or text.startswith("-") else text

    def finish(
        self, summary: str, items: Poly | int, per_block: int, threads: int = THREADS, ticket: bool = False
    ) -> Kernel:
        # The passes see to it that no array op writes what it reads under another name.
        read_only = "const char* __restrict__" if threads > 1 else "const char*"
        params = [
            f"{'char*' if base in self.written else read_only} {name}" for base, name in self._arrays.items()
        ]
        params += [f"long long {name}" for name in self._symbols.values()]
        head = []
        for value in self._scalars:
            dtypes = expr.part_dtypes(value.dtype)
            type, names = type_of(dtypes[0]), [self.scalar(value, at) for at in range(len(dtypes))]
            if value in self.context.indirect:
                params.append(f"const {type}* {names[0]}_at")
                head += [f"if ({names[0]}_at) {name} = {names[0]}_at[{at}];" for at, name in enumerate(names)]
            params += [f"{type} {name}" for name in names]
        if self.context.guarded:
            params += ["long long* failure", *["long long ticket"] * ticket]
            head.insert(0, "if (*failure) return;")
        opening = [*(f"    {text}" for text in _wrapped(params)), *(f"  {text}" for text in head)]
        body = [*(Line(text, None) for text in opening), *self._lines, Line("}", None)]
        arrays, symbols, scalars = list(self._arrays), list(self._symbols), list(self._scalars)
        return Kernel(self.op, summary, body, arrays, symbols, scalars, threads, poly(items), per_block)


def _wrapped(params: Sequence[str]) -> list[str]:
    rows = [", ".join(params[at : at + 3]) for at in range(0, len(params), 3)] or [""]
    return [f"{row}," for row in rows[:-1]] + [f"{rows[-1]}) {{"]
