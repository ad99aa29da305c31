"""Modules, and instances of `ModuleType` subclasses."""

import sys
from operator import getitem
from types import ModuleType
from typing import TYPE_CHECKING, Any

from achar._code import namespaces, naming, wrapping
from achar._code.naming import SCRIPT_NAMES, attributes_of
from achar._native.walk import Global, Named, Recipe

if TYPE_CHECKING:
    from achar._reducers import Reducer
    from achar._session import Session

_FILL = Global("achar._rebuild", "module_fill")
_IMPORT = Global("achar._rebuild", "module_import")

# These describe an import, and the copy is not imported.
_IMPORT_STATE = ("__builtins__", "__cached__", "__loader__", "__spec__", "__warningregistry__")
_LOCATION = ("__file__", "__path__")


def reducer_for(cls: type) -> "Reducer | None":
    if not issubclass(cls, ModuleType):
        return None
    has_own = (
        cls.__reduce__ is not object.__reduce__ or cls.__reduce_ex__ is not object.__reduce_ex__
    )
    return None if has_own else reduce_module


def reduce_module(module: ModuleType, session: "Session") -> Any:
    """Reads only the module's dict, so a lazy module imports nothing."""
    name = str(attributes_of(module).get("__name__"))
    if name in SCRIPT_NAMES and sys.modules.get(name) is module:
        return Recipe(_IMPORT, ("__main__",))
    return _by_name(module, name, session) or _by_value(module, name, session)


def _by_name(module: ModuleType, name: str, session: "Session") -> Recipe | Global | None:
    if sys.modules.get(name) is module and naming.is_importable(name):
        return Recipe(_IMPORT, (name,)) if naming.goes_by_name(name, session) else None
    loaded = list(sys.modules.items())
    for alias, candidate in loaded:
        if candidate is module and naming.goes_by_name(alias, session):
            return Recipe(_IMPORT, (alias,))
    # A facade holds the module that it replaced, and an extension holds its submodules.
    holders = [name, name.rpartition(".")[0]]
    if type(module) is not ModuleType:
        # A library's stand-in for a module that it has yet to import.
        holders += filter(naming.is_installed, dict(loaded))
    for holder in holders:
        for key, value in list(attributes_of(sys.modules.get(holder)).items()):
            if value is module and naming.goes_by_name(holder, session):
                return Global(holder, key)
    return None


def _by_value(module: ModuleType, name: str, session: "Session") -> Recipe:
    naming.require_by_value(session, "module", name)
    namespace, cls = attributes_of(module), type(module)
    left_out = _IMPORT_STATE + (_LOCATION if session.purpose == "fingerprint" else ())
    contents = {key: value for key, value in namespace.items() if key not in left_out}
    naming.record(session, "module", name, name, sorted(key for key in contents if key[:2] != "__"))
    state: dict[str, Any] = {"__dict__": Named(None, contents)}
    if cls.__basicsize__ != ModuleType.__basicsize__:
        state["__slots__"] = Named(None, wrapping.slots_of(module))
        return Recipe(ModuleType.__new__, (cls,), state, setter=_FILL)
    if cls is not ModuleType:
        state["__class__"] = cls
    blank = namespaces.blank_module(namespace, session)
    return Recipe(getitem, ((blank,), 0), state, setter=_FILL)
