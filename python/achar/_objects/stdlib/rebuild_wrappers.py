"""Rebuilds the wrappers that decorators return, other than plain functions."""

import functools
from typing import Any

from achar._objects.attributes import instance_dict
from achar._objects.functions import edits, script
from achar._objects.load_context import forward


def wrapper_cached(function: Any, maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(function)


def wrapper_fill(wrapper: Any, saved: dict[str, Any]) -> None:
    state = script.state_for(wrapper, saved)
    if state is None:
        return
    instance_dict(wrapper).update(state.get("__dict__", ()))
    for name, value in state.get("__slots__", {}).items():
        object.__setattr__(wrapper, name, value)
    for cls, handler in state.get("<handlers>", ()):
        wrapper.register(cls, handler)
    forward(wrapper)


def wrapper_singleton(name: str, copy: object) -> object:
    """Return the script's object of that name if it has the same class, or else the saved copy."""
    own = edits.script_object(name)
    return own if type(own) is type(copy) else copy
