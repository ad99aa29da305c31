"""Remembers the digest of a function that leads to nothing mutable, which is most of a hit's time.

Such a function changes only when a name is bound to another object, so identities tell.
"""

from operator import is_
from pathlib import PosixPath
from types import FunctionType, GenericAlias, ModuleType, NoneType, UnionType
from typing import Any
from weakref import WeakKeyDictionary

from achar._errors import SaveError
from achar._fingerprint.nodes import GLOBAL
from achar._fingerprint.object_graph import ObjectGraph
from achar._fingerprint.usage import Chain, usage_of
from achar._objects.functions import importability
from achar._objects.functions.marshalling import facts_of

_ATOMS = frozenset((NoneType, PosixPath, bool, bytes, float, int, str))
_REFLECTION = frozenset(("eval", "exec", "globals", "__globals__", "modules"))

_known: WeakKeyDictionary[Any, tuple[list[Any], str | None]] = WeakKeyDictionary()
"""For each function, the objects that it led to, and its digest if it was constant."""


def digest_of(function: object, reached: list[FunctionType]) -> str | None:
    """Return the fingerprint, or `None` if it may change in place. Add its callees to `reached`."""
    if type(function) is not FunctionType or importability.registered:
        return None
    parts: list[Any] = []
    named: list[Any] = []
    if not _collect(function, parts, named, reached):
        return None
    known = _known.get(function)
    if known is None or len(known[0]) != len(parts) or not all(map(is_, known[0], parts)):
        digest = ObjectGraph(function).digest() if all(map(_goes_by_name, named)) else None
        known = _known[function] = parts, digest
    return known[1]


def _collect(
    function: FunctionType, parts: list[Any], named: list[Any], seen: list[FunctionType]
) -> bool:
    """Add all that its fingerprint reads to `parts`, and libraries' objects to `named`."""
    code, home = function.__code__, function.__globals__
    facts, usage = facts_of(code), usage_of(code)
    if usage.imports or vars(function) or not _REFLECTION.isdisjoint(facts.attributes):
        return False
    seen.append(function)
    names = function.__name__, function.__qualname__, function.__module__, home.get("__name__")
    parts += code, function.__doc__, *names
    try:
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        variables = dict(zip(code.co_freevars, cells, strict=True))
        tables = function.__kwdefaults__ or {}, function.__annotations__
    except (NameError, ValueError):  # A cell is empty, or an annotation is not defined yet.
        return False
    pending: list[Any] = [function.__defaults__]
    for table in tables:
        pending += *table, *table.values(), None
    found = [(name, home[name]) for name in (*facts.names, *usage.quoted) if name in home]
    for name, value in *variables.items(), *found:
        pending += name, value
        if type(value) is ModuleType:
            pending += (_taken_from(value, chain) for chain in usage.chains.get(name, ()))
    for value in pending:
        parts.append(value)
        if (cls := type(value)) in _ATOMS or (cls is FunctionType and value in seen):
            continue
        if cls is tuple:
            pending += value
        elif cls is GenericAlias or cls is UnionType:
            pending += getattr(value, "__origin__", None), *value.__args__
        elif cls is FunctionType and importability.is_users(str(value.__globals__.get("__name__"))):
            if not _collect(value, parts, named, seen):
                return False
        elif _is_installed(value):
            named.append(value)
        else:
            return False
    return True


def _taken_from(value: Any, chain: Chain) -> Any:
    """Return the class that code takes from a library's module, which may be made at run time."""
    for name in chain:
        if type(value) is ModuleType:
            value = vars(value).get(name)
    return value if isinstance(value, type) else None


def _is_installed(value: Any) -> bool:
    if type(value) is ModuleType:
        return importability.is_installed(value.__name__)
    is_definition = callable(value) and hasattr(value, "__qualname__")
    return is_definition and not importability.is_users(str(getattr(value, "__module__", None)))


def _goes_by_name(value: object) -> bool:
    try:
        graph = ObjectGraph(value).graph
    except SaveError:
        return False
    return graph.node(graph.root())[0] == GLOBAL
