"""Saves the functions that standard decorators generate as calls of those decorators.

The generated code changes between Python versions, but the public calls do not.
"""

import contextlib
import functools
import reprlib
from types import FunctionType
from typing import Any

from achar._native.walk import Named, Recipe
from achar._objects.attributes import instance_dict
from achar._objects.functions import importability, wrapping


def _sample(argument: object) -> Any:
    """A dummy to decorate, to learn the code object of each decorator's wrapper."""


_DISPATCHER = functools.singledispatch(_sample).__code__  # type: ignore[attr-defined]
_RECURSIVE_REPR = reprlib.recursive_repr()(_sample).__code__

# Maps the id of a wrapper's code to its decorator and the free variables holding the arguments.
_DECORATORS: dict[int, tuple[Any, tuple[str, ...]]] = {
    id(result.__code__): (decorator, arguments)
    for decorator, arguments, result in (
        (contextlib.contextmanager, ("func",), contextlib.contextmanager(_sample)),
        (contextlib.asynccontextmanager, ("func",), contextlib.asynccontextmanager(_sample)),
        (
            contextlib.ContextDecorator.__call__,
            ("self", "func"),
            contextlib.ContextDecorator()(_sample),
        ),
        (
            contextlib.AsyncContextDecorator.__call__,
            ("self", "func"),
            contextlib.AsyncContextDecorator()(_sample),
        ),
    )
}

MANAGER_DECORATORS: dict[int, Any] = {
    id(type(decorator(_sample)(None))): decorator
    for decorator in (contextlib.contextmanager, contextlib.asynccontextmanager)
}
"""Maps the id of a context manager's class to the decorator that produces such managers."""

_DISPATCHER_ATTRIBUTES = ("register", "dispatch", "registry", "_clear_cache")
_CACHE_ATTRIBUTES = ("cache_parameters",)


def recipe_for(function: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]] | None:
    """Return the decorator, arguments and state that make `function`; `None` if none made it."""
    code = function.__code__
    if code is _DISPATCHER:
        default = Named("__wrapped__", function.registry[object])
        return functools.singledispatch, (default,), {"<handlers>": handlers_of(function)}
    if code is _RECURSIVE_REPR:
        closure = wrapping.closure_of(function)
        return (
            Recipe(reprlib.recursive_repr, (closure["fillvalue"],)),
            (closure["user_function"],),
            {},
        )
    if id(code) in _DECORATORS:
        decorator, names = _DECORATORS[id(code)]
        closure = wrapping.closure_of(function)
        labels = {"func": "__wrapped__", "self": "<closure>"}
        return decorator, tuple(Named(labels[name], closure[name]) for name in names), {}
    return None


def has_handlers_of_script(function: Any) -> bool:
    """Whether this is a `singledispatch` function to which the script has added a handler."""
    return function.__code__ is _DISPATCHER and any(
        getattr(part, "__module__", None) in importability.SCRIPT_NAMES
        for entry in function.registry.items()
        for part in entry
    )


def handlers_of(dispatcher: Any) -> Named:
    return Named("registry", list(dispatcher.registry.items()))


def own_attributes(wrapper: object) -> dict[str, Any]:
    """Return the `__dict__` of `wrapper`, less the attributes that a decorator will make again.

    Those that `functools.wraps` copied from an inner wrapper become a `getattr` on that wrapper.
    """
    attributes = dict(instance_dict(wrapper))
    layers = [wrapper]
    for layer in layers:
        own = instance_dict(layer)
        for name in _generated_on(layer):
            if layer is wrapper:
                attributes.pop(name, None)
            elif name in own and attributes.get(name) is own[name]:
                attributes[name] = Recipe(getattr, (layer, name))
        inner = own.get("__wrapped__")
        if inner is not None and not any(inner is one for one in layers):
            layers.append(inner)
    return attributes


def _generated_on(obj: object) -> tuple[str, ...]:
    if type(obj) is FunctionType:
        return _DISPATCHER_ATTRIBUTES if obj.__code__ is _DISPATCHER else ()
    return _CACHE_ATTRIBUTES if type(obj) is wrapping.CacheWrapper else ()
