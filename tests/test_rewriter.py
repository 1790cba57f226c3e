"""Code that does not trace whole behaves as plain Python, and its array work still compiles."""

import asyncio
import contextlib
import inspect
import sys

import numpy as np
import pytest

import jitlens as jl
from promise import agree, agree_in_part, cell_agrees, picture, run_cell

X = np.arange(1.0, 7.0)


def handlers(x, at):
    try:  # python
        y = x * 2 + 1  # compiled
        z = y[at]
        y = y * y - z  # compiled
    except IndexError as error:
        print(error, y)
        return "caught"
    else:
        y = y / 3 + x  # compiled
    finally:
        x += y * 2  # compiled
    return y


def jumps_through_finally(x, at):
    for k in range(9):  # python
        try:
            x = x * 2 - 1  # compiled
            if k == 1:
                continue
            if k == at:
                break
            if k == 6:
                return x
        finally:
            print(k, x[0])  # python
    else:
        return None
    return -x


@contextlib.contextmanager
def announced(name):
    print("enter", name)
    try:
        yield len(name)
    except IndexError:
        print("swallowed")
    print("leave", name)


def managers(x, at):
    with announced("a") as one, announced("bc") as two:  # python
        y = x * one + two  # compiled
        y = y * y[at] + 1
    return y


def matches(x, at):
    match {"at": at, "rest": [1, 2]}:  # python
        case {"at": 2, "rest": [first, *others]} if x.sum() * 2 > 0:
            y = x * first + others[0]  # compiled
        case {**everything}:
            y = len(everything)
    return y


def uses_generators(x, at):
    def scaled():
        for k in range(3):
            yield y * k

    y = x * 2 + 1  # compiled
    source, late = scaled(), (y[0] + k for k in range(2))
    first = next(source)  # python
    y = y * y - 3  # compiled
    return first, list(source), list(late)


def late_binding(x, at):
    y = x + 1
    readers = [lambda: y for _ in range(2)]
    print(len(readers))  # python
    y = x * 5 - 2  # compiled
    print(readers[0]())
    return at


def deletes(x, at):
    y = x * 2 + 1  # compiled
    print(y)
    del y
    if at == 2:
        return x
    return y  # noqa: F821


def order_of_evaluation(x, at):
    def noisy(value):
        print(value)
        x[0] += 1
        return value

    table = {noisy(1): x * 2 + 1, noisy(2): x * 3 + 1}
    x[noisy(1)] += (x * 2 + noisy(3))[0]
    print(*(x * 2 + 1), sep=noisy("|"))
    return table, noisy(0) and x[99], (w := noisy(4)) + x * w, 1 < noisy(2) < noisy(0) < noisy(9)


def imports_and_classes(x, at):
    import math as m
    from os import sep

    class Local:  # python
        scale = at * 2

        def of(self, v):
            return v * self.scale + m.pi

    y = Local().of(x) * 2 + len(sep)  # compiled
    return y, Local.__qualname__, Local.of.__qualname__


def raises_from(x, at):
    try:
        y = x * 2 + x[at]  # compiled
    except IndexError as error:
        try:
            raise KeyError(at) from error
        except KeyError as second:
            print(type(second.__cause__), sys.exc_info()[0])
            raise
    return y


def error_while_handling(x, at):
    try:
        raise KeyError
    except KeyError:
        try:
            return x * 2 + (x * x)[at]  # compiled
        except IndexError as error:
            return type(error.__context__).__name__, error.__suppress_context__


def while_else(x, at):
    k = 0
    while print(k) or k < 4:  # python
        k += 1
        x = x * 2 + k  # compiled
        if k == at:
            break
    else:
        x = -x
    return x, k


def keeps_a_list(x, at):
    rows = alias = []
    total = x * 2 + 1  # compiled
    rows.append(total)
    print(len(alias))  # python
    total += x * x
    return rows, alias is rows, rows[0] is total


def sees_its_locals(x, at):
    y = x * 2 + 1
    return sorted(locals()), eval("y + at")


def annotated(x: np.ndarray, at: "unknown" = 0) -> None:  # noqa: F821
    y: np.ndarray = x * 2 + 1  # compiled
    z: int
    print(y)  # python
    return z  # noqa: F821


def groups_of_errors(x, at):
    for _ in range(2):
        try:
            raise ExceptionGroup("all", [KeyError(at)])
        except* KeyError:
            while True:
                x = x * 2 + 1
                break
    return x


def sets_and_text(x, at):
    seen = {int(v) % 3 for v in x * 2 + 1}  # python
    return f"{(x * 2 + 1).sum():>{at}.1f} {sorted(seen)} {x * x + 1 = }"


