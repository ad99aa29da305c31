"""Keeps the state of an `EzPickle` environment, which pickles only its constructor's arguments."""

from typing import TYPE_CHECKING, Any

from achar._objects.stdlib.fresh import pickles_like, remade

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session


def reducer_for(cls: type) -> "Reducer | None":
    return _reduce if pickles_like(cls, "EzPickle") else None


def _reduce(environment: object, session: "Session") -> Any:
    return NotImplemented if session.is_pickle else remade(environment, object)
