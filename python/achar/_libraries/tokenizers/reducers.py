"""Keeps the settings that a tokenizer or its model leaves out of its JSON."""

from operator import getitem
from typing import TYPE_CHECKING, Any

from achar._native.walk import Named, Recipe
from achar._objects.attributes import instance_dict

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

# Each is false or `None` unless it was set. The last two make a unigram model sample.
_LEFT_OUT = ("encode_special_tokens", "alpha", "nbest_size")


def reducer_for(cls: type) -> "Reducer | None":
    return _reduce if any(hasattr(cls, name) for name in _LEFT_OUT) else None


def _reduce(obj: Any, session: "Session") -> Any:
    own, inner = settings_of(obj) | instance_dict(obj), settings_of(getattr(obj, "model", None))
    if not own and not inner:
        return NotImplemented
    bare = Recipe(*obj.__reduce_ex__(5))
    steps = [
        Named(None, Recipe(setattr, (owner, name, Named(name, value))))
        for owner, settings in ((bare, own), (Recipe(getattr, (bare, "model")), inner))
        for name, value in settings.items()
    ]
    return Recipe(getitem, (Named(None, (Named(None, bare), *steps)), 0))


def settings_of(obj: object) -> dict[str, Any]:
    values = {name: getattr(obj, name, None) for name in _LEFT_OUT}
    return {
        name: value for name, value in values.items() if value is not None and value is not False
    }
