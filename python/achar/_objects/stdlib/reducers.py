"""Chooses the reducer for a class of the standard library, from the other modules' tables."""

import sys
from typing import Any

from achar._objects import Reducer
from achar._objects.classes import hints, sentinels
from achar._objects.stdlib import containers, descriptors, exceptions, logs, system, threads, weak

# Keyed by top-level package and class name, so that recognising a class imports nothing.
_RULES: dict[str, Reducer] = {
    **containers.RULES,
    **descriptors.RULES,
    **hints.RULES,
    **logs.RULES,
    **system.RULES,
    **threads.RULES,
    **weak.RULES,
}

_PICKLING_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__")


def reducer_for(cls: type) -> Reducer | None:
    if issubclass(cls, type):
        return None
    if cls is type(sys.stdout) or cls is type(sys.stderr) or cls is type(sys.stdin):
        return system.stream_or(_inherited_rule(cls))
    return _inherited_rule(cls) or sentinels.reducer_for(cls)


def _inherited_rule(cls: type) -> Reducer | None:
    """Return the reducer of the nearest base that has one, unless a subclass overrides pickling."""
    for base in cls.__mro__[:-1]:
        package = str(base.__module__).partition(".")[0]
        if rule := _RULES.get(f"{package}.{base.__name__}"):
            return rule
        if package == "builtins" and issubclass(base, BaseException):
            return exceptions.reducer_for(cls)
        own: Any = vars(base)
        if "_field_defaults" in own and tuple in base.__bases__:
            return containers.named_tuple_reducer(cls)
        if any(hook in own for hook in _PICKLING_HOOKS):
            break
    return None
