"""Finds the objects that an iterable's code can reach, without running any of it."""

import gc
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from achar._objects.attributes import attributes_of
from achar._positions.generators import Handle, handle_of
from achar._state.classify import Classifier, is_users
from achar._state.kinds import LEFT_ALONE, SIMPLE

_MOST_OBJECTS = 10_000
_MOST_ITEMS = 2000
# A longer container of plain values is not searched. One of objects, such as datasets, is.
_MOST_DATA = 32
_CONTAINERS = (list, tuple, dict, deque)


def is_native(iterator: Any) -> bool:
    """Return whether an iterator is implemented in C, so that no attribute shows its position."""
    return not isinstance(getattr(type(iterator), "__next__", None), FunctionType)


def owner_of(iterator: Any) -> Any:
    """Return the object whose `__iter__` made this generator, if the generator has not started."""
    if type(iterator) is not GeneratorType or iterator.gi_suspended or not iterator.gi_frame:
        return None
    code = iterator.gi_code
    owner = iterator.gi_frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
    method = getattr(type(owner), "__iter__", None)
    return owner if getattr(method, "__code__", None) is code else None


def reachable_from(root: Any) -> dict[str, Any]:
    """Return the objects reachable from `root`, nearest first, by paths stable across processes."""
    found, seen, pending = {"": root}, {id(root)}, deque([("", root)])
    kind_of = Classifier().kind_of
    while pending and len(found) < _MOST_OBJECTS:
        path, obj = pending.popleft()
        for name, part in _parts_of(obj):
            if type(part) in SIMPLE or id(part) in seen:
                continue
            seen.add(id(part))
            is_code = issubclass(type(part), ModuleType | type)
            if is_code or hasattr(type(part), "__iter__") or kind_of(part) is not LEFT_ALONE:
                found[f"{path}.{name}"] = part
                pending.append((f"{path}.{name}", part))
    return found


def handles_in(found: dict[str, Any]) -> dict[str, Handle]:
    handles, others = {}, set()
    for path, obj in found.items():
        if type(obj) not in others:
            if handle := handle_of(obj):
                handles[path] = handle
            else:
                others.add(type(obj))
    return handles


def chain_of(iterator: Any) -> list[Any]:
    """List this iterator, the iterators that feed it, and the objects that they hold directly."""
    found, pending = {id(iterator): iterator}, [iterator]
    while pending:
        obj = pending.pop()
        parts = obj.gi_frame.f_locals.items() if _is_live_generator(obj) else _parts_of(obj)
        for _, part in parts:
            if id(part) not in found and type(part) not in SIMPLE and not _is_ours(part):
                found[id(part)] = part
                if hasattr(type(part), "__next__") or type(part) in (tuple, list):
                    pending.append(part)
    return list(found.values())


def _is_live_generator(obj: Any) -> bool:
    return type(obj) is GeneratorType and obj.gi_frame is not None


def _is_ours(obj: Any) -> bool:
    """Return whether this is achar's own object. A nested stream saves its own position."""
    return str(type(obj).__module__).startswith(("achar._positions", "achar._run"))


def _parts_of(obj: Any) -> Iterable[tuple[Any, Any]]:
    cls = type(obj)
    if _is_ours(obj):
        return ()
    if _is_live_generator(obj):
        return (*obj.gi_frame.f_locals.items(), *_named(obj.gi_code, obj.gi_frame.f_globals))
    if cls is FunctionType:
        cells = (held for cell in obj.__closure__ or () for held in gc.get_referents(cell))
        held = (*cells, *(obj.__defaults__ or ()), *(obj.__kwdefaults__ or {}).values())
        return (*enumerate(held), *_named(obj.__code__, obj.__globals__))
    if cls in (MethodType, staticmethod, classmethod, partial):
        names = ("__self__", "__func__", "func", "args", "keywords")
        return [(name, getattr(obj, name, None)) for name in names]
    if issubclass(cls, ModuleType):
        return _variables(obj) if is_users(obj.__name__) else ()
    if issubclass(cls, type):
        return (*_variables(obj), *enumerate(obj.__bases__)) if is_users(obj.__module__) else ()
    if cls in _CONTAINERS:
        return _members(obj)
    if cls.__name__ == "builtin_function_or_method":
        return [("__self__", obj.__self__)]
    if hasattr(cls, "__next__") and is_native(obj):
        return enumerate(gc.get_referents(obj))
    base: Any = next((base for base in _CONTAINERS if issubclass(cls, base)), None)
    members = (
        _members(dict(dict.items(obj)) if base is dict else [*base.__iter__(obj)]) if base else ()
    )
    # Skip a persistent loader's `_iterator`, which exists in only some processes.
    attributes = [pair for pair in attributes_of(obj).items() if pair[0] != "_iterator"]
    return (*attributes, *members, ("__class__", cls))


def _members(container: Any) -> Iterable[tuple[Any, Any]]:
    values = container.values() if type(container) is dict else container
    first = type(next(iter(values), None))
    is_data = first in SIMPLE or first in _CONTAINERS or hasattr(first, "__array__")
    return enumerate(values) if len(values) <= (_MOST_DATA if is_data else _MOST_ITEMS) else ()


def _variables(obj: Any) -> list[tuple[str, Any]]:
    pairs = vars(obj).items()
    return [(k, v) for k, v in pairs if not k.startswith("__") or type(v) is FunctionType]


def _named(code: CodeType, namespace: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the globals that the user's code refers to."""
    if is_users(namespace.get("__name__")):
        yield from ((name, namespace[name]) for name in code.co_names if name in namespace)
        for constant in code.co_consts:
            if type(constant) is CodeType:
                yield from _named(constant, namespace)
