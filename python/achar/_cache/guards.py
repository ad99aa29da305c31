"""Remembers the digest of a simple function, since walking it would be most of a small hit's time.

A simple function leads only to constants, libraries' names, other simple functions, and containers
that are hashed apart. It changes only when something is bound anew, so identities guard its digest.
"""

from functools import partial
from itertools import repeat
from operator import attrgetter, is_
from pathlib import PosixPath
from types import FunctionType, GenericAlias, ModuleType, NoneType, UnionType
from typing import Any, get_origin
from weakref import WeakKeyDictionary

from achar._errors import SaveError
from achar._fingerprint.nodes import GLOBAL
from achar._fingerprint.object_graph import ObjectGraph
from achar._fingerprint.session import FingerprintSession
from achar._fingerprint.usage import Chain, usage_of
from achar._native.walk import Global
from achar._objects.functions import importability
from achar._objects.functions.marshalling import facts_of

_CONSTANTS = frozenset((NoneType, PosixPath, bool, bytes, float, int, str))
_CONTAINERS = (dict, list, set)
_REFLECTION = frozenset(("eval", "exec", "globals", "__globals__", "modules"))
_TABLES = ("__annotations__", "__dict__", "__kwdefaults__")
_ATTRIBUTES = attrgetter(
    *("__code__", "__defaults__", "__doc__", "__module__", "__name__", "__qualname__"), *_TABLES
)
_UNBOUND = object()

_known: "WeakKeyDictionary[FunctionType, Guarded]" = WeakKeyDictionary()


class _NotSimpleError(Exception):
    pass


class Guarded:
    """A simple function's digest. This does not keep the function alive."""

    def __init__(self, function: FunctionType) -> None:
        self.helpers: list[FunctionType] = []
        """The user's other functions that it leads to."""
        self._tables: list[dict[str, Any]] = []
        self._cells: list[Any] = []
        self._homes: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._variables: list[tuple[dict[str, Any], str]] = []
        self._named: list[Any] = []
        self._add_function(function, function)
        if not all(map(_goes_by_name, self._named)):
            raise _NotSimpleError
        self._sizes, self._bound = list(map(len, self._tables)), self._bindings(function)
        marked = tuple((one, Global("", "variable")) for one in self.variables())
        session = partial(FingerprintSession, substitutes=marked)
        self.digest = ObjectGraph(function, make_session=session).digest()

    def variables(self) -> list[Any]:
        """Return the present values of the globals that `digest` leaves out."""
        return [home[name] for home, name in self._variables]

    def holds(self, function: FunctionType) -> bool:
        return (
            all(map(is_, self._bindings(function), self._bound))
            and list(map(len, self._tables)) == self._sizes
            and all(type(home.get(name)) in _CONTAINERS for home, name in self._variables)
        )

    def _bindings(self, function: FunctionType) -> list[Any]:
        bound = [*map(dict.get, self._homes, self._names, repeat(_UNBOUND))]
        for each in function, *self.helpers:
            bound += _ATTRIBUTES(each)
        return bound + [cell.cell_contents for cell in self._cells]

    def _bind(self, home: dict[str, Any], name: str) -> Any:
        self._homes.append(home)
        self._names.append(name)
        return home.get(name)

    def _add_function(self, function: FunctionType, root: FunctionType) -> None:
        code, home = function.__code__, function.__globals__
        facts, usage = facts_of(code), usage_of(code)
        if usage.imports or vars(function) or not _REFLECTION.isdisjoint(facts.attributes):
            raise _NotSimpleError
        self._cells += (cells := function.__closure__ or ())
        values = {
            name: one.cell_contents for name, one in zip(code.co_freevars, cells, strict=True)
        }
        for name in (*facts.names, *usage.quoted, "__name__"):
            if type(home.get(name)) in _CONTAINERS:
                self._variables.append((home, name))
            else:
                values[name] = self._bind(home, name)
        parts = [function.__defaults__, *values.values()]
        for table in (getattr(function, name) for name in _TABLES):
            if table is not None:
                self._tables.append(table)
                parts += [self._bind(table, name) for name in table]
        for name, value in values.items():
            parts += (self._class_at(value, chain) for chain in usage.chains.get(name, ()))
        for part in parts:
            self._add_value(part, root)

    def _class_at(self, value: Any, chain: Chain) -> type | None:
        """Follow a chain through a library's modules, which may make a class anew."""
        for name in chain:
            if type(value) is ModuleType:
                value = self._bind(vars(value), name)
        return value if issubclass(type(value), type) else None

    def _add_value(self, value: Any, root: FunctionType) -> None:
        cls = type(value)
        if cls is tuple or cls is GenericAlias or cls is UnionType:
            for part in value if cls is tuple else (get_origin(value), *value.__args__):
                self._add_value(part, root)
        elif cls is FunctionType and importability.is_users(str(value.__globals__.get("__name__"))):
            if value is root:
                raise _NotSimpleError
            if value not in self.helpers:
                self.helpers.append(value)
                self._add_function(value, root)
        elif cls not in _CONSTANTS:
            if not _is_installed(value):
                raise _NotSimpleError
            self._named.append(value)


def guarded(function: object) -> Guarded | None:
    """Return the function's digest with its guards, or `None` if it is not simple."""
    if type(function) is not FunctionType or importability.registered:
        return None
    try:
        if (known := _known.get(function)) is None or not known.holds(function):
            _known.pop(function, None)
            known = _known[function] = Guarded(function)
    # A cell may be empty, and an annotation may not be defined yet.
    except (_NotSimpleError, NameError, SaveError, ValueError):
        return None
    return known


def _is_installed(value: Any) -> bool:
    if type(value) is ModuleType:
        return importability.is_installed(value.__name__)
    is_definition = callable(value) and hasattr(value, "__qualname__")
    return is_definition and not importability.is_users(str(getattr(value, "__module__", None)))


def _goes_by_name(value: object) -> bool:
    graph = ObjectGraph(value).graph
    return graph.node(graph.root())[0] == GLOBAL
