"""Defines `Place`, the base class of the strategies for seeking in an iterator."""

from collections.abc import Callable
from typing import Any

from achar._errors import LoadError

Position = dict[str, Any]


class Place:
    """Fetches items from one iterator, reports its position, and seeks to a saved one."""

    kind: str
    """Describes the iterable in words. It is stored in positions, so it must not change."""

    def __init__(self, source: Any, iterator: Any) -> None:
        self.source, self.iterator = source, iterator

    def fetch(self) -> Any:
        return next(self.iterator)

    def position(self) -> Position:
        raise NotImplementedError

    def seek(self, position: Position) -> None:
        raise NotImplementedError

    def tell(self) -> Position:
        return {"kind": self.kind, **self.position()}

    def find(self, position: Position) -> None:
        expect("its kind", position["kind"], self.kind)
        self.seek(position)

    def share(self, generators: list[Any]) -> None:
        pass

    def sources(self) -> list[Any]:
        return [] if self.source is self.iterator else [self.source]

    def iterators(self) -> list[Any]:
        return [self.iterator]


def seek_error(reason: str) -> LoadError:
    return LoadError(
        f"cannot find the loop's place again, since its iterable is not as it was: {reason}. "
        "Undo any edit to the data, seed whatever decides its order, or start the run again. An "
        "iterable that reads what the loop changes needs a state_dict and a load_state_dict."
    )


def expect(what: str, saved: object, found: object) -> None:
    if saved != found:
        raise seek_error(f"{what} was {saved} and is {found}")


def expect_end(fetch: Callable[[], Any]) -> None:
    try:
        fetch()
    except StopIteration:
        return
    raise seek_error("it goes on where it had ended")


def length_of(source: Any) -> int | None:
    try:
        return len(source)
    except (TypeError, NotImplementedError, OverflowError):
        return None
