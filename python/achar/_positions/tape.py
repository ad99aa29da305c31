"""Records the random generator states that a series of calls used, so that they can be replayed."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from achar._errors import SaveError
from achar._positions import reach
from achar._positions.generators import global_handles, handle_of
from achar._positions.place import Position

MOST_BYTES = 64 << 20

_T = TypeVar("_T")
States = dict[str, Any]


class Tape:
    """Records a state only if a call draws from it and other code has drawn since the last one."""

    forks = 0
    """Counts worker starts, since a fork copies generators without drawing from them."""

    def __init__(self, root: Any) -> None:
        """Follow the global generators, and those reachable from `root`."""
        self.held = reach.handles_in(reach.reachable_from(root))
        self.handles = global_handles() | self.held
        self.calls = 0
        self._shared: dict[int, Any] = {}
        self._notes: dict[int, States] = {}
        self._left: States = {}
        self._bytes = self._known_calls = 0

    @property
    def has_drawn(self) -> bool:
        return self._bytes > 0

    @property
    def is_filling(self) -> bool:
        return self._bytes > MOST_BYTES // 2

    def share(self, generators: Iterable[Any]) -> None:
        for generator in generators:
            if id(generator) not in self._shared and (handle := handle_of(generator)):
                self.handles[f"{type(generator).__name__} {len(self._shared)}"] = handle
                self._shared[id(generator)] = generator

    def read(self) -> States:
        return {key: handle.read() for key, handle in self.handles.items()}

    def write(self, states: States) -> None:
        for key in states.keys() & self.handles.keys():
            self.handles[key].write(states[key])

    def call(self, function: Callable[[], _T], may_draw: bool = True) -> _T:
        """Make the next call and record it, or replay it if a loaded position covers it."""
        if self.calls < self._known_calls:
            return self._repeat(function, 1)
        self.calls += 1
        if not may_draw or self._bytes > MOST_BYTES:
            return function()
        before, forks = self.read(), Tape.forks
        try:
            return function()
        finally:
            if (after := self.read()) != before or forks != Tape.forks:
                self._note(before, after, forks != Tape.forks)

    def _note(self, before: States, after: States, has_forked: bool) -> None:
        drawn = [key for key in before if has_forked or before[key] != after[key]]
        if note := {key: before[key] for key in drawn if before[key] != self._left.get(key)}:
            self._notes[self.calls - 1] = note
            self._bytes += len(pickle.dumps(note))
            if self._bytes > MOST_BYTES:
                self._notes = {}
        self._left.update((key, after[key]) for key in drawn)

    def _repeat(self, function: Callable[[], _T], calls: int) -> _T:
        self._left.update(self._notes.get(self.calls, {}))
        outside = self.read() if self._left else {}
        self.write(self._left)
        self.calls += calls
        try:
            return function()
        finally:
            for key in self._left.keys() & outside.keys():
                if (state := self.handles[key].read()) == self._left[key]:
                    # The call did not draw from this generator, so give it its own state back.
                    self.handles[key].write(outside[key])
                self._left[key] = state

    def skip(self, iterator: Iterator[Any], calls: int) -> None:
        """Replay `next(iterator)` up to call number `calls`, at C speed between recorded states."""
        for stop in sorted(at for at in {*self._notes, calls} if self.calls < at <= calls):
            ahead = stop - self.calls
            self._repeat(islice(iterator, ahead - 1, None).__next__, ahead)

    def position(self, must_be_complete: bool = True) -> Position:
        if must_be_complete and self._bytes > MOST_BYTES:
            raise SaveError(
                "the iterable draws from a random generator that the loop's body also draws from, "
                f"and the record that a replay needs has passed {MOST_BYTES >> 20} MiB. Give the "
                "iterable a generator of its own, or loop over a range and draw in the body."
            )
        notes = {at: note for at, note in self._notes.items() if at < self.calls}
        return {"calls": self.calls, "notes": notes, "bytes": self._bytes}

    def leads_to(self, position: Position) -> bool:
        """Return whether the calls so far used the states that `position` recorded for them."""
        ours, theirs = (
            {at: note for at, note in notes.items() if at < self.calls}
            for notes in (self._notes, position["notes"])
        )
        return ours == theirs

    def load(self, position: Position) -> None:
        """Load a saved position's recording, so that the calls up to it are replayed."""
        self._notes, self._bytes = dict(position["notes"]), position["bytes"]
        self._known_calls = position["calls"]

    def rewind(self, calls: int = 0) -> None:
        """Continue from another call. The generators must be as the previous call left them."""
        self.calls = calls
        drawn = {key for at, note in self._notes.items() if at < calls for key in note}
        self._left = {key: state for key, state in self.read().items() if key in drawn}
