"""Tracks the position in the iterable that a tqdm progress bar wraps."""

from collections.abc import Iterator
from types import GeneratorType
from typing import Any

from tqdm import tqdm

from achar._positions import Cursor
from achar._positions.place import Place, Position


def place_of(source: Any, iterator: Any) -> Place | None:
    is_bar = isinstance(source, tqdm) and type(iterator) is GeneratorType
    # A subclass's own `__iter__` may do anything with the items.
    return _Bar(source, iterator) if is_bar and source.__iter__.__module__[:5] == "tqdm." else None


class _Bar(Place):
    """Gives the bar a `Cursor` over its iterable. tqdm calls `iter` only at the first item."""

    kind = "a progress bar"

    def __init__(self, bar: Any, iterator: Any) -> None:
        super().__init__(bar, iterator)
        self._iterable = bar.iterable
        self._shared: list[Any] = []
        self._has_started = False
        is_inert = isinstance(bar.iterable, Iterator | tqdm)
        self._cursor = Cursor(bar.iterable) if is_inert else None

    def _inner(self) -> Cursor:
        if self._cursor is None:
            self._cursor = Cursor(self._iterable)
            self._cursor.share(self._shared)
        return self._cursor

    def fetch(self) -> Any:
        if self._has_started:
            return next(self.iterator)
        self.source.iterable, self._has_started = self._inner(), True
        try:
            return next(self.iterator)
        finally:
            self.source.iterable = self._iterable

    def position(self) -> Position:
        return {"inner": self._cursor and self._cursor.position()}

    def seek(self, position: Position) -> None:
        if position["inner"] is None:
            return
        bar, inner = self.source, self._inner()
        before = inner.count
        inner.seek(position["inner"])
        # A started bar keeps its count in a local variable, which cannot be changed.
        if not bar.disable and not self._has_started:
            # The items that were skipped must not count towards the rate.
            bar.initial += inner.count - before
            bar.last_print_n = bar.n = bar.n + inner.count - before
            bar.refresh()

    def share(self, generators: list[Any]) -> None:
        self._shared += generators
        if self._cursor:
            self._cursor.share(generators)

    def sources(self) -> list[Any]:
        return self._cursor.sources if self._cursor else [self._iterable]

    def iterators(self) -> list[Any]:
        return [self.iterator, *(self._cursor.iterators if self._cursor else ())]
