"""The tracer's meaning of each kind of expression."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from jitlens.errors import Untraceable, WouldRaise
from jitlens.ops import numbers
from jitlens.tracing import attributes, boxes, calls, containers, iteration, operators
from jitlens.tracing.tracer import Tracer, handles
from jitlens.tracing.values import Either, kind_of

OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and_", ast.BitOr: "or_",
    ast.BitXor: "xor", ast.MatMult: "matmul", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
}  # fmt: skip
_MIRRORS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


@handles(ast.Constant)
def _constant(t: Tracer, node: ast.Constant) -> Any:
    return node.value


@handles(ast.Name)
def _name(t: Tracer, node: ast.Name) -> Any:
    return t.load(node.id)


@handles(ast.NamedExpr)
def _named(t: Tracer, node: ast.NamedExpr) -> Any:
    t.store(node.target.id, value := t.run(node.value))
    return value


@handles(ast.Attribute)
def _attribute(t: Tracer, node: ast.Attribute) -> Any:
    return attributes.get(t, t.run(node.value), node.attr)


@handles(ast.Subscript)
def _subscript(t: Tracer, node: ast.Subscript) -> Any:
    return subscript(t, t.run(node.value), t.run(node.slice))


def subscript(t: Tracer, thing: Any, key: Any) -> Any:
    if isinstance(thing, Either):
        return t.flow.dispatch(lambda plain: subscript(t, plain, key), thing)
    if isinstance(thing, boxes.Boxed):
        return boxes.over(t, lambda array, plain: subscript(t, array, plain), thing, key)
    if containers.is_subscriptable(thing):
        return containers.get_item(t, thing, boxes.unbox(t, key))
    return t.flow.dispatch(lambda plain: calls.call_special(t, thing, "__getitem__", plain), key)


@handles(ast.Slice)
def _slice(t: Tracer, node: ast.Slice) -> Any:
    return slice(*(part and t.run(part) for part in (node.lower, node.upper, node.step)))


@handles(ast.BinOp)
def _binary(t: Tracer, node: ast.BinOp) -> Any:
    return operate(t, OPERATORS[type(node.op)], t.run(node.left), t.run(node.right))


def operate(t: Tracer, name: str, *operands: Any) -> Any:
    """An operator, which the classes of its operands may define."""
    if any(
        isinstance(v, Either) and not all(map(operators.is_numeric, v.options.values())) for v in operands
    ):
        return t.flow.dispatch(lambda *plain: operate(t, name, *plain), *operands)
    first, *others = operands
    method = attributes.special_method(t, first, f"__{name.rstrip('_')}__")
    if others and (method is None or kind_of(others[0]) is not kind_of(first)):
        reflected = attributes.special_method(
            t, others[0], f"__{_MIRRORS.get(name, 'r' + name.rstrip('_'))}__"
        )
        if reflected is not None and method is None and operators.is_python_number(first):
            method, others = reflected, [first]
        elif reflected is not None and (method is None or issubclass(kind_of(others[0]), kind_of(first))):
            raise Untraceable("the class of its right operand defines an operator", transient=True)
    if method is None:
        return operators.apply(t, name, *operands)
    if (result := calls.call(t, method, tuple(others), {})) is NotImplemented:
        raise Untraceable("an operator is left to its other operand")
    return result


@handles(ast.UnaryOp)
def _unary(t: Tracer, node: ast.UnaryOp) -> Any:
    if isinstance(node.op, ast.Not):
        return numbers.apply("not_", condition(t, node.operand))
    return operate(t, OPERATORS[type(node.op)], t.run(node.operand))


def condition(t: Tracer, node: ast.expr) -> Any:
    """`bool(node)`. The operands of `and` and `or` need not be kept for that."""
    if isinstance(node, ast.BoolOp):
        return _short_circuit(t, isinstance(node.op, ast.And), node.values, lambda part: condition(t, part))
    return t.known(operators.truth(t, t.run(node)))


def _short_circuit(t: Tracer, conjunction: bool, parts: Sequence[Any], evaluate: Callable[[Any], Any]) -> Any:
    value = evaluate(parts[0])
    if len(parts) == 1:
        return value
    arms = (lambda: _short_circuit(t, conjunction, parts[1:], evaluate)), (lambda: value)
    return t.flow.branch(operators.truth(t, value), *(arms if conjunction else arms[::-1]))


@handles(ast.BoolOp)
def _boolean(t: Tracer, node: ast.BoolOp) -> Any:
    return _short_circuit(t, isinstance(node.op, ast.And), node.values, t.run)


@handles(ast.IfExp)
def _conditional(t: Tracer, node: ast.IfExp) -> Any:
    return t.flow.branch(condition(t, node.test), lambda: t.run(node.body), lambda: t.run(node.orelse))


@handles(ast.Compare)
def _compare(t: Tracer, node: ast.Compare) -> Any:
    values = [t.run(node.left)]

    def link(at: int) -> Any:
        op, other = node.ops[at], node.comparators[at]
        if isinstance(op, (ast.In, ast.NotIn)) and isinstance(other, ast.Set) and at == len(node.ops) - 1:
            if not operators.is_array(values[-1]):  # only searched, so a tuple will do
                other = ast.copy_location(ast.Tuple(other.elts, ast.Load()), other)
        values.append(t.run(other))
        left, right = values[-2:]
        if type(op) in OPERATORS:
            return operate(t, OPERATORS[type(op)], left, right)
        holds = (
            operators.identical(t, left, right)
            if isinstance(op, (ast.Is, ast.IsNot))
            else operators.contains(t, right, left)
        )
        return numbers.apply("not_", holds) if isinstance(op, (ast.IsNot, ast.NotIn)) else holds

    return _short_circuit(t, True, range(len(node.ops)), link)


def _unpacked(t: Tracer, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
    values: list[Any] = []
    for node in nodes:
        values += containers.items(t, t.run(node.value)) if isinstance(node, ast.Starred) else [t.run(node)]
    return tuple(values)


def _pairs(t: Tracer, key: Any, node: ast.expr) -> dict[Any, Any]:
    """One entry of a dict display or a call, or all those of a `**mapping`."""
    if key is not None:
        return {
            t.constant(t.run(key), "the key of a dict") if isinstance(key, ast.expr) else key: t.run(node)
        }
    if not iteration.is_mapping(mapping := t.run(node)):
        raise Untraceable("`**` is applied to something other than a dict")
    return {key: containers.lookup(t, mapping, key) for key in iteration.keys(t, mapping)}


@handles(ast.Tuple)
def _tuple(t: Tracer, node: ast.Tuple) -> Any:
    return _unpacked(t, node.elts)


@handles(ast.List)
def _list(t: Tracer, node: ast.List) -> Any:
    return t.new_local(list, _unpacked(t, node.elts))


@handles(ast.Dict)
def _dict(t: Tracer, node: ast.Dict) -> Any:
    return t.new_local(
        dict, {k: v for pair in zip(node.keys, node.values) for k, v in _pairs(t, *pair).items()}
    )


@handles(ast.Call)
def _call(t: Tracer, node: ast.Call) -> Any:
    function, args = t.run(node.func), _unpacked(t, node.args)
    named = [pair for keyword in node.keywords for pair in _pairs(t, keyword.arg, keyword.value).items()]
    if len(dict(named)) < len(named):
        raise WouldRaise("a keyword argument is given twice")
    return calls.call(t, function, args, dict(named))


@handles(ast.Lambda)
def _lambda(t: Tracer, node: ast.Lambda) -> Any:
    return calls.closure(t, node)


@handles(ast.Yield)
def _yield(t: Tracer, node: ast.Yield) -> None:
    _consumer(t)(t.run(node.value) if node.value else None)


@handles(ast.YieldFrom)
def _yield_from(t: Tracer, node: ast.YieldFrom) -> None:
    consume = _consumer(t)
    iteration.for_each(t, t.run(node.value), lambda item, _: consume(item))


def _consumer(t: Tracer) -> Callable[[Any], None]:
    assert t.frame.yields is not None
    return t.frame.yields
