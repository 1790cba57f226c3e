"""The one alias analysis: which arrays may share memory, and which memory is written or seen outside."""

from __future__ import annotations

from jitlens.ir.graph import Const, Graph, Op, Trait, Value, jumps_by_target

_MAX_PAIRS = 200  # that one question may look at, before the answer is "they may alias"


def is_borrowed(value: Value) -> bool:
    op = value.op
    return op is not None and (op.kind.has(Trait.VIEW) or op.attrs.get("aliases", False))


def storage(value: Value) -> Value:
    """The array of which `value` is a view, or `value` itself."""
    while value.op is not None and is_borrowed(value):
        value = value.op.operands[0]
    return value


def written_by(op: Op) -> list[Value]:
    """The arrays that `op` writes, in its blocks too."""
    return [o.operands[0] for o in op.walk() if o.kind.has(Trait.WRITES)]


def _incoming_arrays(ops: list[Op]) -> dict[Value, list[Value]]:
    """What each array that a control op defines may stand for. Lists for one op's values match by position."""
    jumps, incoming = jumps_by_target(ops), {}
    for op in (op for op in ops if op.blocks):
        passed = [jump.operands for jump in jumps.get(op, ())]
        if op.kind.has(Trait.LOOP):
            passed.append(op.operands[op.first_carried :])
            incoming.update({result: [param] for result, param in zip(op.results, op.carried)})
        incoming.update({slot: [values[at] for values in passed] for at, slot in enumerate(op.slots)})
    return {value: sources for value, sources in incoming.items() if value.is_array}


class Aliases:
    """Answers for the graph as it was when this was made, so a pass may go on asking while it edits."""

    def __init__(self, graph: Graph) -> None:
        ops, params = list(graph.walk()), graph.body.params
        self._overlaps = {(params[i], params[j]) for i, j in graph.overlaps}
        self._incoming = _incoming_arrays(ops)
        self._age = dict.fromkeys(params, -1)
        self._number(graph.body.ops)
        self._apart: set[tuple[Value, Value]] = set()
        self._families: dict[Value, Value] = {}
        for a, b in [*self._overlaps, *((v, w) for v, sources in self._incoming.items() for w in sources)]:
            self._families[self.family(a)] = self.family(b)
        self._written = self._origins([op.operands[0] for op in ops if op.kind.has(Trait.WRITES)])
        self._changing = set(map(self.family, self._written))
        self._escaping = self._origins([v for op in ops if op.kind.has(Trait.EFFECT) for v in op.operands])
        self._passed = {storage(v) for op in ops if op.kind.has(Trait.LOOP) or op.target for v in op.operands}

    def family(self, value: Value) -> Value:
        """A quick first test: arrays of different families never share memory."""
        root = value = storage(value)
        while (parent := self._families.get(root, root)) is not root:
            root = parent
        self._families[value] = root
        return root

    def adopt(self, new: Value, old: Value) -> None:
        """Let a new array be asked about, which takes the place of `old` in the graph."""
        self._families[new] = self.family(old)

    def may_change(self, value: Value) -> bool:
        """Whether any write in the graph may reach this memory."""
        return self.family(value) in self._changing

    def is_written(self, value: Value) -> bool:
        """Whether anything writes through this storage. Other storages may still overlap it."""
        return storage(value) in self._written

    def escapes(self, value: Value) -> bool:
        """Whether Python code may get to see this memory."""
        return storage(value) in self._escaping

    def is_private(self, value: Value) -> bool:
        """Whether only the contents matter, so that an equal array can stand in for this one."""
        return not self.is_written(value) and not self.escapes(value)

    def is_passed_on(self, value: Value) -> bool:
        """Whether this memory leaves a block or enters a loop."""
        return storage(value) in self._passed

    def may_alias(self, a: Value, b: Value) -> bool:
        return self.family(a) is self.family(b) and not self._stay_apart((storage(a), storage(b)))

    def _stay_apart(self, first: tuple[Value, Value]) -> bool:
        """Follow both values back together, so that two buffers that a loop swaps stay apart."""
        seen, pending = {first}, [first]
        while pending:
            a, b = pending.pop()
            if (a, b) in self._apart or isinstance(a, Const) or isinstance(b, Const):
                continue
            if (
                a is b
                or a not in self._age
                or b not in self._age
                or (a, b) in self._overlaps
                or len(seen) > _MAX_PAIRS
            ):
                return False
            if self._age[a] < self._age[b]:
                a, b = b, a
            if self._age[a] == self._age[b]:
                earlier = list(zip(self._incoming.get(a, ()), self._incoming.get(b, ())))
            else:
                earlier = [(value, b) for value in self._incoming.get(a, ())]
            for x, y in earlier:
                if (pair := (storage(x), storage(y))) not in seen:
                    seen.add(pair)
                    pending.append(pair)
        self._apart |= seen
        return True

    def _origins(self, values: list[Value]) -> set[Value]:
        found: set[Value] = set()
        while values:
            if (value := storage(values.pop())) not in found:
                found.add(value)
                values += self._incoming.get(value, ())
        return found

    def _number(self, ops: list[Op]) -> None:
        for op in ops:
            for block in op.blocks:
                self._age.update(dict.fromkeys(block.params, len(self._age)))
                self._number(block.ops)
            self._age.update(dict.fromkeys(op.results, len(self._age)))
