"""Runs a row in plain NumPy and on both executors, and compares all that a caller can see."""

import warnings
from dataclasses import dataclass

import numpy as np

import jitlens as jl
from op_tables import cases

_WARNINGS = ("divide by zero", "overflow", "invalid value")
_LIMITS = ("float16", "a single boolean is used as an index")


@dataclass
class Outcome:
    arguments: list
    result: object
    error: Exception | None
    messages: list
    legacy_state: tuple | None

    @property
    def warnings(self):
        return {
            kind for kind in _WARNINGS for text in self.messages if text.startswith(f"{kind} encountered")
        }


def observe(row, function, arguments):
    result = error = None
    if is_legacy := "np.random." in row.code:
        np.random.seed(1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = function(*arguments)
        except Exception as raised:
            error = raised
    state = (np.random.standard_normal(), np.random.random()) if is_legacy else None
    return Outcome(arguments, result, error, [str(warning.message) for warning in caught], state)


def may_run_in_python(expected, error):
    """Besides the stated limits, what NumPy rejects or warns against need not compile."""
    if not isinstance(error, jl.TraceError):
        return False
    frowned_on = any("discards the imaginary" in text or "deprecated" in text for text in expected.messages)
    return frowned_on or expected.error is not None or any(limit in error.cause for limit in _LIMITS)


def check(row, case):
    """Gives the number of calls that ran as compiled code and returned."""
    plain, count = row.function(cases.parameters(row), case.form == "loop"), 0
    executors = {
        "op by op": jl.function(plain, strict=True, jit_compile=False),
        "native": jl.function(plain, strict=True),
    }
    for make in cases.calls(row, case):
        expected = observe(row, plain, make())
        for name, function in executors.items():
            actual = observe(row, function, make())
            if may_run_in_python(expected, actual.error):
                continue
            try:
                _compare(row, case, expected, actual)
                if expected.error is None and name == "op by op":
                    function.lower(
                        *make()
                    )  # a line that is wrongly thought to raise would have run in Python
                    count += 1
            except (AssertionError, jl.TraceError) as difference:
                shown = ", ".join(f"{n}={v!r:.200}" for n, v in zip(cases.parameters(row), make()))
                raise AssertionError(f"{row.code} [{case}, {name}]: {difference}\n{shown}") from actual.error
    return count


def _compare(row, case, expected, actual):
    assert type(actual.error) is type(expected.error), f"raised {actual.error!r}, not {expected.error!r}"
    # What a NaN or a number out of range becomes as an integer differs between NumPy's own loops.
    undefined = any(text == "invalid value encountered in cast" for text in expected.messages)
    for wanted, got in zip(expected.arguments, actual.arguments):
        if isinstance(wanted, np.random.Generator):
            assert got.bit_generator.state == wanted.bit_generator.state, "the generator's state differs"
        elif isinstance(wanted, np.ndarray) and not undefined:
            _compare_values(row, wanted, got, "an argument")
    assert actual.legacy_state == expected.legacy_state, "the legacy generator's state differs"
    for wanted, got in _leaves(expected.result, actual.result):
        if isinstance(wanted, (np.ndarray, np.generic)):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), f"{got!r:.99} for {wanted!r:.99}"
        if isinstance(wanted, np.ndarray):
            _compare_memory(case, wanted, got, expected, actual)
        if not undefined:
            _compare_values(row, wanted, got, "the result")
    if expected.error is None:
        free = _optional_warnings(row, expected)
        assert actual.warnings | free == expected.warnings | free, (
            f"warned {actual.messages}, not {expected.messages}"
        )


def _optional_warnings(row, expected):
    numbers = [np.asarray(a) for a in expected.arguments if not isinstance(a, np.random.Generator)]
    kinds = {a.dtype.kind for a in numbers}
    if not kinds & set("fc") and any(
        text.startswith("overflow encountered in scalar") for text in expected.messages
    ):
        return {"overflow"}  # that an integer wrapped is no floating-point warning
    # What a complex product makes of an infinity or a NaN depends on whether the loop fuses its multiplications.
    if "c" in kinds and "c" in row.close and not all(np.isfinite(a).all() for a in numbers):
        return {"overflow", "invalid value"}
    # A NaN that comes first in a sum hides an invalid addition that comes later.
    return {"invalid value"} if row.regrouped and any(np.isnan(a).any() for a in numbers) else set()


def _leaves(wanted, got):
    assert type(got) is type(wanted), f"a {type(got)} for a {type(wanted)}"
    if not isinstance(wanted, (tuple, list)):
        return [(wanted, got)]
    assert len(got) == len(wanted), f"{len(got)} items for {len(wanted)}"
    return [leaf for pair in zip(wanted, got) for leaf in _leaves(*pair)]


def _order(array):
    moving = [axis for axis in range(array.ndim) if array.shape[axis] > 1]
    return sorted(moving, key=lambda axis: -abs(array.strides[axis]))


def _compare_memory(case, wanted, got, expected, actual):
    if not wanted.size:
        return
    shared = False
    for theirs, ours in zip(expected.arguments, actual.arguments):
        if isinstance(theirs, np.ndarray):
            shared |= (is_view := np.shares_memory(wanted, theirs))
            assert np.shares_memory(got, ours) == is_view, f"it should {'' if is_view else 'not '}be a view"
            assert got is ours or wanted is not theirs, "it should be the argument itself"
    assert got.flags.writeable == wanted.flags.writeable, "writeable differs"
    if shared or case.form != "broadcast":  # a broadcast operand has no order to agree on
        packed = got.flags.forc == wanted.flags.forc or (got.flags.forc and not shared)
        assert packed and _order(got) == _order(wanted), f"strides {got.strides} for {wanted.strides}"


def _compare_values(row, wanted, got, what):
    if wanted is None or isinstance(wanted, (int, str, np.dtype)):
        assert got == wanted, f"{what} is {got!r}, not {wanted!r}"
        return
    wanted, got = np.asarray(wanted), np.asarray(got)
    with np.errstate(all="ignore"):
        same = got == wanted
        if wanted.dtype.kind in row.close:
            size = np.abs(wanted)
            if row.regrouped:  # the error of a sum goes with the size of its terms
                size = 64 * (size.max(initial=1, where=np.isfinite(size)) + 8)
            limits = np.finfo(wanted.dtype)
            same |= np.isfinite(wanted) & (np.abs(got - wanted) <= 8 * limits.eps * size + limits.tiny)
            same |= np.isnan(got) & np.isnan(wanted)
            if wanted.dtype.kind == "c":  # which part of an overflowed product is NaN depends on the loop
                same |= ~np.isfinite(got) & ~np.isfinite(wanted)
        elif wanted.dtype.kind in "fc":
            same = _same_bits(wanted.real, got.real) & _same_bits(wanted.imag, got.imag)
    assert same.all(), f"{what} has {got[~same][:4]} for {wanted[~same][:4]} at {np.argwhere(~same)[0]}"


def _same_bits(a, b):
    return (a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b)
