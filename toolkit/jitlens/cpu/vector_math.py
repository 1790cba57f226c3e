"""Stand-ins for NumPy's inner loops where those go through the C library one element at a time.

Each is compiled once, when a kernel first wants it. It takes a tile through a vector function, and hands the elements
that this marks as hard to NumPy's loop. By default that function is one of `elementary`, which gives NumPy's bits.
Under `fast_math` it is the C library's own vector function, if there is one.
"""

from __future__ import annotations

import contextlib
import ctypes
import platform
from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce

import numpy as np

from jitlens.cpu import abi, elementary, elements, instructions, machine, support
from jitlens.cpu.llvm import Function, Int, Module, Reg, pointer, reg, vector
from jitlens.loops import expr
from jitlens.loops.expr import Expr

_TILE = 256
_SCALAR_WITH_AVX512 = {
    ("sin", "d"),
    ("cos", "d"),
    ("exp", "D"),
    ("remainder", "d"),
    ("remainder", "f"),
}  # for the others, NumPy has vector loops there
_C_NAMES = {"power": "pow", "arctan2": "atan2"}
_C_NAMES |= {f"arc{n}{h}": f"a{n}{h}" for n in ("sin", "cos", "tan") for h in ("", "h")}
_C_NAMES |= {
    n: n for n in "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt hypot".split()
}
_VECTOR_ABIS = {("x86_64", 16): "b", ("x86_64", 32): "d", ("x86_64", 64): "e", ("aarch64", 16): "n"}
_PARAMS = dict.fromkeys(("args", "sizes", "steps", "data"), "ptr")


class _Lanes:
    """Prints a function as a few loops over a tile, and keeps track of the lanes that are hard.

    In one loop the processor would wait on a long chain of results, with too little room to start on the next vector.
    """

    def __init__(self, f: Function, width: int, count: Int, marks: Reg) -> None:
        self.f, self.width, self.count, self.marks = f, width, count, marks
        self._kept: dict[Expr, Reg] = {}
        self._conditions: list[Expr] = []
        self._has_marks = False

    def require(self, condition: Expr) -> Expr:
        self._conditions.append(condition)
        return condition

    def row(self, table: np.ndarray, index: Expr, *others: Expr) -> list[Expr]:
        self.f.module.constant(table)
        self.keep(offset := index * table.strides[0], *others)
        pairs = [
            Expr("pair", expr.F64, (), (offset, table.ctypes.data + at))
            for at in range(0, table.strides[0], 16)
        ]
        return [Expr("column", expr.F64, (pair,), k) for pair in pairs for k in (0, 1)]

    def keep(self, *roots: Expr) -> None:
        buffers = {e: self.f.stack(_TILE * e.dtype.itemsize, 64) for e in roots}
        with self.loop(roots) as (at, values):
            for (e, buffer), value in zip(buffers.items(), values):
                instructions.write(
                    self.f, value, e.dtype, buffer, self.width, self.f.mul(at, e.dtype.itemsize)
                )
        self._kept |= buffers

    @contextlib.contextmanager
    def loop(self, roots: Sequence[Expr]) -> Iterator[tuple[Reg, list[Reg]]]:
        f, values = self.f, dict[Expr, Reg]()
        with f.count(0, self.count, self.width) as at:
            yield at, [self._print(root, at, values) for root in roots]
            if self._conditions:
                hard = self._print(~reduce(Expr.__and__, self._conditions), at, values)
                marks = f.cast("bitcast", hard, f"i{self.width}")
                if self._has_marks:
                    marks = f.binary("or", marks, f.load(marks.type, self.marks, f.div(at, 8)))
                f.store(marks, self.marks, f.div(at, 8))
                self._conditions, self._has_marks = [], True

    def _print(self, e: Expr, at: Reg, values: dict[Expr, Reg]) -> Reg:
        if e not in values:
            args = [self._print(arg, at, values) for arg in e.args if e not in self._kept]
            values[e] = self._instruction(e, args, at)
        return values[e]

    def _instruction(self, e: Expr, args: list[Reg], at: Reg) -> Reg:
        f, width = self.f, self.width
        if e in self._kept:
            return instructions.read(f, e.dtype, self._kept[e], width, f.mul(at, e.dtype.itemsize))
        if e.op == "const":
            return instructions.constant(e.detail, width)
        if e.op == "operand":
            source, part, parts = e.detail
            whole = instructions.read(f, e.dtype, source, width * parts, f.mul(at, parts * e.dtype.itemsize))
            return instructions.shuffle(f, whole, None, range(part, width * parts, parts))
        if e.op == "pair":  # loading pairs and sorting them apart is quicker than the processor's own gather
            offsets, table = f.offset(self._kept[e.detail[0]], f.mul(at, 8)), pointer(e.detail[1])
            lanes = (*range(0, width, 2), *range(1, width, 2))
            pairs = [f.load("<2 x double>", table, f.load("i64", offsets, 8 * k), 8) for k in lanes]
            return instructions.concatenate(f, pairs)
        if e.op == "column":
            return instructions.shuffle(
                f, args[0], None, [k - k % 2 + e.detail + k % 2 * width for k in range(width)]
            )
        if e.op == "foreign":
            address, own = e.detail
            pieces = (
                [instructions.shuffle(f, a, None, range(k, k + own)) for a in args]
                for k in range(0, width, own)
            )
            type = instructions.type_of(e.dtype, own)
            return instructions.concatenate(
                f, [f.call_pointer(type, pointer(address), *piece) for piece in pieces]
            )
        return instructions.emit(f, e, args, width)


