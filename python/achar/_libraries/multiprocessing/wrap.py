"""Implements `achar.wrap`, which sends an object through another library's pickler."""

import os
import pickle
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from multiprocessing import parent_process, pool
from multiprocessing.reduction import ForkingPickler
from operator import getitem
from typing import Any, SupportsIndex, TypeVar, cast

from achar._libraries.multiprocessing import pipes, tasks
from achar._objects.walk.registry import register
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


def _reduce_inline(proxy: _Wrapped) -> tuple[Any, ...]:
    return getitem, ((proxy.__wrapped__,), 0)


def _reduce_task(task: _WrappedCallable) -> tuple[Any, ...]:
    return _load_task, (tasks.dumps(task.__wrapped__), os.getpid())


def _load_task(stream: bytes, sender: int) -> Any:
    if parent_process() or tasks.is_starting():
        pipes.install_fallback_pickler()
    return tasks.load(stream, sender)


class _SealingQueue:
    """A pool's queue of jobs, which pickles a wrapped function's task as it is submitted.

    The pool would do so later, in a thread, and would send the arguments' classes by name.
    """

    def __init__(self, queue: Any) -> None:
        self.get, self._put = queue.get, queue.put

    def put(self, job: Any) -> None:
        if job is not None:
            messages, set_length = _sealed(job[0]), job[1]
            if set_length is None:  # It is not from `imap`, whose input is read only as needed.
                first = list(islice(messages, 1))
                is_sealed = first and type(first[0][2]) is tasks.Sealed
                messages = chain(first, list(messages) if is_sealed else messages)
            job = messages, set_length
        self._put(job)


def _sealed(messages: Any) -> Iterator[Any]:
    previous = None
    for job, index, function, args, keywords in messages:
        is_chunk = function is pool.mapstar or function is pool.starmapstar  # type: ignore[attr-defined]
        if type(args[0][0] if is_chunk else function) is not _WrappedCallable:
            yield job, index, function, args, keywords
            continue
        try:
            previous = tasks.Sealed(partial(function, *args, **keywords), previous)
        except Exception as error:
            yield job, index, tasks.Unsent(error), (), {}
        else:
            yield job, index, previous, (), {}


def _queue_of(owner: pool.Pool) -> Any:
    queue = vars(owner)["_taskqueue"]
    return queue if isinstance(owner, pool.ThreadPool) else _SealingQueue(queue)


ForkingPickler.register(_WrappedCallable, _reduce_task)
# A property reaches the pools that exist already, and a method that has been looked up already.
pool.Pool._taskqueue = property(_queue_of, lambda owner, new: vars(owner).update(_taskqueue=new))  # type: ignore[attr-defined]
# Our own walks look inside, so that their options and checks apply to what is wrapped.
register(_Wrapped, _reduce_inline)
register(_WrappedCallable, _reduce_inline)


def wrap(obj: _T) -> _T:
    """Return a proxy that any pickler can serialize, and that unpickles as `obj`.

    `obj` is pickled when the proxy is, or is submitted to a pool. Until then, calls and
    attributes pass through to it.
    """
    return cast(_T, _WrappedCallable(obj) if callable(obj) else _Wrapped(obj))
