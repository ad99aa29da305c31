"""Dispatches to NumPy or torch to make arrays from a file's bytes."""

from collections.abc import Callable, Iterable
from typing import Any

from achar import _libraries
from achar._arrays.slicing import Part
from achar._errors import LoadError
from achar._io.progress import quiet_report
from achar._native.archive import Entry, Reader


def of(kind: str, hook: str = "arrays") -> Any:
    """Return a hook of the library `kind`, or raise `LoadError` if it is not installed."""
    try:
        return _libraries.hook(kind, hook)
    except ModuleNotFoundError as error:
        raise LoadError(
            f"this needs {kind}, which is not installed; achar.open reads tensors as NumPy arrays"
        ) from error


def maker_for(entry: Entry) -> Callable[[tuple[int, ...]], Any]:
    """Return a function that allocates uninitialized arrays of this entry's kind and dtype."""
    return of(entry.kind).maker_for(entry)


def read_entry(reader: Reader, index: int, kind: str | None = None) -> Any:
    """Read an entry into a new array in C order on the CPU, by default of its own library."""
    entry = reader.entry(index)
    whole = Part(entry.offset, entry.shape, entry.strides)
    return read_parts(reader, index, kind or entry.kind, [whole], entry.shape)


def read_parts(
    reader: Reader, index: int, kind: str, parts: Iterable[Part], shape: tuple[int, ...]
) -> Any:
    """Read parts of an entry, one after another, into a new array of this shape."""
    entry, arrays = reader.entry(index), of(kind)
    array = reader.values(index, tuple(parts), lambda: arrays.empty(entry, shape), quiet_report())
    if kind == "torch" and entry.descr.startswith("'>"):  # torch has no other byte order.
        array.untyped_storage().byteswap(array.dtype)
    return array
