"""Decides which arrays and tensors go in the tensor table, and which inside the pickle of changes.

Only the table keeps arbitrary overlaps. So the memory of what was inlined is logged, and a pickle
in which some of it overlaps is written again, with that memory in the table.
"""

from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from achar._native.walk import Recipe

Extent = tuple[int, int]
"""The address of a first byte, and the one just past the last."""

# Past this many tensors, small ones are inlined in the pickle, to save a name and a ZIP member.
_MOST_NAMED = 2000
SMALL_BYTES = 64 << 10
# Roughly what a tensor's name, entry and ZIP member take, in memory and in the file.
_ENTRY_BYTES = 1 << 10


class Inlining:
    """The state of one walk. `reduce_array` uses its attributes, which pack extents as 64 bits."""

    def __init__(self, kept_out: Callable[[], Iterable[Extent]] = tuple) -> None:
        self.templates: dict[Hashable, Any] = {}
        self.borrowers: dict[bytes, Any] = {}
        """By extent, the first array over memory that no array owns, as `tensor.numpy()` gives."""
        self.reserved: bytes | None = None
        """The sorted, disjoint extents that are not inlined. At first, nothing is inlined."""
        self.log = bytearray()
        """The extents that the walk has met outside those."""
        self._kept_out = kept_out
        self._bounds: Sequence[int] = ()
        self._ends: dict[int, int] = {}
        self._views = 0
        self._spent: Counter[Hashable] = Counter()
        self._wholes: dict[Hashable, Recipe] = {}

    def is_named(self, start: int, nbytes: int) -> bool:
        """Decide whether the arrays over this memory go in the tensor table: all do, or none."""
        end, known_end = start + nbytes, self._ends.get(start, 0)
        self._ends[start] = max(end, known_end)
        if self.reserved is None:
            if len(self._ends) == _MOST_NAMED:
                self._bounds = bounds = _joined([*self._ends.items(), *self._kept_out()])
                self.reserved = bounds.tobytes()
            return True
        at = bisect_right(self._bounds, start)
        is_reserved = at % 2 == 1 or (at < len(self._bounds) and self._bounds[at] < end)
        if end != known_end and (nbytes > SMALL_BYTES or not is_reserved):
            self.log += array("Q", (start, end))
        return is_reserved or nbytes > SMALL_BYTES

    def whole_for(
        self, part: int, block: Hashable, nbytes: int, whole: Callable[[], Recipe]
    ) -> Recipe | None:
        """Count a view of `part` bytes of a block. Return the `whole` for it to refer to, if any.

        That is a recipe, since a tensor would get a name for each mention. A block is stored whole
        only once its views have cost as much, so that a few rows do not bring in a dataset.
        """
        if part > SMALL_BYTES:
            return None
        self._views += 1
        self._spent[block] += part + _ENTRY_BYTES
        is_crowded = self._views > _MOST_NAMED and self._spent[block] > nbytes + 2 * _ENTRY_BYTES
        if is_crowded and block not in self._wholes:
            self._wholes[block] = whole()
        return self._wholes.get(block)

    def overlaps(self) -> list[Extent]:
        """Return the memory that is in the log twice."""
        if not self.log:
            return []
        import numpy as np

        starts, ends = map(np.sort, np.frombuffer(self.log, np.uint64).reshape(-1, 2).T)
        is_shared = starts[1:] < ends[:-1]
        return list(zip(starts[1:][is_shared].tolist(), ends[:-1][is_shared].tolist(), strict=True))


def _joined(extents: list[Extent]) -> "array[int]":
    """Return the starts and ends of the extents in order, joining those that overlap."""
    bounds = array("Q")
    for start, end in sorted(extents):
        if bounds and start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], end)
        else:
            bounds.extend((start, end))
    return bounds
