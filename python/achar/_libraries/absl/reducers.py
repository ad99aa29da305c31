"""Refers a checkpoint to absl's `FLAGS`, which refuse pickle. The script parses them again."""

from typing import TYPE_CHECKING, Any

from absl import flags

from achar._native.walk import Global

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session


def reducer_for(cls: type) -> "Reducer | None":
    return _reduce if cls is flags.FlagValues else None


def _reduce(values: object, session: "Session") -> Any:
    is_the_scripts = session.is_checkpoint and values is flags.FLAGS
    return Global("absl.flags", "FLAGS") if is_the_scripts else NotImplemented