PROGRAMS = [
    *(handlers, jumps_through_finally, managers, matches, uses_generators, late_binding, deletes),
    *(order_of_evaluation, imports_and_classes, raises_from, error_while_handling, while_else),
    *(keeps_a_list, sees_its_locals, groups_of_errors, sets_and_text),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_function_behaves_as_in_python(program):
    agree_in_part(program, (X, 2), (X, 8))


def test_a_name_that_is_only_annotated_stays_local():
    agree(annotated, (X,), strict=False)


class Base:
    def __init__(self, gain):
        super().__init__()
        self.__gain = gain

    def apply(self, x):
        return x * self.__gain + 1  # compiled


class Derived(Base):
    def __init__(self, gain):
        super().__init__(gain * 2)
        self.__gain = -gain

    def apply(self, x):
        return super().apply(x) * self.__gain

    def loudly(self, x, __times=2):
        __y = super().apply(x) * self.__gain  # compiled
        print(__y, __class__.__name__, super().apply.__name__)  # python
        return [__y * __times for _ in range(2)], dict(__key=1)


def test_super_and_private_names():
    agree(Derived.apply, (Derived(2.0), X))
    agree(lambda x, gain: Derived(gain).apply(x), (X, 3.0))
    agree_in_part(Derived.loudly, (Derived(2.0), X))


def test_a_helper_that_does_not_trace_whole_is_rewritten_too():
    def helper(x, at, *, scale=3):
        y = x * scale + 1  # compiled
        print(y[at])  # python
        return y

    def outer(x, at):
        for _ in range(2):
            x = helper(x, at)
        return x

    agree_in_part(outer, (X, 2), (X, 8), helpers=[helper])


def test_generators_and_coroutines_stay_what_they_are():
    @jl.function
    def halves(x):
        while (yield x) is None:
            x = x / 2

    @jl.function
    async def later(x):
        return x * 2

    source = halves(X)
    assert inspect.isgenerator(source) and picture([next(source), next(source)]) == picture([X, X / 2])
    assert picture(asyncio.run(later(X))) == picture(X * 2)


def test_closures_of_one_definition_keep_their_own_variables():
    def counter(step):
        total = 0

        @jl.function
        def add(x):
            nonlocal total
            total = total + x * step
            print(end="")
            return total

        return add

    one, ten = counter(1), counter(10)
    assert [f(X)[0] for f in (one, ten, one, ten)] == [1, 10, 2, 20]


CELLS = {
    "imports and definitions": """
        import math  # python
        def bump(v, by=2):  # python
            return v * by + offset
        offset = math.pi
        y = bump(x) * 2  # compiled
        print(y)  # python
        class Point:
            scale = y * 2 + 1
        z = Point.scale * y + 1  # compiled
    """,
    "a list of results": """
        losses = []
        for step in range(4):  # python
            x = x * 0.5 + step  # compiled
            losses.append(x.sum())  # python
        curve = np.array([x[0] * k for k in range(200)]) * 2  # compiled
    """,
    "lists that live on": """
        squares = [x[k % 6] * k for k in range(200)]  # compiled
        top = max(squares)  # compiled
        squares.append(top)  # python
        for k in range(100):  # compiled
            pair = {"k": k, "both": [x[0] + k, x]}
        one = other = [top]  # python
        inner = [1]
        outer = [inner, inner]
        print(one is other, outer[0] is inner, pair["both"][1] is x)
    """,
    "a helper that assigns a global": """
        count = 0
        def tick():
            global count
            count += 1
            return count
        y = x * tick() + count + tick()  # compiled
        print(count)
    """,
    "handlers": """
        try:
            y = x * 2 + 1  # compiled
            z = y[int(y[-1])]
            y = 0
        except IndexError as error:
            message = str(error)
        del x
    """,
    "an error": """
        y = x * 2 + 1
        print(y)
        z = y + np.ones(2)
        never = 1
    """,
    "a missing name": """
        y = x * 2 + 1
        z = y * missing
    """,
    "names of one array": """
        y = z = x * 2 + 1  # compiled
        view = y[1:]
        pair = y, view
        print(y is z, view.base is y, pair[0] is y)
        view += 1
    """,
    "annotations and walrus": """
        y: float = x * 2 + 1
        if (top := (y * y).max()) > 3:  # compiled
            z = [w := top + k for k in range(3)]
    """,
    "its own namespace": """
        y = x * 2 + 1  # compiled
        globals()["y"] = x
        exec("z = y + 1")
        w = z * y + 1  # compiled
    """,
    "nothing": "# only a comment",
}


@pytest.mark.parametrize("text", CELLS.values(), ids=CELLS)
def test_cell_behaves_as_in_python(text):
    trace = cell_agrees(text, x=X)
    assert (trace is None) == ("never" in text or "missing" in text)


def test_a_cell_gives_its_last_expression_and_hits_the_cache():
    namespace = {"x": X}
    first, second = (run_cell("y = x * 2\ny + 1", namespace) for _ in range(2))
    assert picture(second.result) == picture(X * 2 + 1)
    assert first.regions[0].variant is second.regions[0].variant


def test_a_strict_cell_raises_numpys_own_shape_error():
    with pytest.raises(
        ValueError, match=r"^operands could not be broadcast together with shapes \(6,\) \(2,\)"
    ):
        run_cell("y = x * 2\nz = sum(v for v in zip(y + x[:2]))", {"x": X}, strict=True)
