"""A small writer of LLVM IR text. Building llvmlite's object tree would double the time to compile."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Reg:
    type: str
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


Int = Reg | int  # a plain int is an i64 constant, and arithmetic on those is folded
NULL, TRUE, FALSE = Reg("ptr", "null"), Reg("i1", "true"), Reg("i1", "false")


def reg(value: Int, type: str = "i64") -> Reg:
    return value if isinstance(value, Reg) else Reg(type, str(int(value)))


def pointer(address: int) -> Reg:
    return Reg("ptr", f"inttoptr (i64 {address} to ptr)")


def vector(type: str, width: int) -> str:
    return type if width == 1 else f"<{width} x {type}>"


class Observer:
    """Is told which op is being printed. Those of `instruments` add clocks and line numbers to the code."""

    def statement(self, state: Any, op: Any) -> AbstractContextManager[None]:
        """Surrounds the printing of each op of a region."""
        return nullcontext()

    def source(self, f: Function, op: Any) -> None:
        """What is printed into `f` next belongs to this op of a kernel."""


OBSERVER: ContextVar[Observer] = ContextVar("jitlens.observer")


class Module:
    def __init__(self) -> None:
        self.observer = OBSERVER.get(Observer())
        self.functions: list[Function] = []
        self.declarations: dict[str, str] = {}
        self._by_code: dict[str, Function] = {}
        self.objects: list[Any] = []  # whose addresses are in the code

    def function(self, name: str, result: str, params: dict[str, str], linkage: str = "") -> Function:
        self.functions.append(Function(self, name, result, params, linkage))
        return self.functions[-1]

    def merged(self, function: Function) -> Function:
        """An earlier function with the same code as this finished one, which is then dropped, or else itself."""
        twin = self._by_code.setdefault(str(function).replace(f"@{function.name}(", "@(", 1), function)
        if twin is not function:
            self.functions.remove(function)
        return twin

    def constant(self, thing: Any) -> Reg:
        """The address of a Python object, which then lives as long as the code."""
        self.objects.append(thing)
        return pointer(id(thing))

    def imports(self) -> list[str]:
        own = {function.name for function in self.functions}
        return [name for name in self.declarations if name not in own and not name.startswith("llvm.")]

    def __str__(self) -> str:
        own = {function.name for function in self.functions}
        declared = [text for name, text in self.declarations.items() if name not in own]
        return "\n".join([*map(str, self.functions), *declared]) + "\n"


class Function:
    def __init__(self, module: Module, name: str, result: str, params: dict[str, str], linkage: str) -> None:
        self.module, self.name = module, name
        self.params = [Reg(type, f"%{param}") for param, type in params.items()]
        self._head = (
            f"define {linkage} {result} @{name}({', '.join(map(str, self.params))}) nounwind strictfp {{"
        )
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._counter = itertools.count()
        self._open = True
        self._used = self._peak = 0
        self._aliasing = ""  # the alias metadata of the loads and stores that are being printed
        self.tidy = False  # whether it has scalar loops, which repay LLVM's optimizations
        self.reasons: dict[Reg, tuple[str, Sequence[Reg]]] = {}  # how scalars came from comparing floats
        self.hasty = (
            False  # whether it only launches long kernels, so that the quickest way to compile it will do
        )

    def __str__(self) -> str:
        end = ["  unreachable"] if self._open else []
        start = f"entry:\n  %temporaries = alloca [{self._peak} x i8], align 64"
        return "\n".join([self._head, start, *self._prologue, *self._lines, *end, "}\n"])

    def do(self, text: str) -> None:
        if not self._open:
            self.start(self.label("dead"))
        self._lines.append("  " + text)

    def op(self, type: str, text: str) -> Reg:
        name = f"%v{next(self._counter)}"
        self.do(f"{name} = {text}")
        return Reg(type, name)

    @contextmanager
    def prologue(self) -> Iterator[None]:
        """Emit straight-line code at the start of the function."""
        saved, self._lines, self._open = (self._lines, self._open), self._prologue, True
        yield
        self._lines, self._open = saved

    def call(self, result: str, name: str, *args: Int) -> Reg:
        regs = [reg(arg) for arg in args]
        if name not in self.module.declarations:
            self.module.declarations[name] = f"declare {result} @{name}({', '.join(r.type for r in regs)})"
        return self.call_pointer(result, Reg("ptr", f"@{name}"), *regs)

    def call_pointer(self, result: str, target: Reg, *args: Int) -> Reg:
        text = f"call {result} {target.text}({', '.join(str(reg(arg)) for arg in args)})"
        if result != "void":
            return self.op(result, text)
        self.do(text)
        return NULL

    def stack(self, size: int, align: int = 16) -> Reg:
        with self.prologue():
            return self.op("ptr", f"alloca [{max(size, 1)} x i8], align {align}")

    def variable(self, type: str, initial: Int | None = None) -> Variable:
        with self.prologue():
            made = Variable(self, type, self.op("ptr", f"alloca {type}"))
        if initial is not None:
            made.set(initial)
        return made

    def temporary(self, size: int, align: int = 8) -> Reg:
        """Stack memory until the enclosing `statement` ends. A long function would otherwise overflow the stack."""
        start = -(-self._used // align) * align
        self._used = start + size
        self._peak = max(self._peak, self._used)
        return self.offset(Reg("ptr", "%temporaries"), start)

    @contextmanager
    def statement(self) -> Iterator[None]:
        used = self._used
        yield
        self._used = used

    def offset(self, base: Reg, size: Int) -> Reg:
        return base if size == 0 else self.op("ptr", f"getelementptr i8, {base}, {reg(size)}")

    def load(self, type: str, base: Reg, at: Int = 0, align: int = 1, volatile: bool = False) -> Reg:
        return self.op(
            type,
            f"load {'volatile ' * volatile}{type}, {self.offset(base, at)}, align {align}{self._aliasing}",
        )

    def store(self, value: Int, base: Reg, at: Int = 0, align: int = 1) -> None:
        self.do(f"store {reg(value)}, {self.offset(base, at)}, align {align}{self._aliasing}")

    def stream(self, value: Reg, address: Reg, align: int) -> None:
        self.do(f"store {value}, {address}, align {align}, !nontemporal !{{i32 1}}")

    @contextmanager
    def accessing(self, family: int) -> Iterator[None]:
        """Tell LLVM that loads and stores of different families never touch the same memory."""
        kind = f'!{{!"{family}", !{{!"arrays"}}, i64 0}}'
        self._aliasing = f", !tbaa !{{{kind}, {kind}, i64 0}}"
        yield
        self._aliasing = ""

    def words(self, values: Sequence[Int], align: int = 8) -> Reg:
        """An array of integers or pointers on the stack, padded to a multiple of `align`."""
        array = self.temporary(-(-8 * len(values) // align) * align, align)
        for at, value in enumerate(values):
            self.store(value, array, 8 * at)
        return array

    def binary(self, name: str, a: Int, b: Int) -> Reg:
        a = reg(a, b.type if isinstance(b, Reg) else "i64")
        return self.op(a.type, f"{name} {a}, {reg(b).text}")

    def cast(self, name: str, value: Reg, type: str) -> Reg:
        return value if value.type == type else self.op(type, f"{name} {value} to {type}")

    def add(self, a: Int, b: Int) -> Int:
        return (
            a + b
            if isinstance(a, int) and isinstance(b, int)
            else b
            if a == 0
            else a
            if b == 0
            else self.binary("add", a, b)
        )

    def sub(self, a: Int, b: Int) -> Int:
        return self.add(a, -b) if isinstance(b, int) else self.binary("sub", a, b)

    def mul(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int) or 0 in (a, b):
            return a * b if isinstance(a, int) and isinstance(b, int) else 0
        return b if a == 1 else a if b == 1 else self.binary("mul", a, b)

    def div(self, a: Int, b: Int) -> Int:
        """For numbers that are not negative."""
        return (
            a // b
            if isinstance(a, int) and isinstance(b, int)
            else a
            if b == 1
            else self.binary("udiv", a, b)
        )

    def ceil_div(self, a: Int, b: Int) -> Int:
        return self.div(self.add(a, self.sub(b, 1)), b)

    def min(self, a: Int, b: Int) -> Int:
        return (
            min(a, b)
            if isinstance(a, int) and isinstance(b, int)
            else self.call("i64", "llvm.smin.i64", a, b)
        )

    def max(self, a: Int, b: Int) -> Int:
        return (
            max(a, b)
            if isinstance(a, int) and isinstance(b, int)
            else self.call("i64", "llvm.smax.i64", a, b)
        )

    def compare(self, predicate: str, a: Int, b: Int) -> Reg:
        a = reg(a, b.type if isinstance(b, Reg) else "i64")
        return self.op("i1", f"icmp {predicate} {a}, {reg(b).text}")

    def nonzero(self, value: Reg) -> Reg:
        return self.compare("ne", value, NULL if value.type == "ptr" else 0)

    def negate(self, condition: Reg) -> Reg:
        return self.binary("xor", condition, TRUE)

    def select(self, condition: Reg, a: Int, b: Int) -> Reg:
        return self.op(reg(a).type, f"select {condition}, {reg(a)}, {reg(b)}")

    def label(self, hint: str) -> str:
        return f"{hint}{next(self._counter)}"

    def start(self, label: str) -> None:
        """Begin a block, into which the one before falls."""
        self.goto(label)
        self._lines.append(f"{label}:")
        self._open = True

    def end(self, terminator: str) -> None:
        self.do(terminator)
        self._open = False

    def goto(self, label: str) -> None:
        if self._open:
            self.end(f"br label %{label}")

    def branch(self, condition: Reg, yes: str, no: str, rarely: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rarely else ""
        self.end(f"br {condition}, label %{yes}, label %{no}{weights}")

    def ret(self, value: Int | None = None) -> None:
        self.end("ret void" if value is None else f"ret {reg(value)}")

    @contextmanager
    def when(self, condition: Reg, rarely: bool = False) -> Iterator[None]:
        yes, done = self.label("then"), self.label("done")
        self.branch(condition, yes, done, rarely)
        self.start(yes)
        yield
        self.start(done)

    def either(
        self,
        condition: Reg,
        then: Callable[[], object],
        otherwise: Callable[[], object],
        *,
        rarely: bool = False,
    ) -> None:
        done = self.label("done")
        with self.when(condition, rarely):
            then()
            self.goto(done)
        otherwise()
        self.start(done)

    def leave_if(self, condition: Reg, label: str, rarely: bool = False) -> None:
        self.branch(condition, label, onward := self.label("next"), rarely)
        self.start(onward)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """A loop. Gives the label after it."""
        head, done = self.label("loop"), self.label("done")
        self.start(head)
        yield done
        self.goto(head)
        self.start(done)

    @contextmanager
    def count(self, start: Int, stop: Int, step: Int = 1) -> Iterator[Reg]:
        """`for index in range(start, stop, step)`, with a positive step."""
        counter, head, done = self.variable("i64", start), self.label("loop"), self.label("done")
        if not (isinstance(start, int) and isinstance(stop, int) and start < stop):
            self.leave_if(self.compare("sge", start, stop), done)
        self.start(head)
        yield (index := counter.get())
        counter.set(following := self.binary("add nsw", index, step))
        self.branch(self.compare("slt", following, stop), head, done)
        self.start(done)


@dataclass(frozen=True)
class Variable:
    """A stack slot, which LLVM turns into registers."""

    function: Function
    type: str
    slot: Reg

    def get(self) -> Reg:
        return self.function.op(self.type, f"load {self.type}, {self.slot}")

    def set(self, value: Int) -> None:
        self.function.do(f"store {reg(value, self.type)}, {self.slot}")
