"""Fills arrays from the Mersenne Twister, which is behind `np.random.rand` and `np.random.randn`.

Its words are tempered and joined as vectors. NumPy's own routine draws at the end of each block, and so makes the next.
"""

from __future__ import annotations

import ctypes

import numpy as np

from jitlens.cpu.llvm import Function, Module, Reg

_WORDS = 624  # of the key, which the position follows
_PARAMS = {"bits": "ptr", "out": "ptr", "count": "i64", "offset": "double", "scale": "double"}
_CANDIDATES = 512  # uniform numbers that the polar method looks at in one go
_TEMPERING = (("lshr", 11, None), ("shl", 7, 0x9D2C5680), ("shl", 15, 0xEFC60000), ("lshr", 18, None))


def _number(value: float, type: str = "double") -> Reg:
    text = f"0x{np.float64(value).view(np.uint64):016X}" if "double" in type else str(value)
    return Reg(type, f"splat ({type[:-1].partition(' x ')[2]} {text})" if type.startswith("<") else text)


def _scaled(f: Function, draw: Reg) -> Reg:
    offset, scale = f.params[3:]
    if draw.type != "double":
        offset, scale = (
            _pick(f, f.cast("bitcast", v, "<1 x double>"), [0] * 4, draw.type) for v in (offset, scale)
        )
    return f.binary("fadd", offset, f.binary("fmul", scale, draw))


def _pick(f: Function, vector: Reg, lanes: list[int], type: str) -> Reg:
    mask = ", ".join(f"i32 {lane}" for lane in lanes)
    return f.op(type, f"shufflevector {vector}, {vector}, <{len(lanes)} x i32> <{mask}>")


def _four_draws(f: Function, words: Reg) -> Reg:
    for shift, amount, mask in _TEMPERING:
        moved = f.binary(shift, words, _number(amount, words.type))
        words = f.binary(
            "xor", words, moved if mask is None else f.binary("and", moved, _number(mask, words.type))
        )
    parts = []
    for first, dropped, weight in ((0, 5, 2.0**-27), (1, 6, 2.0**-53)):
        half = _pick(f, words, [*range(first, 8, 2)], "<4 x i32>")
        whole = f.cast("sitofp", f.binary("lshr", half, _number(dropped, half.type)), "<4 x double>")
        parts.append(f.binary("fmul", whole, _number(weight, whole.type)))
    return f.binary("fadd", *parts)


def _uniform(module: Module) -> None:
    f = module.function("uniform", "void", _PARAMS)
    bits, out, count, *_ = f.params
    key, done = f.load("ptr", bits), f.variable("i64", 0)
    with f.forever() as end:
        position = f.cast("zext", f.load("i32", key, 4 * _WORDS), "i64")
        vectors = f.min(f.div(f.sub(_WORDS, f.min(position, _WORDS)), 8), f.div(f.sub(count, done.get()), 4))
        with f.count(0, vectors) as at:
            words = f.load("<8 x i32>", key, f.mul(f.add(position, f.mul(at, 8)), 4))
            f.store(_scaled(f, _four_draws(f, words)), out, f.mul(f.add(done.get(), f.mul(at, 4)), 8))
        f.store(f.cast("trunc", f.binary("add", position, f.mul(vectors, 8)), "i32"), key, 4 * _WORDS)
        f.leave_if(f.compare("sge", last := f.add(done.get(), f.mul(vectors, 4)), count), end)
        f.store(_scaled(f, f.call("double", "random_standard_uniform", bits)), out, f.mul(last, 8))
        done.set(f.add(last, 1))
    f.ret()


def _normal(module: Module) -> None:
    """The polar method, for an even count. No more candidates are drawn than could all be needed."""
    f = module.function("normal", "void", _PARAMS)
    bits, out, count, *_ = f.params
    pairs, done, kept = f.stack(8 * _CANDIDATES), f.variable("i64", 0), f.variable("i64")

    def pair(at: Reg) -> tuple[Reg, Reg, Reg]:
        x, y = (f.load("double", pairs, f.mul(f.add(at, k), 8)) for k in (0, 1))
        return x, y, f.binary("fadd", f.binary("fmul", x, x), f.binary("fmul", y, y))

    with f.forever() as end:
        f.leave_if(f.compare("sge", done.get(), count), end)
        drawn = f.min(f.sub(count, done.get()), _CANDIDATES)
        f.call("void", "uniform", bits, pairs, drawn, _number(-1.0), _number(2.0))
        kept.set(0)
        with f.count(0, drawn, 2) as at:
            *point, square = pair(at)
            for k, part in enumerate(point):
                f.store(part, pairs, f.mul(f.add(kept.get(), k), 8))
            tests = (
                f.op("i1", f"fcmp {how} {square}, {_number(v).text}") for how, v in (("olt", 1), ("one", 0))
            )
            kept.set(f.add(kept.get(), f.mul(f.cast("zext", f.binary("and", *tests), "i64"), 2)))
        with f.count(0, kept.get(), 2) as at:
            x, y, square = pair(at)
            ratio = f.binary("fdiv", f.binary("fmul", _number(-2.0), f.call("double", "log", square)), square)
            factor = f.call("double", "llvm.sqrt.f64", ratio)
            for k, part in enumerate((y, x)):
                f.store(
                    _scaled(f, f.binary("fmul", factor, part)), out, f.mul(f.add(f.add(done.get(), at), k), 8)
                )
        done.set(f.add(done.get(), kept.get()))
    f.ret()


def define(module: Module) -> None:
    _uniform(module)
    _normal(module)


def is_laid_out(bits: np.random.MT19937) -> bool:
    state = bits.state["state"]
    expected = np.append(state["key"], np.uint32(state["pos"])).tobytes()
    return ctypes.string_at(bits.ctypes.state_address, len(expected)) == expected
