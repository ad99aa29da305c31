"""Reads from code which globals and class attributes it may assign, or change in place."""

import enum
import sys
import threading
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain
from types import FunctionType, MethodType, ModuleType
from typing import Any, Literal

from achar._objects.attributes import definer, instance_dict, slots_of
from achar._objects.classes import declarations, introspect
from achar._objects.functions import bytecode, importability, namespaces, reads, wrapping, writes
from achar._objects.functions.marshalling import facts_of
from achar._objects.scopes import Kept

Owner = Any
"""A module's globals, or a class."""

_CODE = FunctionType | type | ModuleType
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_CALLED_UNNAMED = (*_CONSTRUCTORS, "__call__", "__enter__", "__exit__")
_BY_NAME = {"globals", "setattr"}


class Survey:
    """What the user's own code that `start` leads to may set."""

    def __init__(self, start: Iterable[object]) -> None:
        self.functions: list[FunctionType] = []
        self.owners: dict[int, Owner] = {}
        self.assigned: list[tuple[Owner, str]] = []
        self.exposed: list[tuple[Owner, str]] = []
        """The places of mutable values that the code does more with than read their parts."""
        self._called: set[tuple[int, str]] = set()
        """Those of the places whose value has a library's method called, which may change it."""
        self._reach(list(start))
        for function in self.functions:
            self._read(function)
        changed = declarations.changed_in(self.functions)
        for owner in self.owners.values():
            if isinstance(owner, type) or not namespaces.is_scripts_own(owner):
                self.assigned += [(owner, name) for name in changed if name in members_of(owner)]

    def suspected(self) -> list[tuple[Owner, str]]:
        """List the exposed places that the code gives reason to think it changes in place.

        Passing a value on is no reason, unless some function writes to an argument, or the value
        holds arrays, which libraries do fill.
        """
        written = [(function, *writes.written_by(function.__code__)) for function in self.functions]

        def is_suspected(owner: Owner, name: str) -> bool:
            value = members_of(owner)[name]
            classes = (cls for cls in type(value).__mro__ if id(cls) in self.owners)
            methods = [one for cls in classes for one in declarations.methods_of(cls)]
            for function, names, aliases in written:
                is_its_method = function in methods and function.__name__ not in _CONSTRUCTORS
                if name in names or aliases - {"self", "cls"} or (is_its_method and aliases):
                    return True
            is_called = (id(owner), name) in self._called
            return is_called or any(hasattr(type(part), "__array__") for part in _parts_of(value))

        return [place for place in self.exposed if is_suspected(*place)]

    def named_in(self, arguments: Iterable[object]) -> list[tuple[Owner, str]]:
        """List the places that the code may assign by a name, its own or among `arguments`."""
        found = []
        for function in self.functions:
            if _BY_NAME.isdisjoint(facts_of(function.__code__).names):
                continue
            constants = [part.co_consts for part in bytecode.nested(function.__code__)]
            names = {part for part in _parts_of([constants, *arguments]) if type(part) is str}
            owners = self.owners.values()
            found += [
                (owner, name) for owner in owners for name in names & members_of(owner).keys()
            ]
        return found

    def kept(self, places: Iterable[tuple[Owner, str]]) -> Kept:
        kept = Kept()
        kept.places = {(id(owner), name): owner for owner, name in places}
        for owner in self.owners.values():
            if isinstance(owner, type):
                continue
            if namespaces.is_scripts_own(owner):
                kept.namespaces["__main__"] = owner
            elif owner.get("__name__") not in importability.SCRIPT_NAMES:
                kept.namespaces[str(owner.get("__name__"))] = owner
            kept.names[id(owner)] = set(owner)
        return kept

    def _reach(self, pending: list[Any]) -> None:
        attributes = set(_CALLED_UNNAMED)
        seen: dict[int, object] = {}
        while pending:
            for value in pending:
                if id(value) not in seen:
                    seen[id(value)] = value
                    pending += self._visit(value, attributes)
            members = (members_of(owner) for owner in self.owners.values())
            named = (one[name] for one in members for name in attributes if name in one)
            pending = [value for value in named if id(value) not in seen]

    def _visit(self, value: Any, attributes: set[str]) -> list[Any]:
        kind = type(value)
        if kind is FunctionType:
            held = [*wrapping.closure_of(value).values(), vars(value).get("__wrapped__")]
            if not _is_users(value.__globals__.get("__name__")):
                return held
            self.functions.append(value)
            self.owners[id(value.__globals__)] = value.__globals__
            attributes |= facts_of(value.__code__).attributes
            return [*held, *namespaces.used_globals(value).values()]
        if issubclass(kind, ModuleType):
            if _is_users(instance_dict(value).get("__name__")):
                self.owners[id(instance_dict(value))] = instance_dict(value)
            return []
        if issubclass(kind, type):
            self.owners |= {id(one): one for one in value.__mro__ if _is_users(one.__module__)}
            return []
        if issubclass(kind, partial):
            return [value.func, *value.args, *value.keywords.values()]
        bound = [value.__self__] if kind is MethodType else []
        return [kind, *bound, *introspect.functions_in(value)]

    def _read(self, function: FunctionType) -> None:
        namespace, code = function.__globals__, function.__code__
        self.assigned += [(namespace, name) for name in writes.assigned_by(code)]
        for name in namespaces.used_globals(function):
            for path in facts_of(code).paths.get(name, [()]):
                self._follow(namespace, name, path)

    def _follow(self, owner: Owner, name: str, path: reads.Path) -> None:
        value = members_of(owner)[name]
        if issubclass(type(value), type | ModuleType):
            inners = value.__mro__ if isinstance(value, type) else [instance_dict(value)]
            for inner in inners if path else ():
                if id(inner) in self.owners and path[0][1] in members_of(inner):
                    self._follow(inner, path[0][1], path[1:])
        elif use := _use_of(value, path):
            self.exposed.append((owner, name))
            if use == "called":
                self._called.add((id(owner), name))


