"""Pickles for the pipes of `multiprocessing`, which also carry handles and shared memory."""

import io
import pickle
from collections.abc import Callable
from functools import cache
from multiprocessing.reduction import ForkingPickler
from typing import Any

from achar.pickle import Pickler


def dumps(obj: object) -> bytes:
    """Pickle `obj` for a related process that is running now."""
    stream = io.BytesIO()
    pickler = Pickler(stream)
    pickler.dispatch_table = dispatch_table()
    pickler.dump(obj)
    return stream.getvalue()


def dispatch_table() -> dict[type, Callable[[Any], Any]]:
    return {**Pickler.dispatch_table, **_reducers_of_handles()}


@cache
def install_fallback_pickler() -> None:
    """Make the worker fall back on achar: the standard pickler rejects classes sent by value."""
    standard = ForkingPickler.dumps

    def dumps_either_way(obj: object, protocol: int | None = None) -> Any:
        try:
            return standard(obj, protocol)
        except Exception:
            return dumps(obj)

    ForkingPickler.dumps = staticmethod(dumps_either_way)  # type: ignore[method-assign]


def _reducers_of_handles() -> dict[type, Callable[[Any], Any]]:
    """Return multiprocessing's reducers, except for functions and for unshared tensors."""
    return {
        cls: _reduce_if_shared if hasattr(cls, "is_shared") else reducer
        for cls, reducer in vars(ForkingPickler)["_extra_reducers"].items()
        if cls.__module__ not in ("builtins", "functools")
    }


def _reduce_if_shared(tensor: Any) -> Any:
    """Share a tensor only if it is shared already. torch's reducer would move every tensor."""
    is_dense = str(getattr(tensor, "layout", "torch.strided")) == "torch.strided"
    if is_dense and tensor.device.type == "cpu" and tensor.is_shared():
        return pickle.loads, (bytes(ForkingPickler.dumps(tensor)),)
    return NotImplemented
