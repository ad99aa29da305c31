"""Tracks how a DataLoader worker's own copy of the dataset changes between its reports.

Random generators and numbers can be restored in another process. Other changes are only detected.
"""

import io
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import Any

from achar._positions import reach
from achar._positions.generators import global_handles
from achar._positions.tape import States
from achar._state.classify import is_users

CHANGES = "changes"
"""A key that is present if something has changed that cannot be restored."""
LOST = "lost"
"""The key of such an attribute's name, unless it is only a growing cache or a file opened late."""

_NUMBER = "="
_NUMBERS = (bool, int, float)
_CONTAINERS = (list, dict, set, deque)
_MOST_OBJECTS = 16
_MOST_ITEMS = 1024
_MOST_BYTES = 1 << 15


class DatasetState:
    """Watches the generators reachable from `root`, and the attributes of the user's objects."""

    def __init__(self, root: Any) -> None:
        self._root = root
        found = reach.reachable_from(root)
        self._handles = global_handles() | reach.handles_in(found)
        owners = ((path, obj) for path, obj in found.items() if _is_watched(obj))
        self._owners = {path: vars(obj) for path, obj in islice(owners, _MOST_OBJECTS)}
        self._attributes = self._read_attributes()
        self._contents = self._read_contents()
        self._sent: States = {}
        self._unsent: States = {}
        self._has_changed, self._number = False, ""

    def _read_attributes(self) -> dict[tuple[str, str], tuple[Any, int]]:
        return {
            (path, name): (value, len(value) if type(value) in _CONTAINERS else 0)
            for path, attributes in self._owners.items()
            for name, value in attributes.items()
        }

    def _read_contents(self) -> dict[tuple[str, str], Any]:
        return {key: _contents_of(value) for key, (value, _) in self._attributes.items()}

    def drift(self) -> States:
        """Return the original values of the numbers that have changed, which a worker still has."""
        return {
            f"{path}{_NUMBER}{name}": value
            for (path, name), (value, _) in self._attributes.items()
            if _is_number(value) and _differs(self._owners[path].get(name), value)
        }

    def updates(self) -> States:
        """Return what has changed since the last call."""
        if self._compare_attributes() | self._compare_contents():
            self._unsent[CHANGES] = self._has_changed = True
        # A number may be meaningless without the other changes, like the index of a cached shard.
        if self._has_changed and self._number:
            self._unsent[LOST] = self._number
        updates, self._unsent = self._unsent, {}
        for key, handle in self._handles.items():
            if (state := handle.read()) != self._sent.get(key):
                updates[key] = self._sent[key] = state
        return updates

    def _compare_attributes(self) -> bool:
        before, self._attributes = self._attributes, self._read_attributes()
        numbers = {}
        has_changed = is_rebound = len(before) > len(self._attributes)
        for key, (value, length) in self._attributes.items():
            old, old_length = before.get(key, (None, 0))
            if value is old:
                has_changed |= length != old_length
            elif not _is_number(value):
                has_changed = is_rebound = True
                if old is not None:
                    self._unsent[LOST] = key[1]
            elif _differs(old, value):
                numbers[key] = value
        for key, value in numbers.items():
            # An "is open" flag must not be restored into a copy that has yet to open its file.
            if not (is_rebound and type(value) is bool):
                self._unsent[_NUMBER.join(key)], self._number = value, key[1]
        if is_rebound:
            handles = global_handles() | reach.handles_in(reach.reachable_from(self._root))
            for path in handles.keys() - self._handles.keys():
                self._unsent[LOST] = path.rpartition(".")[2]
            self._handles = handles
        return has_changed

    def _compare_contents(self) -> bool:
        before, self._contents = self._contents, self._read_contents()
        has_changed = False
        for key, contents in self._contents.items():
            value, old = self._attributes[key][0], before.get(key)
            # There is no telling whether an iterator has advanced, so assume that it has.
            is_iterator = hasattr(type(value), "__next__") and not isinstance(value, io.IOBase)
            if is_iterator or (old and contents and contents[: len(old)] != old):
                self._unsent[LOST], has_changed = key[1], True
        return has_changed

    def restore(self, states: States) -> None:
        for key, state in states.items():
            path, _, name = key.rpartition(_NUMBER)
            if key in self._handles:
                self._handles[key].write(state)
            elif _NUMBER in key and path in self._owners:
                self._owners[path][name] = self._unsent[key] = state
        self._attributes = self._read_attributes()


def generators_in(states: States) -> States:
    return {k: v for k, v in states.items() if k not in (CHANGES, LOST) and _NUMBER not in k}


def _is_watched(obj: Any) -> bool:
    cls = type(obj)
    return bool(cls.__dictoffset__) and not issubclass(cls, type) and is_users(cls.__module__)


def _is_number(value: Any) -> bool:
    return type(value) in _NUMBERS


def _differs(old: Any, number: Any) -> bool:
    return old is not number and (type(old) is not type(number) or old != number)


def _contents_of(value: Any) -> Any:
    """Return a prefix of a container or an array, to tell rewriting from mere appending."""
    if isinstance(value, list | dict | deque):
        members = value.values() if isinstance(value, dict) else value
        return list(map(id, islice(members, _MOST_ITEMS)))
    if hasattr(type(value), "__array__"):
        # Shared memory is not private to this worker's copy.
        with suppress(AttributeError, BufferError, TypeError, ValueError, RuntimeError):
            if not (hasattr(value, "is_shared") and value.is_shared()):
                array: Any = value.numpy() if hasattr(value, "numpy") else value
                return bytes(memoryview(array).cast("B")[:_MOST_BYTES])
    return None
