"""The one alias analysis: which arrays may share memory, and which memory is written or seen outside."""

from __future__ import annotations

from collections.abc import Iterator

from jitlens.ir.graph import FOR, Const, Graph, Op, Trait, Value, jumps_by_target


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


class Aliases:
    def __init__(self, graph: Graph) -> None:
        ops = list(graph.walk())
        self._jumps = jumps_by_target(ops)
        self._inputs = {value: at for at, value in enumerate(graph.body.params)}
        self._overlaps = graph.overlaps
        self._age = {value: -1 for value in graph.body.params}
        self._number(graph.body.ops)
        self._answers: dict[tuple[Value, Value], bool] = {}
        writes = [o for o in ops if o.kind.has(Trait.WRITES)]
        self._written = self._origins([op.operands[0] for op in writes])
        leaving = [v for op in ops if op.kind.has(Trait.EFFECT) for v in op.operands if v.is_array]
        self._escaping = self._origins(leaving)
        self._families: dict[Value, Value] = {}
        params = graph.body.params
        merged = (v for op in ops if op.blocks for v in op.defined() if v.is_array)
        for a, b in [
            *((params[i], params[j]) for i, j in graph.overlaps),
            *((v, w) for v in merged for w in self._incoming(v)),
        ]:
            self._families[self.family(a)] = self.family(b)
        self._changing = set(map(self.family, self._written))
        self._passed = {storage(v) for op in ops if op.kind.has(Trait.LOOP) or op.target for v in op.operands}

    def family(self, value: Value) -> Value:
        """A quick first test: arrays of different families never share memory."""
        root = value = storage(value)
        while (parent := self._families.get(root, root)) is not root:
            root = parent
        self._families[value] = root
        return root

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
        pair = storage(a), storage(b)
        if self.family(a) is not self.family(b):
            return False
        if pair not in self._answers:
            self._answers[pair] = self._search(pair)
        return self._answers[pair]

    def _search(self, first: tuple[Value, Value]) -> bool:
        """Follow both values back together, so that two buffers that a loop swaps stay apart."""
        seen, pending = {first}, [first]
        while pending:
            a, b = pending.pop()
            if isinstance(a, Const) or isinstance(b, Const):
                continue
            if a is b or (self._inputs.get(a), self._inputs.get(b)) in self._overlaps:
                return True
            if self._age[a] < self._age[b]:
                a, b = b, a
            if self._age[a] == self._age[b]:
                earlier = list(zip(self._incoming(a), self._incoming(b)))
            else:
                earlier = [(value, b) for value in self._incoming(a)]
            for x, y in earlier:
                if (pair := (storage(x), storage(y))) not in seen:
                    seen.add(pair)
                    pending.append(pair)
        return False

    def _incoming(self, value: Value) -> Iterator[Value]:
        owner = value.op or (value.block and value.block.owner)
        if owner is None or not owner.blocks:
            return
        at = (owner.results if value.op else owner.carried).index(value)
        if value.op and owner.kind is FOR:
            yield owner.carried[at]
            return
        if owner.kind.has(Trait.LOOP):
            yield owner.operands[owner.first_carried + at]
        yield from (jump.operands[at] for jump in self._jumps.get(owner, ()))

    def _origins(self, values: list[Value]) -> set[Value]:
        found: set[Value] = set()
        while values:
            if (value := storage(values.pop())) not in found:
                found.add(value)
                values += self._incoming(value)
        return found

    def _number(self, ops: list[Op]) -> None:
        for op in ops:
            for block in op.blocks:
                self._age.update(dict.fromkeys(block.params, len(self._age)))
                self._number(block.ops)
            self._age.update(dict.fromkeys(op.results, len(self._age)))
