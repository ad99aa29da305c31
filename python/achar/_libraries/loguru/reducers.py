"""Keeps loguru's logger, and those that `bind` and `opt` derive from it, on the process's sinks."""

from typing import TYPE_CHECKING, Any

from loguru import logger

from achar._native.walk import Global

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_CORE = vars(logger)["_core"]


def reducer_for(cls: type) -> "Reducer | None":
    return _reduce if cls in (type(logger), type(_CORE)) else None


def _reduce(obj: object, session: "Session") -> Any:
    if obj is logger:
        return Global("loguru", "logger")
    return Global("loguru", "logger._core") if obj is _CORE else NotImplemented
