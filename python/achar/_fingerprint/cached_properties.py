"""Finds the filled cached properties that say nothing which the rest of their object does not.

One that was assigned, or filled before the object changed, gives another result and has to count.
Nothing records how a value got there, so it is computed again on a copy, and compared.
"""

import copy
import gc
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from achar._fingerprint import rehearsal, values
from achar._native.walk import Global, Recipe, set_dict
from achar._objects.attributes import definer, instance_dict, set_attributes, slots_of
from achar._objects.classes import introspect

if TYPE_CHECKING:
    from achar._fingerprint.session import FingerprintSession

# What functools, torch and other libraries call a descriptor that stores its result in `__dict__`.
_DESCRIPTORS = ("cached_property", "lazy_property")
# Past either limit, filled properties simply count.
_MOST_OBJECTS = 1000
_MOST_COPIED_BYTES = 1 << 30

_SLOW_SECONDS = 0.01
_MOST_REMEMBERED = 1024

_slow: dict[int, tuple[str, list[str]]] = {}
"""By the `id` of an object whose properties are slow: its whole digest, and the redundant names."""


def of_class(cls: type) -> dict[str, Any]:
    """Return the cached properties of `cls` by name."""
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__[:-1]):
        members |= introspect.namespace_of(base)
    return {name: one for name, one in members.items() if type(one).__name__ in _DESCRIPTORS}


def twin_of(obj: object) -> Any:
    """Return a shallow copy, made without running any code of its class."""
    twin = object.__new__(type(obj))
    set_attributes(twin, slots_of(obj))
    set_dict(twin, dict(instance_dict(obj)))
    return twin


def redundant(obj: object, properties: dict[str, Any], session: "FingerprintSession") -> list[str]:
    """Return the names of the filled `properties` that `obj` would fill with the same values."""
    filled = {name: properties[name] for name in instance_dict(obj) if name in properties}
    if (
        not filled
        or session.is_nested
        or next(session.scratch.get(redundant, count)) >= _MOST_OBJECTS
    ):
        return []
    try:
        if id(obj) in _slow and (known := _slow[id(obj)])[0] == session.digest_of(obj):
            return known[1]
        start = time.perf_counter()
        names = _recomputable(obj, filled, session)
        if time.perf_counter() - start > _SLOW_SECONDS:
            if len(_slow) >= _MOST_REMEMBERED:
                _slow.clear()
            _slow[id(obj)] = session.digest_of(obj), names
        return names
    except Exception:  # It cannot be copied. If it cannot be hashed either, the walk will say so.
        return []


def _recomputable(obj: object, filled: dict[str, Any], session: "FingerprintSession") -> list[str]:
    # A library's property is trusted to leave its object as it is.
    owners = (definer(type(obj), name) or object for name in filled)
    is_own = any(session.copies(introspect.module_of(owner)) for owner in owners)
    copied = _deep_copy(obj, session) if is_own else obj
    rest = dict(instance_dict(obj))
    names: list[str] = []
    # Two may each follow from the other, so a value is computed only from those that stay.
    for name in reversed(filled):
        twin = twin_of(copied)
        for left_out in (*names, name):
            instance_dict(twin).pop(left_out, None)
        held = rest.pop(name)
        if gives(
            partial(filled[name].__get__, twin, type(twin)),
            held,
            rest,
            (obj, copied, twin),
            session,
        ):
            names.append(name)
        else:
            rest[name] = held
    return names


def gives(
    compute: Callable[[], object],
    held: object,
    attributes: dict[str, Any],
    versions: tuple[object, ...],
    session: "FingerprintSession",
) -> bool:
    """Whether `compute()` equals `held`, if an object's versions and their attributes are one."""
    try:
        fresh = rehearsal.run(compute, session)
        marks = _marks(attributes, versions)
        return fresh is held or session.digest_of(fresh, marks) == session.digest_of(held, marks)
    except (Exception, rehearsal.Stopped):
        return False


def _marks(attributes: dict[str, Any], versions: tuple[object, ...]) -> tuple[Any, ...]:
    """Return stand-ins for the versions and their attributes, at which a comparison stops."""
    parts = {id(version): (version, "<self>") for version in versions}
    for name, value in attributes.items():
        if value is not None and not values.is_immutable(type(value)):
            for version in versions:
                part = instance_dict(version).get(name, value)
                parts.setdefault(id(part), (part, name))
    return tuple((part, Recipe(Global("", "part"), (name,))) for part, name in parts.values())


def _deep_copy(obj: object, session: "FingerprintSession") -> object:
    """Copy `obj`, or raise. What several objects of one walk share is copied only once."""
    memo: dict[int, Any] = session.scratch.get(_deep_copy, dict)
    parts, seen, size = [obj], {id(obj)}, 0
    for part in parts:
        cls = type(part)
        if id(part) in memo or issubclass(cls, type | ModuleType | FunctionType):
            continue
        size += part.nbytes if hasattr(cls, "__dlpack__") and hasattr(cls, "nbytes") else 0  # type: ignore[attr-defined]
        # A copy's `__del__` might remove what the original still needs.
        if size > _MOST_COPIED_BYTES or type(introspect.inherited(cls, "__del__")) is FunctionType:
            raise copy.Error(cls)
        new = {id(each): each for each in gc.get_referents(part) if id(each) not in seen}
        seen.update(new)
        parts += new.values()
    try:
        return copy.deepcopy(obj, memo)
    except Exception:
        memo.clear()  # It holds half-made copies.
        raise
