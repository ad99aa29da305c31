"""Avoids making a second copy of a class or type variable that this process already has.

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

_MOST_HOLDERS = 8

lock = threading.RLock()
"""Held while a stamp is looked up, and while its class is created or filled."""


class _Record:
    """The stamp of one class or type variable, valid until the code of its methods changes."""

    def __init__(self, thing: object, holders: tuple[bytes, ...]) -> None:
        key = id(thing)
        self.thing = weakref.ref(thing, lambda _, forget=_records.pop: forget(key, None))  # type: ignore[misc]
        self.holders = holders
        self.loaded_revision: bytes | None = None
        self.marked_by: int | None = None
        """The pid that added the last token. A forked child must add a token of its own."""
        self.code: list[CodeType] | None = None
        """The code of the methods, or `None` while the class is loading."""
        _records[key] = self

    def is_current(self) -> bool:
        return self.code is None or self.code == _code_of(self.thing())


_records: dict[int, _Record] = {}
_by_mark: "weakref.WeakValueDictionary[bytes, _Record]" = weakref.WeakValueDictionary()
_by_revision: "weakref.WeakValueDictionary[tuple[bytes, bytes], _Record]" = (
    weakref.WeakValueDictionary()
)


def stamp(thing: object, revision: bytes = b"") -> Stamp:
    """Return the stamp to save with `thing`."""
    with lock:
        record = _records.get(id(thing))
        if record is None or not record.is_current():
            record = _Record(thing, ())
            record.code = _code_of(thing)
        if record.marked_by != os.getpid() and revision != record.loaded_revision:
            first, others = record.holders[:1], record.holders[1:]
            record.holders = (*first, *others[-_MOST_HOLDERS:], os.urandom(12))
            record.marked_by = os.getpid()
            _by_mark[record.holders[-1]] = record
        _by_revision[record.holders[0], revision] = record
        return record.holders, revision


def recall(saved: Stamp) -> Any:
    """Return this process's class or type variable for the stamp, or `None`."""
    holders, revision = saved
    copy = None if revision == SINGLE_USE else _by_revision.get((holders[0], revision))
    for record in (*map(_by_mark.get, holders), copy):
        if record and record.is_current():
            return record.thing()
    return None


def remember(thing: object, saved: Stamp) -> None:
    holders, revision = saved
    record = _by_revision[holders[0], revision] = _Record(thing, holders)
    record.loaded_revision = None if revision == SINGLE_USE else revision


def settle(thing: object) -> None:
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
    _by_mark.clear()


os.register_at_fork(after_in_child=_after_fork)
