"""Reduces packed weights, and modules that expose theirs only through `state_dict` methods."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from achar._errors import SaveError
from achar._libraries.torch.internals import is_from
from achar._libraries.torch.internals import modules as internals
from achar._libraries.torch.reducers import blank
from achar._libraries.torch.reducers.trial import can_save
from achar._native.walk import Named, Recipe
from achar._objects import Reducer
from achar._objects.walk.session import Session

_ALWAYS_SAVED = (type(None), bool, int, float, str, Tensor, torch.nn.Parameter)


def reducer_for(cls: type) -> Reducer:
    return _reduce_packed


def _reduce_packed(packed: Any, session: Session) -> Recipe:
    state = packed.__getstate__()
    packed_states(session)[id(packed)] = (packed, state)
    return Recipe(*blank(type(packed)), state)


def packed_states(session: Session) -> dict[int, tuple[Any, Any]]:
    """Return {id: (object, state)} for each `torch.ScriptObject` that the walk has reduced."""
    return session.scratch.get(__name__, dict)


def unpack(
    module: Module, state: dict[str, Any], own_state: dict[str, Any], session: Session
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the attributes to save, and the `state_dict` values besides parameters and buffers."""
    tensors = internals.own_tensors(module)
    entries = {
        key: value for key, value in own_state.items() if not _is_same(value, tensors.get(key))
    }
    state = dict(state)
    state.update(dict.fromkeys(_repacked_attributes(module, state, entries, session)))
    for table in (internals.PARAMETERS, internals.BUFFERS):
        if entries.keys() & state[table].keys():
            # Leave the `state_dict` name to the entry, and give the raw tensor another.
            state[table] = {
                key: Named(f"{table}.{key}", tensor) if key in entries else tensor
                for key, tensor in state[table].items()
            }
    return state, entries


def _is_same(value: Any, tensor: Tensor | None) -> bool:
    if tensor is None or type(value) is not Tensor or value is tensor:
        return value is tensor is not None
    strided = value.layout is tensor.layout is torch.strided and not tensor.is_quantized
    return strided and value.dtype == tensor.dtype and (tensor.is_meta or value.is_set_to(tensor))


def _repacked_attributes(
    module: Module, state: dict[str, Any], entries: dict[str, Any], session: Session
) -> list[str]:
    """Return the attributes that cannot be saved but that loading `entries` recreates."""
    candidates = {
        name: value
        for name, value in state.items()
        if name not in internals.BOOKKEEPING and type(value) not in _ALWAYS_SAVED
    }
    if is_from(type(module), "torch.ao"):
        return [name for name, value in candidates.items() if isinstance(value, torch.ScriptObject)]
    unsavable = [name for name, value in candidates.items() if not can_save(value, session)]
    if not unsavable:
        return []
    # Try the load on a copy, so that an attribute that it does not restore is not silently lost.
    trial = object.__new__(type(module))
    vars(trial).update({name: _detached(value) for name, value in state.items()})
    vars(trial).update(dict.fromkeys(unsavable))
    for name, tensor in internals.own_tensors(module).items():
        internals.replace_tensor(trial, name, _cloned(tensor))
    try:
        internals.repack(trial, entries, internals.version_of(module))
    except Exception as error:
        raise SaveError(
            f"{type(module).__name__}.{unsavable[0]} cannot be saved, and the module does not "
            f"load its own state_dict without it ({type(error).__name__}: {error})."
        ) from error
    return [name for name in unsavable if vars(trial).get(name) is not None]


def _detached(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, dict | list | set) else value


def _cloned(tensor: Tensor) -> Tensor:
    clone = tensor.detach().clone()
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(clone, tensor.requires_grad) if is_parameter else clone