Compute = Callable[..., list[Expr]]


def loop_for(ufunc: np.ufunc, dtypes: Sequence[np.dtype], approximate: bool) -> int | None:
    """The address of a loop that is quicker than NumPy's, if there is one."""
    if len(set(dtypes)) > 1:
        return None
    host = machine.host()
    library = approximate and _approximate(ufunc, dtypes[0], host) or _exact(ufunc, dtypes[0], host)
    return library["loop"] if library else None


@cache
def _exact(ufunc: np.ufunc, dtype: np.dtype, host: machine.Host) -> machine.Library | None:
    key = ufunc.__name__, dtype.char
    if (
        key not in elementary.FUNCTIONS
        or not host.has_fma
        or (host.has_avx512 and key not in _SCALAR_WITH_AVX512)
    ):
        return None
    library = _Loop(
        ufunc, dtype, elementary.FUNCTIONS[key], 8 if dtype.kind == "c" else 64 // dtype.itemsize
    ).load()
    return library if _has_numpys_bits(library, ufunc, dtype) else None


def _has_numpys_bits(library: machine.Library, ufunc: np.ufunc, dtype: np.dtype) -> bool:
    """Not every C library is that accurate, nor is every build of NumPy that simple."""
    count = 4096
    golden = np.arange(1.0, 2 * count + 1) * 0.6180339887498949 % 1
    golden = golden.astype(expr.part_dtypes(dtype)[0]) * (40 if ufunc in (np.exp, np.sin, np.cos) else 1)
    inputs = [golden.view(dtype)[k : k + count] for k in range(ufunc.nin)]
    arrays = [*inputs, np.empty(count, dtype)]
    words = [
        np.array(items, np.intp)
        for items in ([a.ctypes.data for a in arrays], [count], [dtype.itemsize] * 3, [0])
    ]
    ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 4)(library["loop"])(*(w.ctypes.data for w in words))
    return np.array_equal(arrays[-1], ufunc(*inputs))


@cache
def _approximate(ufunc: np.ufunc, dtype: np.dtype, host: machine.Host) -> machine.Library | None:
    width, letter = (
        host.vector_bytes // dtype.itemsize,
        _VECTOR_ABIS.get((platform.machine(), host.vector_bytes)),
    )
    if dtype.kind != "f" or ufunc.__name__ not in _C_NAMES or letter is None:
        return None
    name = f"_ZGV{letter}N{width}{'v' * ufunc.nin}_{_C_NAMES[ufunc.__name__]}{'f' * (dtype.itemsize == 4)}"
    with contextlib.suppress(
        OSError, AttributeError
    ):  # only the GNU C library has these, and its older ones fewer
        address = ctypes.cast(getattr(ctypes.CDLL("libmvec.so.1"), name), ctypes.c_void_p).value or 0

        def compute(lanes: _Lanes, *operands: Expr) -> list[Expr]:
            return [Expr("foreign", dtype, operands, (address, width))]

        return _Loop(ufunc, dtype, compute, max(width, 8), may_flag=True).load()
    return None


