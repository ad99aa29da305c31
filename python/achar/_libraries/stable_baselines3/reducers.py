"""Keeps the environment and the running returns that Stable-Baselines3 leaves out of a pickle."""

import inspect
from typing import TYPE_CHECKING, Any

from achar._native.walk import Recipe
from achar._objects.stdlib.fresh import pickles_like, remade

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session


def reducer_for(cls: type) -> "Reducer | None":
    if pickles_like(cls, "VecNormalize", "HerReplayBuffer"):
        return lambda obj, session: NotImplemented if session.is_pickle else _reduce(obj, session)
    return _reduce if hasattr(cls, "getattr_depth_check") and pickles_like(cls) else None


def _reduce(obj: object, session: "Session") -> Any:
    attributes = dict(vars(obj))
    # A wrapper lists the members of its class, some of which cannot be saved.
    if "class_attributes" in attributes:
        attributes["class_attributes"] = Recipe(dict, (Recipe(inspect.getmembers, (type(obj),)),))
    return remade(obj, object, attributes=attributes)
