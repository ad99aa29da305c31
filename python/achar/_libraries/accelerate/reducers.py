"""Saves accelerate's objects so that a load neither starts nor copies the process's state."""

import copyreg
from typing import TYPE_CHECKING, Any

from accelerate.data_loader import DataLoaderAdapter
from accelerate.state import AcceleratorState, PartialState

from achar._native.walk import Global, Recipe

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_BLANK = copyreg.__newobj__  # type: ignore[attr-defined]
_STATE = Global("achar._rebuild", "accelerate_state")


def reducer_for(cls: type) -> "Reducer | None":
    if issubclass(cls, DataLoaderAdapter):
        return _reduce_loader
    return _reduce_state if issubclass(cls, AcceleratorState | PartialState) else None


def _reduce_loader(loader: Any, session: "Session") -> Any:
    """Avoid its own `__reduce__`, whose call of the constructor sets up the process's state."""
    return Recipe(_BLANK, (type(loader),), vars(loader)) if session.is_archive else NotImplemented


def _reduce_state(state: Any, session: "Session") -> Any:
    if not session.is_archive:
        return NotImplemented
    return Recipe(_BLANK, (type(state),), vars(state), setter=_STATE)
