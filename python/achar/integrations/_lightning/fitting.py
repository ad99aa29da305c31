"""Hooks into one call of `fit`, to add a record to its checkpoints and to resume from one."""

from contextlib import ExitStack
from importlib import import_module
from typing import Any

import torch

from achar._errors import SaveError
from achar.integrations._lightning import files
from achar.integrations._lightning.loop import Loop
from achar.integrations._lightning.subject import subject_of
from achar.integrations._trainers import hooks
from achar.integrations._trainers.journal import Journal, Options, Record

_KEY = "achar"
_NEEDED = {
    "": "_run_stage() _val_check_time_interval",
    "_checkpoint_connector": "_restore_modules_and_callbacks() _loaded_checkpoint",
    "_logger_connector": (
        "on_batch_end() update_train_step_metrics() _first_loop_iter _callback_metrics "
        "_logged_metrics _progress_bar_metrics"
    ),
    "fit_loop": (
        "setup_data() on_run_start() on_advance_start() advance() on_advance_end() on_run_end() "
        "on_iteration_done() _load_combined_loader_states() _combined_loader _data_fetcher "
        "_should_reload_train_dl _last_train_dl_reload_epoch"
    ),
    "fit_loop.epoch_loop": (
        "reset() on_run_start() advance() on_advance_end() _should_check_val_fx() _results "
        "_should_accumulate() _num_ready_batches_reached()"
    ),
    "fit_loop.epoch_loop.val_loop": (
        "setup_data() run() _on_evaluation_end() _on_evaluation_model_train() _module_mode "
        "_combined_loader _should_reload_val_dl _last_val_dl_reload_epoch"
    ),
}
_NEEDED_IN_MODULES = {
    "call": "_call_callback_hooks(hook_name) _call_lightning_module_hook(hook_name)",
    "connectors.logger_connector.result": "_Metadata() _Sync() _ResultMetric()",
}
_REFUSED = {
    *("DeepSpeedStrategy", "FSDPStrategy", "ModelParallelStrategy", "XLAStrategy"),
    "StochasticWeightAveraging",
}


def _check_settings(trainer: Any) -> None:
    classes = set().union(*map(hooks.base_names, (trainer.strategy, *trainer.callbacks)))
    refused = dict.fromkeys(classes & _REFUSED, True) | {
        "a val_check_interval in time": trainer._val_check_time_interval is not None,
        # Each loader would be recreated from the other's latest state.
        "both reload_dataloaders_every_n_epochs and check_val_every_n_epoch above 1": (
            trainer.reload_dataloaders_every_n_epochs > 1 and trainer.check_val_every_n_epoch != 1
        ),
    }
    for name in filter(refused.get, refused):
        raise SaveError(f"a Trainer with {name} cannot be resumed exactly")


class Fitting:
    """Patches one `fit`. A method named like Lightning's wraps it, and takes it as `original`."""

    def __init__(self, trainer: Any, options: Options) -> None:
        hooks.check("lightning", trainer, _NEEDED)
        package = type(trainer.fit_loop).__module__.partition(".loops.")[0]
        hooks.check("lightning", import_module(f"{package}.trainer"), _NEEDED_IN_MODULES)
        _check_settings(trainer)
        files.make_atomic(trainer)
        self._trainer, self._options = trainer, options
        self._first_progress = trainer.fit_loop.state_dict()
        self._journal: Journal | None = None
        self._pending: Record | None = None
        self._loop: Loop | None = None
        self._patches = ExitStack()
        self._patches.enter_context(hooks.wrapped(trainer, self, "_run_stage"))
        connector = trainer._checkpoint_connector
        self._patches.enter_context(
            hooks.wrapped(connector, self, "_restore_modules_and_callbacks")
        )

    def close(self) -> None:
        self._patches.close()

    def _restore_modules_and_callbacks(self, original: Any, path: Any = None, *rest: Any) -> None:
        trainer = self._trainer
        self._journal = Journal(subject_of(trainer), self._options)
        path = files.valid_choice(trainer, path)
        original(path, *rest)
        if path:
            parts = trainer._checkpoint_connector._loaded_checkpoint.get(_KEY, [])
            own = parts[trainer.global_rank : trainer.global_rank + 1]
            record = Record.decode(own[0].cpu().numpy().tobytes() if own else None)
            if record.fault:
                self._options.refuse(path, record.fault)
            else:
                self._pending = record

    def _run_stage(self, original: Any) -> Any:
        if not self._journal:
            raise hooks.changed("lightning", "it does not call _restore_modules_and_callbacks")
        self._loop = Loop(self._trainer, self._journal, self._pending)
        with self._loop.following(self._first_progress):
            self._pending = None
            return original()

    def add_record(self, checkpoint: dict[str, Any]) -> None:
        """Add each rank's record as a byte tensor, which `weights_only=True` can load."""
        record = self._loop.record() if self._loop else Record("it was saved before training began")
        parts: list[Any] = [record.encode()]
        if self._trainer.world_size > 1:
            own, parts = parts[0], [None] * self._trainer.world_size
            torch.distributed.all_gather_object(parts, own)
        checkpoint[_KEY] = [torch.frombuffer(bytearray(each), dtype=torch.uint8) for each in parts]
