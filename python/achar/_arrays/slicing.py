"""Reads the part of a tensor that a NumPy-style index selects."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from achar._native.archive import Entry


class Part(NamedTuple):
    """A view of a member's data, in bytes."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Slice:
    """A tensor that is not read yet. Indexing it reads about the part that is asked for.

    An index is made of integers, slices, `...` and `None`. The first may also be a list of rows.
    """

    def __init__(self, entry: Entry, read: Callable[[list[Part], tuple[int, ...]], Any]) -> None:
        self._entry, self._read = entry, read

    @property
    def shape(self) -> tuple[int, ...]:
        return self._entry.shape

    @property
    def dtype(self) -> str:
        """The type's name, such as `bfloat16`."""
        return self._entry.dtype

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self._entry.name!r} has no dimensions, and so no length")
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        indexes = index if isinstance(index, tuple) else (index,)
        rows = _listed_rows(indexes[0]) if indexes else None
        if rows is None:
            part = _select(self._entry, indexes)
            return self._read([part], part.shape)
        whole = _select(self._entry, (slice(None), *indexes[1:]))
        shape, strides = whole.shape[1:], whole.strides[1:]
        offsets = [whole.offset + _position(row, self._entry, 0) * whole.strides[0] for row in rows]
        return self._read([Part(offset, shape, strides) for offset in offsets], (len(rows), *shape))

    def __repr__(self) -> str:
        return f"<slice of {self._entry.name!r}: {self.dtype} {self.shape}>"


def _listed_rows(index: Any) -> list[Any] | None:
    if isinstance(index, list | range):
        return list(index)
    return index.tolist() if getattr(index, "ndim", None) == 1 else None


def _select(entry: Entry, indexes: tuple[Any, ...]) -> Part:
    ellipses = sum(index is ... for index in indexes)
    untouched = len(entry.shape) - sum(index is not None and index is not ... for index in indexes)
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")
    if untouched < 0:
        raise IndexError(f"too many indexes for {entry.name!r}, whose shape is {entry.shape}")
    offset, axis = entry.offset, 0
    shape: list[int] = []
    strides: list[int] = []
    for index in indexes if ellipses else (*indexes, ...):
        if index is None:
            shape.append(1)
            strides.append(0)
        elif index is ...:
            shape += entry.shape[axis : axis + untouched]
            strides += entry.strides[axis : axis + untouched]
            axis += untouched
        elif isinstance(index, slice):
            chosen = range(entry.shape[axis])[index]
            shape.append(len(chosen))
            strides.append(entry.strides[axis] * chosen.step if len(chosen) > 1 else 0)
            offset += entry.strides[axis] * chosen.start if chosen else 0
            axis += 1
        else:
            offset += entry.strides[axis] * _position(index, entry, axis)
            axis += 1
    return Part(offset if entry.nbytes else entry.offset, tuple(shape), tuple(strides))


def _position(index: Any, entry: Entry, axis: int) -> int:
    number = index.item() if getattr(index, "ndim", None) == 0 else index
    # To NumPy a boolean is a mask, and not a 0 or a 1.
    if isinstance(number, bool) or hasattr(number, "ndim") or not hasattr(number, "__index__"):
        raise TypeError(
            "a slice takes integers, slices, ... and None, or first a list of rows; "
            f"not {type(index).__name__}"
        )
    position, size = operator.index(number), entry.shape[axis]
    if not -size <= position < size:
        raise IndexError(f"index {position} is outside axis {axis} of {entry.name!r}, of {size}")
    return position % size
