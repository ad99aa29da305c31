"""Saves sentinels, which are compared by identity, as the module attribute that holds them."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

from achar._native.walk import Global, Recipe
from achar._objects import Reducer
from achar._objects.attributes import instance_dict, slots_of
from achar._objects.classes import introspect
from achar._objects.functions import importability

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_Index = dict[int, tuple[str, str, object]]

_SCRIPT_SENTINEL = Global("achar._rebuild", "std_sentinel")
_NAMED_SENTINEL = Global("achar._rebuild", "std_sentinel_or")
_DEFAULTS = ("__reduce__", "__reduce_ex__", "__getstate__")


def reducer_for(cls: type) -> Reducer | None:
    if cls is object:
        return _reduce_bare
    if (cls.__module__, cls.__name__) == ("builtins", "sentinel"):
        return _reduce_named
    # These have a value, which may differ in the loader's module, as `torch.__version__` does.
    if issubclass(cls, str | bytes | int | float | complex | tuple | frozenset):
        return None
    if any(getattr(cls, name) is not getattr(object, name) for name in _DEFAULTS):
        return None
    home = str(cls.__module__)
    if home in importability.SCRIPT_NAMES:
        return None
    if cls.__name__.lower().endswith("sentinel"):
        return _reduce_declared
    held = list(instance_dict(sys.modules.get(home)).items())
    if any(type(value) is cls and _is_only_a_name(value, home, name) for name, value in held):
        return _reduce_name_only
    return None


def _is_only_a_name(obj: object, home: str, name: str) -> bool:
    """Whether `obj` holds only its own name and module, so that saving it by name loses nothing."""
    cls = type(obj)
    state = (*instance_dict(obj).values(), *slots_of(obj).values())
    if introspect.native(cls, "__new__") is not object.__new__:
        return False
    word = name.strip("_").lower()
    return (bool(state) or cls.__init__ is object.__init__) and all(
        type(text) is str and (text == home or text.strip("<>_").lower() == word) for text in state
    )


def _reduce_bare(sentinel: object, session: "Session") -> Any:
    if name := find_name(sentinel, session):
        return name
    index = session.scratch.get(_reduce_bare, lambda: _index_user_modules(session))
    home, path, _ = index.get(id(sentinel), ("", "", None))
    if home in importability.SCRIPT_NAMES:
        return Recipe(_SCRIPT_SENTINEL, (path,)) if session.is_archive else NotImplemented
    return Global(home, path) if home else NotImplemented


def _reduce_named(sentinel: Any, session: "Session") -> Any:
    """Save a `sentinel("NAME")` of Python 3.15, which pickle finds only in an importable module."""
    if found := find_name(sentinel, session):
        return found
    name, home = sentinel.__name__, sentinel.__module__
    cls = type(sentinel)
    make = Recipe(partial, (cls,), (cls, (name,), {"repr": repr(sentinel)}, None))
    is_in_script = home in importability.SCRIPT_NAMES
    spare = Recipe(make, (), (None, {"__module__": "__main__" if is_in_script else home}))
    is_found = importability.look_up(sys.modules.get(home), name) is sentinel
    is_shared = is_in_script and is_found and session.is_archive
    return Recipe(_NAMED_SENTINEL, (name, spare)) if is_shared else spare


def _index_user_modules(session: "Session") -> _Index:
    """Index the `object()`s in the script, in the user's modules, and in their classes."""
    index: _Index = {}
    for home, module in list(sys.modules.items()):
        if home not in importability.SCRIPT_NAMES and (
            importability.is_installed(home) or not importability.goes_by_name(home, session)
        ):
            continue
        for name, value in list(instance_dict(module).items()):
            is_own_class = issubclass(type(value), type) and value.__module__ == home
            members = introspect.namespace_of(value).items() if is_own_class else ()
            for path, part in ((name, value), *((f"{name}.{key}", one) for key, one in members)):
                if type(part) is object:
                    index.setdefault(id(part), (home, path, part))
    return index


def _reduce_name_only(sentinel: object, session: "Session") -> Any:
    home = type(sentinel).__module__
    for name, value in list(instance_dict(sys.modules.get(home)).items()):
        if value is sentinel and _is_only_a_name(sentinel, home, name):
            return (
                Global(home, name) if importability.goes_by_name(home, session) else NotImplemented
            )
    return NotImplemented


def _reduce_declared(sentinel: object, session: "Session") -> Any:
    """Save an instance of a class named `...Sentinel`, which any module may hold."""
    return find_name(sentinel, session) or NotImplemented


def find_name(obj: object, session: "Session") -> Global | None:
    """Find the importable module that holds `obj`. The first to finish importing defined it."""
    index = session.scratch.for_object(find_name, type(obj), lambda: _index_of(type(obj), session))
    return Global(*index[id(obj)][:2]) if id(obj) in index else None


def _index_of(cls: type, session: "Session") -> _Index:
    index: _Index = {}
    for home, module in list(sys.modules.items()):
        attributes = list(instance_dict(module).items())
        held = [(name, value) for name, value in attributes if type(value) is cls]
        # An interactive session keeps its last result in builtins._
        if held and home != "builtins" and importability.goes_by_name(home, session):
            for name, value in held:
                index.setdefault(id(value), (home, name, value))
    return index
