"""Defines `Cursor`, an iterator that can report its position and seek to it."""

from collections.abc import Iterable, Iterator
from typing import Any

from achar import _libraries
from achar._errors import LoadError
from achar._positions import builtin, reach, stateful
from achar._positions.place import Place, Position, seek_error
from achar._positions.replay import Replay
from achar._positions.tape import Tape

_INERT = (range, list, tuple, str, bytes)


class Cursor:
    """Iterates over `iterable`. Like a `for` statement, it calls `iter` at once."""

    __slots__ = ("_place", "count")

    def __init__(self, iterable: Iterable[Any]) -> None:
        self._place = place_of(iterable)
        self.count = 0
        """The number of items handed out so far."""

    def __iter__(self) -> "Cursor":
        return self

    def __next__(self) -> Any:
        item = self._place.fetch()
        self.count += 1
        return item

    def position(self) -> Position:
        """Return plain data for `seek`, with no side effects. Raises if a seek would be inexact."""
        return {"count": self.count, "place": self._place.tell()}

    def seek(self, position: Position) -> None:
        """Move forward to a position. The caller must restore all random generators afterwards."""
        if position["count"] < self.count:
            raise LoadError(f"cannot go back from item {self.count} to item {position['count']}")
        try:
            self._place.find(position["place"])
        except StopIteration:
            raise seek_error(f"it ends before item {position['count']}") from None
        self.count = position["count"]

    def share(self, generators: Iterable[Any]) -> None:
        """Register random generators that both the iterable and the loop's body may draw from."""
        self._place.share(list(generators))

    @property
    def sources(self) -> list[Any]:
        """The iterables under wrappers such as `enumerate`. The caller restores their state."""
        return self._place.sources()

    @property
    def iterators(self) -> list[Any]:
        """The iterators whose positions a seek restores."""
        return self._place.iterators()


def place_of(iterable: Iterable[Any]) -> Place:
    """Call `iter`, and choose the fastest exact way to seek in the result."""
    tape = None
    if type(iterable) in _INERT or (isinstance(iterable, Iterator) and reach.is_native(iterable)):
        iterator = iter(iterable)
    else:
        tape = Tape(iterable)
        iterator = tape.call(lambda: iter(iterable))
    owner = reach.owner_of(iterator) if iterable is iterator else iterable
    source = iterable if owner is None else owner
    place: Place | None = _libraries.ask("positions", "place_of", source, iterator)
    if place is None and stateful.has_state_dict(source):
        place = stateful.Stateful(source, iterator, tape)
    if place is None and not (tape and tape.has_drawn):
        place = builtin.place_of(source, iterator, place_of)
    return place or Replay(source, iterator, tape)
