"""Runs code that the program did not ask to run, and stops it before it reaches beyond its object.

This keeps an ordinary property from being noticed when it runs again. It is no sandbox.
"""

import logging
import os
import random
import sys
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from achar import _libraries
from achar._fingerprint import values
from achar._objects.classes import introspect
from achar._objects.functions import writes
from achar._objects.functions.marshalling import facts_of

if TYPE_CHECKING:
    from achar._fingerprint.session import FingerprintSession

# The compiled modules through which Python reaches files, processes and the network.
_OUTSIDE = frozenset(("io", "_io", "posix", "_posixsubprocess", "_socket", "_sqlite3", "sqlite3"))
_READ_ENVIRONMENT = type(os.environ).__getitem__.__code__
_CONSTRUCTORS = ("__init__", "__post_init__")


class Stopped(BaseException):
    """Not an `Exception`, which the code might catch and go on."""


def run(function: Callable[[], Any], session: "FingerprintSession") -> Any:
    """Return `function()`, or raise `Stopped`. The global generators stay as they were."""
    if sys.getprofile() is not None:  # A compiled profiler could not be put back.
        raise Stopped
    hooks = _libraries.imported("generators").values()
    generators = [
        (random.getstate, random.setstate),
        *((one.capture, one.restore) for one in hooks),
    ]
    states = [capture() for capture, _ in generators]
    sys.setprofile(partial(_watch, session, set()))
    try:
        result = function()
    finally:
        is_stopped = sys.getprofile() is None  # Python removes a profiler that raises.
        sys.setprofile(None)
        for (capture, restore), state in zip(generators, states, strict=True):
            if capture() != state:
                restore(state)
                is_stopped = True
    if is_stopped:
        raise Stopped
    return result


def _watch(
    session: "FingerprintSession", passed: set[int], frame: FrameType, event: str, callee: Any
) -> None:
    if event == "c_call":
        if (callee.__module__ or type(callee.__self__).__module__) in _OUTSIDE:
            raise Stopped
    elif event == "call" and id(frame.f_code) not in passed:
        is_own = session.copies(str(frame.f_globals.get("__name__")))
        if frame.f_code is _READ_ENVIRONMENT or (is_own and not _keeps_to_itself(frame, session)):
            raise Stopped
        passed.add(id(frame.f_code))


def _keeps_to_itself(frame: FrameType, session: "FingerprintSession") -> bool:
    """Whether a function of the user's, which is starting, can change nothing that outlives it."""
    code, home, local, facts = frame.f_code, frame.f_globals, frame.f_locals, facts_of(frame.f_code)
    own = code.co_varnames[:1] if code.co_name in _CONSTRUCTORS else ()
    if writes.changed_by(code) & facts.attributes or writes.written_by(code)[1].difference(own):
        return False
    named = [home[name] for name in facts.names if name in home]
    # A comprehension's free variables are those of a frame that has passed.
    if not code.co_name.startswith("<"):
        named += [local[name] for name in code.co_freevars if name in local]
    named += [type(local[name]) for name in code.co_varnames[:1] if name in local]
    return _are_inert(named, facts.attributes, session)


def _are_inert(parts: list[Any], names: frozenset[str], session: "FingerprintSession") -> bool:
    """Whether only a plain write could change them, unlike a generator or a model."""
    seen = set()
    for part in parts:
        cls = type(part)
        if id(part) in seen:
            continue
        seen.add(id(part))
        if issubclass(cls, dict):
            parts += part.values()
        elif issubclass(cls, list | set | tuple | frozenset):
            parts += part
        elif issubclass(cls, ModuleType):
            if session.copies(part.__name__):
                parts += (value for name, value in vars(part).items() if name in names)
        elif issubclass(cls, type):
            for base in part.__mro__:
                if session.copies(introspect.module_of(base)):
                    parts += (value for name, value in vars(base).items() if name in names)
        elif not (part is None or _is_inert_kind(cls)):
            return False
    return True


def _is_inert_kind(cls: type) -> bool:
    is_code = cls in (FunctionType, BuiltinFunctionType) or hasattr(cls, "__get__")
    is_data = values.is_immutable(cls) or hasattr(cls, "__array__") or hasattr(cls, "__members__")
    return is_code or is_data or cls.__name__ == "ufunc" or issubclass(cls, logging.Logger)
