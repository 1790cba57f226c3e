"""Random expressions of a wanted kind and shape.

A kind is "f" (floating point), "i" (integer), "b" (boolean) or "q" (floats that are never written and whose
sums are exact). Every expression has one right answer, bit for bit: floats are made whole and small before they
are summed or cast to integers, and `+ 0` drops the sign of a zero where NumPy's own loops disagree on it.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Size:
    text: str
    parent: "Size | None" = field(default=None, compare=False)
    slices: tuple[str, ...] = field(default=(), compare=False)  # that cut this size out of its parent

    def cuts(self, axis):
        if axis == self:
            return (":", ":", ":", "::-1")
        return self.slices if axis == self.parent else ()


N, M, THREE = Size("n"), Size("m"), Size("3")
_INDICES = {N: "p", M: "q"}  # arguments that hold valid positions along these axes


@dataclass(frozen=True)
class Variable:
    name: str
    kind: str
    shape: tuple[Size, ...] = ()


def shape_text(shape):
    return shape[0].text if len(shape) == 1 else f"({', '.join(size.text for size in shape)})"


class Expressions:
    def __init__(self, rng):
        self.rng, self.pick = rng, rng.choice
        self.variables = []
        self.may_miss = False  # whether an index may be out of bounds
        self.counters = []  # loop variables, each with the size that it stays below

    def chance(self, probability):
        return self.rng.random() < probability

    def fill(self, templates, **holes):
        """One of the templates, with each `{hole}` made only if it is needed."""
        return self.pick(templates).format_map(_Lazy(holes))

    def named(self, kinds, *, arrays):
        return [v for v in self.variables if v.kind in kinds and bool(v.shape) == arrays]

    def position(self, size):
        """An index from zero up to below `size`."""
        inside = [name for name, bound in self.counters if bound == size]
        if inside and self.chance(0.8):
            i, n = self.pick(inside), size.text
            indirect = [f"{_INDICES[size]}[{i}]"] if size in _INDICES else []
            others = [f"{n} - 1 - {i}", f"({i} + 1) % ({n})", f"{i} // 2", f"max({i} - 1, 0)", f"{i} & 2"]
            return self.pick([i] * 6 + indirect + others)
        if size in _INDICES and self.chance(0.3):
            return self.pick([f"{_INDICES[size]}[1]", f"k % {size.text}", f"{size.text} // 2"])
        return self.pick("001")

    def index(self, size):
        position = self.position(size)
        if self.may_miss and self.chance(0.05):
            return self.pick([f"{position} + 1", f"{position} * 2", "k", f"-2 - {position}"])
        return self.pick([position] * 5 + [f"{position} - 1", "-1"])

    def part(self, size):
        """`size`, or the size of some slices of it."""
        if self.chance(0.5):
            return size
        n, v = size.text, f"({self.position(size)})"
        offsets = [name for name, bound in self.counters if bound == THREE]
        if offsets and size != THREE and self.chance(0.7):
            return Size(f"{n} - 2", size, ("1:-1", *(f"{i}:{i} + {n} - 2" for i in offsets * 3)))
        text, *slices = self.pick(
            [
                (f"{n} - 1", "1:", ":-1", "1:", ":-1", ":0:-1", "-2::-1"),
                (f"{n} - 2", "2:", "1:-1", ":-2"),
                (f"({n}) // 2", f":({n}) // 2", "1::2", ":-1:2", "-2::-2"),
                ("2", ":2", "-2:", "1:3", "2:0:-1"),
                ("1", f"{v}:{v} + 1", ":1", "-1:"),
                (v, f":{v}", f"1:{v} + 1", f"{n} - {v}:"),
                (f"({n} + {v}) // ({v} + 1)", f"::{v} + 1", f"::-1 - {v}"),
                (f"{n} - {v}", f"{v}:", f":{n} - {v}"),
                (f"{n} - {v} - 1", f"{v} + 1:", f"{v}:-1", f":{v}:-1"),
            ]
        )
        return Size(text, size, tuple(slices))

    def some_shape(self, variable=None):
        """A shape that a view of `variable` can have."""
        shape = (variable or self.pick(self.named("fibq", arrays=True))).shape
        rank = self.pick([len(shape), self.rng.randint(1, len(shape))])
        axes = self.rng.sample(range(len(shape)), rank)
        return tuple(self.part(shape[axis]) for axis in (axes if self.chance(0.2) else sorted(axes)))

    def view(self, variable, shape):
        """A view of `variable` with this shape, if there is one."""
        axes, key = [], [None] * len(variable.shape)
        for size in shape:
            free = [a for a, own in enumerate(variable.shape) if a not in axes and size.cuts(own)]
            if not free:
                return None
            axes.append(self.pick(free))
            key[axes[-1]] = self.pick(size.cuts(variable.shape[axes[-1]]))
        key = [cut or self.index(size) for cut, size in zip(key, variable.shape)]
        while key and key[-1] == ":" and self.chance(0.9):
            key.pop()
        text = f"{variable.name}[{', '.join(key)}]" if key else variable.name
        if axes == sorted(axes):
            return text
        return text + (".T" if len(axes) == 2 else f".transpose{tuple(map(sorted(axes).index, axes))}")

    def some_view(self, kinds, shape):
        candidates = self.named(kinds, arrays=True)
        self.rng.shuffle(candidates)
        if self.chance(0.5):  # recent variables first, so that statements depend on each other
            candidates.sort(key=self.variables.index, reverse=True)
        return next(filter(None, (self.view(variable, shape) for variable in candidates)), None)

    def value(self, kind, shape=(), depth=2):
        if not shape:
            return self._scalar(kind, depth)
        if depth <= 0 or self.chance(0.15):
            return self._leaf(kind, shape)
        if self.chance(0.22) and (text := self._rearranged(kind, shape, depth - 1)):
            return text
        return self.fill(_ARRAYS[kind], **self._operands(kind, shape, depth - 1))

    def operand(self, kind, shape, depth):
        """Something that broadcasts to `shape`."""
        if not shape or self.chance(0.3):
            return self._scalar(kind, depth - 1)
        if len(shape) > 1 and self.chance(0.3):
            if kind != "b" and self.chance(0.4):
                terms, method = self.summable(kind, shape, depth - 1), self.pick(["sum", "max"])
                return f"({terms}.{method}(axis={self.pick([0, -1, -1])}, keepdims=True) + 0)"
            if self.chance(0.5):
                return self.value(kind, shape[1:], depth)
            return f"{self.value(kind, shape[:-1], depth)}[..., None]"
        return self.value(kind, shape, depth)

    def _operands(self, kind, shape, depth):
        other = self.pick("fffi") if kind == "f" else kind
        holes = {k: lambda k=k: self.value(k, shape, depth) for k in "fib"}
        return holes | {
            "x": lambda: self.operand(other, shape, depth),
            "j": lambda: self.operand("i", shape, depth),
            "y": lambda: self.operand("f", shape, depth),
            "compare": lambda: self.pick(["<", "<=", ">", ">=", "==", "!="]),
        }

    def _leaf(self, kind, shape):
        if text := self.some_view(kind, shape):
            return text
        if kind == "b":
            return f"({self._leaf(self.pick('fi'), shape)} > {self.pick('012')})"
        if self.chance(0.6) and (text := self.some_view("i" if kind == "f" else "b", shape)):
            return f"({text} * {0.5 if kind == 'f' else 3})"
        if len(shape) == 1 and self.chance(0.6):
            return f"np.arange({shape[0].text}{', dtype=float' * (kind == 'f')})"
        return f"np.full({shape_text(shape)}, {1.5 if kind == 'f' else 2})"

    def summable(self, kind, shape, depth):
        if kind != "f":
            return self.value(kind, shape, depth)
        exact = self.chance(0.4) and self.some_view("q", shape)
        return exact or f"np.floor(np.clip({self.value('f', shape, depth)}, -4, 4))"

    def _reduced(self, kind, shape, axis, depth):
        holes = {
            "terms": lambda: self.summable(kind, shape, depth),
            "axis": lambda: "" if axis is None else f"axis={axis}",
        }
        return self.fill(_REDUCTIONS[kind], **holes, **self._operands(kind, shape, depth))

    def _product(self, kind, left, right, depth):
        a, b = self.summable(kind, left, depth), self.summable(kind, right, depth)
        return self.pick([f"({a} @ {b} + 0)", f"(np.dot({a}, {b}) + 0)"])

    def _rearranged(self, kind, shape, depth):
        """An expression whose operands have other shapes than its result."""
        inner = self.part(THREE if N in _roots(shape) and M in _roots(shape) else M)
        match self.pick(["reduce", "reduce", "product", "gather", "slice", "slice", "move"]):
            case "reduce" if len(shape) < 3:
                axis = self.rng.randint(0, len(shape))
                return self._reduced(kind, (*shape[:axis], inner, *shape[axis:]), axis, depth)
            case "product" if kind != "b" and len(shape) < 3:
                cut = self.rng.randint(0, 1) if len(shape) == 1 else 1
                return self._product(kind, (*shape[:cut], inner), (inner, *shape[cut:]), depth)
            case "gather" if positions := self.positions(shape[0]):
                return f"{self.value(kind, (_roots(shape)[0], *shape[1:]), depth)}[{positions}]"
            case "slice":
                whole = tuple(size.parent or size for size in shape)
                return self.view(Variable(self.value(kind, whole, depth + 1), kind, whole), shape)
            case "move":
                moves = ["np.roll({a}, 1, axis=0)", "np.flip({a})", "np.concatenate(({a}[1:], {a}[:1]))"]
                moves += [f"{{a}}.ravel().reshape({shape_text(shape)})"]
                moves += ["np.cumsum({a}, axis=-1)"] * (kind != "b")
                return self.fill(moves, a=lambda: self.value(kind, shape, depth))
        return None

    def positions(self, size):
        """An integer array of this size, with valid positions along the axis that the size is cut from."""
        root = _roots([size])[0]
        text = root in _INDICES and self.view(Variable(_INDICES[root], "i", (root,)), (size,))
        return text and self.pick([text, text, text, f"{text} - 1", f"{text} // 2"])

    def _scalar(self, kind, depth):
        if depth > 0 and self.chance(0.2):
            shape = self.some_shape()
            if kind != "b" and self.chance(0.3):
                mask = self.value("b", shape, 1)
                masked = f"{self.summable(kind, shape, 0)}[{mask}].sum()"
                return self.pick([masked, self._product(kind, shape[:1], shape[:1], depth - 1)])
            return self._reduced(kind, shape, None, depth - 1)
        if depth > 0 and self.chance(0.75) or kind == "b" and self.chance(0.6):
            row = lambda: self.value("f", self.some_shape()[:1], 0)  # noqa: E731
            templates = _SCALARS[kind] if depth > 0 else _SCALARS[kind][:3]
            return self.fill(templates, row=row, **self._operands(kind, (), depth - 1))
        names = [v.name for v in self.named(kind, arrays=False)]
        if kind == "i":
            names += [name for name, _ in self.counters] * 2
        if names and self.chance(0.5):
            return self.pick(names)
        return self.chance(0.5) and self.some_view(kind, ()) or self.pick(_CONSTANTS[kind])


class _Lazy(dict):
    def __getitem__(self, key):
        return super().__getitem__(key)()


def _roots(shape):
    return [_roots([size.parent])[0] if size.parent else size for size in shape]


def _templates(text):
    return [template.strip() for line in text.strip().splitlines() for template in line.split(";")]


_CONSTANTS = {
    "f": ["0.5", "2.0", "1.0", "0.0", "(-0.0)", "0.1", "(-1.25)", "SCALE", "np.float32(0.3)"],
    "i": ["0", "1", "1", "2", "3", "7", "(-1)", "n", "m", "np.int32(5)"],
    "b": ["True", "False"],
}
_ARRAYS = {
    "f": _templates("""
        ({f} + {x}); ({f} + {x}); ({x} - {f}); ({f} - {x}); ({f} * {x}); ({x} * {f}); ({f} / {x}); ({f} / 4)
        (-{f}); np.abs({f}); np.sqrt(np.abs({f})); ({f} ** 2); ({f} * 1); {f}.copy(); ({i} / 3); ({b} * {f})
        np.where({b}, {f}, {x}); (np.maximum({f}, {x}) + 0); {f}.astype(np.float32); blend({f}, {x})
        np.floor(np.exp(np.floor(np.clip({f}, -4, 4)))); ({f} % 3); np.zeros_like({f})
    """),
    "i": _templates("""
        ({i} + {x}); ({x} - {i}); ({i} * {x}); ({i} // {x}); ({i} % 5); ({i} & {x}); ({i} ^ {x}); ({i} >> 1)
        (-{i}); np.minimum({i}, {x}); np.where({b}, {i}, {i}); {i}.astype(np.int16); {b}.astype(np.int64)
        ({i} + 0); {i}.copy(); blend({i}, {x}); np.fmin(np.fmax({f}, -99), 99).astype(np.int32)
    """),
    "b": _templates("""
        ({f} {compare} {y}); ({f} > 0); ({i} {compare} {j}); ({b} & {x}); ({b} | {x}); (~{b}); np.isnan({f})
    """),
}
_SCALARS = {
    "f": _templates("""
        ({f} + {x}); ({x} - {f}); ({f} * {x}); ({f} / {x}); (-{f}); abs({f}); float({i}); ({i} / 4); float({f})
        ({f} if {b} else {f}); larger({f}, {f}); min({f}, {f}); blend({f}, {x}); np.sqrt(abs({f}))
    """),
    "i": _templates("""
        ({i} + {i}); ({i} - {i}); ({i} * 3); ({i} // 2); ({i} % 5); ({i} // {i}); ({i} % {i}); ({i} & 7); (-{i})
        ({i} >> 1); abs({i}); int({i}); int({b}); min({i}, {i}); max({i}, {i}); ({i} if {b} else {i})
        larger({i}, {i}); first_above({row}, {f}); len({row})
    """),
    "b": _templates("""
        ({f} {compare} {f}); ({i} {compare} {i}); ({i} % 2 == 0); ({b} and {b}); ({b} or {b}); (not {b})
        ({i} < {i} <= {i}); ({f} > 0)
    """),
}
_REDUCTIONS = {
    "f": _templates("""
        {terms}.sum({axis}); np.sum({terms}, {axis}); {terms}.mean({axis}); ({f}.max({axis}) + 0)
        (np.min({f}, {axis}) + 0)
    """),
    "i": _templates("""
        {i}.sum({axis}); {b}.sum({axis}); {i}.max({axis}); {i}.prod({axis}); {f}.argmax({axis})
        np.argmin({i}, {axis})
    """),
    "b": _templates("{b}.any({axis}); np.all({b}, {axis})"),
}
