"""Fills arrays from PCG64, NumPy's default generator.

NumPy makes two indirect calls for each number, and branches on the sign of a normal one. Here the generator's step is
in line. Every rare case goes to NumPy's own routine.
"""

from __future__ import annotations

import ctypes

import numpy as np

from jitlens.cpu.llvm import Function, Module, Reg, pointer, reg

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_HAS_HALF = 8  # where the state says that half of a 64-bit word is still unused
_PARAMS = {"bits": "ptr", "out": "ptr", "count": "i64"}
_MANTISSA = 2**52


class _Stream:
    """The generator's state in registers, and the one after it. Taking two steps at once lets them overlap."""

    def __init__(self, f: Function) -> None:
        self.f, self.fields = f, f.load("ptr", f.params[0])
        self._home = f.load("ptr", self.fields)
        self._increment, self.state = f.load("i128", self._home, 16), f.variable("i128")
        self._next, self._twice = f.variable("i128"), f.binary("mul", self._increment, _MULTIPLIER + 1)
        self.load()

    def load(self) -> None:
        self.state.set(state := self.f.load("i128", self._home))
        self._next.set(self.f.binary("add", self.f.binary("mul", state, _MULTIPLIER), self._increment))

    def save(self, state: Reg | None = None) -> None:
        self.f.store(state or self.state.get(), self._home)

    def word(self) -> Reg:
        f, state = self.f, self._next.get()
        self._next.set(
            f.binary("add", f.binary("mul", self.state.get(), _MULTIPLIER**2 % 2**128), self._twice)
        )
        self.state.set(state)
        high = f.cast("trunc", f.binary("lshr", state, 64), "i64")
        mixed = f.binary("xor", high, f.cast("trunc", state, "i64"))
        return f.call("i64", "llvm.fshr.i64", mixed, mixed, f.binary("lshr", high, 58))


def _store_scaled(f: Function, at: Reg, draw: Reg) -> None:
    *_, offset, scale = f.params
    f.store(f.binary("fadd", offset, f.binary("fmul", scale, draw)), f.params[1], f.mul(at, 8))


def _uniform(module: Module) -> None:
    f = module.function("uniform", "void", _PARAMS | {"offset": "double", "scale": "double"})
    stream = _Stream(f)
    with f.count(0, f.params[2]) as at:
        whole = f.cast("sitofp", f.binary("lshr", stream.word(), 11), "double")
        _store_scaled(f, at, f.binary("fmul", whole, Reg("double", "0x3CA0000000000000")))  # 2 ** -53
    stream.save()
    f.ret()


def _ziggurat() -> tuple[np.ndarray, np.ndarray]:
    """Each layer's width, which NumPy tells when its next word is chosen, and the draws that are surely inside it."""
    bits, widths = np.random.PCG64(0), np.empty(256)
    generator, state = np.random.Generator(bits), dict(bits.state)
    for layer in range(256):
        bits.state = state | {"state": {"state": 0, "inc": 1 << 9 | layer}}  # type: ignore[assignment]
        widths[layer] = generator.standard_normal()
    inside = (np.roll(widths, 1) / widths * (1 - 1e-9) * _MANTISSA).astype(np.int64)
    inside[1] = 0  # the topmost layer has no core
    return np.concatenate([widths, -widths]), inside


def _normal(module: Module) -> None:
    f = module.function("normal", "void", _PARAMS | {"offset": "double", "scale": "double"})
    module.objects += (tables := _ziggurat())
    widths, inside = (pointer(table.ctypes.data) for table in tables)
    stream, draw = _Stream(f), f.variable("double")
    with f.count(0, f.params[2]) as at:
        before, word = stream.state.get(), stream.word()
        size = f.binary("and", f.binary("lshr", word, 9), _MANTISSA - 1)
        width = f.load("double", widths, f.mul(f.binary("and", word, 511), 8))
        draw.set(f.binary("fmul", f.cast("sitofp", size, "double"), width))
        with f.when(
            f.compare("sge", size, f.load("i64", inside, f.mul(f.binary("and", word, 255), 8))), True
        ):
            stream.save(before)
            draw.set(f.call("double", "random_standard_normal", f.params[0]))
            stream.load()
        _store_scaled(f, at, draw.get())
    stream.save()
    f.ret()


def _integers(module: Module) -> None:
    """Lemire's method, on both halves of each word."""
    f = module.function("integers", "void", _PARAMS | {"low": "i64", "span": "i64"})
    bits, out, count, low, span = f.params
    stream, at = _Stream(f), f.variable("i64", 0)
    threshold = f.binary("urem", f.sub(2**32, span), span)
    with f.forever() as done:
        f.leave_if(f.compare("sge", at.get(), count), done)
        single = f.call("i64", "random_bounded_uint64", bits, low, f.sub(span, 1), 0, reg(0, "i8"))
        f.store(single, out, f.mul(at.get(), 8))
        at.set(f.add(at.get(), 1))
        stream.load()
        with f.when(f.compare("eq", f.load("i32", stream.fields, _HAS_HALF), 0)), f.forever() as near_the_end:
            f.leave_if(f.compare("sgt", f.add(at.get(), 3), count), near_the_end)
            word = stream.word()
            for half in (f.binary("and", word, 2**32 - 1), f.binary("lshr", word, 32)):
                scaled = f.binary("mul", half, span)
                f.store(f.add(low, f.binary("lshr", scaled, 32)), out, f.mul(at.get(), 8))
                is_fair = f.compare("uge", f.binary("and", scaled, 2**32 - 1), threshold)
                at.set(f.add(at.get(), f.cast("zext", is_fair, "i64")))
        stream.save()
    f.ret()


def define(module: Module) -> None:
    for add in (_uniform, _normal, _integers):
        add(module)


def is_laid_out(bits: np.random.PCG64) -> bool:
    home = ctypes.c_void_p.from_address(bits.ctypes.state_address).value or 0
    found = [int.from_bytes(ctypes.string_at(home + at, 16), "little") for at in (0, 16)]
    return found == [bits.state["state"]["state"], bits.state["state"]["inc"]]
