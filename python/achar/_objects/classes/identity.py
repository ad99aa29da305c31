"""Avoids making a second copy of a type variable, or of an archive's class, in one process.

Each is saved with a stamp, `(tokens, digest)`. Every process that saves its own version of the
class adds a random token, and a process that loads a stamp with its token reuses its own class. Any
other keeps one copy for each digest, so that a changed class is never taken for the old one.
"""

import os
import threading
import weakref
from types import CodeType
from typing import Any

from achar._objects.classes import introspect

Stamp = tuple[tuple[bytes, ...], bytes]

SINGLE_USE = b"!"
"""The digest of a class that depends on the objects saved with it, so each load makes a copy."""

_MOST_TOKENS = 8

lock = threading.RLock()
"""Held while a stamp is looked up, and while its class is created or filled."""


class _Record:
    """The stamp of one class or type variable, valid until the code of its methods changes."""

    def __init__(self, thing: object, tokens: tuple[bytes, ...]) -> None:
        key = id(thing)
        self.thing = weakref.ref(thing, lambda _, forget=_records.pop: forget(key, None))  # type: ignore[misc]
        self.tokens = tokens
        self.loaded_digest: bytes | None = None
        self.token_pid: int | None = None
        """The pid that added the last token. A forked child must add a token of its own."""
        self.code: list[CodeType] | None = None
        """The code of the methods, or `None` while the class is loading."""
        _records[key] = self

    def is_current(self) -> bool:
        return self.code is None or self.code == _code_of(self.thing())


_records: dict[int, _Record] = {}
_by_token: "weakref.WeakValueDictionary[bytes, _Record]" = weakref.WeakValueDictionary()
_by_digest: "weakref.WeakValueDictionary[tuple[bytes, bytes], _Record]" = (
    weakref.WeakValueDictionary()
)


def stamp(thing: object, digest: bytes = b"") -> Stamp:
    """Return the stamp to save with `thing`."""
    with lock:
        record = _records.get(id(thing))
        if record is None or not record.is_current():
            record = _Record(thing, ())
            record.code = _code_of(thing)
        if record.token_pid != os.getpid() and digest != record.loaded_digest:
            first, others = record.tokens[:1], record.tokens[1:]
            record.tokens = (*first, *others[-_MOST_TOKENS:], os.urandom(12))
            record.token_pid = os.getpid()
            _by_token[record.tokens[-1]] = record
        _by_digest[record.tokens[0], digest] = record
        return record.tokens, digest


def token_of(cls: type) -> bytes:
    """Return the first token of the stamps that archives have for `cls`."""
    record = _records.get(id(cls))
    return (record.tokens if record and record.is_current() else stamp(cls)[0])[0]


def archived_with(token: bytes) -> list[Any]:
    """List the classes that this process has saved to, or loaded from, archives with that token."""
    records = (record for (first, _), record in _by_digest.items() if first == token)
    return [record.thing() for record in records if record.code is not None]


def look_up(saved: Stamp) -> Any:
    """Return this process's class or type variable for the stamp, or `None`."""
    tokens, digest = saved
    copy = None if digest == SINGLE_USE else _by_digest.get((tokens[0], digest))
    for record in (*map(_by_token.get, tokens), copy):
        if record and record.is_current():
            return record.thing()
    return None


def register(thing: object, saved: Stamp) -> None:
    tokens, digest = saved
    record = _by_digest[tokens[0], digest] = _Record(thing, tokens)
    record.loaded_digest = None if digest == SINGLE_USE else digest


def record_code(thing: object) -> None:
    """Record the code of a class that has finished loading, to notice later changes."""
    _records[id(thing)].code = _code_of(thing)


def _code_of(thing: object) -> list[CodeType]:
    if not isinstance(thing, type):
        return []
    values = list(introspect.namespace_of(thing).items())
    # Only the outermost function is sure to be set when a class in a cycle has loaded. An inherited
    # __init__ is skipped: a protocol's subclass gains a copy when first instantiated.
    functions = (
        next(introspect.functions_in(value), None)
        for name, value in values
        if name != "__init__" or not any(value is base.__init__ for base in thing.__mro__[1:])  # type: ignore[misc]
    )
    return [function.__code__ for function in functions if function]


def _after_fork() -> None:
    lock._at_fork_reinit()  # type: ignore[attr-defined]
    _by_token.clear()


os.register_at_fork(after_in_child=_after_fork)
