"""Finds the classes that a library has made for the program, and bound in one of its own modules.

Such a class can be imported by name, but the library's version does not say what is in it.
"""

import sys
from collections.abc import Iterable
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from achar._objects.attributes import instance_dict
from achar._objects.classes import introspect
from achar._objects.classes.reducers import described, is_native
from achar._objects.functions import bytecode, importability

if TYPE_CHECKING:
    from achar._fingerprint.session import FingerprintSession

_written: WeakKeyDictionary[ModuleType, set[str]] = WeakKeyDictionary()
"""For each library module, the names that were found not to lead to a made class."""


def reduce(cls: type, session: "FingerprintSession") -> Any:
    return described(cls) if _is_made(cls, session) else NotImplemented


def held_by(module: ModuleType, session: "FingerprintSession") -> dict[str, type]:
    """Return the made classes among the attributes of a library's module."""
    attributes, written = instance_dict(module), _written.setdefault(module, set())
    unknown = sorted(attributes.keys() - written)
    made = {name: attributes[name] for name in unknown if _is_made(attributes[name], session)}
    written.update(name for name in unknown if name not in made)
    return made


def reached_from(
    module: object, chains: Iterable[tuple[str, ...]], session: "FingerprintSession"
) -> dict[str, type]:
    """Return the made classes that code takes from a library, as in `deap.creator.Fit`."""
    made = {}
    for chain in sorted(chains):
        value: Any = module
        for name in chain:
            if issubclass(type(value), ModuleType):
                value = instance_dict(value).get(name)
        if chain and _is_made(value, session):
            made[".".join(chain)] = value
    return made


def _is_made(cls: Any, session: "FingerprintSession") -> bool:
    if not issubclass(type(cls), type) or issubclass(cls, BaseException):
        return False
    home = introspect.module_of(cls)
    bound: Any = instance_dict(sys.modules.get(home)).get(cls.__qualname__)
    if bound is not cls:
        return False
    if home.partition(".")[0] in sys.stdlib_module_names or _has_methods_of_a_statement(cls):
        return False
    if not importability.goes_by_name(home, session) or is_native(cls):
        return False
    # A compiled metaclass, as of pybind11 or protobuf, makes its classes as the library loads.
    if any(is_native(meta) for meta in type(cls).__mro__ if meta not in (type, object)):
        return False
    return (names := _names_in(home)) is not None and cls.__name__ not in names


def _has_methods_of_a_statement(cls: type) -> bool:
    members = introspect.namespace_of(cls).values()
    functions = (function for member in members for function in introspect.functions_in(member))
    return any(one.__code__.co_qualname.startswith(f"{cls.__name__}.") for one in functions)


@cache
def _names_in(module: str) -> frozenset[str] | None:
    """Return the names that a module's own code binds or reads, or `None` if it has no code."""
    spec: Any = instance_dict(sys.modules[module]).get("__spec__")
    get_code = getattr(getattr(spec, "loader", None), "get_code", None)
    code = get_code and get_code(spec.name)
    return code and frozenset(name for part in bytecode.nested(code) for name in part.co_names)
