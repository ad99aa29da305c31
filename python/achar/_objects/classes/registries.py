"""Saves the entries that importable registries have for a class, and enters the loaded class there.

A metaclass or `__init_subclass__` cannot run again if it needs the class's keywords, or its body as
it was before they changed it. So their code is read, for the containers that it reaches.
"""

import abc
import gc
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from achar import _libraries
from achar._native.walk import Global, Named
from achar._objects import scopes
from achar._objects.attributes import instance_dict
from achar._objects.classes import hooks, introspect, lineage
from achar._objects.classes.blueprint import WITHHELD
from achar._objects.functions import bytecode, importability, namespaces

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

Place = tuple[str, str]
"""A module, and a dotted name in it."""

_MAPPINGS = (dict, weakref.WeakKeyDictionary, weakref.WeakValueDictionary)
_SETS = (set, weakref.WeakSet)
_CONTAINERS = (*_MAPPINGS, *_SETS, list)
_DEEPEST_CALL = 4
_FEW = 8

_reached: dict[int, list[Place]] = {}


def entries_of(cls: type, session: "Session") -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Yield the generators, with their arguments, that register the loaded class."""
    if type(cls).__hash__ is None:
        return
    withheld = introspect.namespace_of(cls).get(WITHHELD, ())
    yield from (step for step in withheld if step[0] != "entry")
    places: list[Place] = [("copyreg", "dispatch_table")]
    is_described = any(step != "entry" for step, _ in withheld)
    for library, hook in _libraries.imported("registries").items():
        places += getattr(hook, "TABLES", ())
        if hasattr(hook, "describe") and (arguments := hook.describe(cls)):
            is_described = True
            yield library, arguments
    if not is_described and hooks.can_run_again(cls, session):
        yield "hooks", ()
    seen = set()
    for module, name in (*places, *_reached_by_hooks(cls)):
        registry = importability.look_up(sys.modules.get(module), name)
        if id(registry) not in seen and importability.goes_by_name(module, session):
            seen.add(id(registry))
            waiting = (one[1:] for step, one in withheld if step == "entry" and one[0] is registry)
            for keys, value in (*_entries_in(registry, cls), *waiting):
                yield "entry", (Global(module, name), keys, Named(None, value))


def restore(cls: type, generator: str, arguments: tuple[Any, ...], is_refill: bool) -> None:
    """Make one of the registrations that `entries_of` gave."""
    now = scopes.active.get()
    is_waiting = now and now.stage == "task" and now.scope.copies == "always"
    if generator == "hooks":
        if not (is_refill or is_waiting or lineage.is_copy(cls)):
            hooks.run_again(cls)
    elif is_waiting:
        withheld = introspect.namespace_of(cls).get(WITHHELD, ())
        introspect.assign(cls, WITHHELD, (*withheld, (generator, arguments)))
    elif generator != "entry":
        hook = _libraries.hook(generator, "registries")
        if not (is_refill and hook.describe(cls)):
            hook.enter(cls, *arguments)
    elif lineage.is_copy(cls):
        # A name goes on leading to the process's own class.
        if type(arguments[2]) is tuple and arguments[2][0] is cls:
            enter(cls, *arguments)
    elif not (is_refill and any(_is_listed(arguments[0], arguments[1], cls))):
        enter(cls, *arguments)


def _is_listed(registry: Any, keys: tuple[Any, ...], cls: type) -> Iterator[bool]:
    """Say of each member of a list or set whether it is for `cls`, and would be there twice."""
    for key, _ in keys:
        registry = registry.get(key)
    return (_holds(one, cls) for one in (registry if isinstance(registry, (list, *_SETS)) else ()))


def enter(cls: type, registry: Any, keys: tuple[tuple[Any, type], ...], entry: Any) -> None:
    """Add `entry`. `keys` lead to an inner container, and each has the type to make if absent."""
    for key, kind in keys:
        registry = registry.setdefault(key, kind())
    if entry is None:
        return
    if isinstance(registry, _MAPPINGS):
        registry[entry[0]] = entry[1]
    elif isinstance(registry, _SETS):
        registry.add(entry)
    elif not isinstance(registry, list):
        registry.register(*entry)
    elif not any(_holds(one, cls) if _holds(entry, cls) else one == entry for one in registry):
        registry.append(entry)


def _entries_in(registry: Any, cls: type, keys: tuple[Any, ...] = ()) -> Iterator[tuple[Any, Any]]:
    kind = type(registry)
    if issubclass(kind, abc.ABCMeta):
        if any(known() is cls for known in abc._get_dump(registry)[0]):  # type: ignore[attr-defined]
            yield keys, (cls,)
    elif kind is FunctionType:
        if cls in getattr(registry, "registry", ()):
            yield keys, (cls, registry.registry[cls])
    elif issubclass(kind, _MAPPINGS):
        # A lazy mapping's own `items` would import everything that it lists.
        for key, value in list(
            dict.items(registry) if issubclass(kind, dict) else registry.items()
        ):
            if key is cls and _lists_subclasses(value, cls):
                yield (*keys, (key, type(value))), None  # Those that are saved enter themselves.
            elif _holds(key, cls):
                yield keys, (key, value)
            elif type(value) in _CONTAINERS and not keys and not _is_record(value, cls):
                yield from _entries_in(value, cls, ((key, type(value)),))
            elif isinstance(key, type):
                continue  # It is about another class, such as a subclass.
            elif _holds(value, cls) or (_is_name(key, cls) and not isinstance(value, type)):
                yield keys, (key, value)
    elif issubclass(kind, _CONTAINERS):
        yield from ((keys, one) for one in list(registry) if _holds(one, cls) or _is_name(one, cls))


def _lists_subclasses(value: Any, cls: type) -> bool:
    if type(value) not in _CONTAINERS:
        return False
    members = value.values() if isinstance(value, _MAPPINGS) else value
    return all(isinstance(one, type) and cls in one.__mro__[1:] for one in members)


def _is_record(value: Any, cls: type) -> bool:
    """Whether `value` is a dict about `cls` alone, such as `{"class": cls, "priority": 2}`."""
    if type(value) is not dict or not any(one is cls for one in value.values()):
        return False
    return any(map(bytecode.is_literal, value.values()))


def _is_name(value: object, cls: type) -> bool:
    names = cls.__name__, cls.__qualname__, f"{cls.__module__}.{cls.__qualname__}"
    return type(value) is str and value in names


def _holds(value: Any, cls: type, depth: int = 2) -> bool:
    """Whether `value` is `cls`, or has it as a record, an instance, a method or a closure would."""
    kind = type(value)
    if kind is weakref.ref:
        return value() is cls
    if not depth or issubclass(kind, (type, ModuleType, str)):
        return value is cls
    parts = (value.__closure__ or ()) if kind is FunctionType else gc.get_referents(value)
    return any(_holds(part, cls, depth - 1) for part in parts)


def _reached_by_hooks(cls: type) -> list[Place]:
    """List the containers that the code which ran when `cls` was defined can reach by name."""
    if id(cls) not in _reached:
        _reached[id(cls)] = _Search(cls).places
        weakref.finalize(cls, _reached.pop, id(cls), None)
    return _reached[id(cls)]


class _Search:
    """Follows the globals and attributes that the hooks name, and the functions among them."""

    def __init__(self, cls: type) -> None:
        self.places: list[Place] = []
        self.pending: deque[tuple[FunctionType, int, Any]] = deque()
        self.followed: set[FunctionType] = set()
        metaclass: type = type(cls)
        for _, _, function in hooks.hooks_of(cls):
            self.follow(function, 0, None)
        while self.pending:
            function, self.depth, (owner, place) = self.pending.popleft()
            code = bytecode.nested(function.__code__)
            self.names = dict.fromkeys(name for part in code for name in part.co_names)
            self.visited: set[int] = set()
            self.visit_members(function.__globals__, _home_of(function.__globals__))
            self.visit(owner, place)
            cells = gc.get_referents(*function.__closure__ or ())
            for value in (cls, metaclass, *cells):
                self.visit(value, None)

    def follow(self, attribute: object, depth: int, receiver: Any) -> None:
        for function in introspect.functions_in(attribute):
            module = str(function.__globals__.get("__name__"))
            if depth <= _DEEPEST_CALL and function not in self.followed and _is_searched(module):
                self.followed.add(function)
                self.pending.append((function, depth, receiver or (None, None)))

    def visit_members(self, members: Any, place: Place | None, receiver: Any = None) -> None:
        for name in self.names:
            if name in members and name != "__dict__":
                self.follow(members[name], self.depth + 1, receiver)
                self.visit(members[name], place and (place[0], f"{place[1]}.{name}".lstrip(".")))

    def visit(self, value: Any, place: Place | None) -> None:
        kind = type(value)
        if id(value) in self.visited or bytecode.is_literal(value):
            return
        self.visited.add(id(value))
        if issubclass(kind, ModuleType):
            if home := _home_of(instance_dict(value)):
                self.visit_members(instance_dict(value), home)
        elif issubclass(kind, type):
            if issubclass(kind, abc.ABCMeta) and "register" in self.names:
                self.keep(_place_of(value))
            for base in value.__mro__:
                if _is_searched(introspect.module_of(base)):
                    members = introspect.namespace_of(base)
                    self.visit_members(members, _place_of(base), (value, None))
        elif issubclass(kind, _CONTAINERS):
            # A base may list the classes that keep the registries, as YAML's loaders do.
            for member in value[:_FEW] if kind is list else ():
                if issubclass(type(member), type):
                    self.visit(member, None)
            if not (kind is dict and namespaces.is_live(value)):
                self.keep(place)
        elif kind is FunctionType:
            if "register" in self.names and hasattr(value, "dispatch"):
                self.keep(place)
        elif place:
            self.visit_members(instance_dict(value), place)
            for base in kind.__mro__:
                self.visit_members(introspect.namespace_of(base), None, (value, place))

    def keep(self, place: Place | None) -> None:
        if place and place not in self.places:
            self.places.append(place)


def _home_of(namespace: dict[str, Any]) -> Place | None:
    name = str(namespace.get("__name__"))
    return (name, "") if namespaces.is_live(namespace) and _is_searched(name) else None


def _place_of(cls: type) -> Place | None:
    place = introspect.module_of(cls), cls.__qualname__
    return place if importability.look_up(sys.modules.get(place[0]), place[1]) is cls else None


def _is_searched(module: str) -> bool:
    """Whether to look into a module. Python's own hold only caches, and a hook describes some."""
    file = instance_dict(sys.modules.get(module)).get("__file__")
    libraries = _libraries.imported("registries").values()
    is_described = any(module.startswith(getattr(hook, "DESCRIBED", ())) for hook in libraries)
    return not is_described and not importability.is_standard(module.partition(".")[0], file)
