"""What the pickles of one task share in a worker: one copy of the script's globals, and classes.

A stream says nothing of this. The code that receives a task opens a `Scope` and loads within it.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from traceback import walk_stack
from typing import Any, Literal, NamedTuple

SCRIPT_MARK = "__achar_script__"
"""In a task, this key tells the script's globals from those of functions that it has loaded."""

Stage = Literal["task", "input", "running"]
"""What is being loaded: the task as it was submitted; older data, which supplies only what the
task has not; or whatever the running task loads itself, which changes nothing that it has."""


class Kept:
    """The globals and class attributes that a worker has set up for itself."""

    def __init__(self) -> None:
        self.namespaces: dict[str, dict[str, Any]] = {}
        """By module name, the globals that the set-up ran in. Tasks run in them too."""
        self.names: dict[int, set[str]] = {}
        """By the id of each of those, the names that it had after the set-up."""
        self.places: dict[tuple[int, str], object] = {}
        """Maps the id of a namespace or class, and a name that is set in it, to that owner."""
        self.doubts: dict[tuple[int, str], Callable[[object], bool]] = {}
        """For a place that may only have been read, a test of whether a value equals its own."""

    def refuses(self, owner: object, name: str, value: object) -> bool:
        """Whether a task's `value` must not replace the worker's."""
        key = id(owner), name
        if (is_same := self.doubts.pop(key, None)) and is_same(value):
            del self.places[key]
        return key in self.places


class Scope:
    """The globals and classes of one task. Until it is closed, no other load changes them."""

    def __init__(
        self,
        kept: Kept | None = None,
        *,
        after: "Scope | None" = None,
        adopts: bool = False,
        copies: Literal["never", "if busy", "always"] = "if busy",
    ) -> None:
        self.kept = kept or Kept()
        self.adopts = adopts
        """Whether this process is the sender's child, and so may have the script's classes."""
        self.copies = copies
        """When to make a class for this scope alone, rather than use the process's."""
        earlier = after.namespaces if after else {}
        self.namespaces: dict[str, dict[str, Any]] = earlier | self.kept.namespaces
        """The scope `after` which this one runs hands on its own, so compiled code stays valid."""
        self._bound: set[tuple[int, str]] = set()
        self.classes: dict[bytes, type] = {}
        self.copied: set[int] = set()
        """The ids of those classes that are this scope's alone."""
        self.joined: set[bytes] = set()
        """The tokens of those that another scope has filled, with what this one would have."""
        self._pid: int | None = os.getpid()

    @property
    def is_open(self) -> bool:
        return self._pid == os.getpid()

    def close(self) -> None:
        self._pid = None
        self.classes.clear()

    @contextmanager
    def at(self, stage: Stage) -> Iterator[None]:
        token = active.set(Active(self, stage))
        try:
            yield
        finally:
            active.reset(token)

    def bind(
        self, namespace: dict[str, Any], values: dict[str, Any], used: Iterable[str], stage: Stage
    ) -> None:
        """Store the values of the globals that code has `used` in a namespace of this scope."""
        original = self.kept.names.get(id(namespace), ())
        for name in used:
            place = id(namespace), name
            if stage == "input" and place in self._bound:
                continue
            self._bound.add(place)
            if name not in values:
                is_workers = name in original or place in self.kept.places
                if not is_workers:
                    namespace.pop(name, None)  # An earlier task left it.
            elif not self.kept.refuses(namespace, name, values[name]):
                namespace[name] = values[name]


class Active(NamedTuple):
    scope: Scope
    stage: Stage


active: ContextVar[Active | None] = ContextVar("achar.scope", default=None)


def is_in_a_task() -> bool:
    """Whether the caller is a task's code. A worker's own script is then out of date."""
    return any(SCRIPT_MARK in frame.f_globals for frame, _ in walk_stack(sys._getframe()))


def namespace_for(saved: dict[str, Any]) -> dict[str, Any]:
    """Return the globals for a function that was saved with the copy `saved`."""
    now = active.get()
    if now is None or now.stage == "running":
        saved.pop(SCRIPT_MARK, None)
        return saved
    name = str(saved.get("__name__"))
    if SCRIPT_MARK in saved:
        return now.scope.namespaces.setdefault(name, saved)
    return saved if name == "__main__" else now.scope.namespaces.get(name, saved)


def sharing(namespace: dict[str, Any]) -> Active | None:
    """Return the load in progress, if `namespace` is one of its scope's."""
    now = active.get()
    if now is None or now.stage == "running":
        return None
    return now if any(namespace is one for one in now.scope.namespaces.values()) else None
