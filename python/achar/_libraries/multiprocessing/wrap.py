"""Implements `achar.wrap`, which sends an object through another library's pickler."""

import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any, SupportsIndex, TypeVar, cast

from achar._libraries.multiprocessing.pipes import reduce_task
from achar.pickle import dumps

_T = TypeVar("_T")


class _Wrapped:
    __slots__ = ("__wrapped__",)

    def __init__(self, obj: Any) -> None:
        self.__wrapped__ = obj

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return pickle.loads, (dumps(self.__wrapped__),)

    def __achar_fingerprint__(self) -> Any:
        return self.__wrapped__

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __repr__(self) -> str:
        return f"achar.wrap({self.__wrapped__!r})"


class _WrappedCallable(_Wrapped):
    __slots__ = ()

    # A forked process calls its target without ever pickling it.
    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*args, **keywords)


ForkingPickler.register(_WrappedCallable, lambda task: reduce_task(task.__wrapped__))


def wrap(obj: _T) -> _T:
    """Return a proxy that any pickler can serialize, and that unpickles as `obj`.

    `obj` is pickled when the proxy is. Until then, calls and attributes pass through to it.
    """
    return cast(_T, _WrappedCallable(obj) if callable(obj) else _Wrapped(obj))
