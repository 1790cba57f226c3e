"""Runs one program with and without jitlens, and says how the two differ."""

import itertools
import linecache
import traceback
import warnings
from dataclasses import dataclass

import numpy as np

import jitlens as jl
from jitlens.errors import CompilerFault
from jitlens.records.recorder import record_cell

from .program import define, new_namespace

_FLOAT_WARNINGS = ("divide by zero", "overflow", "invalid value")
_files = (f"<program {number}>" for number in itertools.count())


@dataclass
class Verdict:
    difference: str | None = None
    in_python: str | None = None  # why the program did not compile whole
    raised: bool = False


@dataclass
class _Outcome:
    seen: dict  # everything that a caller can look at afterwards, by name
    error: tuple | None  # type and line
    details: str
    warned: set


def check(program):
    file, verdict = next(_files), Verdict()
    plain, traced = _Plain(program, file), _Traced(program, file, verdict)
    for call in range(len(program.sizes)):
        expected, actual = plain.observe(call), traced.observe(call)
        verdict.raised |= expected.error is not None
        if difference := next(_differences(expected, actual), None):
            verdict.difference = f"{difference} (call {call})"
            break
    del linecache.cache[file]
    return verdict


class _Plain:
    def __init__(self, program, file):
        self.program, self.file, self.names = program, file, new_namespace()
        self.builtin = {*self.names, "program", "__warningregistry__"} - {"LOG", "SCALE"}
        define("" if program.is_cell else program.source, file, self.names)
        linecache.cache[file] = 0, None, program.source.splitlines(keepends=True), file

    def run_function(self, arguments):
        return self.names["program"](*arguments)

    def run_cell(self):
        *statements, last = self.program.source.splitlines()
        exec(compile("\n".join(statements), self.file, "exec"), self.names)
        return eval(compile("\n" * len(statements) + last, self.file, "eval"), self.names)

    def observe(self, call):
        arguments, buffers = self.program.arguments(call)
        result, error, details = None, None, ""
        with warnings.catch_warnings(record=True, action="always") as caught:
            warnings.simplefilter("error", CompilerFault)  # falling back to Python would hide the crash
            try:
                if self.program.is_cell:
                    self.names.update(arguments)
                    result = self.run_cell()
                else:
                    result = self.run_function(arguments.values())
            except Exception as raised:
                frames = traceback.extract_tb(raised.__traceback__)
                lines = [frame.lineno for frame in frames if frame.filename == self.file]
                error, details = (type(raised).__name__, lines[-1:]), traceback.format_exc(-4)
        variables = {name: v for name, v in self.names.items() if name not in self.builtin}
        seen = {"result": result, "arguments": tuple(arguments.values()), "buffers": buffers}
        warned = {kind for kind in _FLOAT_WARNINGS for w in caught if str(w.message).startswith(kind)}
        return _Outcome(seen | dict(sorted(variables.items())), error, details, warned)


class _Traced(_Plain):
    def __init__(self, program, file, verdict):
        super().__init__(program, file)
        self.verdict = verdict
        self.function = None if program.is_cell else jl.function(self.names["program"], **program.options)

    def run_function(self, arguments):
        try:
            self.function.lower(*arguments)
        except jl.TraceError as refusal:
            self.verdict.in_python = str(refusal)
        return self.function(*arguments)

    def run_cell(self):
        earlier, self.verdict.in_python = self.verdict.in_python, "a cell that raises leaves no Trace"
        trace = record_cell(self.program.source, self.file, self.names, self.program.options, snapshots=False)
        self.verdict.in_python = trace.python_lines[0].reason if trace.python_lines else earlier
        return trace.result


def _differences(expected, actual):
    if expected.error != actual.error:
        yield f"error: {actual.error}, not {expected.error}\n{actual.details or expected.details}"
    wanted, got = dict(_leaves(expected.seen)), dict(_leaves(actual.seen))
    if wanted.keys() != got.keys():
        yield f"names: only one side has {sorted(wanted.keys() ^ got.keys())}"
    for name in wanted:
        yield from _value_differences(name, wanted[name], got[name])
    arrays = [name for name in wanted if isinstance(wanted[name], np.ndarray) and not name.startswith("LOG")]
    # Compiled code makes the object for a view when it hands the view over, so it may make two equal ones.
    given = {id(array) for array in expected.seen["arguments"]}
    for a, b in itertools.combinations(arrays, 2):
        by_identity = wanted[a].base is None or id(wanted[a]) in given
        shared, should = (_sharing(side[a], side[b], by_identity) for side in (got, wanted))
        if shared != should:
            yield f"memory: {a} and {b} are {shared}, not {should}"
    # Work whose result is never used may be dropped with its warning, so only extra warnings count.
    if extra := actual.warned - expected.warned:
        yield f"warning: NumPy does not say {sorted(extra)}"


def _leaves(thing, path=""):
    if isinstance(thing, dict):
        for name, item in thing.items():
            yield from _leaves(item, name)
    elif isinstance(thing, (tuple, list)):
        yield path, f"{type(thing).__name__} of {len(thing)}"
        for at, item in enumerate(thing):
            yield from _leaves(item, f"{path}[{at}]")
    else:
        yield path, thing


def _describe(value):
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}{'' if value.flags.writeable else ' read-only'}"
    return f"{type(value).__module__}.{type(value).__name__}"


def _value_differences(name, wanted, got):
    if _describe(wanted) != _describe(got):
        yield f"type: {name} is {_describe(got)}, not {_describe(wanted)}"
    wanted, got = np.asarray(wanted), np.asarray(got)
    wrong = wanted != got
    if wanted.dtype.kind == "f":
        wrong = (wrong | (np.signbit(wanted) != np.signbit(got))) & ~(np.isnan(wanted) & np.isnan(got))
    if np.any(wrong):
        at = tuple(np.argwhere(wrong)[0].tolist())
        yield f"value: {name}{list(at)} is {got[at]!r}, not {wanted[at]!r}; {np.sum(wrong)} of {got.size} differ"


def _sharing(a, b, by_identity):
    return "one object" if by_identity and a is b else "overlapping" if np.shares_memory(a, b) else "apart"
