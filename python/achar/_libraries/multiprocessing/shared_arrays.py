"""Lets a task write to a global array over memory that its worker has mapped too, as by a fork.

A mapping is known by its file and offset, since an address may have been used again.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from types import NoneType
from typing import Any

from achar._native.walk import Recipe


def reduce_global(name: str, value: Any) -> Any:
    """Return what to send for the global `name`. The values go too, for a worker without it."""
    place = _place_of(value)
    return value if place is None else Recipe(_workers_own, (name, place, value))


def _workers_own(name: str, place: object, copy: Any) -> Any:
    own = vars(sys.modules["__main__"]).get(name)
    return own if _place_of(own) == place else copy


def _place_of(array: Any) -> object:
    """Identify the shared memory that a writable array shows. Return `None` for anything else."""
    kind = getattr(sys.modules.get("numpy"), "ndarray", ())
    root = array
    while issubclass(type(root), kind):
        root = root.base
    if type(root) in (NoneType, bytes, bytearray) or root is array or not array.flags.writeable:
        return None
    address = array.ctypes.data
    for low, high, offset, file in _shared_mappings():
        if low <= address < high:
            return file, offset + address - low, array.dtype.str, array.shape, array.strides
    return None


def _shared_mappings() -> Iterator[tuple[int, int, int, tuple[bytes, bytes]]]:
    with suppress(OSError), open("/proc/self/maps", "rb") as maps:
        for span, mode, offset, device, inode, *_ in (line.split(None, 5) for line in maps):
            if mode.endswith(b"s"):
                low, high = span.split(b"-")
                yield int(low, 16), int(high, 16), int(offset, 16), (device, inode)
