"""Chooses the `Kind` of a live object, and defines kinds for the standard library's types."""

import array
import enum
import functools
import gc
import io
import os
import random
import re
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from functools import cache
from types import (
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
    TracebackType,
)
from typing import TYPE_CHECKING, Any

from achar import _libraries
from achar._errors import SaveError
from achar._fingerprint import libraries, values
from achar._objects.attributes import FROZEN_DICT, instance_dict
from achar._objects.classes import introspect
from achar._objects.functions import bytecode, importability
from achar._state import kinds
from achar._state.digests import digest_of
from achar._state.kinds import CONTENTS, LEFT_ALONE, SIMPLE, Key, Kind, Parts, Unrestorable

if TYPE_CHECKING:
    from achar._state.session import StateSession

# A longer tuple or string counts as data, and gets a node of its own.
_LONGEST_SETTING = 7
_LONGEST_TEXT = 4096

# Services: modules and classes whose objects support the process but cannot affect a result.
_SERVICES = tuple(
    f"{name}."
    for group in (
        "achar._checkpoints achar._run achar.Checkpoints achar.Run",
        "_thread.RLock _thread.lock threading.Barrier threading.Condition threading.Event",
        "threading.Semaphore multiprocessing.synchronize multiprocessing.context.BaseContext",
        "concurrent.futures._base.Executor multiprocessing.pool.Pool _contextvars contextlib",
        "argparse._ActionsContainer argparse.Action optparse.OptionContainer typing",
        "logging loguru structlog warnings os._Environ signal weakref.finalize",
        "_socket sqlite3 http requests httpx urllib3 botocore fsspec",
        "tempfile.TemporaryDirectory cProfile _lsprof",
        "tqdm rich alive_progress progressbar matplotlib seaborn IPython ipykernel ipywidgets",
        "wandb mlflow tensorboard tensorboardX comet_ml neptune clearml aim dvclive trackio",
        "sacred.run sacred.ingredient sacred.observers _pytest",
    )
    for name in group.split()
)
_IMMUTABLE_TYPE = 1 << 8
_BINARY_FILES = io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom
_RANDOM_NAMES = re.compile(
    r"^rand|rng$|^(normal|uniform|bernoulli|multinomial|shuffle|choice|sample)_?$"
)

_adopted: set[str] = set()


def adopt(module: object) -> None:
    """Treat this module's package as the user's code, even if it is installed."""
    if isinstance(module, str):
        _adopted.add(module.partition(".")[0])


def is_users(module: object) -> bool:
    """Return whether the named module is the script or a part of its project."""
    if not isinstance(module, str):
        return False
    if module in importability.SCRIPT_NAMES or module.partition(".")[0] in _adopted:
        return True
    file = instance_dict(sys.modules.get(module)).get("__file__")
    return isinstance(file, str) and _is_users_file(module, file)


@cache
def _is_users_file(module: str, file: str) -> bool:
    is_installed = file.startswith(importability.STANDARD_LIBRARY) or importability.is_in_site(file)
    return not is_installed and os.path.isfile(file) and libraries.library_of(module) is None


class Classifier:
    """Finds the kinds of objects, with a cache by class."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[type, Kind | None]] = {}

    def kind_of(self, obj: Any) -> Kind | None:
        """Return the object's kind, or `None` for a plain value such as a number or a path."""
        cls = type(obj)
        if cls in (str, bytes):
            return kinds.CONSTANT if len(obj) > _LONGEST_TEXT else None
        if cls is tuple and len(obj) <= _LONGEST_SETTING and SIMPLE.issuperset(map(type, obj)):
            return None
        if cls is FunctionType:
            return _FUNCTION if is_users(obj.__globals__.get("__name__")) else kinds.WRAPPER
        if cls is functools._lru_cache_wrapper and _draws(obj.__wrapped__):
            return _CACHED
        if issubclass(cls, type):
            is_own = is_users(introspect.namespace_of(obj).get("__module__"))
            return _CLASS if is_own and not issubclass(obj, enum.Enum) else LEFT_ALONE
        if id(cls) not in self._known:
            self._known[id(cls)] = cls, kind_of_class(cls)
        return self._known[id(cls)][1]


