"""Keeps in a register the element that one trip of a scalar loop stores and the next one loads, as in `a[i - 1]`.

The way through memory would add its delay to every trip. The address is kept too, and compared: so the analysis only
has to guess which loads gain.
"""

from __future__ import annotations

from dataclasses import dataclass

from jitlens.cpu.llvm import NULL, Reg, Variable
from jitlens.cpu.state import Slot, State
from jitlens.ir import access
from jitlens.ir.access import Index
from jitlens.ir.alias import storage
from jitlens.ir.graph import Op, Trait, Value
from jitlens.ir.sizes import poly
from jitlens.loops.independence import unchecked
from jitlens.ops import memory


@dataclass
class _Latest:
    address: Variable
    value: Slot


def _element(op: Op) -> tuple[Value, Index]:
    position = op.operands[1 + (op.kind is memory.STORE) :]
    return access.through_views(op.operands[0], tuple(unchecked(poly(at), hopefully=True) for at in position))


class Recurrences:
    def __init__(self, state: State) -> None:
        self.state, self.f = state, state.f
        self._latest: dict[Op, _Latest] = {}  # for the loads that use it and the stores that set it

    def enter(self, loop: Op) -> None:
        """To be called just before a `for` loop."""
        ops, family = list(loop.body.walk()), self.state.aliases.family
        if any(op.kind.has(Trait.LOOP) or op.kind.name == "custom_call" for op in ops):
            return
        writers: dict[Value, list[Op]] = {}
        for op in (op for op in ops if op.kind.has(Trait.WRITES)):
            writers.setdefault(family(op.operands[0]), []).append(op)
        # A new array may get the address of one that an earlier trip has freed.
        made = {*loop.carried, *(v for op in ops if not op.kind.has(Trait.VIEW) for v in op.results)}
        for stores in writers.values():
            if any(op.kind is not memory.STORE or op.operands[0].dtype.kind not in "fc" for op in stores):
                continue  # processors forward integers by themselves
            base, last = _element(stores[-1])
            before = tuple(at - at.split(loop.body.params[0])[0] * loop.operands[2] for at in last)
            loads = [op for op in ops if op.kind is memory.LOAD and _element(op) == (base, before)]
            is_plain = storage(base) not in made and all(_element(op)[0] is base for op in stores)
            if loads and before != last and is_plain:
                latest = _Latest(self.f.variable("ptr", NULL), Slot(self.state, loads[0].result))
                self._latest |= dict.fromkeys((*loads, *stores), latest)

    def note_store(self, op: Op, address: Reg) -> None:
        if latest := self._latest.get(op):
            latest.address.set(address)
            latest.value.put(op.operands[1])

    def load(self, op: Op, address: Reg) -> None:
        if not (latest := self._latest.get(op)):
            return self.state.read_scalar(op.result, address)
        found = Slot(self.state, op.result)
        latest.value.define(op.result)
        found.put(op.result)
        with self.f.when(self.f.compare("ne", address, latest.address.get()), rarely=True):
            self.state.read_scalar(op.result, address)
            found.put(op.result)
        found.define(op.result)
