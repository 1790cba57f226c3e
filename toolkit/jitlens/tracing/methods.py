"""Rules for the methods of lists and dicts, and for `sorted`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from jitlens.errors import Untraceable
from jitlens.ir import layout, template
from jitlens.ir.graph import Value
from jitlens.ops import effects
from jitlens.tracing import containers, gathering, iteration, merging
from jitlens.tracing.growing import NeedsItems
from jitlens.tracing.rules import NotHandled, composite, intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import UNBOUND, Local, Stream, evaluate, is_dynamic_list, is_static, retuple


def _own(thing: Any) -> Local:
    if not isinstance(thing, Local):
        remedy = "Fill an array instead; the rest of the loop still compiles."
        raise Untraceable(f"it changes the {type(thing.example).__name__} `{thing.source.label}`", remedy)
    return thing


def _truncate(own: Any, length: int) -> None:
    """For composites: keep the first `length` items, of which there are that many."""
    del own[length:]


@intrinsic(_truncate)
def _truncate_rule(t: Tracer, own: Any, length: Any) -> None:
    if is_dynamic_list(own):
        return t.lists.truncate(own, length)
    if isinstance(length := t.known(length), Value):
        t.lists.grow(own, [t.flow.state])
    t.set(own, t.get(own)[:length])


intrinsic("list.append", splits=False)(lambda t, own, item, /: t.lists.append(_own(own), item))
intrinsic("list.extend")(lambda t, own, more, /: iteration.extend(t, _own(own), more))
intrinsic("list.copy")(lambda t, own, /: iteration.as_list(t, own))
intrinsic("list.clear")(lambda t, own, /: _truncate_rule(t, _own(own), 0))


def _edit(name: str, t: Tracer, own: Any, /, *args: Any) -> Any:
    """While the tracer holds the items one by one, the real method does the work."""
    if is_dynamic_list(_own(own)) or not is_static(position := tuple(map(t.known, args[:1]))):
        raise NotHandled
    items = list(t.get(own))
    result = evaluate(getattr(items, name), *position, *args[1:])
    t.set(own, tuple(items))
    return result


for _name in ("insert", "pop", "reverse"):
    intrinsic(f"list.{_name}")(partial(_edit, _name))


@composite("list.pop")
def _pop(own: Any, at: Any = -1, /) -> Any:
    if not own:
        raise IndexError("pop from empty list")
    item, last = own[at], len(own) - 1
    for k in range(at + last + 1 if at < 0 else at, last):
        own[k] = own[k + 1]
    _truncate(own, last)
    return item


@composite("list.insert")
def _insert(own: Any, at: Any, item: Any, /) -> None:
    size = len(own)
    at = max(int(at) + size, 0) if at < 0 else min(int(at), size)
    own.append(item)
    for k in range(size, at, -1):
        own[k] = own[k - 1]
    own[at] = item


@composite("list.reverse")
def _reverse(own: Any, /) -> None:
    for k in range(len(own) // 2):
        own[k], own[-1 - k] = own[-1 - k], own[k]


@composite("list.index", "tuple.index")
def _index(own: Any, wanted: Any, /) -> Any:
    for at, item in enumerate(own):
        if item == wanted:
            return at
    raise ValueError(
        f"{wanted!r} is not in list" if isinstance(own, list) else "tuple.index(x): x not in tuple"
    )


@composite("list.count", "tuple.count")
def _count(own: Any, wanted: Any, /) -> Any:
    return sum(1 for item in own if item == wanted)


@composite("list.remove")
def _remove(own: Any, wanted: Any, /) -> None:
    if wanted not in own:
        raise ValueError("list.remove(x): x not in list")
    own.pop(own.index(wanted))


@intrinsic("tuple._replace", splits=False)
def _replace(t: Tracer, record: Any, /, **changes: Any) -> Any:
    if not changes.keys() <= set(record._fields):
        raise NotHandled
    return retuple(record, (changes.get(name, old) for name, old in zip(record._fields, record)))


def _ranking(keys: list[Any], reverse: Any) -> np.ndarray:
    return np.array(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse), np.intp)


@intrinsic(_ranking)
def _ranking_rule(t: Tracer, keys: Local, reverse: Any) -> Any:
    """Python's own sort decides, so that ties and NaNs end up where they would."""
    if is_static((contents := t.get(keys), reverse)):
        return tuple(evaluate(_ranking, list(contents), reverse).tolist())
    form = contents.form if is_dynamic_list(keys) else merging.form_of(contents, lambda value: False)
    if not all(
        isinstance(leaf, merging.Number) or isinstance(leaf, merging.Kept) and is_static(leaf.value)
        for leaf in merging.leaves(form)
    ):
        raise NeedsItems("is sorted by something other than numbers and text")
    shape, operands = t.flatten((keys, reverse), set())
    type = layout.fresh(np.dtype(np.intp), [iteration.length(t, keys)])
    rank = lambda *values: [_ranking(*template.fill(shape, values))]  # noqa: E731
    return effects.custom_call("sorted", rank, operands, [type])[0]


