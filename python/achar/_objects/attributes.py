"""Reads and sets an object's attributes without running its `__getattr__` or `__setattr__`."""

import builtins
import sys
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

from achar._errors import LoadError

FROZEN_DICT: Any = getattr(builtins, "frozendict", dict)
"""`frozendict`, which came with Python 3.15. Before that it is `dict`."""


def definer(cls: type, name: str) -> type | None:
    """Return the first class in the MRO of `cls` that defines `name`."""
    for base in cls.__mro__:
        if name in vars(base):
            return base
    return None


def instance_dict(obj: object) -> dict[str, Any]:
    """Return the live `__dict__` of `obj`, or `{}`. A lazy module or a proxy is not asked."""
    try:
        attributes = object.__getattribute__(obj, "__dict__")
    except Exception:
        return {}
    return attributes if isinstance(attributes, dict) else {}


def resolved(variable: Any) -> Any:
    """Return the value of a global. One that `lazy import` has bound is imported now."""
    is_lazy = sys.version_info >= (3, 15) and type(variable).__name__ == "lazy_import"
    return variable.resolve() if is_lazy else variable


def slots_of(obj: object) -> dict[str, Any]:
    """Return the values in the `__slots__` of `obj`, leaving out those that are empty."""
    values = {}
    for base in reversed(type(obj).__mro__):
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):
                    values[name] = slot.__get__(obj)
    return values


def attributes_of(obj: object) -> dict[str, Any]:
    """Return a new dict of the `__dict__` and slots of `obj`, in the order that pickle stores."""
    return flatten_state(object.__getstate__(obj))


def flatten_state(state: Any) -> dict[str, Any]:
    """Merge a state, in any of the shapes that `object.__getstate__` gives, into one new dict."""
    if isinstance(state, tuple):
        attributes, slots = state
        return {**(attributes or {}), **slots}
    return dict(state or {})


def set_attributes(obj: object, attributes: dict[str, Any]) -> None:
    """The inverse of `attributes_of`. It runs no property and no `__setattr__`."""
    if type(attributes) is not dict or not all(type(name) is str for name in attributes):
        raise LoadError(f"the attributes of a {type(obj).__name__} are not a dict of names")
    for name, value in attributes.items():
        owner = definer(type(obj), name)
        slot = vars(owner)[name] if owner else None
        if isinstance(slot, MemberDescriptorType):
            slot.__set__(obj, value)
        else:
            vars(obj)[name] = value
