"""Reduces subscripted pydantic models, such as `Page[int]`, which have no importable name."""

from operator import getitem
from typing import TYPE_CHECKING, Any

from achar._native.walk import Recipe
from achar._objects import Reducer

if TYPE_CHECKING:
    from achar._objects.walk.session import Session


def reducer_for(cls: type) -> Reducer | None:
    return _reduce_model_class if issubclass(cls, type) else None


def _reduce_model_class(model: type, session: "Session") -> Any:
    generic = vars(model).get("__pydantic_generic_metadata__")
    if generic and generic["origin"] is not None:
        return Recipe(getitem, (generic["origin"], generic["args"]))
    return NotImplemented
