"""Tracks the position in the training loaders, under Lightning's `CombinedLoader` and fetcher."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from achar._positions import Cursor
from achar._positions.place import expect
from achar.integrations._trainers import hooks
from achar.integrations._trainers.journal import Notes

_COUNTS = ("_idx", "_consumed")
_FETCHER = ("fetched", "done", "batches")


class _Followed:
    """Wraps one loader, so that iterating over it creates a `Cursor`."""

    def __init__(self, loader: Any, generators: Callable[[], list[Any]]) -> None:
        self._loader, self._generators = loader, generators

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Cursor:
        cursor = Cursor(self._loader)
        cursor.share(self._generators())
        return cursor


@contextmanager
def following(combined: Any, generators: Callable[[], list[Any]]) -> Iterator[None]:
    """Make each pass go through cursors. The user's code still sees the loaders themselves."""
    cls = type(combined)

    def __iter__(self: Any) -> Any:
        followed = [_Followed(loader, generators) for loader in self.flattened]
        with hooks.replaced(self, _flattened=followed):
            return cls.__iter__(self)

    combined.__class__ = type(
        cls.__name__, (cls,), {"__iter__": __iter__, "__module__": cls.__module__}
    )
    try:
        yield
    finally:
        combined.__class__ = cls


def cursors_of(fit_loop: Any) -> list[Cursor]:
    mode = getattr(fit_loop._combined_loader, "_iterator", None)
    return [each for each in mode.iterators if type(each) is Cursor] if mode is not None else []


def position_of(fit_loop: Any) -> Notes:
    mode, fetcher = fit_loop._combined_loader._iterator, fit_loop._data_fetcher
    if len(cursors := cursors_of(fit_loop)) != len(mode.iterators):
        raise hooks.changed("lightning", "its training loaders could not be followed")
    return {
        "cursors": [cursor.position() for cursor in cursors],
        "mode": {name: value for name, value in vars(mode).items() if name in _COUNTS},
        "fetcher": {name: value for name, value in vars(fetcher).items() if name in _FETCHER},
    }


def seek(fit_loop: Any, position: Notes) -> None:
    cursors = cursors_of(fit_loop)
    expect("its number of loaders", len(position["cursors"]), len(cursors))
    for cursor, each in zip(cursors, position["cursors"], strict=True):
        cursor.seek(each)
    vars(fit_loop._combined_loader._iterator).update(position["mode"])
    vars(fit_loop._data_fetcher).update(position["fetcher"])
