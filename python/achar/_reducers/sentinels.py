"""Objects that matter only for being themselves: they go by the module attribute holding them."""

import sys
from typing import TYPE_CHECKING, Any

from achar._code import naming
from achar._code.wrapping import slots_of
from achar._native.walk import Global, Recipe
from achar._reducers import Reducer

if TYPE_CHECKING:
    from achar._session import Session

_SCRIPT_SENTINEL = Global("achar._rebuild", "std_sentinel")
_DEFAULTS = ("__init__", "__reduce__", "__reduce_ex__", "__getstate__")


def reducer_for(cls: type) -> Reducer | None:
    if cls is object:
        return _reduce_bare
    if any(getattr(cls, name) is not getattr(object, name) for name in _DEFAULTS):
        return None
    home = naming.attributes_of(sys.modules.get(str(cls.__module__)))
    has_instance = id(cls) in map(id, map(type, list(home.values())))
    return _reduce_stateless if has_instance and cls.__module__ not in naming.SCRIPT_NAMES else None


def _reduce_bare(sentinel: object, session: "Session") -> Any:
    if name := find_name(sentinel, session):
        return name
    if session.purpose == "archive":
        for script in naming.SCRIPT_NAMES:
            if attribute := _attribute_of(script, sentinel):
                return Recipe(_SCRIPT_SENTINEL, (attribute,))
    return NotImplemented


def _reduce_stateless(sentinel: object, session: "Session") -> Any:
    home = type(sentinel).__module__
    if (
        naming.attributes_of(sentinel)
        or slots_of(sentinel)
        or not naming.goes_by_name(home, session)
    ):
        return NotImplemented
    attribute = _attribute_of(home, sentinel)
    return Global(home, attribute) if attribute else NotImplemented


def find_name(obj: object, session: "Session") -> Global | None:
    """Where an importable module holds `obj`. The first to finish importing is its definer."""
    key = find_name, id(type(obj))
    if key not in session.scratch:
        session.scratch[key] = _index_of(type(obj), session)
    found = session.scratch[key].get(id(obj))
    return found and Global(*found[:2])


def _index_of(cls: type, session: "Session") -> dict[int, tuple[str, str, object]]:
    index: dict[int, tuple[str, str, object]] = {}
    for home, module in list(sys.modules.items()):
        attributes = list(naming.attributes_of(module).items())
        held = [(name, value) for name, value in attributes if type(value) is cls]
        # An interactive session keeps its last result in builtins._
        if held and home != "builtins" and naming.goes_by_name(home, session):
            for name, value in held:
                index.setdefault(id(value), (home, name, value))
    return index


def _attribute_of(home: str, obj: object) -> str | None:
    attributes = list(naming.attributes_of(sys.modules.get(home)).items())
    return next((name for name, value in attributes if value is obj), None)
