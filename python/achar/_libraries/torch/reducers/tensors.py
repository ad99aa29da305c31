"""Reduces everything about a tensor but its values: class, attributes, gradient and hooks."""

from collections import OrderedDict
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Parameter

from achar._errors import SaveError
from achar._libraries.torch.internals import tensors as internals
from achar._libraries.torch.internals.graphs import is_tracing_state
from achar._libraries.torch.reducers import hooks, layouts
from achar._native.walk import Global, Named, Recipe
from achar._objects.attributes import definer, flatten_state

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_ATTRIBUTES = Global("achar._rebuild", "tensor_attributes")
_LEAF = Global("achar._rebuild", "tensor_leaf")
_PARAMETER = Global("achar._rebuild", "tensor_parameter")
_UNINITIALIZED = Global("achar._rebuild", "tensor_uninitialized")
_WRAPPER = Global("achar._rebuild", "tensor_wrapper")


def reducer_for(cls: type) -> "Reducer | None":
    if cls is Tensor:
        return _reduce_plain
    if cls is torch.UntypedStorage:
        return _reduce_storage
    if cls is torch.memory_format:
        return lambda constant, session: Global("torch", layouts.name_of(constant))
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
    data = layouts.dense_view(tensor) or layouts.reduce_data(tensor, session)
    if not (tensor.requires_grad or tensor.__dict__ or session.grads):
        return data
    state = _state(tensor, tensor.__dict__, session)
    if not state and not tensor.requires_grad:
        return data
    if session.is_pickle and not state:
        return Recipe(methodcaller("requires_grad_"), (data,))
    # A custom autograd function cannot return a nested tensor.
    if session.is_notebook and tensor.grad_fn is not None and not tensor.is_nested:
        return _with_state(_LEAF, (data, True, None, True), state)
    return _with_state(_LEAF, (data, tensor.requires_grad, None), state)


def _reduce_parameter(tensor: Tensor, session: "Session") -> Any:
    data = layouts.dense_view(tensor) or layouts.reduce_data(tensor, session)
    make = Parameter if session.is_pickle else _PARAMETER
    state = _state(tensor, tensor.__dict__, session)
    return _with_state(make, (data, tensor.requires_grad), state)


def _reduce_subclass(tensor: Tensor, session: "Session") -> Any:
    cls, own_state = type(tensor), tensor.__getstate__()
    if not internals.is_wrapper(tensor):
        make, data = _LEAF, [layouts.reduce_data(tensor, session)]
    elif session.is_pickle or is_tracing_state(cls):
        return NotImplemented
    else:
        make, data = _WRAPPER, _wrapper_form(tensor)
    with internals.without_overrides():
        arguments = (*data, tensor.requires_grad, cls)
        if definer(cls, "__setstate__") is not Tensor:
            return Recipe(
                _ATTRIBUTES, (Recipe(make, arguments), _state(tensor, {}, session)), own_state
            )
        attributes = flatten_state(own_state)
        if make is _WRAPPER:
            attributes = {name: _as_part(name, value) for name, value in attributes.items()}
        return _with_state(make, arguments, _state(tensor, attributes, session))


def _wrapper_form(tensor: Tensor) -> list[Any]:
    """Return a wrapper's layout and device, the latter as an inner tensor so `device=` applies."""
    with internals.without_overrides():
        device, shape, strides = tensor.device, tuple(tensor.shape), tensor.stride()
        form = (layouts.name_of(tensor.dtype), shape, strides, tensor.storage_offset())
    inner = (
        _as_part(name, value)
        for name, value in vars(tensor).items()
        if type(value) is Tensor and value.device == device
    )
    return [*form, next(inner, str(device))]


def _as_part(name: str, value: Any) -> Any:
    return Named(name, value, "part") if isinstance(value, Tensor) else value


def _reduce_storage(storage: torch.UntypedStorage, session: "Session") -> Recipe:
    """Save a storage as a byte tensor, since torch cannot load its own pickle of one."""
    data = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    return Recipe(methodcaller("untyped_storage"), (Named(None, data),))


def _reduce_jagged(tensor: Tensor, session: "Session") -> Any:
    if session.is_pickle and not session.grads:
        return NotImplemented
    arguments = (layouts.reduce_data(tensor, session), tensor.requires_grad, None)
    attributes = {k: v for k, v in vars(tensor).items() if not internals.is_jagged_internal(k)}
    return _with_state(_LEAF, arguments, _state(tensor, attributes, session))


def _reduce_uninitialized(tensor: Tensor, session: "Session") -> Any:
    dtype, device = tensor.data.dtype, tensor.data.device
    if session.is_pickle:
        return Recipe(type(tensor), (tensor.requires_grad, device, dtype))
    is_parameter = isinstance(tensor, torch.nn.UninitializedParameter)
    arguments = (is_parameter, tensor.requires_grad, layouts.name_of(dtype), device.type == "meta")
    place = device.type if session.is_fingerprint else str(device)
    extra = () if device.type in ("cpu", "meta") else (place,)
    return _with_state(_UNINITIALIZED, (*arguments, *extra), dict(vars(tensor)))


def _with_state(make: Any, arguments: tuple[Any, ...], state: dict[str, Any]) -> Recipe:
    return Recipe(make, arguments, state, setter=_ATTRIBUTES) if state else Recipe(make, arguments)


def _state(tensor: Tensor, attributes: dict[str, Any], session: "Session") -> dict[str, Any]:
    state = {}
    if attributes:
        unwanted = internals.CACHES
        if session.is_fingerprint:
            unwanted |= internals.SET_BY_USE
        state = {name: value for name, value in attributes.items() if name not in unwanted}
    grad = tensor.grad if session.grads and (tensor.is_leaf or tensor.retains_grad) else None
    # Assigning `data` of another shape leaves a gradient that nothing can use.
    if grad is not None and (tensor.is_nested or grad.shape == tensor.shape):
        state["grad"] = grad
    for name, table in internals.hooks_of(tensor).items():
        kept = [item for item in table.items() if not internals.is_transient_hook(item[1])]
        if kept:
            state[name] = table if len(kept) == len(table) else OrderedDict(kept)
            hooks.reduce_tables(state, (name,), session)
    return state
