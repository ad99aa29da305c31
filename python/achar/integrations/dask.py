"""Makes Dask pickle its tasks, data and results with achar.

A serialization family is not enough: Dask pickles task graphs and exceptions without using one.
"""

import sys
import threading
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from pickle import loads
from typing import Any

from achar import pickle
from achar._errors import SaveError
from achar._libraries.multiprocessing.tasks import TaskSession
from achar._objects import scopes
from achar._objects.classes import lineage
from achar._objects.scopes import Scope
from achar.integrations import _dask_tasks
from achar.integrations._cluster import dumps_for
from achar.integrations._extras import require

__all__ = ["disable", "enable"]

_lock = threading.Lock()
_originals: dict[str, Any] = {}
"""Dask's own picklers, kept while ours replace them."""
_spreads = False
"""Whether this process sends tasks, whose pickles then enable achar in their receivers."""


def enable() -> None:
    """Pickle with achar in this process, and in each scheduler and worker that its tasks reach."""
    global _spreads
    require("distributed", "dask")
    _take_over()
    _spreads = True


def disable() -> None:
    """Go back to Dask's picklers in this process."""
    global _spreads
    require("distributed", "dask")
    with _lock:
        if _originals:
            _install(**_originals)
            _originals.clear()
        _spreads = False


def _enable_in_server() -> None:
    from distributed import Scheduler, Worker

    if Scheduler._instances:
        enable()
    elif Worker._instances:
        # A worker's pickles must not enable achar: they may go to a client that does not use it.
        _take_over()


def _take_over() -> None:
    with _lock:
        if not _originals:
            runners = _run_task, _run_task_async, _gather
            _originals.update(_install(_dumps, _dumps_by_class, pickle, pickle.dumps, runners))


def _install(
    dumps: Any, by_class: Any, for_tokens: Any, for_local_pool: Any, runners: Any
) -> dict[str, Any]:
    """Install each pickler in Dask, and return those that they replace."""
    pickling: Any = import_module("distributed.protocol.pickle")
    serializing: Any = import_module("distributed.protocol.serialize")
    tokens: Any = import_module("dask.tokenize")
    local_pool: Any = import_module("dask.multiprocessing")
    worker: Any = import_module("distributed.worker")
    client: Any = import_module("distributed").Client
    before = {
        "runners": (worker._run_task_simple, worker._run_task_async, client._gather),
        "dumps": pickling.dumps,
        "by_class": serializing.families["dask"][0],
        "for_tokens": tokens.cloudpickle,
        "for_local_pool": local_pool._dumps,
    }
    for name, module in list(sys.modules.items()):
        is_dasks = name.partition(".")[0] in ("dask", "distributed")
        if is_dasks and vars(module).get("dumps") is before["dumps"]:
            vars(module)["dumps"] = dumps
    serializing.register_serialization_family("dask", by_class, serializing.dask_loads)
    tokens.cloudpickle, local_pool._dumps = for_tokens, for_local_pool
    worker._run_task_simple, worker._run_task_async, client._gather = runners
    return before


def _dumps(x: object, *, buffer_callback: Any = None, protocol: int | None = None) -> bytes:
    from dask._expr import Expr
    from dask._task_spec import GraphNode

    load = _load_result
    if _spreads:
        load = _load_task if isinstance(x, Expr | GraphNode) else _load_data
    try:
        session = TaskSession(dispatch_table=pickle.Pickler.dispatch_table, grads=True)
        callback = buffer_callback if (protocol or 5) >= 5 else None
        if isinstance(x, Expr):
            callback = None  # Dask sends buffers later, when the program may have changed them.
        return dumps_for(load, x, session, protocol or 5, callback)
    except SaveError:
        # Dask has special handling for some unpicklable objects, such as HDF5 data sets.
        with suppress(Exception):
            return _originals["dumps"](x, buffer_callback=buffer_callback, protocol=protocol)
        raise


def _load_task(stream: bytes, buffers: list[Any]) -> Any:
    """Load a task that is going to wait. It has classes of its own, which nothing else changes."""
    _enable_in_server()
    with Scope(copies="always").at("task"):
        return loads(stream, buffers=buffers)


def _load_data(stream: bytes, buffers: list[Any]) -> Any:
    _enable_in_server()
    return _load_result(stream, buffers)


def _load_result(stream: bytes, buffers: list[Any]) -> Any:
    # What a client receives, and what a running task loads itself, is no other task's input.
    if _spreads or not _originals or scopes.active.get():
        return loads(stream, buffers=buffers)
    with closing(Scope(copies="never", adopts=lineage.has_script())) as scope, scope.at("input"):
        return loads(stream, buffers=buffers)


def _run_task(task: Any, *arguments: Any) -> Any:
    _take_over()  # In a pool of processes that a worker has as its executor.
    return _originals["runners"][0](partial(_dask_tasks.call, task), *arguments)


def _run_task_async(task: Any, *arguments: Any) -> Any:
    return _originals["runners"][1](partial(_dask_tasks.call_async, task), *arguments)


async def _gather(*arguments: Any, **options: Any) -> Any:
    return _dask_tasks.gathered(await _originals["runners"][2](*arguments, **options))


def _dumps_by_class(x: object, context: Any = None) -> Any:
    """Leave torch objects to the pickler: Dask's rules untie weights and reject bfloat16."""
    from distributed.protocol.serialize import dask_dumps

    if any(cls.__module__.partition(".")[0] == "torch" for cls in type(x).__mro__):
        raise NotImplementedError
    return dask_dumps(x, context=context)
