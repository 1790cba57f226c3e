"""Checks programs in another process, so that a crash or a hang is a finding like any other."""

import faulthandler
import multiprocessing

import jitlens as jl

from .comparison import Verdict, check

PATIENCE = 30  # seconds for one program


class Worker:
    def __init__(self):
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def check(self, program):
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, other_end = context.Pipe()
            self._process = context.Process(target=_serve, args=(other_end,), daemon=True)
            self._process.start()
            other_end.close()
        self._pipe.send(program)
        if not self._pipe.poll(PATIENCE):
            self._stop()
            return Verdict(f"hang: no answer in {PATIENCE} seconds")
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            return Verdict(f"crash: exit code {self._stop()}")

    def _stop(self):
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.join()
        return process and process.exitcode


def _serve(pipe):
    faulthandler.enable()
    jl.set_options(threads=2)  # a worker process would get only its share of the cores
    while True:
        pipe.send(check(pipe.recv()))
