"""Gives `export`, a `Run` and the check of `external=` a module's tensors and a tensor's memory."""

from collections.abc import Mapping
from typing import Any

import torch

from achar._arrays.view import View
from achar._errors import SaveError
from achar._libraries.torch.internals import modules
from achar._libraries.torch.internals import tensors as internals
from achar._libraries.torch.internals.modules import own_tensors
from achar._libraries.torch.internals.state_dicts import is_customized, unwrapped_state_dict
from achar._libraries.torch.reducers.layouts import dense_view, name_of


def is_module(value: object) -> bool:
    return isinstance(value, torch.nn.Module)


def state_dict_of(source: Any) -> dict[str, Any] | None:
    """Return the unwrapped entries of a module or a mapping of tensors, or else `None`."""
    values = source.values() if isinstance(source, Mapping) else ()
    if is_module(source) or any(isinstance(value, torch.Tensor) for value in values):
        return unwrapped_state_dict(source)
    return None


def modules_of(value: Any) -> list[tuple[str, torch.nn.Module]] | None:
    """List a model and then its modules, without wrappers, if it has any parameter."""
    if not is_module(value) or next(value.parameters(), None) is None:
        return None
    return [each for each in modules.descend(value) if not modules.wrapped_name(type(each[1]))]


def weights_of(value: Any) -> dict[str, Any] | None:
    """Return what `state_dict_of` would without running hooks, or raise if only they can tell."""
    if not (tree := modules_of(value)):
        return None
    for _, module in tree:
        if is_customized(module):
            raise SaveError(f"its {type(module).__name__} makes a state_dict of its own")
    return {prefix + name: x for prefix, module in tree for name, x in own_tensors(module).items()}


def members_of(value: Any) -> dict[str, Any] | None:
    """Return a module's weights without running its hooks, which may wait for other ranks."""
    if not is_module(value):
        return None
    return {
        f"{prefix}.{name}": tensor
        for prefix, module in value.named_modules()
        for name, tensor in own_tensors(module).items()
    }


def form_of(value: Any) -> tuple[str, tuple[int, ...]] | None:
    """Return the dtype and shape of a tensor that has them."""
    if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value) or value.is_nested:
        return None
    return name_of(value.dtype), tuple(value.shape)


def view_of(tensor: Any) -> View | None:
    if internals.is_shard(type(tensor)) or internals.is_wrapper(tensor) or tensor.is_meta:
        return None
    data = internals.plain_alias(tensor)
    return dense_view(data) or dense_view(data.to_dense() if data.is_mkldnn else data.cpu())
