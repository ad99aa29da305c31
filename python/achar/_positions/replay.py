"""Seeks in any repeatable iterable by fetching and discarding the items before the position."""

from time import perf_counter
from typing import Any

from achar import _libraries
from achar._errors import SaveError
from achar._positions import reach
from achar._positions.marks import mark_of
from achar._positions.place import Place, Position, expect, expect_end, length_of, seek_error
from achar._positions.tape import Tape

# Items are hashed as they are handed out, since the loop's body may change them. That happens at
# each power of two, and whenever this many times the cost of the last digest has elapsed.
_TIME_PER_DIGEST = 100


class Replay(Place):
    kind = "an iterable that is replayed"

    def __init__(self, source: Any, iterator: Any, tape: Tape | None = None) -> None:
        """`tape` has recorded the call of `iter`, unless the script made that call itself."""
        super().__init__(source, iterator)
        self._can_restart = tape is not None
        self._tape = tape or Tape(iterator)
        self._count, self._has_ended = 0, False
        self._marks: dict[int, tuple[str, Any]] = {}
        """The digests of the first two items and of a recent one, keyed by the count after each."""
        self._next_mark = 0.0
        self._fault = ""
        chain = reach.chain_of(iterator)
        self._sources = [obj for obj in chain if _is_source(obj)]
        # DataLoader iterators drew before the tape existed, and record their own starting state.
        places = (_libraries.ask("positions", "loader_place", obj) for obj in chain)
        self._loaders: list[Place] = [place for place in places if place]
        try:
            self._beginnings = [place.tell() for place in self._loaders]
        except SaveError as error:
            self._fault = str(error)

    def fetch(self) -> Any:
        if not self._is_mark_due():
            return self._take()
        start = perf_counter()
        before = self._before_marked_item()
        cost = perf_counter() - start
        item = self._take()
        start = perf_counter()
        early = {at: mark for at, mark in self._marks.items() if at <= 2}
        self._marks = {**early, self._count: (self._mark_of(item), before)}
        self._next_mark = start + _TIME_PER_DIGEST * (cost + perf_counter() - start)
        return item

    def _mark_of(self, item: Any) -> str:
        return mark_of(item)

    def _is_mark_due(self) -> bool:
        return not self._count & (self._count + 1) or perf_counter() >= self._next_mark

    def _before_marked_item(self) -> Any:
        return None

    def _take(self) -> Any:
        if self._has_ended:
            return next(self.iterator)
        try:
            item = self._tape.call(self.iterator.__next__)
        except StopIteration:
            self._has_ended = True
            raise
        except BaseException as error:
            self._fault = (
                f"the iterable raised {type(error).__name__} at item {self._count}, so it cannot "
                "be replayed. Handle the error inside the iterable."
            )
            raise
        self._count += 1
        return item

    def position(self) -> Position:
        if self._fault:
            raise SaveError(self._fault)
        for obj in reach.chain_of(self.iterator):
            _libraries.ask("positions", "check_repeatable", obj)
        return {
            "count": self._count,
            "has_ended": self._has_ended,
            "length": self._length(),
            "marks": self._marks,
            "beginnings": self._beginnings,
            "tape": self._tape_position(),
            # The caller cannot reach a generator that only a suspended frame holds.
            "held": {key: handle.read() for key, handle in self._tape.held.items()},
        }

    def _tape_position(self) -> Position:
        return self._tape.position()

    def _length(self) -> int | None:
        """Return the source's length, but not a loader's: asking makes it warn of extra items."""
        is_plain = not self._loaders and self.source is not self.iterator
        return length_of(self.source) if is_plain and not hasattr(self.source, "dataset") else None

    def seek(self, position: Position) -> None:
        expect("its length", position["length"], self._length())
        has_same_history = self._tape.leads_to(position["tape"])
        self._tape.load(position["tape"])
        if self._count == 0 and not self._has_ended:
            expect("its number of loaders", len(position["beginnings"]), len(self._loaders))
            for place, beginning in zip(self._loaders, position["beginnings"], strict=True):
                place.find(beginning)
            self._beginnings = position["beginnings"]
            if not has_same_history and self._can_restart and not self._loaders:
                self._tape.rewind()
                self.iterator = self._tape.call(lambda: iter(self.source))
        self._marks = position["marks"]
        self._skip_ahead(position)
        while self._count < position["count"]:
            item = self._take()
            if self._count in self._marks and self._mark_of(item) != self._marks[self._count][0]:
                raise seek_error(f"item {self._count - 1} is different")
        if position["has_ended"]:
            expect_end(self._take)
        self._tape.write(position["held"])

    def _skip_ahead(self, position: Position) -> None:
        """Skip part of the replay, if a subclass knows how."""

    def share(self, generators: list[Any]) -> None:
        self._tape.share(generators)

    def sources(self) -> list[Any]:
        of_loaders = (source for place in self._loaders for source in place.sources())
        return super().sources() or [*self._sources, *of_loaders]

    def iterators(self) -> list[Any]:
        chain = reach.chain_of(self.iterator)
        return [obj for obj in chain if hasattr(type(obj), "__next__") and not _is_source(obj)]


def _is_source(obj: Any) -> bool:
    """Return whether an iterable keeps its state in attributes, which the loop may change too."""
    cls = type(obj)
    if hasattr(cls, "__next__"):
        return not reach.is_native(obj) and not _libraries.ask("positions", "loader_place", obj)
    return hasattr(cls, "__iter__") and cls.__module__ != "builtins"
