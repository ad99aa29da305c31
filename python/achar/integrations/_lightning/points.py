"""Names the points of the fit loop at which a checkpoint is resumable, and continues from each.

Lightning's own restart skips what the loop still had to do there: later hooks, a validation run, a
scheduler's step or the end of the epoch.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import torch

from achar._state.frames import frames_from
from achar.integrations._trainers import hooks
from achar.integrations._trainers.coverage import named
from achar.integrations._trainers.journal import Notes

BATCH_END, VALIDATION_END = "on_train_batch_end", "on_validation_end"
EPOCH_END, TRAIN_END = "on_train_epoch_end", "on_train_end"
BETWEEN_BATCHES, BETWEEN_EPOCHS = "between batches", "between epochs"
INSIDE_EPOCH = (BATCH_END, VALIDATION_END, BETWEEN_BATCHES)

_HOOKS = (BATCH_END, VALIDATION_END, EPOCH_END, TRAIN_END)
_CALLERS = ("_call_callback_hooks", "_call_lightning_module_hook")


def running_hook(trainer: Any) -> Notes | None:
    """Return the hook that is saving, and the callbacks that have already been called for it."""
    frames = [each for each in frames_from(sys._getframe()) if each.f_code.co_name in _CALLERS]
    if not frames or (variables := frames[-1].f_locals)["hook_name"] not in _HOOKS:
        return None
    hook, owners = variables["hook_name"], _owners(trainer, variables["hook_name"])
    current = variables.get("callback", trainer.lightning_module)
    turn = next(at for at, each in enumerate(owners.values(), 1) if each is current)
    done, later = list(owners)[:turn], list(owners.values())[turn:]
    point = {"point": hook, "done": done, "saver": done[-1]}
    if hook == BATCH_END:
        is_needed = any(_reads_batch(each) for each in later)
        point["arguments"] = variables["args"] if is_needed else (None, None, variables["args"][2])
    return point


def finished(trainer: Any) -> Notes:
    return {"point": TRAIN_END, "done": list(_owners(trainer, TRAIN_END))}


def _owners(trainer: Any, hook: str) -> dict[str, Any]:
    """Return the callbacks and the model, in the order in which Lightning calls this hook."""
    callbacks = named(trainer.callbacks)
    late = {
        name: each
        for name, each in callbacks.items()
        if hook == EPOCH_END and hooks.base_names(each) & {"EarlyStopping", "Checkpoint"}
    }
    early = {name: each for name, each in callbacks.items() if name not in late}
    return {**early, "model": trainer.lightning_module, **late}


def _reads_batch(owner: Any) -> bool:
    """Return whether the owner's hook may read the batch. Lightning's own, after a save, do not."""
    module = getattr(getattr(owner, BATCH_END), "__module__", "")
    return not module.startswith(("lightning.", "pytorch_lightning."))


@contextmanager
def muted(trainer: Any, notes: Notes) -> Iterator[None]:
    with ExitStack() as stack:
        for name, owner in _owners(trainer, notes["point"]).items():
            if name in notes["done"]:
                stack.enter_context(hooks.replaced(owner, **{notes["point"]: hooks.nothing}))
        yield


def finish_epoch(trainer: Any, notes: Notes) -> None:
    """Run the loop from the saved point to the end of its epoch."""
    fit_loop, epoch_loop, point = trainer.fit_loop, trainer.fit_loop.epoch_loop, notes["point"]
    if point in INSIDE_EPOCH:
        if bar := trainer.progress_bar_callback:
            bar.on_train_epoch_start(trainer, trainer.lightning_module)
        if point == BATCH_END:
            _finish_batch(trainer, notes)
        elif point == VALIDATION_END:
            _finish_validation(trainer, notes)
        with hooks.replaced(epoch_loop, reset=hooks.nothing, on_run_start=hooks.nothing):
            fit_loop.advance()
        fit_loop.on_advance_end()
    elif point == EPOCH_END:
        progress = fit_loop.epoch_progress
        with muted(trainer, notes), hooks.replaced(progress, increment_processed=hooks.nothing):
            fit_loop.on_advance_end()


def _finish_batch(trainer: Any, notes: Notes) -> None:
    epoch_loop, connector = trainer.fit_loop.epoch_loop, trainer._logger_connector
    call = import_module(type(epoch_loop).__module__).call
    with muted(trainer, notes):
        call._call_callback_hooks(trainer, BATCH_END, *notes["arguments"])
        call._call_lightning_module_hook(trainer, BATCH_END, *notes["arguments"])
    connector.on_batch_end()
    epoch_loop.batch_progress.increment_completed()
    connector.update_train_step_metrics()
    epoch_loop.on_advance_end(trainer.fit_loop._data_fetcher)


def _finish_validation(trainer: Any, notes: Notes) -> None:
    epoch_loop, val_loop = trainer.fit_loop.epoch_loop, trainer.fit_loop.epoch_loop.val_loop

    def run() -> None:
        with torch.no_grad(), muted(trainer, notes):
            val_loop._on_evaluation_end()
            val_loop._on_evaluation_model_train()

    trainer._logger_connector._first_loop_iter = False
    with ExitStack() as stack:
        stack.enter_context(hooks.replaced(val_loop, run=run))
        stack.enter_context(hooks.replaced(epoch_loop, _should_check_val_fx=lambda _: True))
        epoch_loop.on_advance_end(trainer.fit_loop._data_fetcher)
