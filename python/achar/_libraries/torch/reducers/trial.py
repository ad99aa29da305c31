"""Tests whether a value can be saved, so that a reducer can leave it out if not."""

from typing import Any

from torch import Tensor
from torch.nn import Module

from achar._errors import SaveError
from achar._libraries.torch.internals.graphs import is_tracing_state
from achar._native.walk import Recipe, Walker
from achar._objects import Reducer
from achar._objects.walk.session import Session


class _Trial(Session):
    """A dry-run session. It skips modules and tensors, which the real walk checks."""

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        if is_tracing_state(cls):
            return (_refuse,)
        if issubclass(cls, Module | Tensor):
            return (lambda obj, session: Recipe(tuple),)
        return super().reducers_for(cls)


def _refuse(obj: object, session: Session) -> Any:
    raise SaveError("this belongs to a trace")


def can_save(value: object, session: Session) -> bool:
    trial = _Trial(dispatch_table=session.dispatch_table, substitutes=session.substitutes)
    try:
        Walker(trial, write=lambda chunk: None).dump(value)
    except SaveError:
        return False
    return True
