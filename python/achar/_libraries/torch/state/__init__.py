"""Chooses the kind of each of torch's objects, for saving and restoring live state."""

from typing import Any

import torch

from achar._libraries.torch.internals import fsdp, is_from
from achar._libraries.torch.state import objects, parallel, shards, tensors
from achar._state import kinds

# Compilers, profilers, process groups and the like, which are not saved.
_SERVICES = (
    *("torch._C", "torch._dynamo", "torch._functorch", "torch._inductor", "torch._ops"),
    *("torch.accelerator", "torch.amp.autocast_mode", "torch.autograd", "torch.cuda.graphs"),
    *("torch.distributed", "torch.fx", "torch.jit", "torch.profiler"),
    *("torch.utils._contextlib", "torch.utils.tensorboard"),
)
_VALUES = (torch.Size, torch.device, torch.dtype, torch.layout, torch.memory_format, torch.qscheme)
_BY_BASE = (
    (torch.Tensor, tensors.TENSOR),
    (torch.jit.ScriptModule, objects.ScriptModule()),
    (torch.nn.Module, objects.Module()),
    (torch.optim.Optimizer, objects.Optimizer()),
    (torch.Generator, objects.Generator()),
    (torch.Stream | torch.Event, objects.Stream()),
    (torch.utils.data.DataLoader, objects.Loader()),
)

REBUILDERS = {**tensors.REBUILDERS, "shard": shards.rebuild}
ORDINARY = ("torch.nn.modules.", "torch.optim.")
"""A restore may create these packages' classes that have a `state_dict`, without trust."""
DIGESTERS = tensors.DIGESTERS
ROOTS = {
    "hooks": (torch.utils.hooks.RemovableHandle, objects.HookCounter()),
    "settings": (object(), objects.Settings()),
}
showing_shards, shard_of = fsdp.showing_shards, shards.shard_of


def kind_of_class(cls: type) -> Any:
    if cls in _VALUES:
        return None
    if spanning := parallel.kind_of_class(cls):
        return spanning
    for base, kind in _BY_BASE:
        if issubclass(cls, base):
            return kind
    if any(base.__name__ == "_BaseDataLoaderIter" for base in cls.__mro__):
        return kinds.ITERATOR
    is_service = any(is_from(cls, package) for package in _SERVICES) and not issubclass(cls, tuple)
    return kinds.LEFT_ALONE if is_service and not hasattr(cls, "state_dict") else NotImplemented
