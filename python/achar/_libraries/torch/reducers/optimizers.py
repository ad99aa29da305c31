"""Reduces optimizers, with the hooks and attributes that their own `__getstate__` leaves out."""

from typing import TYPE_CHECKING, Any

from torch.optim import Optimizer

from achar._libraries.torch.internals import inherits
from achar._libraries.torch.internals import optimizers as internals
from achar._libraries.torch.reducers import hooks, reduction_of
from achar._libraries.torch.reducers.tensors import refuse_shard
from achar._native.walk import Global, Recipe
from achar._objects.attributes import definer
from achar._objects.stdlib.fresh import remade
from achar._objects.stdlib.instances import sets_state_of_a_part

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_SCHEDULED = Global("achar._rebuild", "optimizer_scheduled")
_BASE_STATE = ("defaults", "state", "param_groups")


def reducer_for(cls: type) -> "Reducer | None":
    if inherits(cls, "torch.distributed", "ZeroRedundancyOptimizer"):
        return refuse_shard
    is_usual = all(definer(cls, name) is object for name in ("__reduce_ex__", "__reduce__"))
    return _reduce if is_usual else None


def _reduce(optimizer: Optimizer, session: "Session") -> Any:
    is_torchs = definer(type(optimizer), "__getstate__") is Optimizer
    # torch's pickling needs the attributes of the base constructor, which a wrapper may not call.
    is_bare = is_torchs and not all(hasattr(optimizer, name) for name in _BASE_STATE)
    if is_bare or sets_state_of_a_part(type(optimizer)):
        unused = internals.SET_BY_USE if session.is_fingerprint else ()
        return remade(optimizer, object, internal=unused)
    make, arguments, state, *_ = reduction_of(optimizer)
    if type(state) is not dict:
        return NotImplemented
    attributes = vars(optimizer)
    # torch's `__setstate__` reads `defaults`, so a state without them was never meant for a load.
    is_unusable = "defaults" in attributes and "defaults" not in state
    if is_torchs or (is_unusable and definer(type(optimizer), "__setstate__") is Optimizer):
        # torch's own three keys go first, and are kept even if they are properties.
        state = state | attributes
    else:
        state = state | {key: attributes[key] for key in internals.HOOK_TABLES if key in attributes}
    hooks.reduce_tables(state, internals.HOOK_TABLES, session)
    watched = internals.is_watched(optimizer)
    if watched:
        state.pop("step", None)
    if session.is_fingerprint:
        for name in internals.SET_BY_USE:
            state.pop(name, None)
    setter = _SCHEDULED if watched and not session.is_fingerprint else None
    return Recipe(make, arguments, state, setter=setter)
