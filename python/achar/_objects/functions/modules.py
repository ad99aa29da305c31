"""Reducers for modules, and for instances of `ModuleType` subclasses."""

import os
import sys
from operator import getitem
from types import ModuleType
from typing import TYPE_CHECKING, Any

from achar._native.walk import Global, Named, Recipe
from achar._objects.attributes import instance_dict, slots_of
from achar._objects.functions import importability, namespaces
from achar._objects.functions.importability import SCRIPT_NAMES
from achar._objects.functions.rebuild_modules import module_file

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_CONSTRUCT = Global("achar._rebuild", "std_construct")
_FILL = Global("achar._rebuild", "module_fill")
_FILE = Global("achar._rebuild", "module_file")
IMPORT = Global("achar._rebuild", "module_import")

# The import system sets these, and a copy of a module is not imported.
_IMPORT_STATE = ("__builtins__", "__cached__", "__loader__", "__spec__", "__warningregistry__")
_LOCATION = ("__file__", "__path__")


def reducer_for(cls: type) -> "Reducer | None":
    if not issubclass(cls, ModuleType):
        return _reduce_stand_in if type(sys.modules.get(str(cls.__module__))) is cls else None
    has_own = (
        cls.__reduce__ is not object.__reduce__ or cls.__reduce_ex__ is not object.__reduce_ex__
    )
    return None if has_own else reduce_module


def _reduce_stand_in(obj: object, session: "Session") -> Any:
    """Save as an import an object that its module put in `sys.modules` in its own place."""
    name = type(obj).__module__
    is_imported = sys.modules[name] is obj and importability.goes_by_name(name, session)
    return Recipe(IMPORT, (name,)) if is_imported else NotImplemented


def reduce_module(module: ModuleType, session: "Session") -> Any:
    """Save a module by name or by value. Only its dict is read, so a lazy one imports nothing."""
    name = str(instance_dict(module).get("__name__"))
    if name in SCRIPT_NAMES and sys.modules.get(name) is module:
        return Recipe(IMPORT, ("__main__",))
    found = None if _is_of_script(module) else _by_name(module, name, session)
    return found or _by_value(module, name, session)


def _is_of_script(module: object) -> bool:
    """Whether the script defines the module's class, in which case no import could recreate it."""
    return type(module).__module__ in SCRIPT_NAMES


def _by_name(module: ModuleType, name: str, session: "Session") -> Recipe | Global | None:
    current = sys.modules.get(name)
    is_hidden = _is_of_script(current) and instance_dict(module).get("__spec__") is not None
    if (current is module or is_hidden) and importability.is_importable(name):
        return Recipe(IMPORT, (name,)) if importability.goes_by_name(name, session) else None
    loaded = list(sys.modules.items())
    for alias, candidate in loaded:
        if candidate is module and importability.goes_by_name(alias, session):
            return Recipe(IMPORT, (alias,))
    # A module may be an attribute of the facade that replaced it, or of its parent extension.
    holders = [name, name.rpartition(".")[0]]
    if type(module) is not ModuleType:
        # It may be a lazy module that an installed library holds as an attribute.
        holders += filter(importability.is_installed, dict(loaded))
    for holder in holders:
        for key, value in list(instance_dict(sys.modules.get(holder)).items()):
            if value is module and importability.goes_by_name(holder, session):
                return Global(holder, key)
    return None


def _by_value(module: ModuleType, name: str, session: "Session") -> Recipe:
    importability.require_by_value(session, "module", name)
    namespace, cls = instance_dict(module), type(module)
    left_out = _IMPORT_STATE + (_LOCATION if session.is_fingerprint else ())
    has_getstate = cls.__getstate__ is not object.__getstate__
    kept: Any = module.__getstate__() if has_getstate else namespace
    if hasattr(cls, "__setstate__") and has_getstate:
        return Recipe(_CONSTRUCT, (cls, ModuleType, (name,), {}), kept)
    contents = {key: value for key, value in (kept or {}).items() if key not in left_out}
    importability.record(
        session, "module", name, name, sorted(key for key in contents if key[:2] != "__")
    )
    if session.is_archive:
        contents = without_folders(contents)
    borrowed = _borrowed(contents, module, name, session)
    for key in borrowed:
        del contents[key]
    # A lazy module keeps its importer's `globals()`, to put the real module there.
    for key, value in contents.items():
        if type(value) is dict and namespaces.is_live(value):
            contents[key] = namespaces.stand_in_for(value, session)
    state: dict[str, Any] = {"__dict__": Named(None, contents)}
    if borrowed:
        state["<borrowed>"] = name, borrowed
    if cls.__basicsize__ != ModuleType.__basicsize__:
        state["__slots__"] = Named(None, slots_of(module))
        return Recipe(ModuleType.__new__, (cls,), state, setter=_FILL)
    if cls is not ModuleType:
        state["__class__"] = cls
    blank = namespaces.blank_module(namespace, session)
    return Recipe(getitem, ((blank,), 0), state, setter=_FILL)


def without_folders(variables: dict[str, Any]) -> dict[str, Any]:
    """Make `__file__` and `__path__` relative to the script, since folders name their users."""

    def relative(path: Any) -> Any:
        if type(path) is list:
            return list(map(relative, path))
        if type(path) is not str or not os.path.isabs(path):
            return path
        inside = path.removeprefix(module_file(""))
        return Recipe(_FILE, (os.path.basename(path) if inside == path else inside,))

    return variables | {name: relative(variables[name]) for name in _LOCATION if name in variables}


def _borrowed(contents: dict[str, Any], module: object, name: str, session: "Session") -> list[str]:
    """List the attributes that a lazy module or facade copied from the real module of its name."""
    real = sys.modules.get(name)
    if real is module or not importability.goes_by_name(name, session):
        return []
    members = list(instance_dict(real).items())
    return [key for key, value in members if key[:2] != "__" and contents.get(key, real) is value]