def kind_of_class(cls: type) -> Kind | None:
    names = [f"{base.__module__}.{base.__qualname__}." for base in cls.__mro__]
    if isinstance(own := introspect.inherited(cls, "_achar_kind"), Kind):
        return own
    for hook in _libraries.of_class(cls, "state"):
        if (kind := hook.kind_of_class(cls)) is not NotImplemented:
            return kind
    # A subclass of a service is a service too, unless that base is only a mix-in.
    mixins = ("typing.", "contextlib.") if len(names) > 2 else ()
    if any(name.startswith(_SERVICES) and not name.startswith(mixins) for name in names):
        return LEFT_ALONE
    if names[0].startswith(_SERVICES):
        return LEFT_ALONE
    if all(callable(getattr(cls, name, None)) for name in ("state_dict", "load_state_dict")):
        return _STATE_DICT
    if names[0].startswith("_csv.writer."):
        return _CSV_WRITER
    if any(name.startswith(_CONCURRENT) for name in names):
        return _PROCESS
    for bases, kind in _BY_BASE:
        if issubclass(cls, bases) and not issubclass(cls, enum.Enum):
            return kind
    is_code = any(introspect.inherited(cls, name) for name in ("__call__", "__get__"))
    if not _is_native(cls):
        return None if values.is_immutable(cls) or issubclass(cls, enum.Enum) else kinds.INSTANCE
    if is_code:
        return kinds.WRAPPER
    if cls in SIMPLE or values.is_immutable(cls) or issubclass(cls, enum.Enum):
        return None
    return kinds.ITERATOR if issubclass(cls, Iterator) else kinds.OPAQUE


def _is_native(cls: type) -> bool:
    """Return whether the class's instances may hold state in C, outside their attributes."""
    members = (value for base in cls.__mro__ for value in vars(base).values())
    pointers = sum(type(member) is MemberDescriptorType for member in members)
    pointers += (cls.__dictoffset__ > 0) + (cls.__weakrefoffset__ > 0)
    return cls.__basicsize__ > object.__basicsize__ + pointers * tuple.__itemsize__ or any(
        base.__flags__ & _IMMUTABLE_TYPE or introspect.is_native(vars(base).get("__new__"))
        for base in cls.__mro__[:-1]
        if base.__module__ != "typing"
    )


class _StateDict(kinds.Instance):
    """An object with a `state_dict`. Custom ones often omit state, so attributes are saved too."""

    has_state_dict = is_always_saved = True

    def parts(self, obj: Any) -> Parts:
        shown = {key: value for key, value in super().parts(obj).items() if not _is_hidden(value)}
        return {**shown, CONTENTS: obj.state_dict()}

    def finish(self, obj: Any, changed: Parts) -> None:
        # `load_state_dict` may round or copy, so call it only if the attributes were not enough.
        saved = changed[CONTENTS]
        has_hidden = any(map(_is_hidden, super().parts(obj).values()))
        if has_hidden or digest_of(obj.state_dict()) != digest_of(saved):
            obj.load_state_dict(copied_state(saved))


def _is_hidden(value: Any) -> bool:
    return Classifier().kind_of(value) in (kinds.ITERATOR, _PROCESS, FILE, kinds.OPAQUE)


def copied_state(state: Any) -> Any:
    """Copy a state's containers: `load_state_dict` may clear the very list that it is given."""
    if type(state) is dict:
        return {key: copied_state(value) for key, value in state.items()}
    return state.copy() if type(state) in (list, set, deque) else state


class _Process(Kind):
    """A thread, or a handle on another process. Its state cannot be saved."""

    holds_state, is_writable = True, False

    def parts(self, obj: Any) -> Parts:
        is_idle = hasattr(obj, "is_alive") and not obj.is_alive()
        return {CONTENTS: "idle" if is_idle else Unrestorable()}

    def reduce(self, obj: Any, session: "StateSession") -> Any:
        raise SaveError(f"the state behind this {type(obj).__name__} cannot be restored")


class _File(Kind):
    """An open file, whose state is its read position. `_run/logs.py` handles written files."""

    holds_state = True

    def parts(self, obj: Any) -> Parts:
        try:
            if not obj.closed and _is_encoder(obj):
                return {CONTENTS: Unrestorable()}
            if obj.closed or obj.writable() or not obj.seekable() or obj is sys.stdin:
                return {}
            return {CONTENTS: obj.tell()}
        except (OSError, ValueError):  # A text file refuses `tell` while it is being iterated.
            return {CONTENTS: Unrestorable()}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        if CONTENTS in changed:
            obj.seek(changed[CONTENTS])

    def reduce(self, obj: Any, session: "StateSession") -> Any:
        if obj.closed:
            return session.recipe("closed_file")
        if _is_encoder(obj):
            raise SaveError(
                f"text that goes through a {type(obj.buffer).__name__} cannot be cut back to a "
                "checkpoint. Write a plain file"
            )
        raise SaveError(
            "this file was opened inside the loop, or is read with next(). Open it before the "
            "loop, and take its lines from run.stream(file)"
        )


