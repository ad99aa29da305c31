"""Rebuilds the objects of the standard library that no single public call can make."""

import io
import os
import weakref
from collections import deque
from contextvars import Context, ContextVar
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from achar._errors import LoadError
from achar._objects import load_context
from achar._objects.attributes import instance_dict
from achar._objects.classes import introspect
from achar._objects.functions.importability import look_up

_HOMES = (
    *("builtins", "collections", "_contextvars", "_weakrefset"),
    *("threading", "queue", "_queue", "asyncio"),
)


def std_construct(
    cls: type, base: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Make an instance of `cls`, running only the constructor of `base`."""
    is_bare = base.__new__ is object.__new__
    obj = object.__new__(cls) if is_bare else base.__new__(cls, *arguments, **keywords)
    if base.__init__ is not object.__init__:
        base.__init__(obj, *arguments, **keywords)
    return obj


def std_fill(obj: Any, state: tuple[dict[str, Any], Any]) -> None:
    """Set attributes without running hooks, then an event's flag or a container's items."""
    attributes, contents = state
    for name, value in attributes.items():
        slots = (introspect.namespace_of(cls).get(name) for cls in type(obj).__mro__)
        slot = next(
            (s for s in slots if type(s) in (MemberDescriptorType, GetSetDescriptorType)), None
        )
        if slot is None:
            instance_dict(obj)[name] = value
        else:
            slot.__set__(obj, value)
    if contents is not None:
        _put_back(obj, contents)


def _put_back(obj: Any, contents: Any) -> None:
    # Bypass a subclass's methods, which already processed these items when they were added.
    base: Any = next(c for c in type(obj).__mro__ if c.__module__.partition(".")[0] in _HOMES)
    if contents is True:
        base.set(obj)
    elif issubclass(base, dict):
        for key, value in contents.items():
            base.__setitem__(obj, key, value)
    elif base is list or base is deque:
        base.extend(obj, contents)
    elif base is Context:
        for variable, value in contents.items():
            obj.run(variable.set, value)
    elif base is weakref.WeakSet:
        base.update(obj, contents)
    elif base.__module__ == "queue":
        # The consumers of earlier items no longer exist, so only these items are unfinished.
        obj.queue, obj.unfinished_tasks = contents, len(contents)
    elif base.qsize(obj) == 0:
        for item in contents:
            base.put_nowait(obj, item)


def std_context_variable(name: str, default: object) -> ContextVar[Any]:
    return ContextVar(name, default=default)


def std_dead_reference(is_proxy: bool) -> Any:
    target: set[None] = set()
    return weakref.proxy(target) if is_proxy else weakref.ref(target)


def std_closed_file(name: object, is_text: bool) -> io.IOBase:
    file = io.StringIO() if is_text else io.BytesIO()
    file.close()
    if name is not None:
        vars(file)["name"] = name
    return file


def std_ended_thread(cls: type, name: str, daemon: bool) -> Any:
    """Make a thread of class `cls` that has ended without running anything."""
    from threading import Thread

    thread: Any = object.__new__(cls)
    Thread.__init__(thread, name=name, daemon=daemon)
    vars(thread)["run"] = tuple
    Thread.start(thread)
    Thread.join(thread)
    del vars(thread)["run"]
    return thread


def std_memoryview(
    buffer: bytes | bytearray,
    start: int,
    size: int,
    format: str,
    shape: tuple[int, ...],
    readonly: bool,
) -> memoryview:
    kinds = tuple(map(type, (start, size, format, shape, readonly)))
    if (
        type(buffer) not in (bytes, bytearray)
        or kinds != (int, int, str, tuple, bool)
        or any(type(length) is not int for length in shape)
        or not 0 <= start <= start + size <= len(buffer)
    ):
        raise LoadError("a memoryview does not fit the bytes that it shows")
    view: Any = memoryview(buffer)[start : start + size]
    if size:
        view = view.cast(format, shape)
    elif format != "B":
        view = memoryview(type(buffer)(16)).cast(format)[:0]  # type: ignore[call-overload]
    return view.toreadonly() if readonly else view


def std_sentinel(name: str) -> object:
    """Return the loading script's `name = object()`, which its code compares with, or a new one."""
    return std_sentinel_or(name, object())


def std_sentinel_or(name: str, spare: object) -> object:
    """Return the loading script's sentinel of this name, or `spare` if it has none of that type."""
    from achar._objects.functions.edits import script_object

    top, _, attribute = name.partition(".")
    current = None if load_context.current().code == "saved" else script_object(top)
    current = look_up(current, attribute) if attribute else current
    return current if type(current) is type(spare) else spare


def std_from_environment(parts: tuple[str, ...], is_bytes: bool) -> str | bytes:
    """Join `parts`, of which every second one names an environment variable to read."""
    if unset := [name for name in parts[1::2] if name not in os.environ]:
        raise LookupError(f"the save left out the value of ${unset[0]}, so set that variable")
    text = "".join(os.environ[part] if at % 2 else part for at, part in enumerate(parts))
    return os.fsencode(text) if is_bytes else text
