"""PyTorch on the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.micro import Case, operands


def cases() -> Iterator[Case]:
    for name, op, a in operands():
        x = torch.from_numpy(a)
        yield Case(f"{name}, eager", partial(op, x, x), op(a, a))
        yield Case(f"{name}, compiled", partial(torch.compile(op, dynamic=False), x, x), op(a, a))
    shape = torch.tensor([3], dtype=torch.int32)
    yield Case("normal with a computed shape", lambda: torch.randn((shape + shape).tolist()))
