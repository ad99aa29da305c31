"""Finds the globals and class attributes that a worker's initializer set, which tasks leave alone.

achar's executor compares them before and after. Other pools have run the initializer before achar
hears of it, so there its code says what it assigns and what it may have changed in place.
"""

import dis
import enum
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from achar._objects.attributes import instance_dict
from achar._objects.classes import declarations, introspect
from achar._objects.functions import bytecode, importability, namespaces, reads, wrapping
from achar._objects.functions.marshalling import facts_of
from achar._objects.scopes import Kept

_Owner = Any
"""A module's globals, or a class."""

_CALLED_UNNAMED = ("__new__", "__init__", "__post_init__", "__call__", "__enter__", "__exit__")
_READERS = ("copy", "count", "get", "index", "items", "keys", "values")
_STORES = ("STORE_GLOBAL", "DELETE_GLOBAL")
_WORKER_LOOPS = (
    ("multiprocessing.pool", "worker"),
    ("concurrent.futures.process", "_process_worker"),
    ("joblib.externals.loky.process_executor", "_process_worker"),
)

_kept: Kept | None = None


class Survey:
    """What the user's own code that `start` leads to may set."""

    def __init__(self, start: Iterable[object]) -> None:
        self.functions: list[FunctionType] = []
        self.owners: dict[int, _Owner] = {}
        self.assigned: list[tuple[_Owner, str]] = []
        self.exposed: list[tuple[_Owner, str]] = []
        """The places of mutable values that the code does more with than read their parts."""
        self._reach(list(start))
        for function in self.functions:
            self._read(function)
        changed = declarations.changed_in(self.functions)
        for owner in self.owners.values():
            if isinstance(owner, type) or not namespaces.is_scripts_own(owner):
                self.assigned += [(owner, name) for name in changed if name in _members(owner)]

    def kept(self, places: Iterable[tuple[_Owner, str]]) -> Kept:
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
            members = (_members(owner) for owner in self.owners.values())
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
        bound = [value.__self__] if kind is type(self._visit) else []
        return [kind, *bound, *introspect.functions_in(value)]

    def _read(self, function: FunctionType) -> None:
        namespace, code = function.__globals__, function.__code__
        steps = (step for part in bytecode.nested(code) for step in dis.get_instructions(part))
        self.assigned += [(namespace, step.argval) for step in steps if step.opname in _STORES]
        for name in namespaces.used_globals(function):
            for path in facts_of(code).paths.get(name, [()]):
                self._follow(namespace, name, path)

    def _follow(self, owner: _Owner, name: str, path: reads.Path) -> None:
        value = _members(owner)[name]
        if issubclass(type(value), type | ModuleType):
            inners = value.__mro__ if isinstance(value, type) else [instance_dict(value)]
            for inner in inners if path else ():
                if id(inner) in self.owners and path[0][1] in _members(inner):
                    self._follow(inner, path[0][1], path[1:])
        elif _may_change(value, path):
            self.exposed.append((owner, name))


def run(initializer: Callable[[], object]) -> None:
    """Call this worker's initializer, and keep what it sets."""
    global _kept
    survey = Survey([initializer])
    before = {key: dict(_members(owner)) for key, owner in survey.owners.items()}
    tests = [
        (owner, name, _test_of_sameness(_members(owner)[name])) for owner, name in survey.exposed
    ]
    initializer()
    places = list(survey.assigned)
    places += [
        (owner, name) for owner, name, is_same in tests if not is_same(_members(owner).get(name))
    ]
    for key, owner in survey.owners.items():
        old, new = before[key], _members(owner)
        places += [(owner, name) for name in new if name not in old or old[name] is not new[name]]
    _kept = survey.kept(places)


def of_this_worker() -> Kept | None:
    """Return what the initializer set, or `None` if no pool's worker is the caller."""
    global _kept
    frame: Any = sys._getframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) not in _WORKER_LOOPS:
        frame = frame.f_back
    if frame is None:
        return None
    if _kept is None:
        survey = Survey([frame.f_locals.get("initializer")])
        _kept = survey.kept([*survey.assigned, *survey.exposed])
        certain = {(id(owner), name) for owner, name in survey.assigned}
        for owner, name in survey.exposed:
            if (id(owner), name) not in certain:
                _kept.doubts[id(owner), name] = partial(_are_same, _members(owner)[name])
    return _kept


def _members(owner: _Owner) -> Mapping[str, Any]:
    return introspect.namespace_of(owner) if isinstance(owner, type) else owner


def _is_users(module: object) -> bool:
    name = str(module)
    if name in importability.SCRIPT_NAMES or name not in sys.modules:
        return True
    return name.partition(".")[0] != "achar" and not importability.is_installed(name)


def _may_change(value: Any, path: reads.Path) -> bool:
    """Whether code that takes these steps from `value`, and then does anything, may change it."""
    for kind, key in path:
        if kind in ("item", "get"):
            if type(value) is not dict:
                return True
            value = value.get(key)
        elif key in instance_dict(value):
            value = instance_dict(value)[key]
        else:
            return not bytecode.is_literal(value) and key not in _READERS
    is_fixed = issubclass(type(value), FunctionType | type | ModuleType | enum.Enum)
    return not is_fixed and not bytecode.is_literal(value)


def _test_of_sameness(value: object) -> Callable[[object], bool]:
    """Return a test for the present contents of `value`. What cannot be hashed never passes."""
    digest = _digest(value)
    return lambda other: digest is not None and _digest(other) == digest


def _are_same(first: object, second: object) -> bool:
    return _test_of_sameness(first)(second)


def _digest(value: object) -> str | None:
    from achar._fingerprint import fingerprint

    with suppress(Exception):
        return fingerprint(value)
    return None


def _forget() -> None:
    global _kept
    _kept = None


os.register_at_fork(after_in_child=_forget)