class _Loop:
    def __init__(
        self, ufunc: np.ufunc, dtype: np.dtype, compute: Compute, width: int, may_flag: bool = False
    ) -> None:
        """A function that `may_flag` raises flags of its own, and then NumPy does the tile again."""
        self.ufunc, self.dtype, self.compute, self.width, self.may_flag = (
            ufunc,
            dtype,
            compute,
            width,
            may_flag,
        )
        self.parts = expr.part_dtypes(dtype)
        self.f = f = Module().function("loop", "void", _PARAMS)
        self.args, self.steps = (
            [f.load(type, f.params[k], 8 * at) for at in range(ufunc.nargs)]
            for type, k in (("ptr", 0), ("i64", 2))
        )
        self.buffers = [f.stack(_TILE * dtype.itemsize, 64) for _ in self.args]
        self.marks = f.stack(_TILE // 8 + 8)

    def load(self) -> machine.Library:
        f, done = self.f, self.f.variable("i64", 0)
        size = f.load("i64", f.params[1])
        with f.forever() as rest:
            count = f.min(f.binary("and", f.sub(size, start := done.get()), -self.width), _TILE)
            f.leave_if(f.compare("eq", count, 0), rest)
            if self.ufunc is np.power:
                f.leave_if(self._has_shortcut(), rest)
            hard = self._tile(self._from(start), count)
            done.set(f.add(start, count))
            f.leave_if(
                f.compare("sgt", f.mul(hard, 3), f.add(f.mul(count, 2), 16)), rest
            )  # the rest is likely as hard
        self._numpy(self._from(done.get()), f.sub(size, done.get()), self.steps)
        f.ret()
        library = machine.load(f.module, ["loop"], support.support().library)
        # A kernel may still be running this when the interpreter shuts down.
        abi.python_api("Py_IncRef", None, ctypes.py_object)((library, f.module.objects))
        return library

    def _has_shortcut(self) -> Reg:
        """Whether all elements have one exponent, and NumPy has a routine of its own for it, such as a square root."""
        f = self.f
        exponent, found = f.load(f"i{8 * self.dtype.itemsize}", self.args[1]), reg(0, "i1")
        for bits in np.array([-1, 0, 0.5, 1, 2], self.dtype).view(f"i{self.dtype.itemsize}").tolist():
            found = f.binary("or", found, f.compare("eq", exponent, bits))
        return f.binary("and", found, f.compare("eq", self.steps[1], 0))

    def _from(self, start: Int, starts: Sequence[Reg] = ()) -> list[Reg]:
        return [
            self.f.offset(arg, self.f.mul(start, step)) for arg, step in zip(starts or self.args, self.steps)
        ]

    def _numpy(self, pointers: Sequence[Reg], count: Int, steps: Sequence[Int]) -> None:
        with self.f.when(self.f.compare("sgt", count, 0)):
            elements.call_numpy_loop(
                self.f, self.ufunc, [self.dtype] * len(pointers), pointers, [count], steps
            )

    def _move(self, source: Reg, target: Reg) -> None:
        self.f.store(self.f.load(vector("i32", self.dtype.itemsize // 4), source), target)

    def _tile(self, starts: list[Reg], count: Int) -> Int:
        """Gives how many elements were hard."""
        f, item, everything = self.f, self.dtype.itemsize, reg(abi.ALL_FP_FLAGS, "i32")
        is_dense = [f.compare("eq", step, item) for step in self.steps]
        for start, step, dense, buffer in list(zip(starts, self.steps, is_dense, self.buffers))[:-1]:
            with f.when(f.negate(dense)), f.count(0, count) as at:
                self._move(f.offset(start, f.mul(at, step)), f.offset(buffer, f.mul(at, item)))
        before = f.call("i32", "fetestexcept", everything) if self.may_flag else None
        self._vectors(list(map(f.select, is_dense, starts, self.buffers)), count)
        with f.when(f.negate(is_dense[-1])), f.count(0, count) as at:
            self._move(
                f.offset(self.buffers[-1], f.mul(at, item)), f.offset(starts[-1], f.mul(at, self.steps[-1]))
            )
        if before is None:
            return self._redo_hard(starts, count)
        with f.when(f.nonzero(new := f.binary("xor", f.call("i32", "fetestexcept", everything), before))):
            f.call("i32", "feclearexcept", new)
            self._numpy(starts, count, self.steps)
        return f.select(f.nonzero(new), count, 0)

    def _vectors(self, pointers: list[Reg], count: Int) -> None:
        f, part, parts = self.f, self.parts[0], len(self.parts)
        lanes = _Lanes(f, self.width, count, self.marks)
        operands = [
            Expr("operand", part, (), (source, k, parts)) for source in pointers[:-1] for k in range(parts)
        ]
        with lanes.loop(self.compute(lanes, *operands)) as (at, results):
            offset = f.mul(at, self.dtype.itemsize)
            instructions.write(
                f, instructions.interleave(f, results), part, pointers[-1], self.width * parts, offset
            )

    def _redo_hard(self, starts: list[Reg], count: Int) -> Int:
        f, item = self.f, self.dtype.itemsize
        f.store(0, self.marks, f.div(count, 8))
        found, places = f.variable("i64", 0), f.stack(8 * _TILE)
        with f.count(0, count, 64) as first:
            marks = f.variable("i64", f.load("i64", self.marks, f.div(first, 8)))
            with f.forever() as done:
                f.leave_if(f.compare("eq", left := marks.get(), 0), done)
                marks.set(f.binary("and", left, f.sub(left, 1)))
                at = f.add(first, f.call("i64", "llvm.cttz.i64", left, reg(1, "i1")))
                f.store(at, places, f.mul(slot := found.get(), 8))
                for source, buffer in zip(self._from(at, starts)[:-1], self.buffers):
                    self._move(source, f.offset(buffer, f.mul(slot, item)))
                found.set(f.add(slot, 1))
        self._numpy(self.buffers, found.get(), [item] * len(starts))
        with f.count(0, found.get()) as slot:
            target = f.offset(starts[-1], f.mul(f.load("i64", places, f.mul(slot, 8)), self.steps[-1]))
            self._move(f.offset(self.buffers[-1], f.mul(slot, item)), target)
        return found.get()
