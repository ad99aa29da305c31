"""Refuses a `Trainer` in a checkpoint: its place in the data is in variables of `train`."""

from typing import TYPE_CHECKING, Any

from achar._errors import SaveError

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session


def reducer_for(cls: type) -> "Reducer | None":
    bases = ((base.__module__, base.__name__) for base in cls.__mro__)
    return _refuse_trainer if ("transformers.trainer", "Trainer") in bases else None


def _refuse_trainer(trainer: object, session: "Session") -> Any:
    if not session.is_checkpoint:
        return NotImplemented
    raise SaveError(
        "a resumed transformers.Trainer would start its training again. To resume it exactly, "
        "call achar.integrations.transformers.enable(trainer), which is achar.Run for a Trainer."
    )
