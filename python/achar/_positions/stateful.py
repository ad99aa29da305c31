"""Skips most of a replay by using the iterable's own `state_dict`.

Many are inexact: they count an item only when the next is requested, or leave out a buffer. So a
seek loads the state from before a recent item, and relies on it only if that item comes next.
"""

import copy
from itertools import islice
from typing import Any

from achar._positions.marks import mark_of
from achar._positions.place import Position, seek_error
from achar._positions.replay import Replay
from achar._positions.tape import MOST_BYTES, States, Tape
from achar._state.digests import digest_of


def has_state_dict(source: Any) -> bool:
    return all(hasattr(type(source), name) for name in ("state_dict", "load_state_dict"))


class Stateful(Replay):
    kind = "an iterable with a state_dict"

    def __init__(self, source: Any, iterator: Any, tape: Tape | None) -> None:
        super().__init__(source, iterator, tape)
        self._first = copy.deepcopy(source.state_dict())
        self._first_call = self._tape.calls

    def _mark_of(self, item: Any) -> str:
        """Hash the iterable's state with the item, since neighbouring items may be equal."""
        return mark_of(item) + mark_of(self.source.state_dict())

    def _is_mark_due(self) -> bool:
        # Once the tape nears its limit, mark every item, so that a seek can do without the tape.
        return self._tape.is_filling or super()._is_mark_due()

    def _before_marked_item(self) -> tuple[Any, States]:
        return copy.deepcopy(self.source.state_dict()), self._tape.read()

    def _marks_differ(self) -> bool:
        """Return whether the first two marks differ. If not, marks cannot verify a loaded state."""
        return 2 in self._marks and self._marks[1][0] != self._marks[2][0]

    def _tape_position(self) -> Position:
        return self._tape.position(must_be_complete=not self._marks_differ())

    def position(self) -> Position:
        return {**super().position(), "first": self._first}

    def _skip_ahead(self, position: Position) -> None:
        self._first, count = position["first"], max(self._marks, default=0)
        if self._count < count and self._marks_differ():
            mark, (state, generators) = self._marks[count]
            self._load(state)
            self._tape.write(generators)
            if [mark] == [self._mark_of(item) for item in islice(self.iterator, 1)]:
                self._count = count
                self._tape.rewind(self._first_call + count)
                return
            if position["tape"]["bytes"] > MOST_BYTES:
                raise seek_error("its load_state_dict does not undo what state_dict saw")
        elif self._count or digest_of(self.source.state_dict()) == digest_of(self._first):
            return
        self._count = 0
        self._load(self._first)
        self._tape.rewind(self._first_call)

    def _load(self, state: Any) -> None:
        is_own_iterator = self.source is self.iterator
        # Close the old generator first, since its clean-up may change the state.
        if not is_own_iterator and hasattr(self.iterator, "close"):
            self.iterator.close()
        self.source.load_state_dict(copy.deepcopy(state))
        if not is_own_iterator:
            self.iterator = iter(self.source)

    def sources(self) -> list[Any]:
        return [self.source]
