"""Wraps the private parts of `DTensor`."""

import math
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from achar._errors import CorruptError, LoadError, SaveError
from achar._libraries.torch.internals import relies_on_internals
from achar._libraries.torch.internals.tensors import dispatches, plain_alias

FIELDS = ("_local_tensor", "_spec")

# For each placement: its module under `torch.distributed.tensor`, then its argument names.
_PLACEMENTS = {
    "Partial": ("placement_types", "reduce_op"),
    "Replicate": ("placement_types",),
    "Shard": ("placement_types", "dim"),
    "_NormPartial": ("_ops._math_ops", "norm_type"),
    "_StridedShard": ("placement_types", "dim", "split_factor"),
}


@relies_on_internals(SaveError, "look into a DTensor")
def local_of(tensor: Any) -> Tensor | None:
    """Return this rank's shard as a plain tensor, or `None` if it has a custom dispatch."""
    local = tensor if type(tensor) is Tensor else tensor._local_tensor
    if type(local).__name__ == "AsyncCollectiveTensor":
        local = local.wait()
    return None if dispatches(type(local)) else plain_alias(local)


@relies_on_internals(SaveError, "save a DTensor")
def placements_of(tensor: Any) -> list[tuple[str, dict[str, Any]]]:
    described = []
    for placement in tensor.placements:
        if (name := type(placement).__name__) not in _PLACEMENTS:
            raise SaveError(f"a DTensor with the placement {placement!r} cannot be restored")
        described.append((name, {key: getattr(placement, key) for key in _PLACEMENTS[name][1:]}))
    return described


@relies_on_internals(SaveError, "save a DTensor")
def offsets_of(tensor: Any, shape: tuple[int, ...]) -> list[int] | None:
    """Return the offsets of this rank's shard, or `None` if it is not a block of the tensor."""
    if any(placement.is_partial() for placement in tensor.placements) or not math.prod(shape):
        return None
    (chunk,) = tensor.__create_chunk_list__()
    return list(chunk.offsets) if tuple(chunk.sizes) == shape else None


@relies_on_internals(LoadError, "rebuild a DTensor")
def assemble(local: Tensor, mesh: Any, placements: Any, shape: Any, strides: Any) -> Tensor:
    """Build a DTensor from a shard. Unlike `from_local`, this never communicates or copies."""
    from torch.distributed.tensor import DeviceMesh, DTensor
    from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

    if type(local) is not Tensor or not isinstance(mesh, DeviceMesh):
        raise CorruptError("the checkpoint has a DTensor without a tensor or a mesh")
    made = []
    for name, arguments in placements:
        module = import_module(f"torch.distributed.tensor.{_PLACEMENTS[name][0]}")
        made.append(getattr(module, name)(**arguments))
    meta = TensorMeta(torch.Size(shape), tuple(strides), local.dtype)
    return DTensor(local, DTensorSpec(mesh, tuple(made), meta), requires_grad=False)
