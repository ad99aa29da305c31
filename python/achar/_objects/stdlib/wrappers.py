"""Reducers for the wrappers that decorators return, other than plain functions."""

import copyreg
import functools
from types import BuiltinFunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from achar import _libraries
from achar._errors import SaveError
from achar._native.walk import Global, Named, Recipe
from achar._objects.attributes import instance_dict, slots_of
from achar._objects.classes import introspect
from achar._objects.functions import edits, generated, importability, modules, script, wrapping
from achar._objects.stdlib.fresh import call_with

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_CACHED = Global("achar._rebuild", "wrapper_cached")
_FILL = Global("achar._rebuild", "wrapper_fill")
_SINGLETON = Global("achar._rebuild", "wrapper_singleton")


def reducer_for(cls: type) -> "Reducer | None":
    if cls is wrapping.CacheWrapper:
        return _reduce_cached
    if cls is functools.singledispatchmethod:
        return _reduce_dispatching_method
    if id(cls) in generated.MANAGER_DECORATORS:
        return _reduce_manager
    if wrapping.is_proxy_class(cls):
        # The C classes of wrapt 1 give `builtins` as their module, so the lookup by library fails.
        return _libraries.hook("wrapt", "reducers").reducer_for(cls)
    return None


def rescue(obj: object, error: Exception, session: "Session") -> Any:
    """Reduce a module, a wrapper or a script's singleton whose own `__reduce__` is unusable.

    For any other object the failure is taken to be deliberate, and `error` is raised again.
    """
    if issubclass(type(obj), ModuleType):
        return modules.reduce_module(obj, session)  # type: ignore[arg-type]
    is_copyable = _is_written_in_python(type(obj))
    if _is_wrapper(obj):
        if answer := _copy(obj) if is_copyable else importability.global_for(obj, session):
            return answer
    elif is_copyable and isinstance(error, SaveError) and (name := _name_in_script(obj)):
        return Recipe(_SINGLETON, (name, Named(None, _copy(obj))))
    raise error


def _copy(obj: object) -> Recipe:
    state = {
        "__dict__": Named(None, generated.own_attributes(obj)),
        "__slots__": Named(None, slots_of(obj)),
    }
    blank = copyreg._reconstructor  # type: ignore[attr-defined]
    return Recipe(blank, (type(obj), object, None), state, setter=_FILL)


def _name_in_script(obj: object) -> str | None:
    """Return the name that `obj.__reduce_ex__` gives, if the script binds that name to `obj`."""
    name = obj.__reduce_ex__(2)
    return name if isinstance(name, str) and edits.script_object(name) is obj else None


def _reduce_cached(cached: Any, session: "Session") -> Any:
    """Save the settings of an `lru_cache` wrapper, but not its cached results."""
    if found := importability.global_for(cached, session):
        return found
    settings = cached.cache_parameters()
    args = Named("__wrapped__", cached.__wrapped__), settings["maxsize"], settings["typed"]
    attributes = generated.own_attributes(cached)
    if attributes.get("__module__") in importability.SCRIPT_NAMES:
        attributes["__module__"] = "__main__"
    return script.with_claims(
        cached, session, _CACHED, args, {"__dict__": Named(None, attributes)}, _FILL
    )


def _reduce_dispatching_method(method: Any, session: "Session") -> Recipe:
    state = {"<handlers>": generated.handlers_of(method.dispatcher)}
    return Recipe(type(method), (Named("func", method.func),), state, setter=_FILL)


def _reduce_manager(manager: Any, session: "Session") -> Any:
    """Save the result of a `contextmanager` function as that call, which entering it discards."""
    if not hasattr(manager, "func"):
        return NotImplemented
    decorator = generated.MANAGER_DECORATORS[id(type(manager))]
    function = Recipe(decorator, (Named("func", manager.func),))
    return Recipe(call_with(function, manager.args, manager.kwds))


def _is_wrapper(obj: object) -> bool:
    """Whether `obj` has `__wrapped__`, or has taken the name of a function that it holds."""
    if "__wrapped__" in instance_dict(obj) or wrapping.is_copied_wrapper(obj):
        return True
    name = instance_dict(obj).get("__name__")
    return any(function.__name__ == name for function in wrapping.functions_in(obj))


def _is_written_in_python(cls: type) -> bool:
    """Whether the class is pure Python, so that its dict and slots are all of its state."""
    return all(
        introspect.is_heap_type(base) and type(vars(base).get("__new__")) is not BuiltinFunctionType
        for base in cls.__mro__[:-1]
    )
