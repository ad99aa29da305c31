"""Laying NumPy arrays and torch tensors over memory that was read from a file."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from achar._errors import CorruptError, LoadError
from achar._native.archive import Block, Entry
from achar._view import ML_DTYPES


def numpy_dtype(entry: Entry, *, or_opaque: bool = False) -> Any:
    """The entry's type. One that NumPy lacks comes from ml_dtypes, or is a named opaque record."""
    if entry.dtype in ML_DTYPES:
        import numpy as np

        try:
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, entry.dtype))
        except (ImportError, AttributeError) as error:
            if not or_opaque:
                raise LoadError(
                    f"{entry.name!r} is a NumPy array of {entry.dtype}, which needs ml_dtypes: "
                    "pip install --upgrade 'achar[ml_dtypes]'"
                ) from error
    try:
        return _parse_descr(entry.descr)
    except (TypeError, ValueError, SyntaxError, OverflowError) as error:
        raise LoadError(f"NumPy does not take the type of {entry.name!r}: {error}") from error


@lru_cache(maxsize=256)
def _parse_descr(descr: str) -> Any:
    from ast import literal_eval

    from numpy.lib.format import descr_to_dtype

    dtype = descr_to_dtype(literal_eval(descr))
    if dtype.hasobject:
        raise ValueError("it holds references, which cannot come from a file's bytes")
    return dtype


def import_torch() -> Any:
    try:
        import torch
    except ModuleNotFoundError as error:
        raise LoadError(
            "this needs torch, which is not installed; achar.open reads tensors as NumPy arrays"
        ) from error
    return torch


def torch_dtype(entry: Entry) -> Any:
    torch = import_torch()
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


def maker_for(entry: Entry) -> Callable[[tuple[int, ...]], Any]:
    """Makes unfilled arrays of this entry's kind and type, in their own library's memory."""
    if entry.kind == "torch":
        return import_torch().empty(0, dtype=torch_dtype(entry), device="cpu").new_empty
    import numpy as np

    return partial(np.ndarray, dtype=numpy_dtype(entry))


def _numpy_array(entry: Entry, *arguments: Any) -> Any:
    import numpy as np

    try:
        return np.ndarray(*arguments)
    except (TypeError, ValueError) as error:
        raise LoadError(f"NumPy cannot make the array {entry.name!r}: {error}") from error


def array_over(block: Block, entry: Entry) -> Any:
    offset = entry.offset if entry.nbytes else 0
    array = _numpy_array(entry, entry.shape, numpy_dtype(entry), block, offset, entry.strides)
    array.flags.writeable = not entry.read_only
    return array


def storage_over(block: Block | bytearray, device: Any = "cpu", skipped: int = 0) -> Any:
    """A `torch.UntypedStorage` that is the block, or on another device a copy of it."""
    torch = import_torch()
    if len(block) == skipped:
        return torch.UntypedStorage(0, device=device)
    return torch.frombuffer(block, dtype=torch.uint8, offset=skipped).to(device).untyped_storage()


def tensor_over(block: Block, entry: Entry, device: Any, storages: dict[Any, Any]) -> Any:
    """A tensor that is no view of another. Those given the same `storages` share a storage."""
    torch = import_torch()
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
                storages[device, skipped] = storage_over(block, device, skipped)
            tensor = torch.empty(0, dtype=dtype, device=device)
            tensor.set_(storages[device, skipped], offset, entry.shape, strides)
        else:
            tensor = torch.empty_strided(entry.shape, strides, dtype=dtype, device=device)
    except torch.cuda.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise LoadError(f"torch cannot make the tensor {entry.name!r}: {error}") from error
    if entry.conjugate or entry.negative:
        from achar._torch.bits import set_lazy_bits

        set_lazy_bits(tensor, entry.conjugate, entry.negative)
    return tensor


def dense_over(values: Block | bytearray, entry: Entry, shape: tuple[int, ...], kind: str) -> Any:
    """Values of the entry's type in C order, as an array or as a tensor on the CPU."""
    import numpy as np

    if kind == "numpy":
        return _numpy_array(entry, shape, numpy_dtype(entry, or_opaque=True), values)
    tensor = import_torch().empty(0, dtype=torch_dtype(entry), device="cpu")
    if entry.descr.startswith("'>"):
        np.frombuffer(values, numpy_dtype(entry)).byteswap(inplace=True)
    return tensor.set_(storage_over(values), 0, shape) if len(values) else tensor.new_empty(shape)
