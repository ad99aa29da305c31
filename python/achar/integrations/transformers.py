"""Provides exact resuming for the `Trainer` of transformers."""

from collections.abc import Iterable
from typing import Any, Literal

from achar.integrations._extras import require

__all__ = ["enable"]


def enable(
    trainer: Any,
    *,
    exclude: Iterable[str] = (),
    trust: bool | Iterable[Any] = False,
    on_change: Literal["error", "current"] = "error",
    strict: bool = True,
) -> None:
    """Makes this trainer's checkpoints atomic, and a resume exact. Call it before `train`.

    Args:
        trainer: A `transformers.Trainer`, or an instance of a subclass.
        exclude: Globs over the names of state to leave out, such as `"model.cache"`.
        trust: What a resume may build anew, as in `achar.load`.
        on_change: `"current"` goes on where a setting or data differs after a restart.
        strict: If false, a checkpoint that cannot be resumed exactly gives a warning in place of
            a `LoadError`, and the trainer resumes from it as it would alone.
    """
    module = require("achar.integrations._transformers.trainer", "transformers")
    module.enable(trainer, module.Options.checked("enable", exclude, trust, on_change, strict))
