"""Gives `export` the `state_dict` of a module and the memory of a tensor."""

from collections.abc import Mapping
from typing import Any

import torch

from achar._arrays.view import View
from achar._libraries.torch.internals import tensors as internals
from achar._libraries.torch.internals.state_dicts import unwrapped_state_dict
from achar._libraries.torch.reducers.layouts import dense_view


def is_module(value: object) -> bool:
    return isinstance(value, torch.nn.Module)


def state_dict_of(source: Any) -> dict[str, Any] | None:
    """Return the unwrapped entries of a module or a mapping of tensors, or else `None`."""
    values = source.values() if isinstance(source, Mapping) else ()
    if is_module(source) or any(isinstance(value, torch.Tensor) for value in values):
        return unwrapped_state_dict(source)
    return None


def view_of(tensor: Any) -> View | None:
    if internals.is_shard(type(tensor)) or internals.is_wrapper(tensor) or tensor.is_meta:
        return None
    data = internals.plain_alias(tensor)
    return dense_view(data) or dense_view(data.to_dense() if data.is_mkldnn else data.cpu())
