"""Handles set and dict keys in a cycle, which are hashed before their state has been loaded."""

from enum import Enum
from typing import TYPE_CHECKING, Any

from achar._native.walk import Global, Recipe
from achar._objects.attributes import instance_dict, slots_of

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_PRIME = Global("achar._rebuild", "cycle_prime")
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_DEEPEST_TUPLE = 8


def primer(key: object, session: "Session") -> Any:
    """Return a recipe that sets the attributes that the hash of `key` needs. See `Session`."""
    known: dict[int, Any] = session.scratch.get(primer, dict)
    if id(key) in known:
        return known[id(key)]
    needed = _attributes_for_hash(key)
    # Prime a key only the first time. The walk's memo keeps it alive, so its id stays unique.
    known[id(key)] = NotImplemented if needed is None else None
    return Recipe(_PRIME, (key, needed)) if needed else known[id(key)]


def hashes_alone(key: Any, session: "Session") -> bool:
    """Whether the hash depends only on simple attributes. One instance is tested per class."""
    known: dict[type, bool] = session.scratch.get(hashes_alone, dict)
    pending = [key]
    while pending:
        cls: Any = type(part := pending.pop())
        if cls.__hash__ in (tuple.__hash__, frozenset.__hash__):
            pending.extend(part)
        elif cls.__hash__ is not object.__hash__ and not _is_simple(part):
            if cls not in known:
                known[cls] = _attributes_for_hash(part) is not None
            if not known[cls]:
                return False
    return True


def _attributes_for_hash(key: object) -> dict[str, object] | None:
    """Find by trial the attributes that the hash needs, or `None` if simple ones do not suffice."""
    cls = type(key)
    if cls.__hash__ in (tuple.__hash__, frozenset.__hash__, str.__hash__, int.__hash__):
        return {}
    if hasattr(cls, "__del__"):  # It would run on the blank trial instance.
        return None
    attributes = {**instance_dict(key), **slots_of(key)}
    simple = {name: value for name, value in attributes.items() if _is_simple(value)}
    if not _hashes_alike(key, simple):
        return None
    # Keep only what the hash needs, since __getstate__ may deliberately omit the others.
    for name in list(simple):
        if _hashes_alike(key, fewer := {n: v for n, v in simple.items() if n != name}):
            simple = fewer
    return simple


def _is_simple(value: Any, depth: int = 0) -> bool:
    if type(value) in (tuple, frozenset):
        return depth < _DEEPEST_TUPLE and all(_is_simple(item, depth + 1) for item in value)
    return type(value) in _ATOMS or isinstance(value, Enum)


def _hashes_alike(key: object, attributes: dict[str, object]) -> bool:
    try:
        return hash(cycle_prime(object.__new__(type(key)), attributes)) == hash(key)
    except Exception:  # The user's __hash__ may raise anything on a blank instance.
        return False


def cycle_prime(key: Any, attributes: dict[str, object]) -> Any:
    """Set the attributes that the hash of `key` needs, ahead of the rest of its state."""
    for name, value in attributes.items():
        object.__setattr__(key, name, value)
    return key
