"""Finding a place through an iterable's own `state_dict`.

Many are not exact: they count an item only once the next is asked for, or leave out a buffer. So
a seek first tries the state that followed the first item, and replays unless that gives the second.
"""

import copy
from contextlib import suppress
from typing import Any

from achar._errors import SaveError
from achar._positions.marks import mark_of
from achar._positions.place import Position, elsewhere
from achar._positions.replay import Replay
from achar._positions.tape import Tape


def suits(source: Any) -> bool:
    return all(hasattr(type(source), name) for name in ("state_dict", "load_state_dict"))


class Stateful(Replay):
    kind = "an iterable with a state_dict"

    def __init__(self, source: Any, iterator: Any, tape: Tape | None) -> None:
        super().__init__(source, iterator, tape)
        self._first = self._state()
        self._trial: Position = {}
        self._has_jumped = False

    def _state(self) -> Any:
        return copy.deepcopy(self.source.state_dict())

    def fetch(self) -> Any:
        if self._count == 1:
            self._trial = {"state": self._state(), "generators": self._tape.read()}
        return super().fetch()

    def _tape_position(self) -> Position | None:
        """Only a replay needs the tape, and one that has jumped is known not to replay."""
        with suppress(SaveError):
            return None if self._has_jumped else super()._tape_position()
        return None

    def position(self) -> Position:
        states = {"first": self._first, "trial": self._trial, "state": self._state()}
        return {**super().position(), **states}

    def seek(self, position: Position) -> None:
        if self._count == position["count"] > 0 and self._has_ended == position["has_ended"]:
            return
        self._first, self._trial = position["first"], position["trial"]
        if self._count == 0 and position["count"] >= 2:
            self._has_jumped = self._passes_trial(position["marks"][2])
            if not self._has_jumped:
                self._load(self._first)
                self._tape.rewind(self._tape.calls)
        if self._has_jumped:
            self._load(position["state"])
            self._count, self._has_ended = position["count"], position["has_ended"]
            self._marks = position["marks"]
            if self._has_ended:
                self.iterator = iter(())
        elif position["tape"] is None:
            raise elsewhere("its load_state_dict does not return to where state_dict was called")
        else:
            super().seek(position)

    def _passes_trial(self, mark: str) -> bool:
        self._load(self._trial["state"])
        self._tape.write(self._trial["generators"])
        return any(mark_of(item) == mark for _, item in zip([0], self.iterator, strict=False))

    def _load(self, state: Any) -> None:
        is_own_iterator = self.source is self.iterator
        # A generator's clean-up may change the state, so it has to come first.
        if not is_own_iterator and hasattr(self.iterator, "close"):
            self.iterator.close()
        self.source.load_state_dict(copy.deepcopy(state))
        if not is_own_iterator:
            self.iterator = iter(self.source)

    def sources(self) -> list[Any]:
        return [self.source]
