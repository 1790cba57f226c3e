"""Teams of threads that work on one row or one result: part of a warp, a warp, or a block."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitlens.cuda.instructions import type_of
from jitlens.cuda.points import Total, assign, index_type
from jitlens.cuda.source import THREADS, WARP, Writer
from jitlens.loops import expr

FULL = 1 << 17  # threads that keep a large GPU busy
_AHEAD = 4  # terms that each thread of an ordered walk loads before the warp combines them


def power_of_two(number: int) -> int:
    """The least one that is at least `number`."""
    return 1 << max(number - 1, 0).bit_length()


def size_for(length: int, count: int) -> int:
    """The size of each of `count` teams that go through `length` points."""
    if length > 32 * WARP or (length > 4 * WARP and count * WARP < FULL // 4):
        return THREADS
    return min(power_of_two(length // 4), WARP)


def thread_number(bound: int) -> str:
    return f"({index_type(bound)})blockIdx.x * {THREADS} + threadIdx.x"


class Team:
    """Prints the start of a kernel with `count` teams, of which there are `bound` at most."""

    def __init__(self, f: Writer, size: int, count: str, bound: int) -> None:
        self.f, self.size, self.per_block = f, size, THREADS // size
        number = f"({index_type(bound)})blockIdx.x * {self.per_block} + threadIdx.x / {size}"
        self.number = f.define(index_type(bound), "team", "blockIdx.x" if size == THREADS else number)
        self.lane = f.define("unsigned", "lane", f"threadIdx.x % {size}") if size > 1 else "0"
        f.line(f"if ({self.number} >= {count}) return;")
        self.mask = "~0u"
        if 1 < size < WARP:
            self.mask = f.define(
                "unsigned", "mask", f"{hex(2**size - 1)}u << (threadIdx.x % {WARP} - {self.lane})"
            )

    def wait(self) -> None:
        """What each thread has written, the others see from here on."""
        if self.size > 1:
            self.f.line("__syncthreads();" if self.size > WARP else f"__syncwarp({self.mask});")

    def combine(self, total: Total) -> None:
        """Leaves the result in the team's first thread. The order is fixed, so the bits are the same in every run."""
        f = self.f
        self._across_lanes(total, min(self.size, WARP))
        if self.size > WARP:
            warps, slots = self.size // WARP, [f.fresh("by_warp") for _ in total.names]
            for slot, name, dtype in zip(slots, total.names, expr.part_dtypes(total.dtype)):
                f.line(f"__shared__ {type_of(dtype)} {slot}[{warps}];")
                f.line(f"if ({self.lane} % {WARP} == 0) {slot}[{self.lane} / {WARP}] = {name};")
            self.wait()
            assign(f, total.names, [f"{slot}[{self.lane} % {warps}]" for slot in slots])
            self._across_lanes(total, warps)

    def _across_lanes(self, total: Total, lanes: int) -> None:
        if lanes > 1:
            with self.f.block(f"for (int distance = {lanes // 2}; distance; distance /= 2)", unroll=True):
                total.add(total.shuffled(total.names, "_xor", "distance", self.mask))

    def walk(
        self,
        total: Total,
        span: tuple[str, str, str],
        term: Callable[[str], Sequence[str]],
        combine: Callable[[Sequence[str], str], None],
    ) -> None:
        """Go through `span` (type, start, stop) in order, with loads ahead of the chain of results.

        `term(index)` prints a term. `combine(term, base)` gets this thread's, whose index is `base` plus its lane.
        """
        f, (type, start, stop), ahead = self.f, span, _AHEAD * (2 if self.size == 1 else 1)
        each = f"for (int k = 0; k < {ahead}; k++)"
        with f.block(f"for ({type} first = {start}; first < {stop}; first += {ahead * self.size})"):
            names = [f.fresh("terms") for _ in total.names]
            for name, dtype in zip(names, expr.part_dtypes(total.dtype)):
                f.line(f"{type_of(dtype)} {name}[{ahead}];")
            terms, base = [f"{name}[k]" for name in names], f"first + k * {self.size}"
            with f.block(each, unroll=True):
                index = f"{base} + {self.lane}"
                assign(f, terms, term(f.define(type, "at", f"{index} < {stop} ? {index} : first")))
            with f.block(each, unroll=True), f.block(f"if ({base} < {stop})"):
                combine(terms, f.define(type, "base", base))

    def in_order(
        self, total: Total, terms: Sequence[str], base: str, stop: str, add: Callable[..., None]
    ) -> None:
        """Call `add(term, lane)` for the term of each lane in turn. The team is one thread or one warp."""
        if self.size == 1:
            return add(terms, "0")
        with self.f.block(f"for (int from = 0; from < {WARP}; from++)", unroll=True):
            term = total.shuffled(terms, "", "from")
            with self.f.block(f"if ({base} + from < {stop})"):
                add(term, "from")
