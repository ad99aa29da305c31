"""Dispatches to NumPy or torch to make arrays from a file's bytes."""

from collections.abc import Callable
from typing import Any

from achar import _libraries
from achar._errors import LoadError
from achar._native.archive import Block, Entry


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


def dense_over(values: Block | bytearray, entry: Entry, shape: tuple[int, ...], kind: str) -> Any:
    """Wrap `values`, which are in C order, as a NumPy array or a CPU tensor."""
    return of(kind).dense_over(values, entry, shape)
