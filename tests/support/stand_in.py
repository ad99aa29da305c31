"""A second device for machines without a GPU: torch's spare backend, over the host's memory.

Its tensors are not `is_cpu`, have no `numpy()`, and cannot be mixed with the CPU's. It has its own
generator. It has no pinned memory and no second index, and never runs behind the program.
Importing this module changes the process for good.
"""

from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "standin"
aten = torch.ops.aten
_generator = torch.Generator()
_setup_privateuseone_for_python_backend(
    NAME,
    SimpleNamespace(
        default_generators=(_generator,),
        manual_seed_all=_generator.manual_seed,
        is_available=lambda: True,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        init=lambda: None,
        synchronize=lambda device=None: None,
        current_device=lambda: 0,
        device_count=lambda: 1,
        memory_reserved=lambda index: 1,
        get_amp_supported_dtype=lambda: [torch.bfloat16, torch.float16],
    ),
)
DEVICE = torch.device(NAME, 0)
with suppress(ModuleNotFoundError):  # `Script.without_achar` has no such modules.
    from achar._libraries.torch import generators
    from achar._libraries.torch.reducers import layouts

    layouts.ADDRESSABLE_DEVICES += (NAME,)
    generators.ACCELERATORS += (NAME,)


def _storage_over(storage, device):
    return torch._C._construct_storage_from_data_pointer(storage.data_ptr(), device, len(storage))


def _on_host(value):
    """Returns a CPU tensor over the same memory."""
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not isinstance(value, torch.Tensor) or value.is_cpu:
        return value
    alias = torch.empty(0, dtype=value.dtype, device="cpu")
    storage = value.untyped_storage()
    memory = storage.memory if hasattr(storage, "memory") else _storage_over(storage, alias.device)
    alias.set_(memory, value.storage_offset(), value.shape, value.stride())
    torch._C._set_conj(alias, value.is_conj())
    torch._C._set_neg(alias, value.is_neg())
    return alias


def _on_device(value, tensor=None):
    """Returns a tensor of the device, or changes `tensor`, to lie over a CPU tensor's memory."""
    memory = value.untyped_storage()
    if tensor is None:
        tensor = torch._C._acc.create_empty_tensor((0,), value.dtype)
    elif tensor.is_cpu or (tensor.shape, tensor.data_ptr()) == (value.shape, value.data_ptr()):
        return tensor
    storage = _storage_over(memory, DEVICE)
    storage.memory = memory
    return tensor.set_(storage, value.storage_offset(), value.shape, value.stride())


def _compute(operator, *args, **kwargs):
    given = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
    may_mix = operator in (aten.copy_.default, aten.index.Tensor)
    if not may_mix and any(each.is_cpu and each.ndim for each in given):
        raise RuntimeError(f"{operator} expected all tensors to be on the same device")
    args, kwargs = tree_map(_on_host, (args, kwargs))
    if any(each.name == "generator" for each in operator._schema.arguments):
        kwargs["generator"] = _generator
    aliases = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
    originals = dict(zip(map(id, aliases), given, strict=True))
    return tree_map(
        lambda each: _on_device(each, originals.get(id(each))) if torch.is_tensor(each) else each,
        operator(*args, **kwargs),
    )


def _dropout(values, probability, train):
    """torch's own has no argument for a generator."""
    mask = torch.empty_like(values).bernoulli_(1 - probability)
    return values * mask / (1 - probability), mask.bool()


def _autocast_linear(*tensors):
    dtype = torch.get_autocast_dtype(NAME)
    with torch.autocast(NAME, enabled=False):
        return aten.linear(*(each if each is None else each.to(dtype) for each in tensors))


_fallbacks, _kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_fallbacks.fallback(_compute, "PrivateUse1")
_kernels.impl("copy_", partial(_compute, aten.copy_.default), "PrivateUse1")
_kernels.impl("native_dropout", _dropout, "PrivateUse1")
_autocasts = torch.library.Library("_", "IMPL")
_autocasts.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
_kernels.impl("linear", _autocast_linear, "AutocastPrivateUse1")
# The CPU's kernels for these touch no memory.
for _operator in (
    *(aten.as_strided.default, aten.view.default, aten._reshape_alias.default, aten.unfold.default),
    *(aten.view_as_real.default, aten.view_as_complex.default),
    *(aten.set_.source_Storage, aten.set_.source_Storage_storage_offset),
):
    _on_cpu = partial(_operator.redispatch, torch.DispatchKeySet(torch.DispatchKey.CPU))
    _kernels.impl(_operator, _on_cpu, "PrivateUse1")
