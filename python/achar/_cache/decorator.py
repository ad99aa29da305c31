"""Caches a function's results on disk, keyed by a fingerprint of the function and its arguments."""

import functools
import inspect
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any, ParamSpec, Protocol, TypeVar, cast

import achar
from achar._errors import SaveError, warn
from achar._fingerprint import fingerprint
from achar._load.api import load
from achar._native.archive import sweep
from achar._save.api import save

_P = ParamSpec("_P")
_R_co = TypeVar("_R_co", covariant=True)

# A function's name, a digest of its module and full name, and the call's fingerprint.
_ENTRY = re.compile(r"\w+-[0-9a-f]{8}-[0-9a-f]{32}\.npz")
_ABSENT = object()
_OTHERS_MAY_WRITE = stat.S_IWGRP | stat.S_IWOTH


class Cached(Protocol[_P, _R_co]):
    """A function whose results are cached."""

    def __call__(self, *args: _P.args, **keywords: _P.kwargs) -> _R_co: ...

    def clear(self) -> None:
        """Remove this function's results, including those of its earlier versions."""


class Cache:
    """A folder of results, and the decorator that puts them there."""

    __module__ = "achar._rebuild"

    def __init__(self, folder: Path, max_bytes: int | None) -> None:
        self._folder, self._max_bytes = folder, max_bytes

    def __call__(self, function: Callable[_P, _R_co]) -> Cached[_P, _R_co]:
        lazy = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
        if not callable(function) or any(is_lazy(function) for is_lazy in lazy):
            raise TypeError(f"cache needs a function that returns its result, not {function!r}")
        prefix = _prefix_of(function)

        def cached(*args: Any, **keywords: Any) -> Any:
            return self._call(function, prefix, args, keywords)

        # Saving a function stores the module of its globals, so use the public `achar`.
        cached = FunctionType(cached.__code__, vars(achar), closure=cached.__closure__)

        # The attributes of a callable object are its state, and must not be copied.
        copied = functools.WRAPPER_UPDATES if inspect.isfunction(function) else ()
        functools.update_wrapper(cached, function, updated=copied)
        vars(cached)["clear"] = functools.partial(self._remove, prefix)
        return cast(Cached[_P, _R_co], cached)

    def clear(self) -> None:
        """Remove the results of every function. Other files in the folder stay."""
        self._remove("")

    def __achar_fingerprint__(self) -> None:
        """Leave the folder out of fingerprints, since it does not affect results."""

    def _call(self, function: Any, prefix: str, args: Any, keywords: dict[str, Any]) -> Any:
        key = fingerprint(_Call(function, _bound(function, args, keywords)))
        path = self._folder / f"{prefix}{key}.npz"
        if _is_foreign(path):  # In a shared folder, each further user gets an entry of their own.
            path = self._folder / f"{prefix}{fingerprint((key, os.geteuid()))}.npz"
        if (result := _recall(path, key)) is not _ABSENT:
            return result
        result = function(*args, **keywords)
        try:
            self._store(path, {"key": key, "result": result})
        except (OSError, SaveError) as error:  # The result may have taken hours.
            warn(f"this result was not cached: {error}", RuntimeWarning)
        return result

    def _store(self, path: Path, entry: dict[str, Any]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if _is_foreign(path):
            raise PermissionError(f"{path} is not a file of this user's")
        # Skip fsync: an entry that a power cut damages fails its checksums and is recomputed.
        save(entry, path, durable=False)
        with suppress(FileNotFoundError):  # Another process may be trimming.
            if (mode := path.stat().st_mode) & _OTHERS_MAY_WRITE:
                path.chmod(stat.S_IMODE(mode) & ~_OTHERS_MAY_WRITE)
            if not _is_private(path.stat()):
                path.unlink()
                raise PermissionError(f"{self._folder} does not keep a file's owner and mode")
        _mark_used(path)
        if self._max_bytes is not None:
            self._trim(self._max_bytes)

    def _trim(self, max_bytes: int) -> None:
        """Keep the most recently used entries that fit."""
        entries = []
        for path in self._entries(""):
            with suppress(FileNotFoundError):  # Another process may be trimming too.
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        room = max_bytes
        for _, size, path in sorted(entries, reverse=True):
            # An entry that is larger than the whole cache must not evict the others.
            room -= size if size <= max_bytes else 0
            if room < 0 or size > max_bytes:
                path.unlink(missing_ok=True)

    def _remove(self, prefix: str) -> None:
        for path in self._entries(prefix):
            path.unlink(missing_ok=True)

    def _entries(self, prefix: str) -> Iterator[Path]:
        """List this user's entries, after removing the temporary files of killed writers."""
        with suppress(FileNotFoundError):
            sweep(str(self._folder), prefix)
            for name in os.listdir(self._folder):
                is_entry = name.startswith(prefix) and _ENTRY.fullmatch(name)
                if is_entry and not _is_foreign(self._folder / name):
                    yield self._folder / name


class _Call:
    """Wraps a call so that the paths in errors start with `.function` or `.arguments`."""

    def __init__(self, function: object, arguments: object) -> None:
        self.function, self.arguments = function, arguments


def cache(folder: str | os.PathLike[str], *, max_bytes: int | None = None) -> Cache:
    """Return a decorator that caches results in `folder`, until the code or arguments change.

    Reading a result may run code, so only this user's own results are read. Beyond `max_bytes`,
    the least recently used results are removed.
    """
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f'cache needs a folder, as in @achar.cache("results"), not {folder!r}')
    if max_bytes is not None and max_bytes < 0:
        raise ValueError(f"max_bytes cannot be negative, and is {max_bytes}")
    return Cache(Path(folder).expanduser().absolute(), max_bytes)


def _prefix_of(function: Any) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    module = str(named.__module__).replace("__mp_main__", "__main__")
    name = re.sub(r"\W", "", named.__name__, flags=re.ASCII)[:64] or "_"
    return f"{name}-{fingerprint((module, named.__qualname__))[:8]}-"


def _bound(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> object:
    """Return the arguments by name, so that `f(1)` and `f(x=1)` have the same key."""
    try:
        # A wrapper may pass on other arguments than it was given.
        bound = inspect.signature(function, follow_wrapped=False).bind(*args, **keywords)
    except (TypeError, ValueError):  # There is no signature, or the call is about to fail.
        return args, keywords
    bound.apply_defaults()
    return bound.arguments


def _is_own(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and stat.S_ISREG(status.st_mode)


def _is_private(status: os.stat_result) -> bool:
    """Return whether only this user can have written the file."""
    return _is_own(status) and not status.st_mode & _OTHERS_MAY_WRITE


def _is_foreign(path: Path) -> bool:
    """Return whether the name is taken by another user's file, or by a symlink."""
    try:
        return not _is_own(path.lstat())
    except OSError:
        return False


def _recall(path: Path, key: str) -> Any:
    try:
        # Check the open file, since another user could swap the name between a check and a load.
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return _ABSENT
            entry = load(file, trust=True)
        result = entry["result"] if entry["key"] == key else _ABSENT
    except Exception:  # Absent, damaged, or in need of code that has since changed.
        return _ABSENT
    _mark_used(path)
    return result


def _mark_used(path: Path) -> None:
    # The file system's own clock is too coarse to put quick calls in order.
    now = time.time_ns()
    with suppress(OSError):
        os.utime(path, ns=(now, now))
