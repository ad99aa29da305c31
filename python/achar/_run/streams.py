"""Defines `Stream`, the iterator with a saved position behind `run.stream` and each `run.loop`."""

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
        # Skip ranges: they hold no state, and a restart may extend them.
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
    def at_position(cls, iterable: Iterable[T], position: Any) -> "Stream[T]":
        stream = cls(iterable)
        stream.cursor.seek(position)
        return stream

    def share(self, generators: list[Any]) -> None:
        """Give the cursor these generators. Only the first call counts: a restart may skip more."""
        if not self._has_shared:
            self.cursor.share(generators)
        self._has_shared = True

    def __next__(self) -> T:
        item: T = next(self.cursor)
        return item
