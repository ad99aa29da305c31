"""Saves locks, events, queues and thread-locals as new ones, keeping flags and queued items."""

import copy
import gc
import sys
from typing import TYPE_CHECKING, Any

from achar._native.walk import Global, Named, Recipe
from achar._objects import Reducer
from achar._objects.attributes import instance_dict
from achar._objects.classes import sentinels
from achar._objects.stdlib.fresh import base_in, call_with, remade

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_CONTEXT_VARIABLE = Global("achar._rebuild", "std_context_variable")


def _remade(obj: object, *arguments: Any, contents: Any = None) -> Recipe:
    base = base_in(obj, "threading", "queue", "_queue", "asyncio")
    blank = base(1) if base.__name__ == "Barrier" else base()
    # An asyncio object notes its loop at first use.
    internal = {"_loop", *instance_dict(blank)}
    return remade(obj, base, arguments, internal=internal, contents=contents)


def _reduce_condition(condition: Any, session: "Session") -> Recipe:
    return _remade(condition, condition._lock)


def _reduce_semaphore(semaphore: Any, session: "Session") -> Recipe:
    """Release a bounded semaphore, like a lock. Any other may be a counter, so keep its value."""
    state = vars(semaphore)
    return _remade(
        semaphore, state.get("_initial_value", state.get("_bound_value", state["_value"]))
    )


def _reduce_event(event: Any, session: "Session") -> Recipe:
    return _remade(event, contents=event.is_set() or None)


def _reduce_barrier(barrier: Any, session: "Session") -> Recipe:
    options = [vars(barrier)[name] for name in ("_action", "_timeout") if name in vars(barrier)]
    return _remade(barrier, barrier.parties, *options)


def _reduce_queue(queue: Any, session: "Session") -> Recipe:
    """Copy the items, since other threads may change them during the save."""
    items = copy.copy(vars(queue).get("queue"))
    return _remade(queue, queue.maxsize, contents=Named("queue", items) if items else None)


def _reduce_simple_queue(queue: Any, session: "Session") -> Recipe:
    """Get the items from the garbage collector, since a `SimpleQueue` has no way to peek."""
    held = gc.get_referents(queue)
    if held and held[-1] is type(queue):
        held.pop()
    if sys.version_info < (3, 13):
        held = held[-1]
    return _remade(queue, contents=held[len(held) - queue.qsize() :] or None)


def _reduce_async_queue(queue: Any, session: "Session") -> Recipe:
    return _remade(queue, queue.maxsize, contents=list(queue._queue) or None)


def _reduce_local(local: object, session: "Session") -> Any:
    """Save a thread-local by name, or else as the arguments that initialise it in each thread."""
    if name := sentinels.find_name(local, session):
        return name
    if type(local).__module__ == "_thread":
        return Recipe(Global("threading", "local"))
    held = gc.get_referents(local)
    arguments = next((part for part in reversed(held) if type(part) is tuple), ())
    tables = (part for part in held if type(part) is dict and part)
    keywords = next((table for table in tables if all(type(key) is str for key in table)), {})
    return Recipe(call_with(type(local), arguments, keywords))


def _reduce_context_variable(variable: Any, session: "Session") -> Any:
    from contextvars import Context

    if name := sentinels.find_name(variable, session):
        return name
    try:
        default = Named("default", Context().run(variable.get))
    except LookupError:
        return Recipe(Global("contextvars", "ContextVar"), (variable.name,))
    return Recipe(_CONTEXT_VARIABLE, (variable.name, default))


def _reduce_context(context: Any, session: "Session") -> Recipe:
    return remade(context, type(context), contents=dict(context))


RULES: dict[str, Reducer] = {
    "_contextvars.Context": _reduce_context,
    "_contextvars.ContextVar": _reduce_context_variable,
    "_queue.SimpleQueue": _reduce_simple_queue,
    "_thread.RLock": lambda lock, session: Recipe(Global("threading", "RLock")),
    "_thread._local": _reduce_local,
    "_thread.lock": lambda lock, session: Recipe(Global("threading", "Lock")),
    "asyncio.Barrier": _reduce_barrier,
    "asyncio.Condition": _reduce_condition,
    "asyncio.Event": _reduce_event,
    "asyncio.Lock": lambda lock, session: _remade(lock),
    "asyncio.Queue": _reduce_async_queue,
    "asyncio.Semaphore": _reduce_semaphore,
    "queue.Queue": _reduce_queue,
    "threading.Barrier": _reduce_barrier,
    "threading.Condition": _reduce_condition,
    "threading.Event": _reduce_event,
    "threading.Semaphore": _reduce_semaphore,
    "threading._RLock": lambda lock, session: Recipe(Global("threading", "RLock")),
}
