"""Defines `cache`, and the wrapper that it puts around a function."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Iterable
from numbers import Real
from pathlib import Path
from types import FunctionType
from typing import Any, ParamSpec, TypeVar, overload

import achar
from achar._cache import arguments, folder, limit, protocols, reports
from achar._cache.call import ABSENT, Call
from achar._fingerprint import fingerprint

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Cache:
    """A folder of results, and the decorator that puts them there.

    A saved function holds one, and calls `_call` and `_remove`, so those are part of the format.
    """

    __module__ = "achar._rebuild"

    _ignore: tuple[str, ...] = ()

    def __init__(self, folder: Path, max_bytes: int | None, ignore: tuple[str, ...]) -> None:
        self._folder, self._max_bytes, self._ignore = folder, max_bytes, ignore

    @overload
    def __call__(self, function: protocols.TakesSelf[_P, _R]) -> protocols.Method[_P, _R]: ...

    @overload
    def __call__(self, function: protocols.TakesClass[_P, _R]) -> protocols.ClassMethod[_P, _R]: ...

    @overload
    def __call__(self, function: Callable[_P, _R]) -> protocols.Function[_P, _R]: ...

    def __call__(self, function: Callable[..., Any]) -> Any:
        lazy = inspect.isgeneratorfunction, inspect.isasyncgenfunction
        if not callable(function) or any(is_lazy(function) for is_lazy in lazy):
            raise TypeError(f"cache needs a function that returns its result, not {function!r}")
        arguments.check_names(function, self._ignore)
        prefix = _prefix_of(function)

        def cached(*args: Any, **keywords: Any) -> Any:
            return self._call(function, prefix, args, keywords)

        async def awaited(*args: Any, **keywords: Any) -> Any:
            return await self._await(function, prefix, args, keywords)

        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        model = awaited if is_async else cached
        # Saving a function stores the module of its globals, so use the public `achar`.
        wrapper = FunctionType(model.__code__, vars(achar), closure=model.__closure__)

        # The attributes of a callable object are its state, and must not be copied.
        copied = functools.WRAPPER_UPDATES if inspect.isfunction(function) else ()
        functools.update_wrapper(wrapper, function, updated=copied)
        vars(wrapper).update(
            clear=functools.partial(self._remove, prefix),
            entries=functools.partial(self._entries, prefix),
            explain=functools.partial(self._explain, function, prefix),
        )
        return wrapper

    def clear(self) -> None:
        """Remove the results of every function. Other files in the folder stay."""
        self._remove("")

    def __achar_fingerprint__(self) -> None:
        """Leave the folder out of fingerprints, since it does not affect results."""

    def _call(self, function: Any, prefix: str, args: Any, keywords: dict[str, Any]) -> Any:
        call = self._bind(function, prefix, args, keywords)
        if (result := call.look_up()) is ABSENT:
            with call.running(self._max_bytes):
                call.result = result = function(*args, **keywords)
        return result

    async def _await(self, function: Any, prefix: str, args: Any, keywords: dict[str, Any]) -> Any:
        call = self._bind(function, prefix, args, keywords)
        if (result := call.look_up()) is ABSENT:
            with call.running(self._max_bytes):
                call.result = result = await function(*args, **keywords)
        return result

    def _explain(self, function: Any, prefix: str, /, *args: Any, **keywords: Any) -> list[str]:
        return reports.explain(self._bind(function, prefix, args, keywords))

    def _entries(self, prefix: str) -> reports.Entries:
        return reports.entries_of(f"{self._folder}/{prefix}")

    def _remove(self, prefix: str) -> None:
        for path in folder.own_files(str(self._folder), prefix):
            folder.remove(path)
        limit.forget(str(self._folder))

    def _bind(self, function: Any, prefix: str, args: Any, keywords: dict[str, Any]) -> Call:
        given = arguments.by_name(function, args, keywords, self._ignore)
        return Call(f"{self._folder}/{prefix}", function, given)


def cache(
    folder: str | os.PathLike[str], *, max_bytes: int | None = None, ignore: Iterable[str] = ()
) -> Cache:
    """Return a decorator that keeps results in `folder`, until what they depend on changes.

    Reading a result may run code, so only this user's own results are read. Beyond `max_bytes`,
    the least recently used results are removed. The arguments named in `ignore` do not count.
    """
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f'cache needs a folder, as in @achar.cache("results"), not {folder!r}')
    if not isinstance(max_bytes, Real | None):
        raise TypeError(f"max_bytes is a number, as in 10 * 2**30, not {max_bytes!r}")
    if max_bytes is not None and max_bytes < 0:
        raise ValueError(f"max_bytes cannot be negative, and is {max_bytes}")
    names = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    return Cache(Path(folder).expanduser().absolute(), max_bytes, names)


def _prefix_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    module = str(named.__module__).replace("__mp_main__", "__main__")
    name = re.sub(r"\W", "", named.__name__, flags=re.ASCII)[:64] or "_"
    return f"{name}-{fingerprint((module, named.__qualname__))[:8]}-"
