"""Reads and sets any library's random generators, fast enough to do so at every item."""

import ctypes
import random
import struct
from collections.abc import Callable
from typing import Any

from achar import _libraries

_WORDS = struct.Struct("<625I")
_HEADER = object.__basicsize__


class Handle:
    """Reads and writes one generator's state as plain data. Equal states give equal draws."""

    def __init__(
        self,
        read: Callable[[], Any],
        write: Callable[[Any], object],
        stamp: Callable[[], object] | None = None,
    ) -> None:
        """`stamp` returns a value that changes whenever the state does, and is cheaper to read."""
        self._read, self._write, self._stamp = read, write, stamp
        self._known: tuple[object, Any] = None, None

    def read(self) -> Any:
        if self._stamp is None:
            return self._read()
        if (stamp := self._stamp()) != self._known[0]:
            self._known = stamp, self._read()
        return self._known[1]

    def write(self, state: Any) -> None:
        if state != self.read():
            self._write(state)


def fields_of(obj: object) -> bytes:
    """Return a native object's raw memory, as a stamp for one that stores its state inline."""
    return ctypes.string_at(id(obj) + _HEADER, type(obj).__basicsize__ - _HEADER)


def handle_of(obj: Any) -> Handle | None:
    if issubclass(type(obj), random.Random):
        return None if isinstance(obj, random.SystemRandom) else _handle_of_random(obj)
    hooks = _libraries.of_class(type(obj), "positions")
    handles = (hook.handle_of(obj) for hook in hooks if hasattr(hook, "handle_of"))
    return next(filter(None, handles), None)


def global_handles() -> dict[str, Handle]:
    handles = {"random": _handle_of_random(random.random.__self__)}  # type: ignore[attr-defined]
    for hook in _libraries.imported("positions").values():
        handles.update(getattr(hook, "global_handles", dict)())
    return handles


def _handle_of_random(generator: Any) -> Handle:
    def read() -> tuple[bytes, float | None]:
        _, words, gaussian = random.Random.getstate(generator)
        return _WORDS.pack(*words), gaussian

    def write(state: tuple[bytes, float | None]) -> None:
        random.Random.setstate(generator, (generator.VERSION, _WORDS.unpack(state[0]), state[1]))

    return Handle(read, write, lambda: (fields_of(generator), generator.gauss_next))
