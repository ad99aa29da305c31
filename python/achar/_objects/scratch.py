"""Keeps what a reducer or rebuilding function computes, until the walk or the load ends."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_T = TypeVar("_T")


class Scratch:
    """A cache in which each caller picks its own key, usually the calling function."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Return the value under `key`, calling `make` the first time."""
        if key not in self._values:
            self._values[key] = make()
        return self._values[key]

    def for_object(self, key: Hashable, obj: object, make: Callable[[], _T]) -> _T:
        """Like `get`, with one value for each `obj`. Keeping `obj` alive keeps its id unique."""
        return self.get((key, id(obj)), lambda: (make(), obj))[0]
