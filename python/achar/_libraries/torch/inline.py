"""Writes tensors inside a pickle stream as calls of torch's own functions."""

from typing import Any

import torch

from achar._arrays.view import View
from achar._native.walk import Global, Recipe

# Unlike `torch.empty` and `torch.tensor`, these two ignore the loading process's default device.
_BYTES = Global("torch", "ByteTensor")
_NEW = Global("torch", "Tensor.new_tensor")
_TO = Global("torch", "Tensor.to")
_SET = Global("torch", "Tensor.set_")
_STORAGE = Global("torch", "Tensor.untyped_storage")
_AS_ARRAY = Global("torch", "Tensor.numpy")
_CONJUGATE = Global("torch", "conj")
_NEGATE = Global("torch", "_neg_view")


def is_stored_by(cls: type, persistent_id: Any) -> bool | None:
    """Whether this is `torch.save`'s hook, and has to see the storages of instances of `cls`."""
    is_torchs = str(getattr(persistent_id, "__module__", "")).startswith("torch.")
    return (is_torchs and issubclass(cls, torch.Tensor | torch.UntypedStorage)) or None


def device_span(view: View, low: int, size: int) -> tuple[Any, int]:
    """Copy these bytes of the view's storage to the host. Return them and their start address."""
    storage = view.owner.untyped_storage()
    start = (low - storage.data_ptr()) // 16 * 16
    whole = torch.empty(0, dtype=torch.uint8, device=view.device).set_(storage)
    return whole[start : low - storage.data_ptr() + size].cpu().numpy(), storage.data_ptr() + start


def storage_of(array: Recipe, device: str) -> tuple[Recipe, Recipe]:
    """Return recipes for a storage with the bytes of `array`, and for an array over it."""
    # This copies, so the storage is torch's own whatever buffer the load is given.
    owned = Recipe(_NEW, (Recipe(_BYTES, ()), array))
    if device != "cpu":
        owned = Recipe(_TO, (owned, device))
    return Recipe(_STORAGE, (owned,)), Recipe(_AS_ARRAY, (owned,))


def tensor_over(view: View, storage: Recipe, offset: int, strides: tuple[int, ...]) -> Recipe:
    size = view.owner.itemsize
    blank = Recipe(_TO, (Recipe(_BYTES, ()), view.device, Global("torch", view.dtype)))
    steps = tuple(stride // size for stride in strides)
    tensor = Recipe(_SET, (blank, storage, offset // size, view.shape, steps))
    if view.conjugate:
        tensor = Recipe(_CONJUGATE, (tensor,))
    return Recipe(_NEGATE, (tensor,)) if view.negative else tensor