def _is_encoder(file: Any) -> bool:
    """Return whether a text file writes to a stateful stream, such as a compressor."""
    is_text = type(file) is io.TextIOWrapper and file.writable()
    return is_text and not isinstance(file.buffer, _BINARY_FILES)


class _DictView(Kind):
    holds_state, is_writable = True, False

    def parts(self, obj: Any) -> Parts:
        return {"mapping": gc.get_referents(obj)[0]}


class _Cached(kinds.Wrapper):
    """A `functools.cache` of a function that draws random numbers: emptying it changes results."""

    holds_state, is_writable = True, False

    def parts(self, obj: Any) -> Parts:
        return {**super().parts(obj), CONTENTS: obj.cache_info().misses}

    def reduce(self, obj: Any, session: "StateSession") -> Any:
        raise SaveError(
            "its function draws random numbers, and functools does not show what it has cached. "
            "Keep the results in a dict"
        )


def _draws(function: Any) -> bool:
    if type(function) is not FunctionType or not is_users(function.__module__):
        return False
    names = (name for code in bytecode.nested(function.__code__) for name in code.co_names)
    return any(map(_RANDOM_NAMES.search, names))


class _CsvWriter(Kind):
    def parts(self, obj: Any) -> Parts:
        return {"write": next(filter(callable, gc.get_referents(obj)[::-1]), None)}


class _Buffer(kinds.Instance):
    def parts(self, obj: Any) -> Parts:
        return {} if obj.closed else {CONTENTS: (obj.getvalue(), obj.tell())}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        if CONTENTS in changed:
            obj.seek(0)
            obj.truncate()
            obj.write(changed[CONTENTS][0])
            obj.seek(changed[CONTENTS][1])

    def reduce(self, obj: Any, session: "StateSession") -> Any:
        return session.recipe("closed_file") if obj.closed else NotImplemented

    def stands_in_for(self, obj: Any, type_name: str) -> bool:
        return obj.closed


class _Bytes(kinds.Instance):
    def parts(self, obj: Any) -> Parts:
        return {CONTENTS: obj[:]}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        if CONTENTS in changed:
            obj[:] = changed[CONTENTS]


class _Random(kinds.Instance):
    is_always_saved = is_generator = True

    def parts(self, obj: Any) -> Parts:
        return {**super().parts(obj), CONTENTS: random.Random.getstate(obj)}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        super().assign(obj, keys, changed)
        random.Random.setstate(obj, changed[CONTENTS])

    def reduce(self, obj: Any, session: "StateSession") -> Any:
        is_plain = type(obj) is random.Random
        return session.recipe("generator", obj.getstate()) if is_plain else NotImplemented


class _Reference(Kind):
    def reduce(self, obj: Any, session: "StateSession") -> Any:
        is_plain = type(obj) is weakref.ref and obj() is not None and obj.__callback__ is None
        return session.recipe("reference", obj()) if is_plain else NotImplemented


_CLASS, _FUNCTION, _STATE_DICT, _CACHED = kinds.Class(), kinds.Function(), _StateDict(), _Cached()
_PROCESS, FILE, _CSV_WRITER = _Process(), _File(), _CsvWriter()

_CONCURRENT = ("threading.Thread.", "multiprocessing.", "subprocess.Popen.")
_NO_STATE = (ModuleType, CodeType, TracebackType, MappingProxyType, BaseException)
_BY_BASE: tuple[tuple[Any, Kind | None], ...] = (
    ((*_NO_STATE, *weakref.ProxyTypes, random.SystemRandom), LEFT_ALONE),
    ((type(...), type(NotImplemented)), None),
    (weakref.ref, _Reference()),
    (CellType, kinds.Cell()),
    (functools.partial, kinds.WRAPPER),
    (random.Random, _Random()),
    (dict, kinds.Dict()),
    (FROZEN_DICT, kinds.FrozenDict()),
    (tuple(map(type, ({}.keys(), {}.values(), {}.items()))), _DictView()),
    ((list, deque), kinds.Sequence()),
    (tuple, kinds.Tuple()),
    (set, kinds.Set()),
    (frozenset, kinds.CONSTANT),
    ((bytearray, array.array), _Bytes()),
    ((io.StringIO, io.BytesIO), _Buffer()),
    ((*_BINARY_FILES, io.TextIOBase), FILE),
    ((SimpleNamespace, threading.local), kinds.INSTANCE),
)
