"""Reducers for properties and other descriptors, bound methods, and `functools.partial`."""

import functools
import sys
from operator import getitem
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, Any

from achar._native.walk import Global, Named, Recipe
from achar._objects import Reducer
from achar._objects.attributes import instance_dict
from achar._objects.classes import introspect
from achar._objects.functions import importability
from achar._objects.stdlib.fresh import base_in, call_with, remade

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_METHOD = Global("achar._rebuild", "cls_method")
_COPIED = (*functools.WRAPPER_ASSIGNMENTS, "__annotations__", "__wrapped__")


def _reduce_property(member: property, session: "Session") -> Recipe:
    accessors = tuple(Named(name, getattr(member, name)) for name in ("fget", "fset", "fdel"))
    # Omit a docstring that came from the getter, so that `.getter()` still replaces it.
    doc = None if member.__doc__ == getattr(member.fget, "__doc__", None) else member.__doc__
    return remade(member, property, (*accessors, doc), internal=("__doc__",))


def _reduce_method_kind(member: Any, session: "Session") -> Recipe:
    base = base_in(member, "builtins")
    return remade(member, base, (Named(None, member.__func__),), internal=_COPIED)


def _reduce_cached_property(member: Any, session: "Session") -> Recipe:
    internal = ("func", "lock", "__doc__", "__module__")
    function = Named("func", member.func)
    return remade(member, functools.cached_property, (function,), internal=internal)


def _reduce_partial_method(member: Any, session: "Session") -> Recipe:
    arguments = Named("func", member.func), *member.args
    internal = ("func", "args", "keywords", "_phcount", "_merger")
    return remade(member, functools.partialmethod, arguments, member.keywords, internal=internal)


def _reduce_partial(partial: Any, session: "Session") -> Recipe:
    """Save a partial as pickle would, but name its parts for paths and tensor names."""
    make, _, (function, arguments, keywords, attributes) = partial.__reduce__()
    state = (
        Named("func", function),
        Named("args", arguments),
        Named("keywords", keywords),
        Named(None, attributes),
    )
    if make is functools.partial:
        return Recipe(make, (state[0],), state)
    # A subclass's constructor may take other arguments, or count its calls.
    return Recipe(functools.partial.__new__, (make, state[0]), state)


def _reduce_dispatching(bound: Any, session: "Session") -> Recipe:
    """Save a bound `singledispatchmethod`, which has a class of its own from Python 3.14."""
    bind = Recipe(getattr, (bound._unbound, "__get__"))
    return Recipe(bind, (Named("__self__", bound._obj), bound._cls))


def _reduce_field(field: Any, session: "Session") -> Recipe:
    import dataclasses

    from achar._objects.classes.dataclass import settings_of

    identity = {name: getattr(field, name) for name in ("name", "type", "_field_type")}
    return Recipe(call_with(dataclasses.field, (), settings_of(field)), (), (None, identity))


def _reduce_slot(member: Any, session: "Session") -> Recipe:
    return Recipe(getitem, (Recipe(vars, (member.__objclass__,)), member.__name__))


def _reduce_bound(method: MethodType, session: "Session") -> Any:
    if found := _exported(method, session):
        return found
    owner, function = method.__self__, method.__func__
    name, holder = _binding_of(method)
    if holder is None:
        return Recipe(MethodType, (Named("__func__", function), Named("__self__", owner)))
    classes = holder, owner if issubclass(type(owner), type) else type(owner)
    if all(importability.global_for(cls, session) for cls in classes):
        return Recipe(getattr, (Named("__self__", owner), name))
    return Recipe(_METHOD, (Named("__self__", owner), name, Named("__func__", function)))


def _binding_of(method: MethodType) -> tuple[str, type | None]:
    """Find the attribute of `__self__` that gives this method, and the class that defines it."""
    owner: Any = method.__self__
    function = method.__func__
    is_class = issubclass(type(owner), type)
    own = instance_dict(owner)
    hidden = {name for name, value in own.items() if value is not method}
    for cls in (*(owner.__mro__ if is_class else ()), *type(owner).__mro__):
        # A class binds its own class methods, and the plain methods of its metaclass.
        wants_classmethod = is_class and any(cls is base for base in owner.__mro__)
        namespace = introspect.namespace_of(cls)
        for name, value in namespace.items():
            if wants_classmethod:
                value = value.__func__ if issubclass(type(value), classmethod) else None
            if value is function and name not in hidden:
                return name, cls
        hidden.update(namespace)
    return "", None


def _reduce_builtin(function: Any, session: "Session") -> Any:
    owner = function.__self__
    if owner is None or issubclass(type(owner), ModuleType | type):
        return NotImplemented
    return _exported(function, session) or NotImplemented


def _exported(method: Any, session: "Session") -> Global | None:
    """Name a method like `random.shuffle`, which must stay bound to the loader's own instance."""
    name = getattr(method, "__name__", None)
    home = str(type(method.__self__).__module__)
    if instance_dict(sys.modules.get(home)).get(name) is method:  # type: ignore[arg-type]
        return Global(home, name) if importability.goes_by_name(home, session) else None  # type: ignore[arg-type]
    return None


RULES: dict[str, Reducer] = {
    "builtins.builtin_function_or_method": _reduce_builtin,
    "builtins.classmethod": _reduce_method_kind,
    "builtins.classmethod_descriptor": _reduce_slot,
    "builtins.getset_descriptor": _reduce_slot,
    "builtins.method": _reduce_bound,
    "builtins.property": _reduce_property,
    "builtins.staticmethod": _reduce_method_kind,
    "dataclasses.Field": _reduce_field,
    "functools._singledispatchmethod_get": _reduce_dispatching,
    "functools.cached_property": _reduce_cached_property,
    "functools.partial": _reduce_partial,
    "functools.partialmethod": _reduce_partial_method,
}
