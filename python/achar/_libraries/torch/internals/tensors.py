"""Wraps torch's private names for tensors."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from achar._errors import LoadError, SaveError
from achar._libraries.torch.internals import inherits, relies_on_internals
from achar._objects.attributes import definer

BACKWARD_HOOKS = "_backward_hooks"
HOOK_TABLES = (BACKWARD_HOOKS, "_post_accumulate_grad_hooks")

# Pointers into the tensor's own memory, which torch makes again on demand.
CACHES = frozenset(
    f"_sym_{what}_capsule{suffix}" for what in ("sizes", "strides") for suffix in ("", "_len")
)
SET_BY_USE = frozenset({"_dynamo_static_input_type"})

# (values, bytes) in one storage unit of each quantized type: quint4x2 has 2 values in 1 byte.
QUANTIZED_SIZES = {
    torch.qint8: (1, 1),
    torch.quint8: (1, 1),
    torch.qint32: (1, 4),
    torch.quint4x2: (2, 1),
    torch.quint2x4: (4, 1),
}


def is_shard(cls: type) -> bool:
    """Whether instances hold one rank's part of a larger tensor."""
    return inherits(cls, "torch.distributed", "DTensor", "ShardedTensorBase", "FlatParameter")


def is_jagged(cls: type) -> bool:
    return cls.__name__ == "NestedTensor" and inherits(cls, "torch.nested", "NestedTensor")


def is_jagged_internal(attribute: str) -> bool:
    parts = ("_values", "_offsets", "_lengths", "_ragged_idx")
    return attribute in (*parts, "_size", "_strides", "_metadata_cache") or (
        attribute.startswith("_dynamo_")
    )


def dispatches(cls: type) -> bool:
    return issubclass(cls, Tensor) and definer(cls, "__torch_dispatch__") is not Tensor


def is_wrapper(tensor: Tensor) -> bool:
    """Whether a subclass has no data of its own, and computes with its attributes instead."""
    if not dispatches(type(tensor)):
        return False
    if inherits(type(tensor), "torch._subclasses", "FakeTensor", "FunctionalTensor"):
        return True
    with without_overrides():
        return tensor.data_ptr() == 0


def is_revoked(tensor: Tensor) -> bool:
    """Whether torch refuses to read it, as with the output of a CUDA graph that has run again."""
    if type(tensor) is not Tensor:
        return False
    try:
        tensor.data_ptr(), tensor.untyped_storage()
    except RuntimeError:
        return (tensor.is_cuda or tensor.is_cpu) and torch._C._has_storage(tensor)
    return False


@relies_on_internals(SaveError, "look into a subclass of Tensor")
def without_overrides() -> Any:
    """Return a context in which no subclass's `__torch_function__` runs."""
    return torch._C.DisableTorchFunctionSubclass()


@relies_on_internals(SaveError, "save a subclass of Tensor")
def plain_alias(tensor: Tensor) -> Tensor:
    """Return a detached `torch.Tensor` on the same memory."""
    with without_overrides(), torch._C._DisableTorchDispatch():
        return Tensor._make_subclass(Tensor, tensor, False)


@relies_on_internals(LoadError, "rebuild a subclass of Tensor")
def leaf_of_class(cls: type, data: Tensor, requires_grad: bool) -> Tensor:
    return Tensor._make_subclass(cls, data, requires_grad)


@relies_on_internals(LoadError, "rebuild a subclass of Tensor")
def wrapper_of_class(
    cls: type,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
    dtype: torch.dtype,
    device: torch.device,
    requires_grad: bool,
) -> Tensor:
    return Tensor._make_wrapper_subclass(
        cls, shape, strides, offset, dtype=dtype, device=device, requires_grad=requires_grad
    )


def hooks_of(tensor: Tensor) -> dict[str, Any]:
    """Return the tensor's non-empty hook tables, by attribute name."""
    if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
        return {name: table for name in HOOK_TABLES if (table := getattr(tensor, name))}
    return {}


def is_transient_hook(hook: object) -> bool:
    """Whether `torch.utils.hooks.unserializable_hook` has marked it as not worth saving."""
    return hasattr(hook, "__torch_unserializable__")


@relies_on_internals(SaveError, "save a tensor of zeros")
def is_virtual_zeros(tensor: Tensor) -> bool:
    return tensor._is_zerotensor()


@relies_on_internals(SaveError, "save a sparse tensor")
def coo_parts(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices and values without coalescing them."""
    return tensor._indices(), tensor._values()


@relies_on_internals(SaveError, "save a jagged tensor")
def jagged_parts(tensor: Any) -> tuple[Tensor, Tensor, Tensor | None, int]:
    """Return the values, offsets, lengths and ragged dimension."""
    return tensor._values, tensor._offsets, tensor._lengths, tensor._ragged_idx


@relies_on_internals(LoadError, "rebuild a quantized tensor")
def quantized(
    dtype: torch.dtype,
    shape: tuple[int, ...],
    integers: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int | None,
) -> Tensor:
    values, size = QUANTIZED_SIZES[dtype]
    if integers.nbytes != -(-math.prod(shape) // values) * size:
        raise LoadError(f"{integers.nbytes} bytes do not make a {dtype} tensor of shape {shape}")
    options = {"dtype": dtype, "device": integers.device}
    if axis is None:
        tensor = torch._empty_affine_quantized(
            shape, scale=scale.item(), zero_point=zero_point.item(), **options
        )
    else:
        tensor = torch._empty_per_channel_affine_quantized(
            shape, scales=scale, zero_points=zero_point, axis=axis, **options
        )
    memory = integers.new_empty(0).set_(tensor.untyped_storage())
    memory[: integers.numel()] = integers.reshape(-1)
    return tensor


def active_modes() -> list[Any]:
    """Return the function and dispatch modes in force, such as that of `with torch.device(...)`."""
    functions, dispatches = (
        torch._C._len_torch_function_stack(),
        torch._C._len_torch_dispatch_stack(),
    )
    if not (functions or dispatches):
        return []
    return [
        *map(torch._C._get_function_stack_at, range(functions)),
        *map(torch._C._get_dispatch_stack_at, range(dispatches)),
    ]


@relies_on_internals(SaveError, "read the precision of float32")
def precision_getter(backend: str, operation: str) -> Callable[[], str]:
    """Return what `fp32_precision` calls, since that attribute is several times as slow."""
    return partial(torch._C._get_fp32_precision_getter, backend, operation)


@relies_on_internals(LoadError, "restore an accelerator's generators")
def was_started_by_parent(backend: Any) -> bool:
    """Whether this process was forked from one that used the device, and so can never use it."""
    return backend._is_in_bad_fork()
