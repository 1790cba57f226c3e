"""Put in the booleans that `runtime_constant_optimization` has guarded, and fold what they decide."""

from __future__ import annotations

from jitlens.ir.alias import Aliases
from jitlens.ir.graph import Const, Graph, Value
from jitlens.passes import constant_folding
from jitlens.passes.log import PassRecord

REQUIRED = True  # the option is the tracer's, and holds under `disable_meta_optimizer` too


def run(graph: Graph, log: PassRecord) -> None:
    if not graph.known:
        return
    aliases, mapping = Aliases(graph), dict[Value, Value]()
    for at, known in graph.known.items():
        value = graph.body.params[at]
        if not (value.is_array and (aliases.may_change(value) or aliases.escapes(value))):
            mapping[value] = Const(known, value.type)
    for op in graph.walk():
        for value in mapping.keys() & op.operands:
            log.rewrite(
                op, f"`{value.name or 'the argument'}` is {bool(graph.known[graph.body.params.index(value)])}"
            )
    graph.substitute(mapping)
    constant_folding.run(graph, log)
