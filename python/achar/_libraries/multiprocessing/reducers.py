"""Stores multiprocessing's shared values, arrays, locks and managers, which a load makes anew.

A pickle treats them as the standard pickler does, since a worker's copy would share nothing.
"""

import copy
import copyreg
from typing import TYPE_CHECKING, Any

from achar._errors import SaveError
from achar._native.walk import Global, Named, Recipe
from achar._objects import ADVICE
from achar._objects.attributes import instance_dict
from achar._objects.stdlib.fresh import call_with

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_BLANK = copyreg.__newobj__  # type: ignore[attr-defined]
_LOCK = Global("achar._rebuild", "shared_lock")
_MANAGER = Global("achar._rebuild", "shared_manager")
_VALUE = Global("achar._rebuild", "shared_value")


def reducer_for(cls: type) -> "Reducer | None":
    names = (f"{base.__module__}.{base.__name__}" for base in cls.__mro__)
    reducer = next(filter(None, map(_RULES.get, names)), None)
    if reducer is None:
        return None
    return lambda obj, session: reducer(obj, session) if session.is_archive else NotImplemented


def bytes_of(value: Any) -> Any:
    """Return an array over a ctypes object that is in multiprocessing's memory, or `None`."""
    import numpy as np

    wrapper = instance_dict(value).get("_wrapper")
    is_shared = type(wrapper).__module__ == "multiprocessing.heap"
    return np.frombuffer(value, np.uint8) if is_shared else None


def _reduce_raw(value: Any, session: "Session", lock: Any = None) -> Any:
    if (memory := bytes_of(value)) is None:
        return NotImplemented
    cls = type(value)
    item, length = (cls._type_, cls._length_) if hasattr(cls, "_length_") else (cls, None)
    return Recipe(_VALUE, (Named(None, memory), item, length, lock))


def _reduce_synchronized(value: Any, session: "Session") -> Any:
    return _reduce_raw(value.get_obj(), session, Named("lock", value.get_lock()))


def _reduce_lock(lock: Any, session: "Session") -> Recipe:
    """Release it, as a thread's lock is. An unbounded semaphore may be a counter."""
    name = next(
        c.__name__ for c in type(lock).__mro__ if c.__module__.startswith("multiprocessing")
    )
    count = lock.get_value() if name == "Semaphore" else lock._semlock.maxvalue
    # Only a lock for forked processes is unlinked at once, and so has no name.
    return Recipe(_LOCK, (name, count, lock._semlock.name is None))


def _reduce_condition(condition: Any, session: "Session") -> Recipe:
    """Its own state is only its locks, but `__getstate__` refuses to give them."""
    counters = (
        Recipe(_LOCK, ("Semaphore", 0, condition._lock._semlock.name is None)) for _ in range(3)
    )
    return Recipe(_BLANK, (type(condition),), (condition._lock, *counters))


def _reduce_barrier(barrier: Any, session: "Session") -> Recipe:
    counters = Recipe(Global("multiprocessing.sharedctypes", "RawArray"), ("i", 2))
    wrapper = Recipe(getattr, (counters, "_wrapper"))
    state = barrier._parties, barrier._action, barrier._timeout, barrier._cond, wrapper
    return Recipe(_BLANK, (type(barrier),), state)


def _reduce_manager(manager: Any, session: "Session") -> Recipe:
    if type(manager).__module__ != "multiprocessing.managers":
        raise SaveError(
            f"cannot save a manager of your own. Start it again after loading. {ADVICE}"
        )
    return Recipe(_MANAGER)


def _reduce_proxy(proxy: Any, session: "Session") -> Recipe:
    """Store what the manager holds. Pickle stores its address, which ends with this program."""
    token = proxy._token
    first = session.scratch.get((_reduce_proxy, token.address, token.id), lambda: proxy)
    if first is not proxy:
        return Recipe(copy.copy, (first,))
    make = Recipe(getattr, (Recipe(_MANAGER), token.typeid))
    match token.typeid:
        case "Lock" | "RLock":
            return Recipe(make)
        case "dict" | "list":
            return Recipe(make, (Named(None, proxy._getvalue()),))
        case "Value":
            return Recipe(make, (proxy._getvalue()._typecode, Named("value", proxy.value)))
        case "Namespace":
            return Recipe(call_with(make, (), vars(proxy._getvalue())))
    raise SaveError(
        f"cannot save a manager's {token.typeid}, which ends with this program. {ADVICE}"
    )


def _refuse_block(block: Any, session: "Session") -> Recipe:
    raise SaveError(
        f"cannot save the shared memory {block.name!r}, since a load would find only its name. "
        f"Use multiprocessing.RawArray or a tensor's share_memory_(), which are saved. {ADVICE}"
    )


_RULES: dict[str, "Reducer"] = {
    "_ctypes._CData": _reduce_raw,
    "multiprocessing.managers.BaseProxy": _reduce_proxy,
    "multiprocessing.managers.SyncManager": _reduce_manager,
    "multiprocessing.shared_memory.ShareableList": lambda items, session: _refuse_block(
        items.shm, session
    ),
    "multiprocessing.shared_memory.SharedMemory": _refuse_block,
    "multiprocessing.sharedctypes.SynchronizedBase": _reduce_synchronized,
    "multiprocessing.synchronize.Barrier": _reduce_barrier,
    "multiprocessing.synchronize.Condition": _reduce_condition,
    "multiprocessing.synchronize.SemLock": _reduce_lock,
}
