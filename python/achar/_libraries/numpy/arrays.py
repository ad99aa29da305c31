"""Makes the NumPy arrays that a file's tensors are read into."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from achar import _libraries
from achar._arrays import backends
from achar._arrays.view import ML_DTYPES, View
from achar._errors import LoadError
from achar._native.archive import Entry

# Extended precision on x86 has this many bits of mantissa, and fills this many of its bytes.
_EXTENDED_MANTISSA, _EXTENDED_BYTES = 63, 10


def numpy_dtype(entry: Entry, *, or_opaque: bool = False) -> Any:
    """Return the entry's dtype. One that NumPy lacks is ml_dtypes', or else an opaque record."""
    if entry.dtype in ML_DTYPES:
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


def maker_for(entry: Entry) -> Callable[[tuple[int, ...]], Any]:
    return partial(np.ndarray, dtype=numpy_dtype(entry))


def _numpy_array(entry: Entry, *arguments: Any) -> Any:
    try:
        return np.ndarray(*arguments)
    except (TypeError, ValueError) as error:
        raise LoadError(f"NumPy cannot make the array {entry.name!r}: {error}") from error


def empty(entry: Entry, shape: tuple[int, ...]) -> Any:
    return _numpy_array(entry, shape, numpy_dtype(entry, or_opaque=True))


def _is_one_array(size: int, entries: list[Entry]) -> bool:
    return len(entries) == 1 and entries[0].nbytes == size and not entries[0].offset


def memory_for(size: int, entries: list[Entry]) -> Any:
    """Allocate what these entries lie in: the array itself if it can own its data, or bytes."""
    if not _is_one_array(size, entries):
        return np.empty(size, np.uint8)
    (entry,) = entries
    return _numpy_array(entry, entry.shape, numpy_dtype(entry), None, 0, entry.strides)


def arrays_over(memory: Any, entries: list[Entry]) -> list[Any]:
    """Return the entries' arrays. `memory` is from `memory_for`, or is a map of the file."""
    if isinstance(memory, np.ndarray) and _is_one_array(memory.nbytes, entries):
        memory.flags.writeable = not entries[0].read_only
        return [memory]
    return [array_over(memory, entry) for entry in entries]


def array_over(memory: Any, entry: Entry) -> Any:
    offset = entry.offset if entry.nbytes else 0
    array = _numpy_array(entry, entry.shape, numpy_dtype(entry), memory, offset, entry.strides)
    array.flags.writeable = not entry.read_only
    return array


def extent_of(value: Any) -> tuple[tuple[int, ...], int] | None:
    """Return an array's shape and the bytes that it spans, or `None` for another value."""
    if not isinstance(value, np.ndarray):
        return None
    steps = zip(value.shape, value.strides, strict=True)
    held = value.size and value.itemsize + sum((size - 1) * abs(step) for size, step in steps)
    return value.shape, held


def bytes_in_use(dtype: Any) -> Any:
    """Return a mask of an element's bytes: 255 for data, 0 for padding, which is arbitrary."""
    if dtype.subdtype:
        return np.tile(bytes_in_use(dtype.base), math.prod(dtype.shape))
    mask = np.full(dtype.itemsize, 0 if dtype.names else 255, np.uint8)
    for field, offset, *_ in (dtype.fields or {}).values():
        mask[offset : offset + field.itemsize] |= bytes_in_use(field)
    is_long = dtype.type in (np.longdouble, np.clongdouble) and dtype.isnative
    if is_long and np.finfo(dtype).nmant == _EXTENDED_MANTISSA:
        mask.reshape(-1, np.dtype(np.longdouble).itemsize)[:, _EXTENDED_BYTES:] = 0
    return mask


def owner_of(array: Any) -> Any:
    """Return the object of another type whose memory the array shows, or `None`."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return array


def is_shared(view: View) -> bool:
    """Whether the array shows a shared tensor."""
    if view.owner.base is None:
        return False
    owner = owner_of(view.owner)
    views = (hook.view_of(owner) for hook in _libraries.of_class(type(owner), "export"))
    return any(each and backends.of(each.kind).is_shared(each) for each in views)


def share(arrays: list[Any], moves: list[tuple[int, Any]]) -> list[Any]:
    """Return the same views over shared memory. `moves` has what torch has put there already."""
    if not arrays:
        return []
    bounds = list(map(getattr(np.lib, "array_utils", np).byte_bounds, arrays))
    low, high = min(low for low, _ in bounds), max(high for _, high in bounds)
    covering = (move for move in moves if move[0] <= low and high <= move[0] + len(move[1]))
    start, memory = next(covering, (low, None))
    is_filled = memory is not None
    if not is_filled:
        from multiprocessing.sharedctypes import RawArray

        memory = RawArray("B", high - low)
    shared = []
    for array in arrays:
        view = np.ndarray(
            array.shape, array.dtype, memory, array.ctypes.data - start, array.strides
        )
        if not is_filled:
            # A broadcast view repeats its values, perhaps more often than there is time for.
            once = (*(slice(None if stride else 1) for stride in array.strides), ...)
            view[once] = array[once]
        view.flags.writeable = array.flags.writeable
        shared.append(view)
    return shared
