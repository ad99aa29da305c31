"""Makes multiprocessing's shared values, arrays, locks and managers."""

import ctypes
import multiprocessing
from multiprocessing import sharedctypes
from typing import Any

from achar import _libraries
from achar._errors import LoadError
from achar._objects import load_context


def shared_lock(name: str, count: int, is_for_fork: bool) -> Any:
    """Make a lock that child processes can inherit, however this program starts them."""
    if name not in ("BoundedSemaphore", "Lock", "RLock", "Semaphore"):
        raise LoadError(f"multiprocessing has no lock called {name!r:.40}")
    # Asking for the default context would fix the start method before the script has set it.
    forks = is_for_fork and multiprocessing.get_start_method(allow_none=True) in (None, "fork")
    make = getattr(multiprocessing.get_context("fork" if forks else "spawn"), name)
    return make(count) if name.endswith("Semaphore") else make()


def shared_manager() -> Any:
    """Return this load's manager. Its process ends with the last proxy, or with the program."""
    method = multiprocessing.get_start_method(allow_none=True)
    context = multiprocessing.get_context(method or multiprocessing.get_all_start_methods()[0])
    return load_context.current().scratch.get(shared_manager, context.Manager)


def shared_value(memory: Any, item: Any, length: int | None, lock: Any) -> Any:
    """Make a ctypes `item`, or an array of them, from an array's bytes. A lock guards it."""
    cls = item if length is None else item * length
    if ctypes.sizeof(cls) != memory.nbytes:
        raise LoadError(f"a shared {cls.__name__} cannot hold {memory.nbytes} bytes")
    # The load has moved the array to shared memory, where other arrays may show it too.
    block = _libraries.hook("numpy", "arrays").owner_of(memory)
    if not hasattr(block, "_wrapper") or ctypes.addressof(block) != memory.ctypes.data:
        block = sharedctypes.RawArray("B", memory.nbytes)
        ctypes.memmove(block, memory.tobytes(), memory.nbytes)
    value = sharedctypes.rebuild_ctype(item, block._wrapper, length)  # type: ignore[attr-defined]
    if lock is None:
        return value
    return sharedctypes.synchronized(value, lock, multiprocessing.get_context("spawn"))
