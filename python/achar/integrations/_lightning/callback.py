"""Defines `ExactResume`. It is outside the public module because defining it imports Lightning."""

from collections.abc import Sequence
from typing import Any, Literal

from achar.integrations._lightning.fitting import Fitting
from achar.integrations._lightning.packages import base_for_both
from achar.integrations._trainers.journal import Options


class ExactResume(base_for_both("callbacks", "Callback")):  # type: ignore[misc]
    """Makes a trainer's checkpoints atomic, and a resume from them exact.

    Args:
        exclude: Globs over the names of state to leave out, such as `"model.cache"`.
        trust: What a resume may build anew, as in `achar.load`.
        on_change: `"current"` goes on where a setting or data differs after a restart.
        strict: If false, a checkpoint that cannot be resumed exactly gives a warning in place of
            a `LoadError`, and Lightning resumes from it as it would alone.
    """

    __module__ = "achar.integrations.lightning"

    def __init__(
        self,
        exclude: Sequence[str] = (),
        trust: bool | Sequence[str] = False,
        on_change: Literal["error", "current"] = "error",
        strict: bool = True,
    ) -> None:
        self._options = Options.checked("ExactResume", exclude, trust, on_change, strict)
        self._fitting: Fitting | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"_options": self._options, "_fitting": None}

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self._fitting = Fitting(trainer, self._options)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._fitting:
            self._fitting.add_record(checkpoint)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "fit")

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._fitting:
            self._fitting.close()
