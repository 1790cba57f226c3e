"""Prints one scalar instruction as LLVM IR, for one element or for a vector of them.

Floating-point ops are the *constrained* ones. With plain ones LLVM computes speculatively and compares with
signalling instructions, and either would give warnings that NumPy does not give.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

import numpy as np

from jitlens.cpu import abi, machine
from jitlens.cpu.llvm import Function, Int, Reg, reg, vector
from jitlens.loops.expr import BOOL, F32, F64, I32, I64, Expr

_ROUNDING, _STRICT, _QUIET = (
    Reg("metadata", f'!"{text}"') for text in ("round.tonearest", "fpexcept.strict", "fpexcept.ignore")
)
_MAGIC = 1.5 * 2.0**52  # the low bits of this plus a small integer are that integer
_FLOAT_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_BLEND_WIDTHS = {"double": 2, "float": 4}
_SIGNED = {"div": "sdiv", "rem": "srem", "shr": "ashr", "lt": "slt", "le": "sle"}
_UNSIGNED = {"div": "udiv", "rem": "urem", "shr": "lshr", "lt": "ult", "le": "ule"}


def type_of(dtype: np.dtype, width: int = 1) -> str:
    name = (
        {4: "float", 8: "double"}[dtype.itemsize]
        if dtype.kind == "f"
        else "i1"
        if dtype.kind == "b"
        else f"i{8 * dtype.itemsize}"
    )
    return vector(name, width)


def stored_type(dtype: np.dtype, width: int = 1) -> str:
    return vector("i8", width) if dtype.kind == "b" else type_of(dtype, width)


def _suffix(dtype: np.dtype, width: int) -> str:
    return (f"v{width}" if width > 1 else "") + f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def constant(value: np.generic, width: int = 1) -> Reg:
    dtype = value.dtype
    if dtype.kind == "f":
        text = f"0x{struct.unpack('Q', struct.pack('d', value.item()))[0]:016X}"
    else:
        text = str(value.item()).lower()
    return Reg(type_of(dtype, width), text if width == 1 else f"splat ({type_of(dtype)} {text})")


def ramp(width: int) -> Reg:
    return Reg(f"<{width} x i64>", f"<{', '.join(f'i64 {lane}' for lane in range(width))}>")


def read(
    f: Function, dtype: np.dtype, address: Reg, width: int = 1, at: Int = 0, volatile: bool = False
) -> Reg:
    value = f.load(stored_type(dtype, width), address, at, dtype.itemsize, volatile)
    return f.op(type_of(dtype, width), f"icmp ne {value}, zeroinitializer") if dtype.kind == "b" else value


def write(f: Function, value: Reg, dtype: np.dtype, address: Reg, width: int = 1, at: Int = 0) -> None:
    f.store(f.cast("zext", value, stored_type(dtype, width)), address, at, dtype.itemsize)


def element_type(value: Reg) -> str:
    return value.type.rpartition(" ")[2].rstrip(">")


def shuffle(f: Function, a: Reg, b: Reg | None, lanes: Sequence[int]) -> Reg:
    if len(lanes) == 1:
        return extract(f, a, lanes[0])
    mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
    return f.op(vector(element_type(a), len(lanes)), f"shufflevector {a}, {b or f'{a.type} poison'}, {mask}")


def concatenate(f: Function, vectors: Sequence[Reg]) -> Reg:
    """For a power of two of equally long vectors."""
    if len(vectors) == 1:
        return vectors[0]
    low, high = concatenate(f, vectors[: len(vectors) // 2]), concatenate(f, vectors[len(vectors) // 2 :])
    return shuffle(f, low, high, range(2 * width_of(low)))


def columns(f: Function, dtype: np.dtype, rows: Sequence[Reg], at: Int = 0) -> list[Reg]:
    """Reads 16 bytes of each row, and gives a vector for each column. Shuffles within 16 bytes are the cheap ones."""
    count = 16 // dtype.itemsize
    pieces = [f.load(stored_type(dtype, count), row, at, dtype.itemsize) for row in rows]
    vectors, width = [concatenate(f, pieces[k::count]) for k in range(count)], len(rows)
    low = [k - k % count + k % count // 2 + k % 2 * width for k in range(width)]
    for _ in range(count.bit_length() - 1):
        pairs = zip(vectors, vectors[count // 2 :])
        vectors = [shuffle(f, a, b, [k + half for k in low]) for a, b in pairs for half in (0, count // 2)]
    return vectors


def interleave(f: Function, parts: Sequence[Reg]) -> Reg:
    """The real and imaginary parts of a vector as they lie in memory."""
    width = width_of(parts[0])
    both = [k // 2 + k % 2 * width for k in range(2 * width)]
    return parts[0] if len(parts) == 1 else shuffle(f, parts[0], parts[1], both)


def width_of(value: Reg) -> int:
    return int(value.type[1:].partition(" ")[0]) if "<" in value.type else 1


def extract(f: Function, value: Reg, lane: int) -> Reg:
    return f.op(element_type(value), f"extractelement {value}, i32 {lane}") if "<" in value.type else value


def assemble(f: Function, lanes: Sequence[Reg], width: int) -> Reg:
    result = Reg(vector(lanes[0].type, width), "poison")
    for at, lane in enumerate(lanes):
        result = f.op(result.type, f"insertelement {result}, {lane}, i32 {at}")
    return result


def splat(f: Function, value: Reg, width: int) -> Reg:
    return value if width == 1 else shuffle(f, assemble(f, [value], width), None, [0] * width)


def emit(f: Function, e: Expr, args: Sequence[Reg], width: int = 1) -> Reg:
    """An instruction that is no leaf."""
    op, source, type = e.op, e.args[0].dtype, type_of(e.dtype, width)
    if op == "select":
        return choose(f, *args)
    if op == "convert":
        return _convert(f, args[0], source, e.dtype, width)
    if op == "bits":
        return f.cast("bitcast", args[0], type)
    if op == "libm":
        return f.call(type, e.detail, *args)
    if op == "flag":
        with f.when(
            args[0] if width == 1 else f.nonzero(f.cast("bitcast", args[0], f"i{width}")), rarely=True
        ):
            f.call("i32", "feraiseexcept", reg(abi.FP_FLAGS[e.detail], "i32"))
        return args[1]
    if op == "overflows":
        return f.op(
            "i1", f"extractvalue {f.call('{i64, i1}', f'llvm.s{e.detail}.with.overflow.i64', *args)}, 1"
        )
    if source.kind == "f":
        return _floating(f, e, args, width)
    if op in ("div", "rem") and width > 1 and e.args[1].op != "const":
        quotient = _quotient(f, args[0], args[1], source, width)
        return quotient if op == "div" else f.binary("sub", args[0], f.binary("mul", quotient, args[1]))
    name = (_SIGNED if source.kind == "i" else _UNSIGNED).get(op, op)
    if op == "neg":
        return f.op(type, f"sub {type} zeroinitializer, {args[0].text}")
    result = f.op(type, f"{'icmp ' * (op in _FLOAT_COMPARISONS)}{name} {args[0]}, {args[1].text}")
    if op in ("and", "or") and all(arg in f.reasons for arg in args):
        f.reasons[result] = op, args
    return result


def choose(f: Function, condition: Reg, a: Reg, b: Reg) -> Reg:
    """With AVX2, LLVM picks one of two floats by a branch, unless its comparison may raise a flag."""
    width = _BLEND_WIDTHS.get(a.type, 0) if machine.host().vector_bytes == 32 else 0
    mask = _mask(f, condition, a.type) if width and condition in f.reasons else None
    if mask is None:
        return f.select(condition, a, b)
    chosen = f.select(mask, _spread(f, a), _spread(f, b))
    f.reasons[result := extract(f, chosen, 0)] = "select", [chosen]
    return result


def _spread(f: Function, value: Reg) -> Reg:
    return f.reasons[value][1][0] if value in f.reasons else splat(f, value, _BLEND_WIDTHS[value.type])


def _mask(f: Function, condition: Reg, type: str) -> Reg | None:
    """The same truth value, from comparing vectors."""
    op, args = f.reasons[condition]
    if op in _FLOAT_COMPARISONS and args[0].type == type:
        dtype = F64 if type == "double" else F32
        return apply(f, op, dtype, *(_spread(f, x) for x in args))
    a, b = (None, None) if op in _FLOAT_COMPARISONS else (_mask(f, arg, type) for arg in args)
    return a and b and f.binary(op, a, b)


def apply(f: Function, op: str, dtype: np.dtype, *args: Reg) -> Reg:
    """An instruction whose operands have one dtype."""
    result = BOOL if op in _FLOAT_COMPARISONS else dtype
    return emit(f, Expr(op, result, (Expr("given", dtype),) * len(args)), args, width_of(args[0]))


def _all(f: Function, condition: str, value: Reg, bound: int) -> Reg:
    width, kind = width_of(value), element_type(value)
    lanes = f.op(vector("i1", width), f"icmp {condition} {value}, splat ({kind} {bound})")
    return f.compare("eq", f.cast("bitcast", lanes, f"i{width}"), -1)


def _mostly(
    f: Function, is_usual: Reg, type: str, usual: Callable[[], Reg], otherwise: Callable[[], Reg]
) -> Reg:
    result = f.variable(type)
    f.either(f.negate(is_usual), lambda: result.set(otherwise()), lambda: result.set(usual()), rarely=True)
    return result.get()


def _quotient(f: Function, a: Reg, b: Reg, dtype: np.dtype, width: int) -> Reg:
    """No processor divides vectors of integers, but floats with enough digits give the same."""
    real = F32 if dtype.itemsize <= 2 else F64
    if dtype.itemsize < 8:
        exact = apply(f, "div", real, *(_convert(f, x, dtype, real, width) for x in (a, b)))
        return f.cast(
            "trunc", _convert(f, exact, real, np.dtype("u4") if dtype == "u4" else I32, width), a.type
        )
    magic, whole, floats = constant(np.float64(_MAGIC), width), type_of(I64, width), type_of(F64, width)

    def small() -> Reg:
        moved = (
            f.cast("bitcast", f.binary("add", x, f.cast("bitcast", magic, whole)), floats) for x in (a, b)
        )
        exact = apply(f, "div", F64, *(apply(f, "sub", F64, x, magic) for x in moved))
        cut = apply(f, "add", F64, f.call(floats, f"llvm.trunc.{_suffix(F64, width)}", exact), magic)
        return f.binary("sub", f.cast("bitcast", cut, whole), f.cast("bitcast", magic, whole))

    half = constant(np.int64(2**50 * (dtype.kind == "i")), width)
    is_small = _all(f, "ult", f.binary("or", f.binary("add", a, half), f.binary("add", b, half)), 2**51)
    return _mostly(f, is_small, whole, small, lambda: f.binary("sdiv" if dtype.kind == "i" else "udiv", a, b))


def _lacks_wide_conversions(width: int) -> bool:
    """x86 converts vectors between 64-bit integers and floats only with AVX-512."""
    return width > 1 and machine.host().registers == 16


def _long_to_double(f: Function, value: Reg, width: int) -> Reg:
    """Each half goes into the mantissa of a large float. Only the last addition rounds."""

    def pattern(number: float) -> Reg:
        return constant(np.float64(number).view(I64), width)

    low = f.binary("or", f.binary("and", value, constant(np.int64(2**32 - 1), width)), pattern(2.0**52))
    high = f.binary("xor", f.binary("lshr", value, constant(np.int64(32), width)), pattern(2.0**84 + 2.0**63))
    low, high = (f.cast("bitcast", half, type_of(F64, width)) for half in (low, high))
    offset = constant(np.float64(2.0**84 + 2.0**63 + 2.0**52), width)
    return apply(f, "add", F64, apply(f, "sub", F64, high, offset), low)


def _floating(f: Function, e: Expr, args: Sequence[Reg], width: int) -> Reg:
    op, type, suffix = e.op, type_of(e.dtype, width), _suffix(e.args[0].dtype, width)

    def constrained(name: str, *operands: Reg) -> Reg:
        return f.call(type, f"llvm.experimental.constrained.{name}.{suffix}", *operands)

    if op == "neg":
        return f.op(type, f"fneg {args[0]}")
    if op in _FLOAT_COMPARISONS:
        result = constrained("fcmp", *args, Reg("metadata", f'!"{_FLOAT_COMPARISONS[op]}"'), _QUIET)
        f.reasons[result] = op, args
        return result
    if op == "call" and e.detail != "sqrt":
        return f.call(type, f"llvm.{'roundeven' if e.detail == 'rint' else e.detail}.{suffix}", *args)
    if op == "fma" and not machine.host().has_fma:
        return constrained(
            "fadd", constrained("fmul", *args[:2], _ROUNDING, _STRICT), args[2], _ROUNDING, _STRICT
        )
    return constrained({"call": "sqrt", "fma": "fma"}.get(op, f"f{op}"), *args, _ROUNDING, _STRICT)


def _convert(f: Function, value: Reg, source: np.dtype, target: np.dtype, width: int) -> Reg:
    type, sign = type_of(target, width), lambda dtype: "s" if dtype.kind == "i" else "u"
    if source == I64 and target == F64 and _lacks_wide_conversions(width):
        return _long_to_double(f, value, width)
    if source.kind == "f" and target == I64 and _lacks_wide_conversions(width):
        bits = np.dtype(f"i{source.itemsize}")
        size = f.call(value.type, f"llvm.fabs.{_suffix(source, width)}", value)
        return _mostly(
            f,
            _all(f, "slt", f.cast("bitcast", size, type_of(bits, width)), source.type(2**31).view(bits)),
            type,
            lambda: f.cast("sext", _convert(f, value, source, I32, width), type),
            lambda: assemble(
                f, [_convert(f, extract(f, value, k), source, I64, 1) for k in range(width)], width
            ),
        )
    if source.kind != "f":
        if target.kind == "f":
            return f.cast(f"{sign(source)}itofp", value, type)
        wider = target.itemsize > source.itemsize or source.kind == "b"
        return f.cast("trunc" if not wider else "sext" if source.kind == "i" else "zext", value, type)
    if target.kind == "f" and target.itemsize > source.itemsize:
        return f.cast("fpext", value, type)
    name, modes = (
        ("fptrunc", [_ROUNDING, _STRICT]) if target.kind == "f" else (f"fpto{sign(target)}i", [_STRICT])
    )
    return f.call(
        type,
        f"llvm.experimental.constrained.{name}.{_suffix(target, width)}.{_suffix(source, width)}",
        value,
        *modes,
    )
