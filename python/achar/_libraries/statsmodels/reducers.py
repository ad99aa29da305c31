"""Keeps a model's parsed formula. statsmodels would evaluate its text among the loader's names."""

from typing import TYPE_CHECKING, Any

from achar._objects.stdlib.fresh import pickles_like, plainly

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session


def reducer_for(cls: type) -> "Reducer | None":
    return _reduce if pickles_like(cls, "ModelData") else None


def _reduce(data: object, session: "Session") -> Any:
    has_formula = not vars(data).keys().isdisjoint(("model_spec", "design_info"))
    return plainly(data) if has_formula else NotImplemented
