"""Says which of a Lightning trainer's objects achar covers, and which the trainer restores."""

from typing import Any

from achar._state import kinds
from achar.integrations._trainers.coverage import Attributes, Subject, named, stored_weights
from achar.integrations._trainers.hooks import base_names

_PACKAGES = ("lightning.", "pytorch_lightning.", "lightning_fabric.")
_LEFT_ALONE = frozenset(
    {"Logger", "Strategy", "Profiler", "Precision", "_Loop", "CombinedLoader", "LightningCLI"}
    | {"ProgressBar", "Checkpoint", "Timer", "ModelSummary", "LightningOptimizer"}
)
# Callbacks may change these during training.
_TRAINER = Attributes(("accumulate_grad_batches", "gradient_clip_val").__contains__)
_TRANSIENT = frozenset({"_current_fx_name", "_metric_attributes", "_compiler_ctx", "_device"})


def subject_of(trainer: Any) -> Subject:
    # Create this lazy attribute now, or the first save would, and it would count as a change.
    getattr(trainer.datamodule, "hparams", None)

    def roots() -> dict[str, Any]:
        found = {"model": trainer.lightning_module, "datamodule": trainer.datamodule}
        optimizers = {f"optimizer{at}": each for at, each in enumerate(trainer.optimizers)}
        return {**found, "trainer": trainer, **optimizers, **named(trainer.callbacks)}

    def weights() -> dict[str, Any]:
        return stored_weights(trainer.lightning_module)

    return Subject(roots, weights, lambda: trainer.optimizers, _kind_of, _TRANSIENT)


def _kind_of(obj: Any) -> kinds.Kind | None:
    cls = type(obj)
    names = {base.__name__ for base in cls.__mro__ if base.__module__.startswith(_PACKAGES)}
    if "Trainer" in names:
        return _TRAINER
    if not _LEFT_ALONE.isdisjoint(names) or "ExactResume" in base_names(obj):
        return kinds.LEFT_ALONE
    if "Callback" in names and cls.__module__.startswith(_PACKAGES):
        return kinds.LEFT_ALONE
    # Use their attributes: Lightning stores their `state_dict`, which is usually empty.
    is_plain = "Module" not in base_names(obj) and names & {"Callback", "LightningDataModule"}
    return kinds.INSTANCE if is_plain else None
