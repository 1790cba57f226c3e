"""The arguments that a row is tried with: dtypes, layouts, sizes and values."""

from dataclasses import dataclass

import numpy as np

DTYPES = [np.dtype(name) for name in "? i1 u1 i2 u2 i4 u4 i8 u8 f4 f8 c8 c16".split()]
# Letters stand for the rows, columns and depth of a case. `*` is a shape whose rank varies too.
SHAPES = {
    **dict.fromkeys(["a", "b", "o", "m"], "*"),  # o is for output, and m is a mask
    **dict.fromkeys(["A", "B", "M", "J"], "rc"),  # M is a mask, and J holds indices of columns
    **dict.fromkeys(["v", "w", "p", "i"], "c"),  # p is a mask, and i holds indices of columns
    "u": "r",
    "S": "cc",  # square, and positive definite unless it has edge values
    "T": "drc",
    **dict.fromkeys(["s", "t"], ""),  # NumPy scalars
    **dict.fromkeys(["x", "y"], ""),  # Python numbers
    **dict.fromkeys(["n", "k"], ""),  # Python ints: the number of columns, and a small one of either sign
    "rng": "",
}
_SECOND = {"b", "B", "w", "t", "y"}  # these take the second dtype
_USUAL = (3, 21, 2)  # more columns than a vector holds, and not a multiple of that


@dataclass(frozen=True)
class Form:
    layout: str = "C"
    sizes: tuple = (_USUAL,)  # one call for each, so the later ones run with dynamic sizes
    rank: int = 2
    shift: int = 0  # from the first dtype to the second


FORMS = {
    "C": Form(rank=1),
    "F": Form("F"),
    "strided": Form("strided", rank=3),
    "reversed": Form("reversed"),
    "broadcast": Form("broadcast"),
    "empty": Form(sizes=((3, 0, 2),)),
    "0-d": Form(sizes=((1, 1, 1),), rank=0),
    "dynamic": Form(sizes=((3, 5, 2), (4, 19, 2), (2, 9, 3), (1, 1, 1), (0, 0, 1), (5, 2, 2))),
    "loop": Form(),  # the row runs twice, as the body of a loop
    "mixed": Form(shift=3),
    "mixed-far": Form(shift=7, rank=1),
}


@dataclass(frozen=True)
class Case:
    dtype: np.dtype
    second: np.dtype
    form: str

    def __str__(self):
        return f"{self.dtype}, {self.second}, {self.form}"


def parameters(row):
    return [name for name in SHAPES if name in row.names]


def all_cases(row):
    """The product of dtypes and forms, less the cases that would give this row the same arguments."""
    dtypes, names, cases = [d for d in DTYPES if d.kind in row.kinds], parameters(row), {}
    for at, dtype in enumerate(dtypes):
        for label, form in FORMS.items():
            case = Case(dtype, dtypes[(at + form.shift) % len(dtypes)], label)
            cases.setdefault((label == "loop", *(_description(name, case) for name in names)), case)
    return list(cases.values())


def _dtype(name, case):
    if name in ("m", "M", "p", "i", "J"):
        return np.dtype(np.intp if name in ("i", "J") else bool)
    return case.second if name in _SECOND else case.dtype


def _description(name, case):
    form, dtype = FORMS[case.form], _dtype(name, case)
    if name in ("n", "k", "rng"):
        return form.sizes
    if not SHAPES[name]:
        return dtype if name in ("s", "t") else dtype.kind.replace("u", "i")
    layout = form.layout.replace("F", "C") if len(_shape(name, form, _USUAL)) < 2 else form.layout
    return dtype, layout, tuple(_shape(name, form, sizes) for sizes in form.sizes)


def _shape(name, form, sizes):
    letters = SHAPES[name].replace("*", "drc"[3 - form.rank :])
    return tuple(sizes["rcd".index(letter)] for letter in letters)


def _edge_values(dtype, tame):
    """`tame` leaves out the values at which the order of a sum decides between a number and an overflow."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        values = [
            0,
            1,
            2,
            -1,
            -2,
            bits - 1,
            bits,
            bits + 1,
            *([] if tame else [low, low + 1, high - 1, high]),
        ]
        return np.array([value for value in values if value >= low], dtype)
    limits = np.finfo(dtype)
    extremes = (
        [] if tame else [limits.max, limits.min, limits.tiny, limits.smallest_subnormal, 2.0**31, 2.0**63]
    )
    return np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -2.5, *extremes], limits.dtype)


def _values(dtype, shape, random, share, tame):
    """Ordinary values, of which a share is replaced by edge values."""
    if dtype.kind == "c":
        values = np.empty(shape, dtype)
        values.real, values.imag = (_values(np.finfo(dtype).dtype, shape, random, share, tame) for _ in "ri")
        return values
    if dtype.kind == "f":
        ordinary = random.uniform(-3, 3, shape) if share else random.uniform(0.1, 1, shape)
    else:
        ordinary = random.integers(
            -6 if share and dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 7, shape
        )
    special = random.choice(_edge_values(dtype, tame), shape)
    return np.where(random.random(shape) < share, special, np.asarray(ordinary).astype(dtype))


def _laid_out(values, layout):
    if layout in ("C", "F") or not values.ndim:
        return values.copy(order=layout if values.ndim else "C")
    if layout == "broadcast":
        return np.broadcast_to(values[..., :1].copy(), values.shape)
    step = 2 if layout == "strided" else -1
    view = np.zeros([abs(step) * n for n in values.shape], values.dtype)[
        (slice(None, None, step),) * values.ndim
    ]
    view[...] = values
    return view


def calls(row, case):
    """For each call, a function that makes its arguments afresh."""
    form, names = FORMS[case.form], parameters(row)
    shares = [0, 1, 0.03, 0.03, 0.3] if any(SHAPES[name] for name in names) else [0, *[0.7] * 40]
    for sizes in form.sizes:
        for seed, share in enumerate(shares if row.edges and names else [0, 0]):
            random = np.random.default_rng([seed, *sizes])
            made = [_argument(name, row, case, sizes, random, share) for name in names]
            yield lambda made=made: [make() for make in made]


def _argument(name, row, case, sizes, random, share):
    form, dtype, columns = FORMS[case.form], _dtype(name, case), sizes[1]
    shape = _shape(name, form, sizes)
    if name in ("n", "k", "rng"):
        small = {21: 2, 0: 0, 1: 1}.get(columns, columns % 7 - 3)
        return {"n": lambda: columns, "k": lambda: small, "rng": lambda: np.random.default_rng(columns)}[name]
    if name in ("i", "J"):
        values = random.integers(-columns if share else 0, max(columns, 1) + (share == 1), shape)
    else:
        wide = np.dtype({"u": "i8", "b": "?", "c": "c16"}.get(dtype.kind, dtype.kind + "8"))
        values = _values(wide if name in ("x", "y") else dtype, shape, random, share, row.regrouped)
    if name == "S" and not share:
        values = (values + values.conj().T + 6 * columns * np.eye(columns)).astype(dtype)
    if not SHAPES[name]:
        return values.item if name in ("x", "y") else lambda: values[()]
    writes = name == "o" or row.code.endswith(f"; {name}")
    return lambda: _laid_out(values, "C" if writes and form.layout == "broadcast" else form.layout)
