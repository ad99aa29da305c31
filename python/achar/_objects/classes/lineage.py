"""Keeps one class per process for a class that is pickled repeatedly, with its latest contents.

Its stamp is `((token,), origin)`, and never changes. The process that first sent the class owns
it, and no load changes it there. In any other, a load fills it again, unless a task is using it.
"""

import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from achar._objects import scopes
from achar._objects.attributes import instance_dict
from achar._objects.classes import identity, introspect
from achar._objects.functions import importability

# An origin is one of these and the class's address. A digest, as in an archive, has another length.
_NAMED, _UNNAMED = b"=", b"~"
_ORIGIN_SIZE = 9


class _Lineage:
    def __init__(self, cls: type, stamp: identity.Stamp, owner: int | None = None) -> None:
        key = id(cls)
        self.cls = weakref.ref(cls, lambda _, forget=_lineages.pop: forget(key, None))  # type: ignore[misc]
        self.stamp, self.owner = stamp, owner
        self.users: weakref.WeakSet[scopes.Scope] = weakref.WeakSet()
        self.offer: bytes | None = None
        """The digest of its contents, if none of its users changes them."""
        _lineages[key] = self

    def is_free(self) -> bool:
        return self.owner != os.getpid() and not any(user.is_open for user in self.users)

    def lend(self, scope: scopes.Scope) -> None:
        scope.classes[self.stamp[0][0]] = cast(type, self.cls())
        self.users = weakref.WeakSet([scope, *(user for user in self.users if user.is_open)])


_lineages: dict[int, _Lineage] = {}
_shared: "weakref.WeakValueDictionary[bytes, _Lineage]" = weakref.WeakValueDictionary()
"""By token, this process's one class. A copy that was made for one scope is not here."""


def has_script() -> bool:
    """Whether this process was spawned, and has run its parent's script."""
    return instance_dict(sys.modules.get("__main__")).get("__name__") == "__mp_main__"


def is_stamp(stamp: identity.Stamp) -> bool:
    return len(stamp[1]) == _ORIGIN_SIZE


def stamp(cls: type) -> identity.Stamp:
    with identity.lock:
        if id(cls) not in _lineages:
            # An archive has the same token, so a worker that loads one gets the same class.
            token = identity.token_of(cls)
            if token in _shared:
                token = os.urandom(len(token))
            origin = (_NAMED if _script_class(cls.__qualname__) is cls else _UNNAMED) + _address(
                cls
            )
            _shared[token] = _Lineage(cls, ((token,), origin), os.getpid())
        return _lineages[id(cls)].stamp


def has(cls: type) -> bool:
    """Whether `cls` has been sent or received in a pickle."""
    return id(cls) in _lineages


def is_received(cls: type) -> bool:
    return has(cls) and _lineages[id(cls)].owner != os.getpid()


def is_copy(cls: type) -> bool:
    """Whether the process has another class for this one, which is a scope's own."""
    known = _lineages.get(id(cls))
    return known is not None and _shared.get(known.stamp[0][0], known) is not known


def has_any() -> bool:
    return bool(_lineages)


def received(token: bytes) -> type | None:
    """Return the class that another process has sent under this token, if any."""
    known = _shared.get(token)
    return known.cls() if known and known.owner != os.getpid() else None


def find(
    stamp: identity.Stamp, qualname: str, bases: tuple[type, ...], fits: Callable[[type], bool]
) -> tuple[type | None, bool]:
    """Return the class to load into, or `None` for a new one, and whether to fill it."""
    token, now = stamp[0][0], scopes.active.get()
    if now and (cls := now.scope.classes.get(token)) is not None:
        return cls, now.stage == "task" and token not in now.scope.joined
    scope = now.scope if now and now.stage != "running" else None
    if scope and scope.copies == "always":
        return None, True
    known = _shared.get(token)
    if known is None and (cls := _present(stamp, qualname, bool(scope and scope.adopts), bases)):
        with suppress(Exception):  # An enum's values may not compare.
            if fits(cls):
                known = _shared[token] = _Lineage(cls, stamp, None if scope else os.getpid())
    cls = known.cls() if known else None
    if known is None or cls is None or list(map(id, cls.__bases__)) != list(map(id, bases)):
        return None, True
    if not known.is_free():
        return (None, True) if scope and scope.copies != "never" else (cls, False)
    known.offer = None
    if scope:
        known.lend(scope)
    return cls, True


@contextmanager
def sharing(scope: scopes.Scope, digests: list[tuple[type, bytes]]) -> Iterator[None]:
    """Around the load of a task that cannot change these classes, share them with others like it.

    `digests` must include each class that another of them leads to.
    """
    wanted = {stamp(cls)[0][0]: digest for cls, digest in digests}
    with identity.lock:
        for token, digest in wanted.items():
            if (known := _shared.get(token)) and known.offer == digest and not known.is_free():
                known.lend(scope)
                scope.joined.add(token)
    yield
    with identity.lock:
        if all(token in _shared and scope in _shared[token].users for token in wanted):
            for token, digest in wanted.items():
                _shared[token].offer = digest


def in_this_task(cls: type) -> type:
    """Return the class that the running task has in place of the process's `cls`."""
    now, known = scopes.active.get(), _lineages.get(id(cls))
    return now.scope.classes.get(known.stamp[0][0], cls) if now and known else cls


def add(cls: type, stamp: identity.Stamp) -> None:
    """Record a new, empty class."""
    token, now = stamp[0][0], scopes.active.get()
    lineage = _Lineage(cls, stamp)
    if now is None or now.stage == "running":
        if token not in _shared or _shared[token].is_free():
            _shared[token] = lineage
    else:
        lineage.lend(now.scope)
        # Other threads must not find it until it is filled.
        now.scope.copied.add(id(cls))


def finish(cls: type) -> None:
    """Make a class that a scope has just created the process's own, if it has no other."""
    now, lineage = scopes.active.get(), _lineages[id(cls)]
    if now is None or now.scope.copies == "always" or id(cls) not in now.scope.copied:
        return
    token = lineage.stamp[0][0]
    has_copied_base = any(id(one) in now.scope.copied for one in (type(cls), *cls.__bases__))
    if not has_copied_base and token not in _shared:
        _shared[token] = lineage
        now.scope.copied.remove(id(cls))


def _present(stamp: identity.Stamp, qualname: str, is_child: bool, bases: tuple[type, ...]) -> Any:
    """Find the sender's class among those that came from an archive, a fork or the script."""
    (token,), origin = stamp
    found = sorted(identity.archived_with(token), key=lambda one: _address(one) != origin[1:])
    if is_child and has_script():
        found += [_script_class(qualname)] if origin[:1] == _NAMED else []
    elif is_child:
        siblings: list[type] = type.__subclasses__(bases[0])
        found[:0] = [one for one in siblings if _address(one) == origin[1:]]
    for cls in found:
        is_new = cls is not None and id(cls) not in _lineages and cls.__qualname__ == qualname
        if is_new and list(map(id, cls.__bases__)) == list(map(id, bases)):
            return cls
    return None


def _script_class(qualname: str) -> Any:
    found = importability.look_up(sys.modules.get("__main__"), qualname)
    return found if isinstance(found, type) and introspect.module_of(found) == "__main__" else None


def _address(cls: type) -> bytes:
    return id(cls).to_bytes(8)
