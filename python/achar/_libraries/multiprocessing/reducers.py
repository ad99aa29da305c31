"""Stores multiprocessing's shared values, arrays and locks, which a load makes anew.

A pickle still refuses them outside the start of a process: a worker's copy would share nothing.
"""

import copyreg
from typing import TYPE_CHECKING, Any

from achar._native.walk import Global, Named, Recipe
from achar._objects.attributes import instance_dict

if TYPE_CHECKING:
    from achar._objects import Reducer

_BLANK = copyreg.__newobj__  # type: ignore[attr-defined]
_LOCK = Global("achar._rebuild", "shared_lock")
_VALUE = Global("achar._rebuild", "shared_value")


def reducer_for(cls: type) -> "Reducer | None":
    names = (f"{base.__module__}.{base.__name__}" for base in cls.__mro__)
    reducer = next(filter(None, map(_RULES.get, names)), None)
    if reducer is None:
        return None
    return lambda obj, session: reducer(obj) if session.is_archive else NotImplemented


def bytes_of(value: Any) -> Any:
    """Return an array over a ctypes object that is in multiprocessing's memory, or `None`."""
    import numpy as np

    wrapper = instance_dict(value).get("_wrapper")
    is_shared = type(wrapper).__module__ == "multiprocessing.heap"
    return np.frombuffer(value, np.uint8) if is_shared else None


def _reduce_raw(value: Any, lock: Any = None) -> Any:
    if (memory := bytes_of(value)) is None:
        return NotImplemented
    cls = type(value)
    item, length = (cls._type_, cls._length_) if hasattr(cls, "_length_") else (cls, None)
    return Recipe(_VALUE, (Named(None, memory), item, length, lock))


def _reduce_synchronized(value: Any) -> Any:
    return _reduce_raw(value.get_obj(), Named("lock", value.get_lock()))


def _reduce_lock(lock: Any) -> Recipe:
    """Release it, as a thread's lock is. An unbounded semaphore may be a counter."""
    name = next(
        c.__name__ for c in type(lock).__mro__ if c.__module__.startswith("multiprocessing")
    )
    count = lock.get_value() if name == "Semaphore" else lock._semlock.maxvalue
    # Only a lock for forked processes is unlinked at once, and so has no name.
    return Recipe(_LOCK, (name, count, lock._semlock.name is None))


def _reduce_condition(condition: Any) -> Recipe:
    """Its own state is only its locks, but `__getstate__` refuses to give them."""
    counters = (
        Recipe(_LOCK, ("Semaphore", 0, condition._lock._semlock.name is None)) for _ in range(3)
    )
    return Recipe(_BLANK, (type(condition),), (condition._lock, *counters))


def _reduce_barrier(barrier: Any) -> Recipe:
    counters = Recipe(Global("multiprocessing.sharedctypes", "RawArray"), ("i", 2))
    wrapper = Recipe(getattr, (counters, "_wrapper"))
    state = barrier._parties, barrier._action, barrier._timeout, barrier._cond, wrapper
    return Recipe(_BLANK, (type(barrier),), state)


_RULES: dict[str, Any] = {
    "_ctypes._CData": _reduce_raw,
    "multiprocessing.sharedctypes.SynchronizedBase": _reduce_synchronized,
    "multiprocessing.synchronize.Barrier": _reduce_barrier,
    "multiprocessing.synchronize.Condition": _reduce_condition,
    "multiprocessing.synchronize.SemLock": _reduce_lock,
}
