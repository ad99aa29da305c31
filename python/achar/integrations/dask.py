"""Makes Dask pickle its tasks, data and results with achar.

A serialization family is not enough: Dask pickles task graphs and exceptions without using one.
"""

import sys
import threading
from contextlib import suppress
from importlib import import_module
from typing import Any

from achar import pickle
from achar._errors import SaveError
from achar.integrations._cluster import dumps_calling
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
            _originals.update(_install(_dumps, _dumps_by_class, pickle, pickle.dumps))


def _install(dumps: Any, by_class: Any, for_tokens: Any, for_local_pool: Any) -> dict[str, Any]:
    """Install each pickler in Dask, and return those that they replace."""
    pickling: Any = import_module("distributed.protocol.pickle")
    serializing: Any = import_module("distributed.protocol.serialize")
    tokens: Any = import_module("dask.tokenize")
    local_pool: Any = import_module("dask.multiprocessing")
    before = {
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
    return before


def _dumps(x: object, *, buffer_callback: Any = None, protocol: int | None = None) -> bytes:
    buffers: list[Any] = []
    collect = buffers.append if buffer_callback and (protocol or 5) >= 5 else None
    try:
        stream = dumps_calling(_enable_in_server if _spreads else None, x, protocol or 5, collect)
    except SaveError:
        # Dask has special handling for some unpicklable objects, such as HDF5 data sets.
        with suppress(Exception):
            return _originals["dumps"](x, buffer_callback=buffer_callback, protocol=protocol)
        raise
    for buffer in buffers:
        buffer_callback(buffer)
    return stream


def _dumps_by_class(x: object, context: Any = None) -> Any:
    """Leave torch objects to the pickler: Dask's rules untie weights and reject bfloat16."""
    from distributed.protocol.serialize import dask_dumps

    if any(cls.__module__.partition(".")[0] == "torch" for cls in type(x).__mro__):
        raise NotImplementedError
    return dask_dumps(x, context=context)
