"""Makes a program of loops over rows, columns, elements or time steps, which the loop passes like to rearrange."""

import itertools
import random
from textwrap import indent

from .generator import EXACT_PASSES
from .program import Program

_SIZES = {"n": "m", "m": "n"}
_STEPS = ["", "", "", "", "", " - 1", " + 1"]
_PARTS = {"": [":"], " - 2": ["1:-1", "1:-1", "1:-1", ":-2", "2:"]}


def generate(seed):
    return _Generator(seed).program()


class _Generator:
    """`a`, `b` and `c` are n by m, `u` and `w` have length n, and `v` has length m. `e` is only read, and exact."""

    def __init__(self, seed):
        self.seed, self.rng, self.numbers = seed, random.Random(seed), itertools.count()
        self.is_float = self.chance(0.7)
        self.trim = self.pick(["", " - 2"])  # how much shorter than an axis the slices along it are
        self.indices = {"n": [], "m": []}
        self.temporaries = []  # names, with the axes that they run along
        self.results = []

    def pick(self, options):
        return self.rng.choice(options)

    def chance(self, probability):
        return self.rng.random() < probability

    def program(self):
        dtype = self.pick(["float64", "float64", "float32"] if self.is_float else ["int64", "int32"])
        lines = []
        for name in "abc":
            forms = ["data.numbers({}, (n, m))"] * 6 + ["data.numbers({}, (m, n)).T"]
            forms += ["data.numbers({}, (n + 1, m + 2))[1:, 1:-1]"]
            forms += [self.pick(["a", "a[::-1]"])] * (name != "a" and self.chance(0.4))
            lines.append(f"{name} = {self.pick(forms).format(repr(dtype))}")
        lines += [f"{name} = data.numbers({dtype!r}, {size})" for name, size in zip("uwv", "nnm")]
        lines.append(f"e = data.{'quarters' if self.is_float else 'numbers'}({dtype!r}, (n, m))")
        lines.append(
            f"s = {self.pick(['0.75', '0.75', '-2.5', '0.0', '1e200'] if self.is_float else '3320')}"
        )
        lines.append(f"k = {self.pick(['0', '1', '2', '5', '6', '7'])}")
        lines.append(f"far = {self.pick(['min(n, m) - 1'] * 3 + ['max(n, m) + 1'])}")
        is_cell = self.chance(0.3)
        body = [
            self.pick([self._sweep, self._sweep, self._steps, self._elements])()
            for _ in range(self.pick([1, 1, 2]))
        ]
        body.append(f"{'' if is_cell else 'return '}({''.join(name + ', ' for name in self.results)})")
        options = {"jit_compile": False} if self.chance(0.1) else {}
        options |= dict.fromkeys(self.rng.sample(EXACT_PASSES, self.pick([0, 0, 0, 1, 2])), False)
        sizes = [self._sizes() for _ in range(self.pick([1, 1, 1, 3]))]
        parameters = (*"abcuwveskmn", "far")
        return Program(
            self.seed, "\n".join(lines), parameters, "\n".join(body) + "\n", is_cell, options, tuple(sizes)
        )

    def _sizes(self):
        between = self.rng.randint
        return self.pick(
            [
                (between(130, 200), between(10, 50)),
                (between(85, 120), between(85, 120)),
                (between(3, 20), between(3, 20)),
            ]
            + [(between(4100, 4500), between(4, 12))]
        )

    def _key(self, size, axes):
        if size in axes:
            return self.pick(_PARTS[self.trim])
        if self.indices[size] and self.chance(0.93):
            return self.pick(self.indices[size]) + self.pick(_STEPS)
        return self.pick(["0", "-1", "1"])

    def _place(self, axes, names="abc"):
        if len(axes) < 2 and self.chance(0.2):
            size = axes or self.pick("nm")
            return f"{self.pick('uw') if size == 'n' else 'v'}[{self._key(size, axes)}]"
        return f"{self.pick(names)}[{self._key('n', axes)}, {self._key('m', axes)}]"

    def _leaf(self, axes):
        known = [name for name, own in self.temporaries if own == axes]
        if known and self.chance(0.5):
            return self.pick(known)
        if len(axes) < 2 and self.chance(0.15):
            size = self.pick([size for size in "nm" if size not in axes])
            wider, axis = "nm" if axes else size, int(bool(axes) and size == "m")
            exact = f"e[{self._key('n', wider)}, {self._key('m', wider)}]"
            forms = [f"{self._place(wider)}.max(axis={axis})", f"{exact}.sum(axis={axis})"]
            return self.pick(forms + [f"np.dot({exact}, {exact})"] * (not axes))
        return self._place(axes, "abce")

    def _operand(self, axes, depth):
        if self.chance(0.6):
            return self._value(axes, depth)
        forms = ["s", "2", self._place(""), *self.indices["n"], *self.indices["m"]]
        forms += ["(1 / s)", "s ** 2"] if self.is_float else ["(7 // s)"]
        if axes == "nm":
            forms += [self._leaf("m"), f"{self._leaf('n')}[:, None]"]
        return self.pick(forms + [f"np.arange({axes}{self.trim})"] * (len(axes) == 1))

    def _value(self, axes, depth=2):
        if not depth or self.chance(0.2):
            return self._leaf(axes)
        a, b = self._value(axes, depth - 1), self._operand(axes, depth - 1)
        forms = [f"({a} {sign} {b})" for sign in "++--*" + "/" * self.is_float]
        return self.pick(
            [*forms, f"np.minimum({a}, {b})", f"abs({a})"] + [f"np.where({a} > 0, {b}, 1)"] * bool(axes)
        )

    def _statement(self, axes, carried=()):
        value, update = self._value(axes), self.pick(["=", "=", "+=", "-="])
        match self.rng.randrange(8):
            case 0 | 1:
                self.temporaries.append((name := f"t{next(self.numbers)}", axes))
                return f"{name} = {self.pick([value, value, f'{self._place(axes)}.copy()'])}"
            case 2 | 3 if carried:
                first, last = carried[0], carried[-1]
                forms = [f"{first} = {value} + {first}", f"{last} {update} {value}"]
                return self.pick([*forms, f"{first}, {last} = {last}, {value} - {first}"])
            case 4 if axes:
                mask, place = f"mask{next(self.numbers)}", self._place(axes)
                term = self.pick(["1", f"{place}[{mask}] * 2 - {self._leaf(axes)}[{mask}]"])
                term = (
                    self.pick([term, f"np.sqrt(1 / {self._leaf(axes)}[{mask}])"]) if self.is_float else term
                )
                return f"{mask} = {value} > 0\n{place}[{mask}] {update} {term}"
            case 4 | 5 if not axes:
                test = self.pick([f"{value} > 0", f"{self._operand('', 0)} < 5"])
                return f"if {test}:\n{self._block('', 1)}" + f"\nelse:\n{self._block('', 1)}" * self.chance(
                    0.5
                )
        return f"{self._place(axes)} {update} {value}"

    def _block(self, axes, longest=3, carried=()):
        count = len(self.temporaries)
        lines = [self._statement(axes, carried) for _ in range(self.rng.randint(1, longest))]
        lines += [f"{self._place(axes)} += {name}" for name, _ in self.temporaries[count:][-1:]]
        self.results += [name for name, _ in self.temporaries[count:] if self.chance(0.15)]
        del self.temporaries[count:]
        return indent("\n".join(lines), "    ")

    def _loop(self, size, body):
        index = f"i{next(self.numbers)}"
        ranges = [f"1, {size} - 1"] * 4 + [f"{size} - 2, 0, -1", f"1, {size} - 1, 2", "1, far", "0, far"]
        ranges += [f"{outer} + 1, {size} - 1" for outer in self.indices[_SIZES[size]]]
        head = f"for {index} in range({self.pick(ranges)}):"
        self.indices[size].append(index)
        text = f"{head}\n{body()}"
        self.indices[size].pop()
        return text

    def _with_carried(self, axes, loop):
        names = [f"x{next(self.numbers)}" for _ in range(self.pick([0, 0, 1, 2]))]
        starts = [f"{name} = {self._place(axes)}{self.pick([' * 1', ' * 1', ''])}\n" for name in names]
        self.temporaries += [(name, axes) for name in names]
        text = "".join(starts) + loop(names)
        self.temporaries.clear()
        self.results += [name for name in names if self.chance(0.8)]
        return text

    def _sweep(self):
        size = self.pick("mmn")
        axes = _SIZES[size]
        return self._with_carried(axes, lambda names: self._loop(size, lambda: self._block(axes, 3, names)))

    def _steps(self):
        def loop(names):
            body = self._block(axes, 3, names)
            if self.chance(0.4):
                old, inner = self.pick(["a", "a", "old"]), self.pick(["1:-1, 1:-1", "2:, 1:-1"])
                start = self.pick(["old = a.copy()", "old = a.copy()", "old = np.zeros_like(a)"])
                stencil = f"{self.pick(['a', 'a', 'a', 'old'])}[{inner}] = {old}[:-2, 2:] - {self.pick('ab')}[2:, 1:-1]"
                lines = [f"    {start}", f"    {stencil}", *self.pick([[], ["    b[1:] += old[:-1]"]])]
                lines.insert(self.rng.randint(0, len(lines)), body)
                body = "\n".join(lines)
            if self.chance(0.3):
                body += "\n" + self._block(self.pick(["n", "m", ""]), 2)
            if self.chance(0.15):
                body = indent(f"for _ in range(3):\n{body}", "    ")
            if self.chance(0.1):
                body += self.pick(["\n    a, b = b, a", "\n    if a[1, 1] > 3:\n        break"])
            return f"for step in range({self.pick(['k', 'k', '4', '11'])}):\n{body}"

        axes = self.pick(["nm", "nm", "nm", "n"])
        return self._with_carried(axes, loop)

    def _elements(self):
        def inner():
            if self.chance(0.6):
                return indent(self._loop(_SIZES[size], lambda: self._block("", 2)), "    ")
            total = f"x{next(self.numbers)}"
            loop = self._loop(_SIZES[size], lambda: f"    {total} += {self._value('', 1)}")
            return indent(
                f"{total} = {self.pick(['0', self._place('')])}\n{loop}\n{self._place('')} = {total}", "    "
            )

        size = self.pick("nm")
        return self._loop(size, inner if self.chance(0.6) else lambda: self._block("", 2))
