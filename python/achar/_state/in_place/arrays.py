"""Decides which live arrays are overwritten in place, and allocates new arrays for the rest."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from achar import _libraries
from achar._arrays.filling import has_type_of
from achar._arrays.materialize import materialize
from achar._arrays.view import View, extent_of
from achar._errors import LoadError
from achar._load.inert_tree import Stored
from achar._native.archive import Entry, Reader
from achar._state.in_place.comparing import has_values_of
from achar._state.in_place.terms import Kept, Rebuilt
from achar._state.kinds import CONTENTS, MOVED, Kind, Parts

Memory = Literal["own", "lent", "part"]
"""Whether an array fills its buffer, lies in another library's buffer of unknown size, or is a view
of part of a buffer."""


class Array(NamedTuple):
    """A live dense array, paired with the saved array in the same position."""

    saved: Any
    stored: Stored
    live: Any
    kind: Kind
    view: View
    memory: Memory
    name: str
    attributes: Parts


class Arrays:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.writable: set[int] = set()
        """The ids of live arrays that their holders write to, so that lent memory is no bar."""
        self._written: list[tuple[int, int, tuple[Any, ...]]] = []
        self._places: dict[tuple[Any, ...], int] = {}
        self._bases: dict[int | None, list[tuple[Entry, Any]]] = defaultdict(list)
        self._devices: dict[str, str] = {}

    def mismatch(self, array: Array) -> str | None:
        entry, view = self._reader.entry(array.stored.index), array.view
        if entry.member is None:
            return "has no data in the checkpoint"
        if view.shape == entry.shape and has_type_of(view, entry) and view.kind == entry.kind:
            return None
        was, now = f"{entry.dtype} {entry.shape}", f"{view.dtype} {view.shape}"
        if view.kind != entry.kind:
            was, now = f"{entry.kind}'s {was}", f"{view.kind}'s {now}"
        return f"is {was} in the checkpoint and {now} here"

    def is_tied_wrongly(self, array: Array) -> bool:
        """Return whether the array's memory is already due to receive different values."""
        index = array.stored.index
        first = self._places.get(_place(array.view), index)
        one, other = self._reader.entry(index), self._reader.entry(first)
        if (one.member, one.offset) == (other.member, other.offset):
            return False
        view: Any = array.kind.view(materialize(self._reader, [first], device="cpu")[0])
        return not has_values_of(self._reader, index, view)

    def write(self, array: Array) -> Parts:
        """Claim the array's memory, and return the parts that copy the saved values into it."""
        entry, view = self._reader.entry(array.stored.index), array.view
        if view.nbytes:
            insort(self._written, (*extent_of(view), _origin(view, entry)))
            self._places.setdefault(_place(view), array.stored.index)
            self._devices.setdefault(entry.device, view.device)
            if view.strides == entry.strides and not (entry.conjugate or entry.negative):
                self._bases[entry.member].append((entry, array.live))
        return {CONTENTS: Kept(array.stored)}

    def choose(self, array: Array) -> Parts | None:
        """Return the parts to write into an array that is not a weight, or `None` to replace it.

        Arrays have to come largest first, so that a view finds its base.
        """
        view = array.view
        if (within := self._view_of(array.stored.index)) is not None:
            wanted: Any = array.kind.view(within)
            return {} if _place(wanted) == _place(view) else None
        if view.nbytes and self._gets_other_values(view, self._reader.entry(array.stored.index)):
            return None
        is_writable = array.memory == "lent" and id(array.live) in self.writable
        if (array.memory == "own" or is_writable) and not view.read_only:
            return self.write(array)
        # It may be a batch sliced from a dataset, and writing in place would change that.
        if has_values_of(self._reader, array.stored.index, view):
            return {}
        return {MOVED: Rebuilt(array.stored)} if array.memory == "lent" else None

    def make(self, indexes: Iterable[int], device: Any, **options: Any) -> dict[int, Any]:
        """Read entries into new arrays. By default each follows the live arrays from its device."""
        made = {index: self._view_of(index) for index in indexes}
        wanted = [index for index, view in made.items() if view is None]
        device = self._devices if device is None else device
        arrays = materialize(self._reader, wanted, device=device, **options)
        return made | dict(zip(wanted, arrays, strict=True))

    def _gets_other_values(self, view: View, entry: Entry) -> bool:
        """Return whether some of the view's memory is to be written from elsewhere in the file."""
        (low, high), own = extent_of(view), _origin(view, entry)
        for at in reversed(range(bisect_left(self._written, (high,)))):
            _, end, origin = self._written[at]
            if end <= low or origin != own:
                return end > low
        return False

    def _view_of(self, index: int) -> Any:
        """If the entry is a view of one restored in place, return that view of the live array."""
        entry = self._reader.entry(index)
        if not entry.nbytes or entry.conjugate or entry.negative:
            return None
        dtype = entry.dtype if entry.kind == "torch" else entry.descr.strip("'")
        for base, live in self._bases.get(entry.member, ()):
            place = live, base.strides, entry.offset - base.offset
            make = _libraries.hook(entry.kind, "state").REBUILDERS["view"]
            with suppress(LoadError, TypeError):  # It is outside this base, or is not numeric.
                return make(*place, dtype, entry.shape, entry.strides)
        return None


def _origin(view: View, entry: Entry) -> tuple[Any, ...]:
    """Return a key that is equal for live arrays with the same relative layout as when saved."""
    return entry.member, view.address - entry.offset, view.strides == entry.strides


def _place(view: View) -> tuple[Any, ...]:
    steps = [stride for size, stride in zip(view.shape, view.strides, strict=True) if size > 1]
    return view.device, view.address, view.shape, *steps
