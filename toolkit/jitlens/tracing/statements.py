"""The tracer's meaning of each kind of statement."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from jitlens import settings
from jitlens.decorator import function
from jitlens.errors import NeedsConstant, Untraceable, WouldRaise
from jitlens.ir import template
from jitlens.ir.graph import RAISE, Value
from jitlens.ops import effects, indexing, numbers
from jitlens.tracing import attributes, boxes, calls, containers, guards, iteration, names, operators
from jitlens.tracing.expressions import OPERATORS, condition, operate, subscript
from jitlens.tracing.flow import Assigned, Join
from jitlens.tracing.rules import intrinsic
from jitlens.tracing.tracer import Place, Tracer, handles
from jitlens.tracing.values import UNBOUND, Either, Local, evaluate, is_dynamic_list


@handles(ast.Pass, ast.Global, ast.Nonlocal)
def _nothing(t: Tracer, node: ast.stmt) -> None:
    pass


@handles(ast.Expr)
def _expression(t: Tracer, node: ast.Expr) -> None:
    t.run(node.value)


def assign(t: Tracer, target: ast.expr, value: Any) -> None:
    match target:
        case ast.Name(name):
            t.store(name, value)
        case ast.Attribute(owner, name):
            attributes.assign(t, t.run(owner), name, value)
        case ast.Subscript(owner, key):
            _set_item(t, t.run(owner), t.run(key), value)
        case ast.Tuple(parts) | ast.List(parts):
            if isinstance(value, Either):
                return t.flow.dispatch(lambda plain: assign(t, target, plain), value)
            for part, item in zip(parts, _unpack(t, parts, value)):
                assign(t, part.value if isinstance(part, ast.Starred) else part, item)


def _set_item(t: Tracer, thing: Any, key: Any, value: Any) -> None:
    if isinstance(thing, Either):
        t.flow.dispatch(lambda plain: _set_item(t, plain, key, value), thing)
    elif isinstance(thing, boxes.Boxed):
        boxes.set_item(t, thing, *boxes.unbox(t, (key, value)))
    elif containers.is_subscriptable(thing):
        stored = boxes.unbox(t, value) if operators.is_array(thing) else value
        containers.set_item(t, thing, boxes.unbox(t, key), stored)
    else:
        calls.call_special(t, thing, "__setitem__", key, value)


def _unpack(t: Tracer, targets: list[ast.expr], value: Any) -> list[Any]:
    count = len(targets)
    star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)

    def mismatch(found: int) -> ValueError:
        if found > count:
            return ValueError(f"too many values to unpack (expected {count})")
        return ValueError(f"not enough values to unpack (expected {count}, got {found})")

    if star is None and (isinstance(value, Value) and value.ndim or is_dynamic_list(value)):
        effects.check(numbers.apply("eq", size := iteration.length(t, value), count), mismatch, size)
        return [containers.get_item(t, value, at) for at in range(count)]
    items = containers.items(t, value)
    if len(items) != count if star is None else len(items) < count - 1:
        raise WouldRaise(mismatch(len(items)))
    if star is not None:
        end = len(items) - (count - 1 - star)
        items[star:end] = [t.new_local(list, tuple(items[star:end]))]
    return items


@handles(ast.Assign)
def _assign(t: Tracer, node: ast.Assign) -> None:
    value = t.run(node.value)
    for target in node.targets:
        assign(t, target, value)


@handles(ast.AnnAssign)
def _annotated(t: Tracer, node: ast.AnnAssign) -> None:
    if t.frame.name == "<module>":
        raise Untraceable("it records an annotation")
    if node.value is not None:
        assign(t, node.target, t.run(node.value))


@handles(ast.AugAssign)
def _augmented(t: Tracer, node: ast.AugAssign) -> None:
    name, target = OPERATORS[type(node.op)], node.target

    def updated(old: Any) -> Any:
        other, special = t.run(node.value), name.rstrip("_")
        if (method := attributes.special_method(t, old, f"__i{special}__")) is not None:
            return calls.call(t, method, (other,), {})
        if attributes.special_method(t, old, f"__{special}__") is not None:
            return operate(t, name, old, other)
        return operators.in_place(t, name, old, other)

    if isinstance(target, ast.Name):
        if (new := updated(old := t.load(target.id))) is not old:
            t.store(target.id, new)
    elif isinstance(target, ast.Attribute):
        owner = t.run(target.value)
        attributes.assign(t, owner, target.attr, updated(attributes.get(t, owner, target.attr)))
    elif operators.is_array(owner := t.run(target.value)):
        t.flow.dispatch(
            lambda key: _update_elements(t, owner, key, updated),
            containers.plain_indices(t, boxes.unbox(t, t.run(target.slice))),
        )
    else:
        key = t.run(target.slice)
        if (new := updated(old := subscript(t, owner, key))) is not old or containers.kind_of(
            owner
        ) is not list:
            _set_item(t, owner, key, new)


def _update_elements(t: Tracer, array: Value, key: Any, updated: Callable[[Any], Any]) -> None:
    selection = indexing.select(array, containers.array_key(t, key))
    new = updated(indexing.read(selection))
    if selection.element is not None or selection.indices:  # a view has been updated in place
        t.flow.dispatch(lambda value: indexing.write(selection, value), boxes.unbox(t, new))


def _delete_item(t: Tracer, owner: Any, key: Any) -> None:
    if not isinstance(owner, Local) or owner.kind not in (list, dict) or isinstance(key, slice):
        raise Untraceable("`del` runs in Python")
    calls.call(t, f"{owner.kind.__name__}.pop", (owner, key), {})


@handles(ast.Delete)
def _delete(t: Tracer, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            t.flow.dispatch(partial(_delete_item, t), t.run(target.value), t.run(target.slice))
            continue
        if not isinstance(target, ast.Name) or isinstance(key := t.variable(target.id), Place):
            raise Untraceable("`del` runs in Python")
        t.load(target.id)
        t.set(key, UNBOUND)


@handles(ast.Import, ast.ImportFrom)
def _import(t: Tracer, node: ast.Import | ast.ImportFrom) -> None:
    """In a function, importing what is already loaded is only an assignment."""

    def module(name: str) -> Any:
        where = guards.Item(name, guards.fixed("sys.modules", sys.modules), name)
        if not isinstance(found := t.inputs.pin(where), ModuleType):
            raise Untraceable(f"it loads the module {name}", transient=True)
        return found

    if t.frame.name == "<module>" or isinstance(node, ast.ImportFrom) and node.level:
        raise Untraceable("an import runs in Python")
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            if (found := attributes.find(t, module(node.module or ""), alias.name)) is UNBOUND:
                raise Untraceable(f"it loads {alias.name}", transient=True)
            t.store(alias.asname or alias.name, found)
        else:
            found, package = module(alias.name), alias.name.partition(".")[0]
            t.store(alias.asname or package, found if alias.asname else module(package))


@handles(ast.If)
def _if(t: Tracer, node: ast.If) -> None:
    test = condition(t, node.test)
    try:
        t.flow.branch(test, lambda: t.run_all(node.body), lambda: t.run_all(node.orelse))
    except Untraceable as refusal:
        if isinstance(test, Value) and not isinstance(refusal, NeedsConstant):
            t.inputs.specialize_switch(test)  # `if verbose: print(...)` compiles while it is off
        raise


def _loop_body(t: Tracer, node: ast.For | ast.While, end: Join, head: Join) -> None:
    loops = t.frame.loops
    loops.append({ast.Break: lambda: t.flow.leave(end), ast.Continue: lambda: t.flow.leave(head)})
    try:
        t.run_all(node.body)
    finally:
        loops.pop()


def _assigned(t: Tracer, node: ast.For | ast.While) -> Assigned:
    rebound, updated = ([t.variable(name) for name in group] for group in names.assigned_in(node))
    renewed = [key for key in rebound if t.identity(key) in t.inputs.plan.renewed]
    return Assigned(t.site, rebound, updated, renewed)


@handles(ast.For)
def _for(t: Tracer, node: ast.For) -> None:
    iterable = t.run(node.iter)

    def whole(end: Join) -> None:
        def trip(item: Any, head: Join) -> None:
            assign(t, node.target, item)
            _loop_body(t, node, end, head)

        iteration.for_each(t, iterable, trip, _assigned(t, node))
        t.run_all(node.orelse)

    t.flow.scope(whole)


@handles(ast.While)
def _while(t: Tracer, node: ast.While) -> None:
    def whole(end: Join) -> None:
        def trips(finished: Join) -> None:
            def trip(_: Any, head: Join) -> None:
                t.flow.branch(condition(t, node.test), lambda: None, lambda: t.flow.leave(finished))
                _loop_body(t, node, end, head)

            t.flow.loop([], trip, _assigned(t, node))

        if not node.orelse:
            return trips(end)
        t.flow.scope(trips)
        t.run_all(node.orelse)

    t.flow.scope(whole)


@handles(ast.Break, ast.Continue)
def _jump(t: Tracer, node: ast.Break | ast.Continue) -> None:
    t.frame.loops[-1][type(node)]()


@handles(ast.Return)
def _return(t: Tracer, node: ast.Return) -> None:
    t.frame.returns(t.run(node.value) if node.value else None)


@handles(ast.FunctionDef)
def _definition(t: Tracer, node: ast.FunctionDef) -> None:
    def is_ours(decorator: ast.expr) -> bool:
        """A compiled function that traced code calls is traced into, like any other."""
        return t.run(decorator.func if isinstance(decorator, ast.Call) else decorator) is function

    if isinstance(t.variable(node.name), Place) or not all(map(is_ours, node.decorator_list)):
        raise Untraceable("a function definition runs in Python", "Calls to it are still traced.")
    for decorator in node.decorator_list:
        t.run(decorator)
    t.store(node.name, calls.closure(t, node))


@intrinsic(function)
def _compiled(t: Tracer, fn: Any = None, /, **options: Any) -> Any:
    chosen = {name: t.constant(value, f"the option `{name}`") for name, value in options.items()}
    evaluate(settings.validate, chosen)
    return function if fn is None else fn


def _throw(t: Tracer, kind: Any, args: tuple[Any, ...]) -> NoReturn:
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        raise Untraceable("it raises something other than a new exception")
    shape, operands = t.flatten(args, set())
    t.flow.terminate(
        RAISE, operands, error=lambda *values: kind(*template.fill(shape, values)), name=kind.__name__
    )


@handles(ast.Raise)
def _raise(t: Tracer, node: ast.Raise) -> None:
    if node.exc is None or node.cause is not None:
        raise Untraceable("it raises an exception again, or from another")
    if isinstance(node.exc, ast.Call) and not node.exc.keywords:
        _throw(t, t.run(node.exc.func), tuple(map(t.run, node.exc.args)))
    _throw(t, t.run(node.exc), ())


@handles(ast.Assert)
def _assert(t: Tracer, node: ast.Assert) -> None:
    if __debug__:
        fail = lambda: _throw(t, AssertionError, (t.run(node.msg),) if node.msg else ())  # noqa: E731
        t.flow.branch(condition(t, node.test), lambda: None, fail)
