"""Finds the objects that a hook or a callback holds, and the variables that lead to them."""

import gc
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import islice
from types import BuiltinMethodType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from achar._objects.attributes import attributes_of
from achar._objects.functions import wrapping
from achar._state.baseline import Baseline, Root, is_large
from achar._state.classify import is_users
from achar._state.kinds import CONTENTS, Dict, Opaque

_CONTAINERS = (dict, list, set, deque)
_HOLDERS = frozenset({FunctionType, MethodType, BuiltinMethodType, partial})
# The search of the variables stops at these limits, so that a dataset does not slow it down.
_DEEPEST, _WIDEST, _MOST_LIGHT_PARTS = 4, 100, 200


def is_users_function(obj: object) -> bool:
    return type(obj) is FunctionType and is_users(obj.__globals__.get("__name__"))


def held_by(obj: Any) -> list[Any]:
    """List what a callable works on besides its arguments and globals."""
    cls = type(obj)
    if is_users_function(obj):
        defaults = *(obj.__defaults__ or ()), *(obj.__kwdefaults__ or {}).values()
        return [*wrapping.closure_of(obj).values(), *defaults]
    if cls is MethodType:
        return [obj.__self__] if is_users_function(obj.__func__) else []
    if cls is BuiltinMethodType:
        return [obj.__self__] if issubclass(type(obj.__self__), _CONTAINERS) else []
    if cls is partial:
        return [*obj.args, *obj.keywords.values()]
    return [obj] if wrapping.has_own_call(cls) else []


def table_behind(obj: object) -> dict[Any, Any] | None:
    """Return the dict that a weak reference leads to, as a hook's handle has to remove it from."""
    return table if type(obj) is weakref.ref and isinstance(table := obj(), dict) else None


def add_shared(
    baseline: Baseline, variables: Iterable[tuple[str, Any]], wanted: Collection[str]
) -> None:
    """Add what a callable holds, what one may yet be given, and the roots `wanted`.

    Any other model or data is left out, so that it is neither hashed nor kept alive.
    """
    holders = (each for each in gc.get_objects() if type(each) in _HOLDERS)
    held = {id(value) for each in holders for value in held_by(each)}
    for root in _paths(baseline, variables):
        key, obj = root[:2]
        is_held = id(obj) in held or wrapping.has_own_call(type(obj))
        if key in wanted or (not baseline.node_of(obj) and (is_held or is_light(baseline, obj))):
            baseline.add([root])
    tables = ((f"{node.name}()", table_behind(node.obj)) for node in baseline)
    baseline.add((key, one, Dict(), key) for key, one in tables if one is not None)


def _paths(baseline: Baseline, variables: Iterable[tuple[str, Any]]) -> Iterator[Root]:
    """Yield the variables' data, and what its public attributes and items lead to."""
    pending, seen = deque((key, value, 1) for key, value in variables), set()
    while pending:
        key, obj, depth = pending.popleft()
        kind = baseline.kind_of(obj)
        if id(obj) in seen or not kind or not kind.holds_state or kind.holds_variables:
            continue
        seen.add(id(obj))
        yield key, obj, kind, key.rpartition("<locals>.")[2]
        if depth < _DEEPEST and len(members := _members(obj)) <= _WIDEST:
            pending += ((f"{key}.{name}", value, depth + 1) for name, value in members)


def _members(obj: Any) -> list[tuple[Any, Any]]:
    cls = type(obj)
    if cls in (list, tuple):
        return list(enumerate(obj[: _WIDEST + 1]))
    if cls is SimpleNamespace or is_users(cls.__module__):
        obj = attributes_of(obj)
    elif cls is not dict:
        return []
    pairs = islice(obj.items(), _WIDEST + 1)
    return [(key, value) for key, value in pairs if type(key) is str and key[:1] != "_"]


def is_light(baseline: Baseline, obj: object) -> bool:
    """Whether the object is small, and leads to no model."""
    reached = {id(obj): obj}
    for each in (pending := [obj]):
        if not (kind := baseline.kind_of(each)) or kind.holds_variables:
            continue
        if kind.has_state_dict or isinstance(kind, Opaque) or len(pending) > _MOST_LIGHT_PARTS:
            return False
        if issubclass(type(each), _CONTAINERS) and is_large(each):
            return False
        parts = kind.parts(each)
        if is_large(parts.pop(CONTENTS, None)):
            return False
        pending += (reached.setdefault(id(x), x) for x in parts.values() if id(x) not in reached)
    return True
