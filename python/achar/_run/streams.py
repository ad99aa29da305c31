"""Iterators whose places are part of a checkpoint: a `run.stream`, and the one behind each loop."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from achar._native.walk import Named
from achar._positions import Cursor
from achar._state.kinds import CONTENTS, Kind, Parts
from achar._state.session import StateSession

T = TypeVar("T")


class _Place(Kind):
    holds_state = is_always_saved = True

    def parts(self, obj: Any) -> Parts:
        # A range holds no state, and may be made longer.
        held = (source for source in obj.cursor.sources if type(source) is not range)
        sources: Parts = {(f"source{at or ''}",): source for at, source in enumerate(held)}
        return {**sources, CONTENTS: obj.cursor.position()}

    def prepare(self, obj: Any, changed: Parts) -> None:
        obj.cursor.seek(changed[CONTENTS])

    def reduce(self, obj: Any, session: StateSession) -> Any:
        return session.recipe("stream", Named(None, obj.iterable), obj.cursor.position())


class Stream(Iterator[T]):
    _achar_kind = _Place()

    def __init__(self, iterable: Iterable[T]) -> None:
        self.iterable, self.cursor = iterable, Cursor(iterable)
        self._has_shared = False

    @classmethod
    def sought(cls, iterable: Iterable[T], position: Any) -> "Stream[T]":
        stream = cls(iterable)
        stream.cursor.seek(position)
        return stream

    def share(self, generators: list[Any]) -> None:
        """Only the first set counts, since a restart meets only that one for certain."""
        if not self._has_shared:
            self.cursor.share(generators)
        self._has_shared = True

    def __next__(self) -> T:
        item: T = next(self.cursor)
        return item
