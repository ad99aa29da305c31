"""Optimizers, with the hooks and attributes that their own `__getstate__` leaves out."""

from typing import TYPE_CHECKING, Any

from torch.optim import Optimizer

from achar._attributes import definer
from achar._native.walk import Global, Recipe
from achar._reducers.torch import hooks
from achar._reducers.torch.tensors import refuse_shard
from achar._torch import inherits
from achar._torch import optimizers as internals

if TYPE_CHECKING:
    from achar._reducers import Reducer
    from achar._session import Session

_SCHEDULED = Global("achar._rebuild", "optimizer_scheduled")


def reducer_for(cls: type) -> "Reducer | None":
    if inherits(cls, "torch.distributed", "ZeroRedundancyOptimizer"):
        return refuse_shard
    usual = {"__reduce_ex__": object, "__reduce__": object, "__getstate__": Optimizer}
    return _reduce if all(definer(cls, name) is base for name, base in usual.items()) else None


def _reduce(optimizer: Optimizer, session: "Session") -> Recipe:
    make, arguments, *_ = optimizer.__reduce_ex__(5)
    # The three that torch keeps go first, and are there even if they are properties.
    state = {**optimizer.__getstate__(), **vars(optimizer)}
    hooks.mend_tables(state, internals.HOOK_TABLES, session)
    watched = internals.is_watched(optimizer)
    if watched:
        del state["step"]
    if session.purpose == "fingerprint":
        for name in internals.MARKS_OF_USE:
            state.pop(name, None)
    setter = _SCHEDULED if watched and session.purpose == "archive" else None
    return Recipe(make, arguments, state, setter=setter)
