"""Describes one strided array's memory, whichever library owns it."""

import math
from typing import Any, Literal, NamedTuple

from achar import _libraries

# The types that ml_dtypes encodes as the tensor table does.
ML_DTYPES = frozenset(
    {
        "bfloat16",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
        "float8_e8m0fnu",
    }
)


class View(NamedTuple):
    """What a reducer hands to the walk in place of an array's bytes.

    The walk lifts it into the tensor table, and a load puts a plain `numpy.ndarray` or
    `torch.Tensor` where it stood. C reads the fields by position: see `common/view_fields.h`.
    """

    owner: Any
    """The array or tensor itself, perhaps of a subclass. It keeps the memory alive."""
    kind: Literal["numpy", "torch"]
    dtype: str
    """A name such as `float32` or `bfloat16`; else the Python literal of an NPY descr."""
    address: int
    """The address of the element whose indexes are all zero."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""
    nbytes: int
    """The element count times the item size."""
    device: str = "cpu"
    conjugate: bool = False
    negative: bool = False
    read_only: bool = False
    storage: Any = None
    """Keeps a tensor's storage alive, in case `tensor.data` is reassigned before the write."""


def extent_of(view: View) -> tuple[int, int]:
    """Return the address of a non-empty view's first byte, and the address just past its last."""
    reach = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
    count = math.prod(view.shape)
    low = view.address + sum(step for step in reach if step < 0)
    return low, view.address + sum(step for step in reach if step > 0) + view.nbytes // count


def relocate(views: list[View]) -> tuple[list[View], dict[str, Any]]:
    """Move device views into a `DeviceMemory` for each device. Return the views and those."""
    memories: dict[str, Any] = {}

    def relocated(view: View) -> View:
        if view.device not in memories:
            memories[view.device] = _libraries.hook(view.kind, "accelerators").DeviceMemory(
                view.device
            )
        return view._replace(address=memories[view.device].admit(view))

    return [view if view.device == "cpu" else relocated(view) for view in views], memories
