"""Chooses the reducers that apply to a class."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from achar import _libraries
from achar._objects import Reducer

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

# The modules whose reducers may apply to any class, most specific first.
_GENERAL = (
    "functions.reducers",
    "classes.reducers",
    "functions.modules",
    "stdlib.wrappers",
    "stdlib.services",
    "stdlib.reducers",
    "stdlib.instances",
    "stdlib.dropped",
)

# Nearly every small pickle has these types, so their reducers are cached between walks.
_CACHED_TYPES = {BuiltinFunctionType, FunctionType, ModuleType, type}

_SCALARS = (type(None), bool, int, float, str, bytes, bytearray)
_CONTAINERS = (tuple, list, dict, set, frozenset)

_registered: dict[type, Callable[[Any], Any]] = {}


def register(cls: type, reducer: Callable[[Any], Any]) -> None:
    """Teach every entry point to save instances of exactly `cls`.

    `reducer(obj)` returns what `obj.__reduce__()` would.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register needs a class, not {cls!r}")
    if cls in _SCALARS or cls in _CONTAINERS:
        raise TypeError(f"{cls.__name__} has opcodes of its own and takes no reducer")
    if not callable(reducer):
        raise TypeError(f"the reducer must be callable, not {reducer!r}")
    _registered[cls] = reducer


def reducers_for(
    cls: type, dispatch_table: Mapping[type, Callable[[Any], Any]]
) -> tuple[Reducer, ...]:
    """Return the user's reducer for `cls`, if any, then a library's, then the general ones."""
    if type(cls) is type and cls in _CACHED_TYPES:
        found = _cached_reducers(cls, _libraries.function_makers())
    else:
        found = _built_in_reducers(cls)
    own = users_reducer(cls, dispatch_table)
    if own is None:
        return found
    better = _general("stdlib.exceptions").in_place_of(own, cls)
    return better or (lambda obj, session: own(obj)), *found


def users_reducer(
    cls: type, dispatch_table: Mapping[type, Callable[[Any], Any]]
) -> Callable[[Any], Any] | None:
    # A metaclass that defines only __eq__ makes its classes unhashable.
    is_hashable = type(cls).__hash__ is not None
    return _registered.get(cls) or dispatch_table.get(cls) if is_hashable else None


def rescue(obj: object, error: Exception, session: "Session") -> Any:
    """Reduce an object whose own `__reduce__` failed, or raise `error` again."""
    for hook in _libraries.of_class(type(obj), "reducers"):
        if hasattr(hook, "rescue") and (answer := hook.rescue(obj)):
            return answer
    return _general("stdlib.wrappers").rescue(obj, error, session)


def _built_in_reducers(cls: type) -> tuple[Reducer, ...]:
    modules = (*_libraries.of_class(cls, "reducers"), *map(_general, _GENERAL))
    found = (module.reducer_for(cls) for module in modules)
    return tuple(reducer for reducer in found if reducer)


@cache
def _cached_reducers(cls: type, function_makers: tuple[str, ...]) -> tuple[Reducer, ...]:
    return _built_in_reducers(cls)


@cache
def _general(name: str) -> Any:
    return import_module(f"achar._objects.{name}")
