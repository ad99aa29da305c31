"""Finds the functions behind decorators and proxies, without running their code."""

import functools
import sys
from collections.abc import Iterable
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from achar._objects.attributes import attributes_of, definer, instance_dict, slots_of
from achar._objects.functions import importability

CacheWrapper: type = type(functools.cache(len))

# More objects than any stack of decorators has, but fewer than a model held by a closure.
_SEARCH_LIMIT = 128
# The attributes that wrapt sets on a proxy. Only its pure Python build shows the `_self_` ones.
_PROXY_BOOKKEEPING = (
    *("__module__", "__doc__", "__qualname__", "__annotations__", "__wrapped__"),
    *("_self_args", "_self_binding", "_self_enabled", "_self_instance", "_self_kwargs"),
    *("_self_owner", "_self_parent", "_self_wrapper"),
)
_ADAPTER_STATE = ("_self_adapter", "_self_surrogate")


def functions_in(obj: object) -> list[FunctionType]:
    """List `obj`, if it is a function, and the functions that it wraps, outermost first."""
    reached, seen = [obj], {id(obj)}
    for outer in reached:
        for inner in _parts(outer):
            if id(inner) not in seen and len(seen) < _SEARCH_LIMIT and _may_wrap(inner):
                seen.add(id(inner))
                reached.append(inner)
    return [part for part in reached if type(part) is FunctionType]


def cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def closure_of(function: FunctionType) -> dict[str, Any]:
    """Return the values of a function's free variables, leaving out empty cells."""
    values = {}
    for name, cell in cells_of(function).items():
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue
    return values


def has_own_call(cls: type) -> bool:
    """Whether the user has made the instances of this class callable, as for a hook with state."""
    owner = definer(cls, "__call__")
    return owner is not None and importability.is_users(str(owner.__module__))


def is_proxy_class(cls: type) -> bool:
    """Whether `cls` is one of wrapt's proxies."""
    wrapt = instance_dict(sys.modules.get("wrapt"))
    base = wrapt.get("BaseObjectProxy") or wrapt.get("ObjectProxy")
    return base is not None and type.__subclasscheck__(base, cls)


def proxy_state(proxy: object) -> dict[str, Any]:
    """Return a proxy's own attributes. Its `__dict__` would be the wrapped object's."""
    own = attributes_of(proxy)
    return {name: value for name, value in own.items() if name not in _PROXY_BOOKKEEPING}


def is_unresolved(proxy: object) -> bool:
    """Whether `proxy` is lazy and has not yet created the object that it wraps."""
    return hasattr(type(proxy), "__wrapped_get__") and not proxy_state(proxy).get(
        "__wrapped_get_called__"
    )


def carries_state(proxy: Any) -> bool:
    """Whether a proxy or its function has attributes that saving it by name would lose."""
    if any(name.startswith("_self_") and name not in _ADAPTER_STATE for name in proxy_state(proxy)):
        return True
    wrapped = proxy.__wrapped__
    if is_proxy_class(type(wrapped)):
        return carries_state(wrapped)
    return type(wrapped) is FunctionType and bool(vars(wrapped).keys() - {"__wrapped__"})


def is_copied_wrapper(obj: object) -> bool:
    """Whether `obj` wraps a top-level function and took its name, but is saved by value."""
    cls = type(obj)
    if is_proxy_class(cls):
        if is_unresolved(obj) or not carries_state(obj):
            return False
    elif cls is FunctionType or cls is CacheWrapper:
        return False
    return any(f.__globals__.get(f.__code__.co_qualname) is obj for f in functions_in(obj))


def _may_wrap(obj: object) -> bool:
    return callable(obj) or issubclass(type(obj), classmethod | property)


def _parts(obj: Any) -> Iterable[object]:
    cls = type(obj)
    if cls is FunctionType:
        return vars(obj).get("__wrapped__"), *closure_of(obj).values()
    if issubclass(cls, type | ModuleType):
        return ()
    if is_proxy_class(cls):
        return () if is_unresolved(obj) else (obj.__wrapped__,)
    if issubclass(cls, MethodType | classmethod | staticmethod):
        return (obj.__func__,)
    if issubclass(cls, property):
        return obj.fget, obj.fset, obj.fdel
    if issubclass(cls, functools.partial):
        return obj.func, *obj.args, *obj.keywords.values()
    return *instance_dict(obj).values(), *slots_of(obj).values()
