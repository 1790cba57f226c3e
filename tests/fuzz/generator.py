"""Makes a whole program from a seed."""

import itertools
import random
import warnings
from contextlib import contextmanager
from dataclasses import replace
from textwrap import indent

from jitlens.passes import pipeline

from .expressions import THREE, Expressions, M, N, Size, Variable, shape_text
from .program import Program, new_namespace

_DTYPES = {
    "f": ["float64", "float64", "float32"],
    "q": ["float64", "float32"],
    "i": ["int64", "int64", "int32", "int16", "int8", "uint8"],
    "b": ["bool"],
}
_UPDATES = {"f": ["+=", "+=", "-=", "*=", "/="], "i": ["+=", "+=", "-=", "*=", "^="], "b": ["|=", "&=", "^="]}
EXACT_PASSES = [name for name, (default, _) in pipeline.optional_passes().items() if default]


def generate(seed):
    return _Generator(seed).program()


def _as_target(view):
    return view if view.endswith("]") else f"{view}[...]"


def _has_arguments(program):
    try:
        return all(program.arguments(call) for call in range(1, len(program.sizes)))
    except (IndexError, ValueError, ZeroDivisionError):
        return False


class _Generator(Expressions):
    def __init__(self, seed):
        super().__init__(random.Random(seed))
        self.seed, self.numbers = seed, itertools.count()
        self.scale = self.rng.choices(["small", "square", "long"], [82, 9, 9])[0]
        self.is_cell, self.uses_python = self.chance(0.2), self.chance(0.15)
        self.length = self.pick([150] * 7 + [2000])  # compiling takes most of the time, so most stay short
        self.loops = 0  # around the statement that is being made

    def program(self):
        setup, sizes = self._setup(), [self._sizes()]
        while len(sizes) < 3 and self.chance(0.2):
            sizes.append(
                self.pick(
                    [sizes[0], self._sizes(), self._sizes(smallest=self.pick([0, 1, 2])), self._sizes()]
                )
            )
        parameters = (*(v.name for v in self.variables), "p", "q", "n", "m")
        program = Program(self.seed, setup, parameters, "", self.is_cell, self._options(), tuple(sizes))
        while not _has_arguments(program):  # an axis is too short for the views among them
            program = replace(program, sizes=program.sizes[:-1])
        body, given, self.may_miss = [], len(self.variables), True
        for _ in range(self.pick([2, 2, 3, 3, 4, 6])):
            if sum(map(len, body)) < self.length:
                body += self._tried_statement(program, body)
        made = self.variables[given:]
        results = [v.name for v in self.variables if v in made and self.chance(0.6) or self.chance(0.1)]
        body.append(f"{'' if self.is_cell else 'return '}({''.join(name + ', ' for name in results)})")
        return replace(program, body="\n".join(body) + "\n")

    def _tried_statement(self, program, before):
        """Most statements that raise are dropped, so that most programs run to their end."""
        for _ in range(5):
            count, statement = len(self.variables), self._statement(2)
            if len(statement) > 2 * self.length:
                del self.variables[count:]
                continue
            trial = replace(program, body="\n".join([*before, statement]), is_cell=False)
            names = new_namespace()
            exec(trial.source, names)
            try:
                with warnings.catch_warnings(action="ignore"):
                    names["program"](**trial.arguments(0)[0])
            except Exception:
                if not self.chance(0.4):
                    del self.variables[count:]
                    continue
            return [statement]
        return []

    def _sizes(self, smallest=4):
        between = self.rng.randint
        if self.scale == "small" or smallest < 4:
            return between(smallest, self.pick([5, 9, 20])), between(smallest, self.pick([5, 9, 20]))
        if self.scale == "square":
            return between(40, 320), between(30, 200)
        return between(1500, 25_000), between(4, 6)

    def _options(self):
        options = {"jit_compile": False} if self.chance(0.25) else {}
        if self.chance(0.04):
            options["disable_meta_optimizer"] = True
        elif self.chance(0.4):
            options |= dict.fromkeys(self.rng.sample(EXACT_PASSES, self.rng.randint(1, 4)), False)
        if self.scale != "small" and self.chance(0.5):
            options["threads"] = self.rng.randint(1, 4)
        return options

    def _setup(self):
        shapes = [(N,), (N,), (N, M), (N, M), (M, N), (M,), (M, M), (N, THREE), (N, M, THREE)]
        shapes += [(N, N)] * (self.scale != "long")
        shapes = self.rng.sample(shapes, 3)  # few enough that the arguments fit each other
        lines, special = ["p, q = data.positions(n), data.positions(m)"], self.chance(0.15)
        lines.append(f"k = {self.pick(['2', '3', '-3', '0', 'n - 1', 'np.int64(2)', 'm + 1', '2**62'])}")
        if pooled := self.chance(0.15):
            lines.append(
                f"pool = data.numbers('float64', 3 * (n + m) * {'m' if self.scale == 'long' else '(n + m)'} + 9)"
            )
        for name, kind in zip("abcde", ["f", self.pick("ffi"), "i", self.pick("fiq"), self.pick("bq")]):
            shape = self.pick(shapes)
            if pooled and kind == "f":
                count = " * ".join(size.text for size in shape)
                text = f"pool[{self.pick('0125')}:][:{count}].reshape({shape_text(shape)})"
            else:
                text = self.chance(0.3) and self.some_view(kind, shape) or self._array(kind, shape, special)
            lines.append(f"{name} = {text}")
            self.variables.append(Variable(name, kind, shape))
        lines.append(f"s = {self.pick(['0.75', '-2.5', 'np.float64(1.1)', 'np.float32(0.7)', 'n / 8'])}")
        lines.append(f"flag = {self.pick(['True', 'False', 'n % 2 == 0', 'np.True_'])}")
        self.variables += [Variable("s", "f"), Variable("k", "i"), Variable("flag", "b")]
        return "\n".join(lines)

    def _array(self, kind, shape, special):
        def new(sizes):
            maker, extra = ("quarters", "") if kind == "q" else ("numbers", ", special=True" * special)
            return f"data.{maker}({self.pick(_DTYPES[kind])!r}, ({', '.join(sizes)},){extra})"

        sizes = [size.text for size in shape]
        match self.pick(["C", "C", "C", "F", "strided", "padded", "reversed"]):
            case "F":
                return f"{new(sizes[::-1])}.T"
            case "strided":
                return f"{new([*sizes[:-1], '2 * ' + sizes[-1]])}[..., ::2]"
            case "padded":
                return f"{new([f'{n} + 2' for n in sizes])}[{', '.join(['1:-1'] * len(sizes))}]"
            case "reversed":
                return f"{new(sizes)}[::-1]"
        return new(sizes)

    def _new(self, kind, shape=()):
        self.variables.append(Variable(f"{'t' if shape else 'x'}{next(self.numbers)}", kind, shape))
        return self.variables[-1].name

    def _writable(self):
        return self.pick(self.named("fib", arrays=True))

    def _statement(self, nesting):
        makers = (
            [self._define] * 5
            + [self._write] * 5
            + [self._rebind, self._store, self._accumulate, self._wild_slice] * 2
        )
        makers += [
            self._masked,
            self._scatter,
            self._tuple,
            self._rotate,
            self._out,
            self._grow,
            self._update,
        ]
        makers += [self._element_loop] * 2
        makers += [self._python] * 4 * self.uses_python
        if nesting and self.chance(0.35 if nesting == 2 else 0.25):
            return self.pick([self._for, self._for, self._for, self._if, self._if, self._while])(nesting - 1)
        return self.pick(makers)()

    def _define(self):
        kind, shape = self.pick("ffffiib"), self.some_shape() if self.chance(0.8) else ()
        value = self.value(kind, shape, self.pick([0, 1, 2, 2]))
        return f"{self._new(kind, shape)} = {value}"

    def _wild_slice(self):
        """Bounds that may be negative, crossed or past the end, to try the proofs that remove clamping."""
        variable = self._writable()
        start, stop = (self.value("i", (), self.pick([0, 1, 2])) * self.chance(0.8) for _ in range(2))
        step = self.pick(["", "", ":-1", ":2", ":-3", f":{self.value('i', (), 0)}"])
        view = f"{variable.name}[{start}:{stop}{step}]"
        name = f"t{next(self.numbers)}"
        self.variables.append(Variable(name, variable.kind, (Size(f"len({name})"), *variable.shape[1:])))
        other = f"{variable.name}[:len({name})]"
        return f"{name} = {view}" + f"\n{name} {self.pick(_UPDATES[variable.kind])} {other}" * self.chance(
            0.5
        )

    def _rebind(self):
        target = self._writable()
        return f"{target.name} = {self.value(target.kind, target.shape)}"

    def _assignment(self, kind):
        return self.pick(_UPDATES[kind]) if self.chance(0.5) else "="

    def _write(self):
        variable = self._writable()
        shape, view = self._window(variable)
        value = self.operand(variable.kind, shape, self.pick([0, 1, 2]))
        if self.chance(0.3):
            shifted = self.view(variable, shape) or view
            value = self.pick([shifted, f"{shifted} {'^' if variable.kind == 'b' else '+'} {value}"])
        assignment = self._assignment(variable.kind)
        return (
            f"{view if assignment != '=' and view.isidentifier() else _as_target(view)} {assignment} {value}"
        )

    def _update(self):
        """A temporary that is updated in place, as a whole or in a loop over the offsets of a window."""
        kind, shape = self.pick("ffi"), self.pick(self.named("fi", arrays=True)).shape
        if self.chance(0.5):
            first = self.value(kind, shape, 1)
            name = self._new(kind, shape)
            return f"{name} = {first} * 1\n{name} {self.pick(_UPDATES[kind])} {self.operand(kind, shape, 1)}"
        i, n = f"i{next(self.numbers)}", shape[0].text
        shape = (Size(f"{n} - 2", shape[0], (f"{i}:{i} + {n} - 2",)), *shape[1:])
        term = self.value(kind, shape, 1)
        name = self._new(kind, (replace(shape[0], slices=("1:-1",)), *shape[1:]))
        zeros = f"np.zeros({shape_text(shape)}, {'float' if kind == 'f' else 'int'})"
        return f"{name} = {zeros}\nfor {i} in range(3):\n    {name} += {term}"

    def _window(self, variable):
        while not (view := self.view(variable, shape := self.some_shape(variable))):
            pass
        return shape, view

    def _store(self):
        variable = self._writable()
        return f"{self.view(variable, ())} {self._assignment(variable.kind)} {self.value(variable.kind)}"

    def _accumulate(self):
        variable = self.pick(self.named("fi", arrays=False))
        update = self.pick(["=", "+=", "+=", "-="])
        return f"{variable.name} {update} {self.value(variable.kind)}"

    def _grow(self):
        """A Python integer that soon leaves 64 bits."""
        factor, name = self.pick([3, 1_000_003, 2**40 + 1]), f"h{next(self.numbers)}"
        start, step = self.pick(["int(k)", "n", "1"]), self.value("i", (), 0)
        loop = f"for _ in range({self.pick('2359')}):\n    {name} = {name} * {factor} + int({step})"
        return f"{name} = {start}\n{loop}\n{self._new('i')} = {name}{self.pick([' % 11', ' % 11', ' >> 60', ''])}"

    def _masked(self):
        variable = self._writable()
        shape, view = self._window(variable)
        kind, name = variable.kind, f"mask{next(self.numbers)}"
        shape = shape if self.chance(0.85) else shape[:1]
        mask, other = self.value("b", shape, 1), f"{self.value(kind, shape, 1)}[{name}]"
        mask += ".copy()" * (
            kind == "b"
        )  # NumPy has no one answer if the mask changes as it is written through
        combined = f"{view}[{name}] {self.pick({'f': '+*/', 'i': '+*', 'b': '&|'}[kind])} {other}"
        value = self.pick([self.value(kind, (), 1), other, combined])
        return f"{name} = {mask}\n{view}[{name}] {self._assignment(kind)} {value}"

    def _scatter(self):
        variable = self._writable()
        size = self.part(variable.shape[0])
        if not (positions := self.positions(size)) or variable.shape[0] not in (N, M):
            return self._write()
        value = self.operand(variable.kind, (size, *variable.shape[1:]), 1)
        if self.chance(0.25):
            return f"np.add.at({variable.name}, {positions}, {value} * True)"
        return f"{variable.name}[{positions}] {self._assignment(variable.kind)} {value}"

    def _tuple(self):
        variable = self._writable()
        shape = self._window(variable)[0] if self.chance(0.5) else ()
        a, b = (_as_target(self.view(variable, shape) or variable.name) for _ in range(2))
        value = self.value(variable.kind, shape, 1)
        return self.pick([f"{a}, {b} = {b}, {a}", f"{a}, {b} = {value}, {a}", f"{a} = {b} = {value}"])

    def _rotate(self):
        first = self._writable()
        alike = [v for v in self.variables if (v.kind, v.shape) == (first.kind, first.shape) and v != first]
        value = self.value(first.kind, first.shape, 1)
        if not alike:
            return f"{self._new(first.kind, first.shape)} = {first.name}.copy()"
        a, b, c = first.name, self.pick(alike).name, self.pick(alike).name
        forms = [f"{a}, {b} = {b}, {a}", f"{a}, {b} = {b}, {value}", f"{a}, {b}, {c} = {b}, {c}, {a}"]
        return self.pick([*forms, f"{a}[...] = {value}\n{a}, {b} = {b}, {a}"])

    def _out(self):
        variable = self._writable()
        (shape, view), kind = self._window(variable), variable.kind
        a, b = self.value(kind, shape, 1), self.operand(kind, shape, 0)
        where = f", where={self.value('b', shape, 1)}" * self.chance(0.3)
        return self.pick([f"np.multiply({a}, {b}, out={view}{where})", f"bump({view}, {a})"])

    def _python(self):
        """Statements that cannot compile, so that the program falls into several regions."""
        kind, shape = self.pick("fi"), self.some_shape() if self.chance(0.5) else ()
        value = self.value(kind, shape, 1)
        match self.rng.randrange(5):
            case 0:
                return f"LOG.append(np.copy({value}))"
            case 1:
                return f"{self._new(kind, shape)} = noted({value} + 1) * 2"
            case 2:
                return f"LOG.append(str({self.value('i')}))"
            case 3:
                return "globals()['SCALE'] += 0.25"
        with self._scope():
            return f"try:\n{indent(self._store(), '    ')}\nexcept IndexError:\n    LOG.append('missed')"

    @contextmanager
    def _scope(self):
        counts = len(self.variables), len(self.counters), self.loops
        yield
        del self.variables[counts[0] :], self.counters[counts[1] :]
        self.loops = counts[2]

    def _block(self, nesting, longest=3):
        with self._scope():
            lines = [self._exit()] if self.chance(0.1) else []
            lines += [self._statement(nesting) for _ in range(self.pick([1, 1, 2, longest]))]
            lines += [self._exit()] if self.chance(0.15) else []
        return indent("\n".join(lines), "    ")

    def _exit(self):
        exits = ["break", "continue"] * 4 * bool(self.loops) + ["raise KeyError('stop')"]
        exits += [f"return {self.value('f', (), 0)}"] * 2 * (not self.is_cell)
        return f"if {self.value('b', (), 1)}:\n    {self.pick(exits)}"

    def _else(self, nesting, probability):
        return f"\nelse:\n{self._block(nesting, 1)}" if self.chance(probability) else ""

    def _if(self, nesting):
        return f"if {self.value('b', (), 1)}:\n{self._block(nesting, 2)}{self._else(nesting, 0.5)}"

    def _total(self):
        """A scalar that starts as a Python integer, and that the loop may turn into something else."""
        return f"{self._new(self.pick('fi'))} = 0\n" if self.chance(0.4) else ""

    def _for(self, nesting):
        before, i, size = self._total(), f"i{next(self.numbers)}", self.pick([N, N, N, M, M, THREE])
        n = size.text if self.scale == "small" else f"min({size.text}, 4)"
        outer = self.position(size) if self.scale == "small" else "2"
        ranges = [
            n,
            n,
            n,
            f"1, {n}",
            f"1, {n} - 1",
            f"{n} - 1, -1, -1",
            f"0, {n}, 2",
            "3",
            outer,
            f"{outer}, {n}",
        ]
        with self._scope():
            head = f"for {i} in range({self.pick(ranges)}):"
            variable = self._writable()
            if self.scale == "small" and self.chance(0.15):
                size, item = variable.shape[0], self._new(variable.kind, variable.shape[1:])
                head = f"for {i}, {item} in enumerate({variable.name}):"
            self.counters.append((i, size))
            self.loops += 1
            body = self._block(nesting)
        return f"{before}{head}\n{body}{self._else(0, 0.1)}"

    def _element_loop(self):
        """A loop over single elements, whose trips may or may not depend on each other."""
        target, i = self._writable(), f"i{next(self.numbers)}"
        axis = self.rng.randrange(len(target.shape))
        size, kinds = target.shape[axis], {"f": "ffi", "i": "i", "b": "b"}[target.kind]
        sources = [v for v in self.named(kinds, arrays=True) if size in v.shape]

        def element(variable):
            moving = self.pick([i, i, i, f"{i} - 1", f"{i} + 1", f"-1 - {i}"])
            key = [moving if own == size and self.chance(0.8) else self.pick("01") for own in variable.shape]
            return f"{variable.name}[{', '.join(key)}]"

        def statement():
            a, b = (element(self.pick(sources)) for _ in range(2))
            other = self.pick([i, self.value(target.kind, (), 0)])
            forms = [a, f"{a} ^ {b}"] if kinds == "b" else [a, f"{a} + {b}", f"{a} * {other} - {b}", other]
            return f"    {element(target)} {self._assignment(target.kind)} {self.pick(forms)}\n"

        body = "".join(statement() for _ in range(self.pick([1, 1, 2])))
        return f"for {i} in range(1, min({target.name}.shape[{axis}], 400) - 1):\n{body.rstrip()}"

    def _while(self, nesting):
        before, trips = self._total(), f"trips{next(self.numbers)}"
        test = f"{trips} < 3" + f" and {self.value('b', (), 1)}" * self.chance(0.5)
        with self._scope():
            self.counters.append((trips, self.pick([N, M])))
            self.loops += 1
            body = self._block(nesting)
        return f"{before}{trips} = 0\nwhile {test}:\n    {trips} += 1\n{body}{self._else(0, 0.15)}"
