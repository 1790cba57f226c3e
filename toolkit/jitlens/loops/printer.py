"""The text form of the loops of a graph's kernels."""

from __future__ import annotations

from jitlens.ir.graph import Graph, Op, Value
from jitlens.ir.layout import Stride
from jitlens.ir.printer import Line, Printer, dtype_name
from jitlens.ir.sizes import Poly, product
from jitlens.loops import expr, lowering, schedule
from jitlens.loops.expr import Expr, Number
from jitlens.loops.lowering import Address, Kernel, Nest

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_INFIX |= {"shl": "<<", "shr": ">>", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def lines(graph: Graph) -> list[Line]:
    """Each line with the op that it comes from."""
    names, found = Printer(graph), []
    for at, op in enumerate(schedule.kernels_of(graph.body)):
        found += [Line("", None), *_KernelPrinter(lowering.lower(op), names).print(at)]
    return found[1:] or [Line(f"region {graph.name} has no array kernels", None)]


def to_text(graph: Graph) -> str:
    return "".join(f"{line.text}\n" for line in lines(graph))


class _KernelPrinter:
    def __init__(self, kernel: Kernel, names: Printer) -> None:
        self.kernel, self.names = kernel, names
        self.lines: list[str] = []
        self.origins: dict[int, Op] = {}  # by position in `lines`

    def print(self, number: int) -> list[Line]:
        kernel = self.kernel
        how = [word for word in ("simd", "threads") if kernel.op.attrs.get(word)]
        self.lines = [
            f"kernel {number}: {', '.join([kernel.nests[0].sharing.value, *how])}  # line {kernel.op.location.line}"
        ]
        self.lines += [
            f"  scratch {self._base(base)}: {self._poly(size)} bytes a row"
            for base, size in kernel.scratch.items()
        ]
        self.lines.append(f"  for each block lo:hi of {self._poly(kernel.rows)} rows:")
        for nest in kernel.nests:
            first = len(self.lines)
            self._nest(nest)
            self.origins = dict.fromkeys(range(first, len(self.lines)), nest.op) | self.origins
        return [Line(text, self.origins.get(at)) for at, text in enumerate(self.lines)]

    def _nest(self, nest: Nest) -> None:
        self.counters = {loop: f"i{at}" for at, loop in enumerate(nest.loops)}
        self.temporaries: dict[Expr, str] = {}
        self.indent = "    "
        for loop, name in self.counters.items():
            scale = f" * {self._poly(product(nest.scale))}" if nest.scale else ""
            span = f"lo{scale}, hi{scale}" if loop is nest.split else self._poly(loop.extent)
            self.lines.append(f"{self.indent}for {name} in range({span}):")
            self.indent += "  "
        if nest.value is None:
            inputs = (self._address(x) if isinstance(x, Address) else self._number(x) for x in nest.inputs)
            value = f"{nest.op.kind.name}({', '.join(inputs)})  # NumPy's own loop"
        else:
            value = " * ".join(self._number(x) for x in (nest.factor, nest.value) if x is not None)
        target = self._address(nest.target, nest.scatter)
        self.lines.append(
            f"{self.indent}{target} = "
            + (f"{nest.ufunc.__name__}({target}, {value})" if nest.ufunc else value)
        )

    def _base(self, base: object) -> str:
        return self.names.name(base) if isinstance(base, Value) else "%converted"

    def _poly(self, size: Poly) -> str:
        def symbol(s: Value | Stride) -> str:
            return (
                self.names.name(s)
                if isinstance(s, Value)
                else f"{self.names.name(s.array)}.strides[{s.axis}]"
            )

        terms = [
            "*".join([*([str(c)] if c != 1 or not m else []), *map(symbol, m)]) for m, c in size.ordered()
        ]
        return (" + ".join(terms) if len(terms) < 2 else f"({' + '.join(terms)})".replace("+ -", "- ")) or "0"

    def _address(self, address: Address, extra: Expr | None = None) -> str:
        terms = [
            f"{self._poly(address.step(x))}*{name}"
            for x, name in self.counters.items()
            if address.step(x) != 0
        ]
        terms += [self._poly(address.offset)] if address.offset != 0 or not terms else []
        terms += [f"{self._poly(step)}*({self._address(at)} < 0)" for at, step in address.wraps.items()]
        text = " + ".join(terms + ([self._expr(extra)] if extra else []))
        return text if address.base is None else f"{self._base(address.base)}[{text}]"

    def _number(self, number: Number) -> str:
        texts = [self._expr(part) for part in expr.parts(number)]
        return texts[0] if len(texts) == 1 else f"complex({', '.join(texts)})"

    def _expr(self, e: Expr) -> str:
        if e.op == "const":
            return str(e.detail)
        if e.op in ("scalar", "load"):
            source, part = e.detail
            text = self.names.name(source) if e.op == "scalar" else self._address(source, *e.args)
            return text + ((".real", ".imag")[part] if source.dtype.kind == "c" else "")
        if e not in self.temporaries:
            args = [self._expr(arg) for arg in e.args]
            if e.op == "position":
                text = self._address(e.detail)
            else:
                text = (
                    f" {_INFIX[e.op]} ".join(args)
                    if e.op in _INFIX
                    else f"{e.detail or e.op}({', '.join(args)})"
                )
            self.temporaries[e] = f"t{len(self.temporaries)}"
            if e.origin is not None:
                self.origins[len(self.lines)] = e.origin
            self.lines.append(f"{self.indent}{self.temporaries[e]}: {dtype_name(e.dtype)} = {text}")
        return self.temporaries[e]