def outline_of(value: object) -> set[tuple[str, str]]:
    """Return the names and types of the attributes that pickling may drop from `value`."""
    return {
        (name, type(attribute).__name__)
        for part in _parts_of(value)
        for name, attribute in _own_attributes(part).items()
    }


def _parts_of(value: object) -> list[Any]:
    """List `value`, and what its containers and the user's objects hold."""
    parts: list[Any] = [value]
    seen = set()
    for part in parts:
        kind = type(part)
        if kind in (str, int, float) or id(part) in seen:
            continue
        seen.add(id(part))
        if issubclass(kind, dict):
            parts += chain.from_iterable(dict.items(part))
        parts += part if kind in (list, tuple) else _own_attributes(part).values()
    return parts


def _own_attributes(value: Any) -> dict[str, Any]:
    """Leave out a library's attributes, many of which are caches that reading fills."""
    kind = type(value)
    if issubclass(kind, threading.local):
        return vars(value)
    is_own = not issubclass(kind, _CODE) and _is_users(kind.__module__)
    return instance_dict(value) | slots_of(value) if is_own else {}


def members_of(owner: Owner) -> Mapping[str, Any]:
    return introspect.namespace_of(owner) if isinstance(owner, type) else owner


def _is_users(module: object) -> bool:
    name = str(module)
    if name in importability.SCRIPT_NAMES or name not in sys.modules:
        return True
    return name.partition(".")[0] != "achar" and not importability.is_installed(name)


def _use_of(value: Any, path: reads.Path) -> Literal["called", "passed"] | None:
    """Say how code that takes these steps from `value`, and then does anything, may change it."""
    for kind, key in path:
        if kind in ("item", "get"):
            if type(value) is not dict:
                return "passed"
            value = value.get(key)
        elif key in instance_dict(value):
            value = instance_dict(value)[key]
        elif bytecode.is_literal(value) or key in writes.READERS:
            return None
        else:
            owner = definer(type(value), key)
            return "passed" if owner and _is_users(owner.__module__) else "called"
    is_fixed = issubclass(type(value), _CODE | enum.Enum)
    return None if is_fixed or bytecode.is_literal(value) else "passed"
