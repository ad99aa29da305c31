"""Tensors and arrays count by library, dtype, shape, device type and values in C order."""

import math
from collections.abc import Sequence
from typing import Any

from xxhash import xxh3_128_digest

from achar._native.digest import read_values, threads_for
from achar._view import View

# Each piece is hashed alone, so that threads can share a tensor. Its size is part of the digest.
_PIECE_BYTES = 4 << 20
# Extended precision on x86 has this many bits of mantissa, and fills this many of its bytes.
_EXTENDED_MANTISSA, _EXTENDED_BYTES = 63, 10


def describe(views: Sequence[View]) -> tuple[bytes, ...]:
    """For each view, a line of text and then the digest of each piece of its values."""
    # Views that differ only in their owners are read once.
    distinct = {view[1:]: view for view in views}
    pieces = [(view, begin) for view in distinct.values() for begin in _starts(view)]
    digests = iter(_digests(pieces, threads_for(sum(view.nbytes for view in distinct.values()))))
    described = {
        key: b"".join([_heading(view), *(next(digests) for _ in _starts(view))])
        for key, view in distinct.items()
    }
    return tuple(described[view[1:]] for view in views)


def facts_of(view: View) -> dict[str, object]:
    """All that counts of a view beside its values."""
    device = view.device.partition(":")[0]
    return {"library": view.kind, "dtype": view.dtype, "shape": view.shape, "device": device}


def count_differences(first: View, second: View) -> int:
    """How many elements differ in their bits, between views of one dtype and shape."""
    import numpy as np

    def elements(view: View, begin: int) -> Any:
        return np.frombuffer(_piece(view, begin), f"V{_element_size(view)}")

    return sum(
        int(np.count_nonzero(elements(first, begin) != elements(second, begin)))
        for begin in _starts(first)
    )


def _heading(view: View) -> bytes:
    return " ".join(map(str, facts_of(view).values())).encode() + b"\n"


def _element_size(view: View) -> int:
    return view.nbytes // math.prod(view.shape)


def _piece_size(view: View) -> int:
    if view.nbytes <= _PIECE_BYTES:
        return _PIECE_BYTES
    size = _element_size(view)
    return max(_PIECE_BYTES // size, 1) * size


def _starts(view: View) -> range:
    return range(0, view.nbytes, _piece_size(view))


def _digests(pieces: list[tuple[View, int]], threads: int) -> list[bytes]:
    def digests_of(share: list[tuple[View, int]]) -> list[bytes]:
        return [xxh3_128_digest(_piece(view, begin)) for view, begin in share]

    if threads == 1 or any(view.device != "cpu" for view, _ in pieces):
        return digests_of(pieces)
    from concurrent.futures import ThreadPoolExecutor

    step = math.ceil(len(pieces) / (4 * threads))
    shares = [pieces[start : start + step] for start in range(0, len(pieces), step)]
    with ThreadPoolExecutor(threads) as pool:
        return [digest for share in pool.map(digests_of, shares) for digest in share]


def _piece(view: View, begin: int) -> Any:
    read = None
    if view.device != "cpu":
        from achar._accelerators import reader_for

        read = reader_for(view.device)
    values = read_values(view, begin, _piece_size(view), read)
    # A type that is known by a plain name has no padding.
    if view.kind == "torch" or view.dtype.isidentifier():
        return values
    import numpy as np

    mask = _bytes_in_use(view.owner.dtype)
    return values if mask.all() else np.frombuffer(values, np.uint8).reshape(-1, len(mask)) & mask


def _bytes_in_use(dtype: Any) -> Any:
    """255 for each byte of an element that holds a value; 0 for padding, which holds anything."""
    import numpy as np

    if dtype.subdtype:
        return np.tile(_bytes_in_use(dtype.base), math.prod(dtype.shape))
    mask = np.full(dtype.itemsize, 0 if dtype.names else 255, np.uint8)
    for field, offset, *_ in (dtype.fields or {}).values():
        mask[offset : offset + field.itemsize] |= _bytes_in_use(field)
    is_long = dtype.type in (np.longdouble, np.clongdouble) and dtype.isnative
    if is_long and np.finfo(dtype).nmant == _EXTENDED_MANTISSA:
        mask.reshape(-1, np.dtype(np.longdouble).itemsize)[:, _EXTENDED_BYTES:] = 0
    return mask
