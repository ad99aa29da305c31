"""Defines the pairs that matching works on, and the steps that it produces."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from achar._state.kinds import CONTENTS, Kind, Parts

WHOLE = ("whole",)
"""The key of a step's only part, if that is a built object whose own parts are to be copied in."""

Role = Literal["loose", "named", "weight"]
"""How strictly a live object must be kept. A `loose` one is replaced if the saved one differs.

A `named` one is reached from the root through dicts alone, so the caller probably has a variable
for it, and a model or an array has to fit. A `weight` has to fit, and is always written in place.
"""


class Pair(NamedTuple):
    saved: Any
    live: Any
    kind: Kind
    name: str
    role: Role

    def name_of(self, key: Any) -> str:
        if type(key) is str and len(key) < 200:
            return f"{self.name}.{key}" if self.name else key
        return f"{self.name}[{key if type(key) is int and key.bit_length() < 64 else '...'}]"


class Step(NamedTuple):
    """A write whose values have yet to be built."""

    live: Any
    kind: Kind
    name: str
    parts: Parts


class Call(Kind):
    """A kind that passes the contents to a function once everything else has been assigned."""

    def __init__(self, function: Callable[[Any, Any], object]) -> None:
        self._function = function

    def finish(self, obj: Any, changed: Parts) -> None:
        self._function(obj, changed[CONTENTS])


def uses_state_dict(pair: Pair) -> bool:
    """Return whether the object has a `state_dict`, and no library has a specific kind for it."""
    return pair.kind.has_state_dict and pair.kind.is_always_saved
