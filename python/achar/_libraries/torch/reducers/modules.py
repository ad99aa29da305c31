"""Reduces modules, and labels their tensors so that they get their `state_dict` names."""

from typing import TYPE_CHECKING, Any

import torch
from torch.nn import Module

from achar._libraries.torch.internals import is_from, parallel
from achar._libraries.torch.internals import modules as internals
from achar._libraries.torch.reducers import blank, hooks, module_data, packed, reduction_of
from achar._libraries.torch.reducers.tensors import refuse_shard
from achar._native.walk import Global, Named, Recipe
from achar._objects.attributes import definer

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_DISTRIBUTED = Global("achar._rebuild", "nn_distributed")
_JOIN = Global("achar._rebuild", "nn_join")
_PARAMETRIZED = Global("achar._rebuild", "nn_parametrized")
_RECURRENT = Global("achar._rebuild", "nn_recurrent")
_REPACK = Global("achar._rebuild", "nn_repack")
_TRANSFORMER = Global("achar._rebuild", "nn_transformer")


def reducer_for(cls: type) -> "Reducer":
    if internals.is_sharded(cls):
        return refuse_shard
    if issubclass(cls, torch.nn.parallel.DistributedDataParallel):
        return _reduce_distributed
    if base := internals.parametrized_base(cls):
        return lambda module, session: _reduce_parametrized(module, base, session)
    if internals.has_broken_pickling(cls):
        return _reduce_from_attributes
    if any(definer(cls, name) is not object for name in ("__reduce__", "__reduce_ex__")):
        return _reduce
    if internals.is_transformer(cls):
        return _reduce_transformer
    return _reduce_through_state_dict if internals.has_own_state(cls) else _reduce


def labelled(module: Module, state: dict[str, Any], session: "Session") -> dict[str, Any]:
    """Return a copy of a module's attributes, with its tensors and children labelled for naming."""
    state = dict(state)
    for name in (internals.PARAMETERS, internals.BUFFERS):
        if state.get(name):
            state[name] = Named(None, state[name], "owned")
    if children := state.get(internals.CHILDREN):
        state[internals.CHILDREN] = _labelled_children(module, children)
    hooks.reduce_tables(state, internals.HOOK_TABLES, session)
    if compiled := vars(module).get(internals.COMPILED_CALL):
        state[internals.COMPILED_CALL] = compiled
    if session.is_fingerprint:
        for name in internals.SET_BY_USE:
            state.pop(name, None)
    return state


def _labelled_children(module: Module, children: dict[str, Any]) -> Named:
    wrapped = internals.wrapped_name(type(module))
    if wrapped not in children:
        return Named(None, children, "owned")
    if len(children) == 1:
        return Named(None, children, "wrapped")
    return Named(None, {**children, wrapped: Named(None, children[wrapped])}, "owned")


def _reduce(module: Module, session: "Session") -> Any:
    reduced = reduction_of(module)
    if isinstance(reduced, str) or len(reduced) < 3:
        return reduced
    make, arguments, state, *rest = reduced
    if type(state) is dict and internals.CHILDREN in state:
        module_data.note(module, session)
        state = labelled(module, state, session)
        if _has_flat_weights(module) and not session.is_fingerprint and not any(rest):
            return Recipe(make, arguments, state, setter=_RECURRENT)
    return Recipe(make, arguments, state, *rest)


def _has_flat_weights(module: Module) -> bool:
    """Whether cuDNN may have put the weights in one buffer, which a file holds in parts."""
    is_recurrent = isinstance(module, torch.nn.RNNBase)
    return is_recurrent and not all(each.is_cpu or each.is_meta for each in module.parameters())


def _reduce_through_state_dict(module: Module, session: "Session") -> Any:
    if session.is_pickle and is_from(type(module), "torch.ao"):
        return _reduce(module, session)
    make, arguments, state, *rest = reduction_of(module)
    if type(state) is not dict or internals.CHILDREN not in state:
        return Recipe(make, arguments, state, *rest)
    return _filled(module, make, arguments, state, session)


def _reduce_from_attributes(module: Module, session: "Session") -> Recipe:
    return _filled(module, *blank(type(module)), vars(module), session)


def _reduce_transformer(model: Module, session: "Session") -> Recipe:
    return _filled(model, _TRANSFORMER, (type(model),), model.__getstate__(), session)


def _reduce_parametrized(module: Module, base: Any, session: "Session") -> Recipe:
    arguments = (base, tuple(module.parametrizations))
    return _filled(module, _PARAMETRIZED, arguments, base.__getstate__(module), session)


def _filled(
    module: Module, make: Any, arguments: tuple[Any, ...], state: Any, session: "Session"
) -> Recipe:
    if not internals.has_own_state(type(module)):
        module_data.note(module, session)
        return Recipe(make, arguments, labelled(module, state, session))
    own_state = internals.own_state(module)
    module_data.note(module, session, own_state)
    state, entries = packed.unpack(module, state, own_state, session)
    state = Named(None, labelled(module, state, session))
    version = internals.version_of(module)
    return Recipe(make, arguments, (state, Named(None, entries, "owned"), version), setter=_REPACK)


def _reduce_distributed(wrapper: Module, session: "Session") -> Recipe:
    module_data.note(wrapper, session)
    state = labelled(wrapper, parallel.state_of(wrapper), session)
    inner = Named(None, {"module": wrapper.module}, "wrapped")
    return Recipe(_DISTRIBUTED, (type(wrapper), inner), state, setter=_JOIN)
