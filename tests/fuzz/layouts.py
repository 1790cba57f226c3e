"""Makes array code on large arrays of all dtypes and layouts, so that it meets each way of printing a kernel."""

import random

from .generator import EXACT_PASSES
from .program import Program

_DTYPES = "float64 float64 float32 float32 int64 int32 int16 int8 uint8 uint16 uint32 uint64 bool complex128".split()
_LAYOUTS = [("(n, m)", "")] * 5 + [
    ("(m, n)", ".T"),
    ("(m, n)", ".T"),
    ("(n, m)", "[::-1]"),
    ("(n, m)", "[:, ::-1]"),
    ("(n + 1, m + 3)", "[1:, 2:-1]"),
    *((f"(n, m, {channels})", f"[..., {channels - 1}]") for channels in (2, 3, 4)),
]


def generate(seed):
    return _Generator(seed).program()


class _Generator:
    """`a`, `b`, `c` and the exact `e` are n by m. `u` and the positions `p` have length n, `v` and `q` length m."""

    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        self.dtype = self.pick(_DTYPES)
        self.kind = self.dtype[0]

    def pick(self, options):
        return self.rng.choice(options)

    def chance(self, probability):
        return self.rng.random() < probability

    def program(self):
        maker = (
            "extremes"
            if self.kind != "c" and self.chance(0.5)
            else "quarters"
            if self.kind in "fc"
            else "numbers"
        )
        exact = "quarters" if self.kind in "fc" else maker
        lines = []
        for name in "abce":
            shape, view = self.pick(_LAYOUTS)
            made = f"data.{exact if name == 'e' else maker}({self.dtype!r}, {shape}){view}"
            if self.kind == "c":
                made = f"(data.quarters('float64', {shape}) + 1j * data.quarters('float64', {shape})){view}"
            lines.append(f"{name} = {self.pick([made] * 6 + ['a', 'a[::-1]']) if name == 'c' else made}")
        lines += [f"{name} = data.{maker}({self.dtype!r}, {size})" for name, size in zip("uv", "nm")]
        lines += ["p, q = data.positions(n), data.positions(m)", "mask = data.numbers('bool', (n, m))"]
        statements = [self._write() for _ in range(self.pick([0, 0, 1, 2]))]
        results = "".join(f"{self._result()}, " for _ in range(self.pick([1, 2])))
        options = dict.fromkeys(self.rng.sample(EXACT_PASSES, self.pick([0, 0, 0, 1])), False)
        options["threads"] = self.pick([1, 2, 5])
        body = "\n".join([*statements, f"return {results}\n"])
        sizes = tuple(self._sizes() for _ in range(self.pick([1, 1, 2])))
        return Program(self.seed, "\n".join(lines), (*"abceuvpq", "mask"), body, False, options, sizes)

    def _sizes(self):
        between = self.rng.randint
        long, short, side = between(100, 9000), between(2, 12), between(60, 330)
        return self.pick(
            [(long, short), (long, short), (short, long), (side, between(60, 330)), (side, side)]
        )

    def _leaf(self):
        name = self.pick("abc")
        forms = [f"{name}[p]", f"{name}[:, q]", f"{name}[::-1]", f"np.roll({name}, 3, {self.pick('01')})"]
        return self.pick([name] * 8 + forms)

    def _value(self, depth=2):
        if not depth or self.chance(0.2):
            return self._leaf()
        a = self._value(depth - 1)
        b = self.pick([self._value(depth - 1)] * 3 + ["u[:, None]", "v", "v[1]", "b[:, :1]"])
        signs = {"f": "+ - * / //", "c": "+ - +", "b": "& | ^"}.get(self.kind, "+ - * // % & >>").split()
        forms = [f"({a} {sign} {b})" for sign in signs] + [f"np.where(mask, {a}, {b})"]
        if self.kind == "c":
            return self.pick([*forms, f"{a}.conj()", f"({a} + {b}.imag)", f"({a} + e * e[0])"])
        return self.pick([*forms, f"np.where({a} > {b}, {a}, {b})", f"abs({a})"])

    def _write(self):
        name, value = self.pick("abc"), self._value()
        forms = [f"{name}[...] = {value}", f"{name} += {value}", f"np.copyto({name}, {value})"]
        forms += [f"{name}[mask] = {value}[mask]", f"{name}[p] = {value}", f"np.add.at({name}, p, {value})"]
        forms += [f"{name}[1:-1, 1:-1] = {value}[2:, :-2]", f"{name}[:, 1] = {value}[:, 0]", f"{name}[:] = v"]
        return self.pick(
            [
                *forms,
                f"np.add.at(u, np.where(mask, p[:, None], 0), {value})",
                f"np.copyto({name}, v, where=mask)",
            ]
        )

    def _result(self):
        value, axis = self._value(), self.pick(["0", "1", "None"])
        forms = [
            value,
            value,
            f"{value}.T.copy()",
            f"e.sum({axis})",
            "e[mask].sum()",
            f"np.cumsum({value}, 0)",
        ]
        forms += ["e.T @ e[:, 0]", "e @ e[0]", "e[:40] @ e[:70].T", "e[:, :33].T @ e[::-1, :50]"]
        forms += [
            f"np.count_nonzero({value}, axis={axis})",
            f"({value} == b).{self.pick(['any', 'all'])}({axis})",
        ]
        if self.kind != "c":
            forms += [f"{value}.{name}({axis})" for name in ("argmin", "argmax")]
            forms += [f"abs({value}).max({axis})", f"{value}.astype(np.float{self.pick(['32', '64'])})"]
        if self.kind in "iu":
            forms += [f"{value}.sum({axis})", f"np.bincount({value}.ravel().astype(np.uint8))"]
        return self.pick(forms + [f"(e * 99).astype({self.pick(['int', 'np.int16'])})"] * (self.kind == "f"))
