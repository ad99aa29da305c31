"""Tracks positions in built-in iterators: over ranges and sequences, `count` and `enumerate`.

Each iterator is moved in place, since the script may hold a reference to it too.
"""

import array
import ctypes
import itertools
from collections.abc import Callable
from typing import Any

from achar._positions.marks import mark_of
from achar._positions.place import Place, Position, expect, length_of, seek_error


class _Indexable:
    def __getitem__(self, index: int) -> None:
        pass


_SEQUENCES: tuple[Any, ...] = ([], (), "", "é", b"", bytearray(), array.array("b"), _Indexable())
_SEQUENCE_ITERATORS = frozenset(type(iter(sequence)) for sequence in _SEQUENCES)
_RANGE_ITERATORS = frozenset(type(iter(range(stop))) for stop in (1, 1 << 64))


def place_of(source: Any, iterator: Any, inner: Callable[[Any], Place]) -> Place | None:
    cls = type(iterator)
    if cls in _RANGE_ITERATORS:
        return _Range(source, iterator)
    if cls in _SEQUENCE_ITERATORS:
        return _Sequence(source, iterator)
    if cls is itertools.count:
        return _Count(source, iterator)
    if cls is enumerate:
        counted, index = iterator.__reduce__()[1]
        # `enumerate` has no setter. Its counter is its first field, which this checks.
        counter = ctypes.c_ssize_t.from_address(id(iterator) + object.__basicsize__)
        if counter.value == index:
            return _Enumerate(source, iterator, inner(counted), counter)
    return None


def _state_of(iterator: Any) -> tuple[Any, int | None]:
    """Return an iterator's sequence and its index. The index is `None` once it is exhausted."""
    _, (sequence,), *index = iterator.__reduce__()
    return sequence, (index[0] or 0) if index else None


class _Range(Place):
    """A range, of which only the start and step must stay the same, so a run can be extended."""

    kind = "a range"

    def __init__(self, source: Any, iterator: Any) -> None:
        super().__init__(source, iterator)
        self.fetch = iterator.__next__  # type: ignore[method-assign]
        whole, index = _state_of(iterator)
        self._steps = whole[index:].start, whole.step
        self._length: int = iterator.__length_hint__()

    def position(self) -> Position:
        return {"steps": self._steps, "taken": self._length - self.iterator.__length_hint__()}

    def seek(self, position: Position) -> None:
        expect("its start and step", tuple(position["steps"]), self._steps)
        if position["taken"] > self._length:
            raise StopIteration
        ahead = position["taken"] - self.position()["taken"]
        self.iterator.__setstate__(_state_of(self.iterator)[1] + ahead)


class _Sequence(Place):
    kind = "a sequence"

    def __init__(self, source: Any, iterator: Any) -> None:
        super().__init__(source, iterator)
        self._sequence = sequence = _state_of(iterator)[0]
        self._length = length = length_of(sequence)
        self._sought: int | None = None
        # Indexing a user's class may draw random numbers or change it, so sample only known types.
        is_inert = type(sequence) in (list, tuple, str, bytes) or hasattr(sequence, "__array__")
        ends = (0, length // 2, length - 1) if length and is_inert else ()
        self._mark = mark_of([sequence[at] for at in ends])

    def position(self) -> Position:
        index = _state_of(self.iterator)[1] if self._sought is None else self._sought
        return {"length": self._length, "mark": self._mark, "index": index}

    def seek(self, position: Position) -> None:
        expect("its length", position["length"], self._length)
        if position["mark"] != self._mark:
            raise seek_error("it has other items")
        if position["index"] is None:
            # Exhaust the iterator by moving it past the end.
            self.iterator.__setstate__(1 << 62 if self._length is None else len(self._sequence))
            self._sought = None
            next(self.iterator, None)
        else:
            self.iterator.__setstate__(position["index"])
            self._sought = position["index"]

    def fetch(self) -> Any:
        if self._sought is not None:
            # If the loop grew the list, the seek was clamped: its items had not been restored yet.
            if (_state_of(self.iterator)[1] or 0) < self._sought:
                self.iterator.__setstate__(self._sought)
            self._sought = None
        return next(self.iterator)

    def sources(self) -> list[Any]:
        return super().sources() or [self._sequence]


class _Count(Place):
    kind = "a count"

    def __init__(self, source: Any, iterator: Any) -> None:
        super().__init__(source, iterator)
        self._start, self._taken = repr(iterator), 0

    def fetch(self) -> Any:
        self._taken += 1
        return next(self.iterator)

    def position(self) -> Position:
        return {"start": self._start, "taken": self._taken, "next": repr(self.iterator)}

    def seek(self, position: Position) -> None:
        expect("its start", position["start"], self._start)
        # Step instead of multiplying: it takes nanoseconds, and rounds floats as the first run did.
        ahead, self._taken = position["taken"] - self._taken, position["taken"]
        next(itertools.islice(self.iterator, ahead, ahead), None)
        expect("its place", position["next"], repr(self.iterator))


class _Enumerate(Place):
    kind = "enumerate"

    def __init__(self, source: Any, iterator: Any, inner: Place, counter: ctypes.c_ssize_t) -> None:
        super().__init__(source, iterator)
        self._inner, self._counter, self._start = inner, counter, counter.value

    def fetch(self) -> tuple[int, Any]:
        item, index = self._inner.fetch(), self._counter.value
        self._counter.value = index + 1
        return index, item

    def position(self) -> Position:
        return {"start": self._start, "index": self._counter.value, "inner": self._inner.tell()}

    def seek(self, position: Position) -> None:
        expect("its first index", position["start"], self._start)
        self._inner.find(position["inner"])
        self._counter.value = position["index"]

    def share(self, generators: list[Any]) -> None:
        self._inner.share(generators)

    def sources(self) -> list[Any]:
        return super().sources() or self._inner.sources()

    def iterators(self) -> list[Any]:
        return [self.iterator, *self._inner.iterators()]
