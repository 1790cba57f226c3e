"""Makes a loop over rows that is heavy enough for threads, and whose trips are independent or nearly so."""

import itertools
import random
from textwrap import indent

from .generator import EXACT_PASSES
from .program import Program

_PARAMETERS = (*"abcuwveEpqfsmn", "late")
_CARRIED = {"total": "0.0", "best": "u[0]", "place": "-1", "count": "0", "tally": "0", "last": "w[0]"}


def generate(seed):
    return _Generator(seed).program()


def _under(head, *lines):
    return head + "\n" + indent("\n".join(lines), "    ")


class _Generator:
    """`a`, `b` and `c` are n by m, and `f` is as large but flat. `u`, `w` and the positions `p` have length n,
    `v` and the positions `q` length m. `e` and the square `E` are only read, and exact. `late` is a late trip.
    """

    def __init__(self, seed):
        self.seed, self.rng, self.numbers = seed, random.Random(seed), itertools.count()
        self.is_float, self.is_cell = self.chance(0.7), self.chance(0.35)
        self.carelessness = self.pick(
            [0, 0, 0, 0.05, 0.15]
        )  # how often an index strays to another trip's row
        self.scalars, self.carried = [], set()

    def pick(self, options):
        return self.rng.choice(options)

    def chance(self, probability):
        return self.rng.random() < probability

    def program(self):
        ranges = ["n - 1"] * 3 + [
            "1, n - 1",
            "1, n - 1, 2",
            "2, n - 1, 3",
            "n - 2, 0, -1",
            "n + 1",
            "-3, n - 3",
        ]
        steps = [self._inner_loop, self._row, self._carry, self._element, self._upset]
        first = self.pick([self._inner_loop, self._inner_loop, self._row])
        others = self.rng.choices(steps, [1, 3, 3, 2, 1.5], k=self.rng.randint(1, 4))
        loop = _under(f"for i in range({self.pick(ranges)}):", *(step() for step in (first, *others)))
        if self.chance(0.15):
            loop = _under("for sweep in range(2):", loop, *self.pick([[], ["a, b = b, a"]]))
        starts = "".join(f"{name} = {_CARRIED[name]}\n" for name in sorted(self.carried))
        results = sorted(self.carried) + self.pick([[], [], ["i"], self.scalars[-1:]])
        ending = f"{'' if self.is_cell else 'return '}({''.join(name + ', ' for name in results)})"
        options = dict.fromkeys(self.rng.sample(EXACT_PASSES, self.pick([0, 0, 0, 1])), False)
        options["threads"] = self.pick([2, 2, 3, 5])
        sizes = tuple(
            (self.rng.randint(150, 300), self.pick([self.rng.randint(40, 80), self.rng.randint(128, 150)]))
            for _ in range(self.pick([1, 1, 2]))
        )
        body = f"{starts}{loop}\n{ending}\n"
        return Program(self.seed, self._setup(), _PARAMETERS, body, self.is_cell, options, sizes)

    def _setup(self):
        dtype = self.pick(["float64", "float64", "float32"] if self.is_float else ["int64", "int32"])
        exact = f"data.{'quarters' if self.is_float else 'numbers'}({dtype!r}, "
        numbers = f"data.numbers({dtype!r}, {{}}, {self.chance(0.2)})".format
        forms = [numbers("(n, m)")] * 5 + [numbers("(m, n)") + ".T", numbers("(n, 2 * m)") + "[::-1, ::2]"]
        lines = [f"{name} = {self.pick(forms)}" for name in "ab"]
        lines.append(f"c = {self.pick([*forms, 'a', 'a[::-1]'])}")
        lines += [f"{name} = {numbers(size)}" for name, size in zip("uvf", ("n", "m", "n * m"))]
        lines.append(f"w = {self.pick([numbers('n')] * 6 + ['u', 'a[:, 0]'])}")
        lines += [f"e, E = {exact}(n, m)), {exact}(m, m))", "p, q = data.positions(n), data.positions(m)"]
        lines.append(f"late = n * {self.rng.randint(5, 19)} // 20")
        lines += self.pick([[], [], ["p[late] = n"], ["p[late] = -1"]])
        lines.append(f"s = {self.pick(['0.75', '-2.5', '1e200'] if self.is_float else '32')}")
        return "\n".join(lines)

    def _own(self):
        return self.pick(["i - 1", "i + 1", "p[i]", "0", "i // 2"]) if self.chance(self.carelessness) else "i"

    def _place(self, column=None):
        if column is None and self.chance(0.6):
            return f"{self.pick('uw')}[{self._own()}]"
        column = column or self.pick(["0", "-1", "i % m"])
        if self.chance(0.15):
            return f"f[({self._own()}) * m + {column}]"
        return f"{self.pick('aabc')}[{self._own()}, {column}]"

    def _slice(self):
        row = self._own()
        return f"f[({row}) * m : ({row} + 1) * m]" if self.chance(0.1) else f"{self.pick('aabc')}[{row}]"

    def _combined(self, leaf, other, depth=2):
        if not depth or self.chance(0.25):
            return leaf()
        a, b = self._combined(leaf, other, depth - 1), self.pick([leaf, other])()
        forms = [f"({a} {sign} {b})" for sign in "+-*" + "/" * self.is_float]
        return self.pick([*forms, f"np.minimum({a}, {b})", f"abs({a})"])

    def _scalar(self, column=None):
        def leaf():
            read = [f"e[p[i], {column or 0}]", f"v[{column or 1}]", *self.scalars[-2:]]
            return self.pick([self._place(column)] * 3 + read)

        return self._combined(leaf, lambda: self.pick(["s", "2", "i", column or "3"]))

    def _vector(self):
        def leaf():
            row = self._slice()
            forms = [row, row, f"{row}[::-1]", f"{row}[q]", "v", "e[p[i]]", f"np.roll({row}, i)"]
            return self.pick([*forms, "(E @ e[i])", "(e[i] @ E)", f"np.cumsum({row})"])

        return self._combined(leaf, lambda: self.pick(["s", "i", self._place(), *self.scalars[-2:]]))

    def _update(self):
        return self.pick(["=", "=", "+=", "-="])

    def _inner_loop(self):
        name, first = f"t{next(self.numbers)}", self.pick([self._place(), self._place(), "0.0", "0"])
        self.scalars.append(name)
        lines = []
        for _ in range(self.rng.randint(1, 3)):
            value, array = self._scalar("j"), self.pick("abc")
            forms = [f"{name} += {value}", f"{name} = max({name}, {value})"]
            forms += [f"{self._place(self.pick(['j', 'j', 'q[j]']))} {self._update()} {value}"] * 2
            forms.append(f"{array}[i, j] = {value} - {array}[i, j - 1]")
            forms.append(_under(f"if {value} > 12:", self.pick(["break", "continue"])))
            if self.chance(0.2):
                self.carried.add("count")
                forms = [_under(f"if {value} > 0:", f"count += {self.pick(['1', 'j', 'i - j'])}")]
            lines.append(self.pick(forms))
        heads = ["m", "m", "1, m", "m - 1, 0, -1", "i % m", "q[i % m]", "m + (i == late)"]
        loop = _under(f"for j in range({self.pick(heads)}):", *lines)
        if self.chance(0.15):
            loop = "j = 0\n" + _under("while j < m - 1 - i % 7:", "j += 1", *lines)
        return f"{name} = {first}\n{loop}"

    def _row(self):
        row, value, update = self._slice(), self._vector(), self._update()
        match self.rng.randrange(8):
            case 0:
                return f"{row}[q] {update} {value}"
            case 1:
                return f"np.add.at({row}, q, {value})"
            case 2:
                return f"mask = {value} > 0\n{row}[mask] {update} {self._slice()}[mask] * 2"
            case 3:
                return f"{row}[1:] {update} {value}[:-1]"
            case 4:
                self.scalars.append(name := f"t{next(self.numbers)}")
                return f"{name} = {self.pick([f'({value}).max()', f'({value}).argmin()', 'e[i] @ e[p[i]]'])}"
            case 5:
                return f"row = {self.pick([row, row + '.copy()'])}\nrow[i % m] = 1\n{self._slice()}[:] += row"
        return f"{row}[:] {update} {value}"

    def _element(self):
        statement = f"{self._place()} {self._update()} {self._scalar()}"
        return _under(f"if {self._scalar()} > 0:", statement) if self.chance(0.3) else statement

    def _carry(self):
        value = self.pick([*self.scalars[-1:], self._scalar()])
        forms = [f"total += {value}", f"total = total * 0.5 - {value}", f"best = max(best, {value})"]
        forms += [_under(f"if {value} > best:", f"best, place = {value}, i"), f"last = {value}"]
        forms += [_under(f"if {value} > 0:", "count += 1"), "count += 1", "count += 2**56", "count -= i"]
        forms += ["count += 1\ntally += count", "tally = tally * 3 + i", "count, tally = tally, count + i"]
        forms += [f"total += {value} - last\nlast = {value}", f"total += {value}\nu[i] = total"]
        forms += ["count += 1\nassert count < late", "tally += 1\ntotal += 1 / (tally - late)"]
        chosen = self.pick(forms)
        self.carried |= {name for name in _CARRIED if name in chosen}
        return chosen

    def _upset(self):
        ways = ["raise ValueError(i)", "break", "continue"] + ["return i"] * (not self.is_cell)
        test = self.pick(["i == late", "i >= late", f"i > late and {self._scalar()} > 0"])
        forms = [_under(f"if {test}:", self.pick(ways))] * 2
        return self.pick([*forms, "u[i] += 9 // (i - late)", "w[i] = e[p[i], 1]", "u[i] = 2**61 * i % 7"])
