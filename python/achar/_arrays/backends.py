"""Making arrays from a file's bytes, in the library that an entry or a caller names."""

from collections.abc import Callable
from typing import Any

from achar import _libraries
from achar._errors import LoadError
from achar._native.archive import Block, Entry


def of(kind: str, hook: str = "arrays") -> Any:
    """A hook of the library of this kind of array, which has to be installed."""
    try:
        return _libraries.hook(kind, hook)
    except ModuleNotFoundError as error:
        raise LoadError(
            f"this needs {kind}, which is not installed; achar.open reads tensors as NumPy arrays"
        ) from error


def maker_for(entry: Entry) -> Callable[[tuple[int, ...]], Any]:
    """Makes unfilled arrays of this entry's kind and type, in their own library's memory."""
    return of(entry.kind).maker_for(entry)


def dense_over(values: Block | bytearray, entry: Entry, shape: tuple[int, ...], kind: str) -> Any:
    """Values of the entry's type in C order, as an array or as a tensor on the CPU."""
    return of(kind).dense_over(values, entry, shape)
