"""Makes the torch tensors that a file's tensors are read into."""

from collections.abc import Callable
from typing import Any

import torch

from achar._arrays.view import View
from achar._errors import CorruptError, LoadError
from achar._libraries.torch.internals import bits
from achar._native.archive import Entry


def torch_dtype(entry: Entry) -> Any:
    dtype = vars(torch).get(entry.dtype)
    if not isinstance(dtype, torch.dtype):
        raise LoadError(f"torch {torch.__version__} has no type {entry.descr} for {entry.name!r}")
    # Without its scale, a quantized tensor is just the integers.
    return {
        torch.qint8: torch.int8,
        torch.qint32: torch.int32,
        torch.quint8: torch.uint8,
        torch.quint4x2: torch.uint8,
        torch.quint2x4: torch.uint8,
    }.get(dtype, dtype)


def available_device(wanted: Any) -> Any:
    """The `torch.device` that `wanted` means here. Raises if this machine lacks it."""
    return torch.empty(0, device=wanted).device


def maker_for(entry: Entry) -> Callable[[tuple[int, ...]], Any]:
    return torch.empty(0, dtype=torch_dtype(entry), device="cpu").new_empty


def empty(entry: Entry, shape: tuple[int, ...]) -> Any:
    return torch.empty(shape, dtype=torch_dtype(entry), device="cpu")


def new_bytes(size: int) -> Any:
    return torch.empty(size, dtype=torch.uint8, device="cpu")


def shareable(memory: Any, entries: list[Entry]) -> Any:
    """Return `memory` if one storage can serve all the entries, and otherwise a buffer over it.

    A storage that has its own memory may free it, as `share_memory_` does, under the others.
    """
    if not isinstance(memory, torch.Tensor) or all(
        entry.kind == "torch" and not entry.offset % torch_dtype(entry).itemsize
        for entry in entries
    ):
        return memory
    return memory.numpy()


def storage_over(memory: Any, device: Any = "cpu", skipped: int = 0) -> Any:
    """Return the storage of a tensor of bytes or one over a buffer, or a copy on another device."""
    if not isinstance(memory, torch.Tensor):
        memory = torch.frombuffer(memory, dtype=torch.uint8, offset=skipped)
    return memory.to(device).untyped_storage()


def tensor_over(memory: Any, entry: Entry, device: Any, storages: dict[Any, Any]) -> Any:
    """Return a tensor whose `_base` is `None`. Calls with the same `storages` share storage."""
    dtype = torch_dtype(entry)
    size = dtype.itemsize
    if any(stride < 0 or stride % size for stride in entry.strides):
        raise CorruptError(f"no torch tensor has the strides {entry.strides} of {entry.name!r}")
    strides = [stride // size for stride in entry.strides]
    try:
        if entry.nbytes:
            # torch counts an offset in elements, so a tensor between them needs its own storage.
            offset, skipped = divmod(entry.offset, size)
            if (device, skipped) not in storages:
                storages[device, skipped] = storage_over(memory, device, skipped)
            tensor = torch.empty(0, dtype=dtype, device=device)
            tensor.set_(storages[device, skipped], offset, entry.shape, strides)
        else:
            tensor = torch.empty_strided(entry.shape, strides, dtype=dtype, device=device)
    except torch.cuda.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise LoadError(f"torch cannot make the tensor {entry.name!r}: {error}") from error
    if entry.conjugate or entry.negative:
        bits.set_lazy_bits(tensor, entry.conjugate, entry.negative)
    return tensor


def extent_of(value: Any) -> tuple[tuple[int, ...], int] | None:
    """Return a plain tensor's shape and the size of its storage, or `None` for another value."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return None
    is_dense = value.layout is torch.strided and not value.is_meta
    shape = (value.numel(),) if value.is_nested else value.shape
    return shape, value.untyped_storage().nbytes() if is_dense else 0


def exporter_of(value: Any) -> Callable[[], Any] | None:
    """Return a function that gives a tensor's values as a buffer of bytes."""

    def export() -> Any:
        dense = value.detach().to_dense().resolve_conj().resolve_neg().cpu()
        return dense.contiguous().reshape(-1).view(torch.uint8).numpy()

    return export if issubclass(type(value), torch.Tensor) else None


def copy_into(target: Any, values: Any) -> None:
    if target.layout is torch.strided and not target.is_nested:
        # torch refuses to write to an expanded tensor, so drop the axes of stride 0.
        for axis, (size, stride) in enumerate(zip(target.shape, target.stride(), strict=True)):
            if size > 1 and not stride:
                target, values = target.narrow(axis, 0, 1), values.narrow(axis, 0, 1)
    target.copy_(values)


def note_change(value: Any) -> None:
    """Tell autograd that a tensor's memory is about to be overwritten from outside torch."""
    if isinstance(value, torch.Tensor):
        torch.autograd.graph.increment_version(value)


def is_shared(view: View) -> bool:
    storage = view.storage if view.device == "cpu" else None
    return storage is not None and storage.is_shared() and not bits.maps_a_file(storage)


def share(tensor: Any) -> tuple[int, Any] | None:
    """Move a tensor's storage to shared memory. Return its old address and its new bytes."""
    if (storage := tensor.untyped_storage()).is_shared():
        return None
    address = storage.data_ptr()
    storage.share_memory_()
    return address, bytes_of(tensor)


def bytes_of(tensor: Any) -> Any:
    """Return a NumPy array over all of a tensor's storage."""
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage()).numpy()


def move_to(tensor: Any, memory: Any) -> None:
    """Give a tensor an array of bytes as its storage."""
    storage = torch.from_numpy(memory).untyped_storage()
    tensor.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