@composite(sorted)
def _sorted(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    items = list(iterable)
    keys = items if key is None else [key(item) for item in items]
    return [items[at] for at in _ranking(keys, reverse)]


@composite("list.sort")
def _sort(own: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    for at, item in enumerate(sorted(own, key=key, reverse=reverse)):
        own[at] = item


def _join(function: Any, t: Tracer, arrays: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not is_dynamic_list(arrays):
        raise NotHandled
    args = t.constant(args, "the axis")
    named = {name: t.constant(value, f"`{name}`") for name, value in kwargs.items()}
    return gathering.join(t, function.__name__, lambda real: function(real, *args, **named), arrays)


for _function in gathering.JOINERS:
    intrinsic(_function, first=True)(partial(_join, _function))


@intrinsic("dict.get")
def _get(t: Tracer, own: Any, key: Any, default: Any = None, /) -> Any:
    found = containers.lookup(t, own, key)
    return t.flow.dispatch(lambda plain: default if plain is UNBOUND else plain, found)


@composite("dict.setdefault")
def _setdefault(own: Any, key: Any, default: Any = None, /) -> Any:
    if key not in own:
        own[key] = default
    return own[key]


@composite("dict.update")
def _update(own: Any, other: Any = (), /, **more: Any) -> None:
    for key, value in other.items() if isinstance(other, dict) else other:
        own[key] = value
    for key, value in more.items():
        own[key] = value


@composite(dict, "dict.copy")
def _dict(other: Any, /, **more: Any) -> Any:
    result: dict[Any, Any] = {}
    result.update(other, **more)
    return result


@intrinsic("dict.pop")
def _pop_entry(t: Tracer, own: Any, key: Any, default: Any = UNBOUND, /) -> Any:
    entries = dict(t.get(_own(own)))
    found = evaluate(entries.pop, containers.dict_key(t, key), *([] if default is UNBOUND else [default]))
    t.set(own, entries)
    return found


intrinsic("dict.keys")(lambda t, own, /: _view(t, own, lambda key, value: key))
intrinsic("dict.values")(lambda t, own, /: _view(t, own, lambda key, value: value))
intrinsic("dict.items")(lambda t, own, /: _view(t, own, lambda key, value: (key, value)))


def _view(t: Tracer, mapping: Any, pick: Any) -> Stream:
    keys = iteration.keys(t, mapping)

    def verify() -> None:
        if iteration.keys(t, mapping) != keys:
            raise Untraceable("a dict changes its keys while a loop goes through it")

    def item(at: Any) -> Any:
        verify()
        return pick(keys[at], containers.lookup(t, mapping, keys[at]))

    return Stream(len(keys), item, static=True, home=t.builder.block, verify=verify)
