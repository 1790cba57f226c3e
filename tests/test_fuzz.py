"""A quick run of the program generator. `python -m tests.fuzz` makes long ones."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jitlens as jl
from fuzz import comparison, layouts, nests, trips, worker
from fuzz.generator import generate
from fuzz.program import Program
from fuzz.shrinking import shrink
from jitlens.cpu.rounds import Rounds


@pytest.mark.parametrize("start", range(0, 150, 50))
def test_random_programs_agree_with_numpy(start):
    programs = [generate(seed) for seed in range(start, start + 50)]
    with worker.Worker() as checker:
        verdicts = [checker.check(program) for program in programs]
    failures = [f"{p}# {v.difference}" for p, v in zip(programs, verdicts) if v.difference]
    assert not failures, "\n".join(failures)
    assert sum(verdict.in_python is None for verdict in verdicts) >= 38


def test_random_loop_nests_agree_with_numpy():
    programs = [nests.generate(seed) for seed in range(30)]
    verdicts = [comparison.check(program) for program in programs]
    assert not [f"{p}# {v.difference}" for p, v in zip(programs, verdicts) if v.difference]
    assert sum(verdict.in_python is None for verdict in verdicts) >= 24


def test_random_layouts_agree_with_numpy():
    programs = [layouts.generate(seed) for seed in range(25)]
    verdicts = [comparison.check(program) for program in programs]
    assert not [f"{p}# {v.difference}" for p, v in zip(programs, verdicts) if v.difference]
    assert sum(verdict.in_python is None for verdict in verdicts) >= 22


def test_random_threaded_loops_agree_with_numpy(monkeypatch):
    threaded, offer = set(), Rounds.offer
    monkeypatch.setattr(Rounds, "offer", lambda *given: (threaded.add(seed), offer(*given))[1])
    for seed in range(14):
        program = trips.generate(seed)
        assert not (difference := comparison.check(program).difference), f"{program}# {difference}"
    assert len(threaded) >= 4


HAZARDS = (Path(__file__).parent / "fuzz" / "hazards.txt").read_text().split("\n\n")
HAZARD_SETUP = """\
a, b, c = data.numbers('float64', n), data.numbers('float64', n), data.numbers('int64', n)
A, B, C = data.numbers('float64', (n, n)), data.numbers('float64', (n, m)), data.numbers('int64', (n, n))
p, k = data.positions(n), 3"""


@pytest.mark.parametrize("number", range(len(HAZARDS)))
def test_programs_aimed_at_the_proofs(number):
    """Each reads what it overwrites, or indexes at the edge of what can be proved."""
    sizes = (6, 5), (150, 7)  # the second call has dynamic sizes, and kernels that run in blocks
    program = Program(number, HAZARD_SETUP, tuple("abcABCpkn"), HAZARDS[number] + "\n", False, {}, sizes)
    verdict = comparison.check(program)
    assert (verdict.difference, verdict.in_python) == (None, None), str(program)


def test_a_seed_always_gives_the_same_program():
    assert str(generate(7)) == str(generate(7)) != str(generate(8))


def with_body(body):
    return replace(generate(0), body=body, is_cell=False, options={})


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("value", lambda result: -result),
        ("type", lambda result: result.astype(np.complex64)),
        ("memory", np.copy),
        ("error", lambda result: result[10**9]),
        ("warning", lambda result: (np.float64(1) / 0, result)[1]),
    ],
)
def test_the_comparison_notices_a_faulty_compiler(kind, fault, monkeypatch):
    compile = jl.function

    def faulty(function):
        def call(*arguments):
            return fault(function(*arguments))

        call.lower = compile(function).lower
        return call

    monkeypatch.setattr(jl, "function", faulty)
    assert comparison.check(with_body("return a[::-1]\n")).difference.startswith(kind)


def test_the_worker_survives_a_crash_and_a_hang(monkeypatch):
    with worker.Worker() as checker:
        assert checker.check(with_body("__import__('os')._exit(3)\n")).difference == "crash: exit code 3"
        with monkeypatch.context() as patch:
            patch.setattr(worker, "PATIENCE", 0.1)
            assert checker.check(with_body("while True:\n    pass\n")).difference.startswith("hang")
        assert checker.check(with_body("return a + 1\n")) == comparison.Verdict()


def test_shrinking_keeps_only_what_fails():
    def check(program):
        return comparison.Verdict("value: wrong" if "a[0] +=" in program.body else None)

    program = with_body("t = b * 2\nfor i in range(3):\n    a[0] += -s * k\n    k += 1\nreturn t\n")
    assert shrink(program, check(program), check, 60)[0].body == "a[0] += s\nreturn t\n"
