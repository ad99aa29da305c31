"""What a tensor is beside its values: its class, attributes, gradient and hooks."""

from collections import OrderedDict
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Parameter

from achar._attributes import definer, flatten_state
from achar._errors import SaveError
from achar._native.walk import Global, Recipe
from achar._reducers.torch import hooks, layouts
from achar._torch import tensors as internals

if TYPE_CHECKING:
    from achar._reducers import Reducer
    from achar._session import Session

_ATTRIBUTES = Global("achar._rebuild", "tensor_attributes")
_LEAF = Global("achar._rebuild", "tensor_leaf")
_PARAMETER = Global("achar._rebuild", "tensor_parameter")
_UNINITIALIZED = Global("achar._rebuild", "tensor_uninitialized")


def reducer_for(cls: type) -> "Reducer | None":
    if cls is Tensor:
        return _reduce_plain
    if cls is Parameter:
        return _reduce_parameter
    if internals.is_shard(cls):
        return refuse_shard
    if internals.is_jagged(cls):
        return _reduce_jagged
    if cls in (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer):
        return _reduce_uninitialized
    if definer(cls, "__reduce_ex__") in (Tensor, Parameter):
        # Tensor's __reduce_ex__ hides a subclass's __reduce__, which its author meant to be used.
        if definer(cls, "__reduce__") is not object:
            return lambda tensor, session: tensor.__reduce__()
        return _reduce_subclass
    return None


def refuse_shard(shard: object, session: "Session") -> Any:
    raise SaveError(
        f"this {type(shard).__name__} holds only this rank's shard, which would pass for the "
        "whole. Save it with torch.distributed.checkpoint and achar.integrations.dcp.Writer, or "
        "gather the full tensors first."
    )


def _reduce_plain(tensor: Tensor, session: "Session") -> Any:
    if not (tensor.requires_grad or tensor.__dict__ or session.grads):
        return layouts.dense_view(tensor) or layouts.reduce_data(tensor, session)
    data = layouts.dense_view(tensor) or layouts.reduce_data(tensor, session)
    state = _state(tensor, tensor.__dict__, session)
    if not state and not tensor.requires_grad:
        return data
    if session.purpose == "pickle" and not state:
        return Recipe(methodcaller("requires_grad_"), (data,))
    return _with_state(_LEAF, (data, tensor.requires_grad, None), state)


def _reduce_parameter(tensor: Tensor, session: "Session") -> Any:
    data = layouts.dense_view(tensor) or layouts.reduce_data(tensor, session)
    make = Parameter if session.purpose == "pickle" else _PARAMETER
    state = _state(tensor, tensor.__dict__, session)
    return _with_state(make, (data, tensor.requires_grad), state)


def _reduce_subclass(tensor: Tensor, session: "Session") -> Any:
    cls = type(tensor)
    if internals.is_wrapper(tensor):
        return NotImplemented
    own_state = tensor.__getstate__()
    data = layouts.reduce_data(tensor, session)
    with internals.without_overrides():
        arguments = (data, tensor.requires_grad, cls)
        if definer(cls, "__setstate__") is Tensor:
            return _with_state(_LEAF, arguments, _state(tensor, flatten_state(own_state), session))
        leaf = Recipe(_LEAF, arguments)
        return Recipe(_ATTRIBUTES, (leaf, _state(tensor, {}, session)), own_state)


def _reduce_jagged(tensor: Tensor, session: "Session") -> Any:
    if session.purpose == "pickle" and not session.grads:
        return NotImplemented
    arguments = (layouts.reduce_data(tensor, session), tensor.requires_grad, None)
    attributes = {k: v for k, v in vars(tensor).items() if not internals.is_jagged_internal(k)}
    return _with_state(_LEAF, arguments, _state(tensor, attributes, session))


def _reduce_uninitialized(tensor: Tensor, session: "Session") -> Any:
    dtype, device = tensor.data.dtype, tensor.data.device
    if session.purpose == "pickle":
        return Recipe(type(tensor), (tensor.requires_grad, device, dtype))
    is_parameter = isinstance(tensor, torch.nn.UninitializedParameter)
    arguments = (is_parameter, tensor.requires_grad, layouts.name_of(dtype), device.type == "meta")
    return _with_state(_UNINITIALIZED, arguments, dict(vars(tensor)))


def _with_state(make: Any, arguments: tuple[Any, ...], state: dict[str, Any]) -> Recipe:
    return Recipe(make, arguments, state, setter=_ATTRIBUTES) if state else Recipe(make, arguments)


def _state(tensor: Tensor, attributes: dict[str, Any], session: "Session") -> dict[str, Any]:
    state = {}
    if attributes:
        unwanted = internals.CACHES
        if session.purpose == "fingerprint":
            unwanted |= internals.MARKS_OF_USE
        state = {name: value for name, value in attributes.items() if name not in unwanted}
    if session.grads and (tensor.is_leaf or tensor.retains_grad) and tensor.grad is not None:
        state["grad"] = tensor.grad
    for name, table in internals.hooks_of(tensor).items():
        kept = [item for item in table.items() if not internals.is_transient_hook(item[1])]
        if kept:
            state[name] = table if len(kept) == len(table) else OrderedDict(kept)
            hooks.mend_tables(state, (name,), session)
    return state
