"""Tracks the position in a loader prepared by accelerate, which reads one batch ahead."""

from typing import Any

from achar import _libraries
from achar._errors import SaveError
from achar._positions.marks import mark_of
from achar._positions.place import Place, Position, expect_end, seek_error
from achar._positions.replay import Replay
from achar._positions.tape import States, Tape


def place_of(source: Any, iterator: Any) -> Place | None:
    if "DataLoaderAdapter" not in (base.__name__ for base in type(source).__mro__):
        return None
    is_shard = type(source).__iter__.__qualname__ == "DataLoaderShard.__iter__"
    if is_shard and _libraries.ask("positions", "can_seek", source.base_dataloader):
        return _Shard(source, iterator)
    return Replay(source, iterator)


class _Shard(Place):
    """Seeks by starting the loader's generator, then moving the torch iterator underneath it.

    The generator then drops its stale batch, and reads ahead as it did in the first run.
    """

    kind = "a prepared DataLoader"

    def __init__(self, loader: Any, iterator: Any) -> None:
        super().__init__(loader, iterator)
        self._generators = Tape(loader)
        self._shared: list[Any] = []
        self._inner: Any = None
        self._count, self._has_ended = 0, False
        self._first: States = {}
        self._last: States = {}

    def fetch(self) -> Any:
        # Without workers, the batch that is read ahead draws from this process's generators.
        if self._count == 0:
            self._first = self._generators.read()
        elif not self.source.num_workers:
            self._last = self._generators.read()
        try:
            batch = next(self.iterator)
        except StopIteration:
            self._has_ended = True
            raise
        if self._count == 0:
            iterator = self._local("dataloader_iter")
            self._inner = _libraries.ask("positions", "loader_place", iterator)
            self.share([])
        self._count += 1
        return batch

    def _local(self, name: str) -> Any:
        return self.iterator.gi_frame and self.iterator.gi_frame.f_locals.get(name)

    def _mark(self) -> str | None:
        is_ahead = self._count and not self._has_ended and not self.source.end_of_dataloader
        return mark_of(self._local("next_batch")) if is_ahead else None

    def position(self) -> Position:
        if self._count and self._inner is None:
            raise SaveError(
                "cannot find how far a prepared loader has come, since this release of accelerate "
                "has changed DataLoaderShard.__iter__. Use accelerate 1.16, or a newer achar."
            )
        _libraries.ask("positions", "check_repeatable", self.source.base_dataloader)
        return {
            "count": self._count,
            "has_ended": self._has_ended,
            "first": self._first,
            "last": self._last,
            "mark": self._mark(),
            "inner": self._inner and self._inner.tell(),
        }

    def seek(self, position: Position) -> None:
        if self._count == 0 < position["count"]:
            self._generators.write(position["first"])
            self.fetch()

        def read_ahead() -> None:
            self._generators.write(position["last"])
            next(self.iterator)

        if position["count"]:
            self._inner.seek(
                position["inner"], read_ahead if position["count"] > self._count else None
            )
        self._count, self._first, self._last = (position[key] for key in ("count", "first", "last"))
        if position["has_ended"]:
            expect_end(self.fetch)
        if position["mark"] != self._mark():
            raise seek_error(f"batch {self._count} is different")

    def share(self, generators: list[Any]) -> None:
        self._shared += generators
        self._generators.share(generators)
        if self._inner:
            self._inner.share(self._shared)
