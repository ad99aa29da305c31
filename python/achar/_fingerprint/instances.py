"""Hashes an instance without what mere use has left in it, by reducing a revised twin of it."""

import enum
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from achar import _libraries
from achar._fingerprint import cached_properties
from achar._native.walk import Global
from achar._objects import Reducer
from achar._objects.attributes import definer, instance_dict
from achar._objects.classes import introspect

if TYPE_CHECKING:
    from achar._fingerprint.session import FingerprintSession

Reviser = Callable[[Any, "FingerprintSession"], None]
"""Changes the attributes of a twin. Their values are still the original's, and must not change."""


def without(*names: str) -> Reviser:
    def revise(twin: object, session: "FingerprintSession") -> None:
        for name in names:
            instance_dict(twin).pop(name, None)

    return revise


def revising(cls: type, reducers: tuple[Reducer, ...]) -> tuple[Any, ...]:
    """Return `reducers`, or a reducer that gives them twins if instances of `cls` need revising."""
    tables = [getattr(hook, "REVISERS", {}) for hook in _libraries.of_class(cls, "fingerprint")]
    names = [base.__name__ for base in cls.__mro__]
    revisers = [table[name] for table in tables for name in names if name in table]
    properties = cached_properties.of_class(cls)
    if not (revisers or properties) or not _can_have_twins(cls):
        return reducers

    def reduce(obj: object, session: "FingerprintSession") -> Any:
        if not revisers and properties.keys().isdisjoint(instance_dict(obj)):
            return first_answer(reducers, obj, session)
        # A twin would not be recognized as an object that goes by its name.
        if type(answer := first_answer(reducers, obj, session)) is Global:
            return answer
        twin = cached_properties.twin_of(obj)
        for name in cached_properties.redundant(obj, properties, session):
            del instance_dict(twin)[name]
        for revise in revisers:
            revise(twin, session)
        answer = first_answer(reducers, twin, session)
        return twin.__reduce_ex__(5) if answer is NotImplemented else answer

    return (reduce,)


def first_answer(reducers: tuple[Reducer, ...], obj: object, session: Any) -> Any:
    answers = (reducer(obj, session) for reducer in reducers)
    return next((one for one in answers if one is not NotImplemented), NotImplemented)


def _can_have_twins(cls: type) -> bool:
    """Whether attributes are all that an instance has, and a second one can be thrown away."""
    is_plain = introspect.native(cls, "__new__") is object.__new__
    return is_plain and not definer(cls, "__del__") and not issubclass(cls, enum.Enum)
