"""Stores a read-only `numpy.memmap`, or any view of one, as a reference to its file."""

import mmap
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from achar._io.references import MappedFiles, stamp_of
from achar._native.walk import Global, Recipe
from achar._objects import load_context

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_MAPPED = Global("achar._rebuild", "array_mapped")


def _root_of(array: Any) -> Any:
    """Return the read-only map of a named file that the array shows, or `None`."""
    root = array
    while hasattr(root, "base") and not isinstance(root.base, mmap.mmap):
        root = root.base
    return root if isinstance(root, np.memmap) and root.mode == "r" and root.filename else None


def identity_of(array: Any) -> object:
    """Return a key that changes with the values of a mapped array, or `None` for another."""
    if (root := _root_of(array)) is None or not MappedFiles().has(root.filename, root.ctypes.data):
        return None
    start = root.offset + array.ctypes.data - root.ctypes.data
    return stamp_of(root.filename), start, array.dtype, array.shape, array.strides


def reduce(array: Any, session: "Session") -> Recipe | None:
    """Return `None` for any other array, and if the file is no longer the one that is mapped."""
    if (root := _root_of(array)) is None or not array.size:
        return None
    path, start = os.fspath(root.filename), root.ctypes.data
    if not session.scratch.get(MappedFiles, MappedFiles).has(path, start):
        return None
    file = session.refer_to(path, root.offset + root.nbytes)
    layout = array.dtype, array.shape, array.strides, array.ctypes.data - start
    return Recipe(_MAPPED, (file, int(root.offset), root.nbytes, *layout, type(array) is np.memmap))


def array_mapped(
    path: str,
    start: int,
    size: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
    is_memmap: bool,
) -> Any:
    """Return a view, at `offset`, of a map of the file's `size` bytes from `start`."""
    root = load_context.current().scratch.get(
        (array_mapped, path, start, size), lambda: np.memmap(path, np.uint8, "r", start, size)
    )
    cls = np.memmap if is_memmap else np.ndarray
    array = np.ndarray.__new__(cls, shape, dtype, root, offset, strides)
    if is_memmap:
        vars(array).update(vars(root))
    return array
