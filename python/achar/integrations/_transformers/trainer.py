"""Defines `Exact`, which `enable` inserts between `Trainer` and the trainer's own class."""

import os
import shutil
from pathlib import Path
from typing import Any

import transformers
from transformers import trainer_utils

from achar._errors import CorruptError, SaveError
from achar._state.kinds import LEFT_ALONE
from achar.integrations._trainers import hooks
from achar.integrations._trainers.journal import Options, Record
from achar.integrations._transformers import folders
from achar.integrations._transformers.training import Training

__all__ = ["Options", "enable"]

_NEEDED = {
    "Trainer": (
        "train(resume_from_checkpoint) _inner_training_loop() _load_from_checkpoint() "
        "_init_training_state() _load_callback_state() _load_rng_state() _evaluate() "
        "_run_epoch(epoch,train_dataloader,num_update_steps_per_epoch,resume_from_checkpoint,"
        "epochs_trained,steps_trained_in_current_epoch) get_resumed_dataloader() "
        "_maybe_log_save_evaluate() _get_dataloader() _save_checkpoint(model,trial) "
        "_get_output_dir(trial) _push_from_checkpoint()"
    ),
    "trainer_utils": "rotate_checkpoints(output_dir,save_total_limit,best_model_checkpoint)",
}


def enable(trainer: Any, options: Options) -> None:
    if not isinstance(trainer, transformers.Trainer):
        raise TypeError(f"enable takes a transformers.Trainer, not {type(trainer).__name__}")
    hooks.check("transformers", transformers, _NEEDED)
    _check_arguments(trainer)
    if not isinstance(trainer, Exact):
        trainer.__class__ = _exact(type(trainer))
    trainer._achar = _Handle(options)


def _check_arguments(trainer: Any) -> None:
    args = trainer.args
    refused = {
        "fsdp": trainer.is_fsdp_enabled or trainer.is_fsdp_xla_enabled,
        "deepspeed": trainer.is_deepspeed_enabled,
        "save_only_model": args.save_only_model,
        "save_on_each_node": args.save_on_each_node,
        "ignore_data_skip": args.ignore_data_skip,
        "enable_jit_checkpoint": getattr(args, "enable_jit_checkpoint", False),
    }
    for name in filter(refused.get, refused):
        raise SaveError(f"a Trainer with {name} cannot be resumed exactly. Turn {name} off.")


def _exact(cls: type) -> type:
    """Put `Exact` under a subclass, whose methods then see each checkpoint under its final name."""
    bases = (Exact,) if cls is transformers.Trainer else (cls, Exact)
    return type(
        cls.__name__, bases, {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    )


class _Handle:
    """Holds everything that achar stores on a trainer."""

    _achar_kind = LEFT_ALONE

    def __init__(self, options: Options) -> None:
        self.options = options
        self.training: Training | None = None


class Exact(transformers.Trainer):  # type: ignore[misc]
    _achar: _Handle

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        _check_arguments(self)
        folder = self._achar_choose(resume_from_checkpoint)
        record = None
        if folder:
            record = Record.decode(folders.read_record(folder, self.args.process_index))
            if record.fault:
                self._achar.options.refuse(folder, record.fault)
                record = None
        training = self._achar.training = Training(self, self._achar.options, record)
        try:
            with training.following():
                return super().train(
                    str(folder) if folder else resume_from_checkpoint, *args, **kwargs
                )
        finally:
            self._achar.training = None

    def _achar_choose(self, asked: Any) -> Path | None:
        if asked is True:
            folder, damaged = folders.newest_valid(Path(self.args.output_dir))
            self.accelerator.wait_for_everyone()
            for each in damaged if self.args.should_save else ():
                folders.set_aside(each)
            return folder
        if not asked or not os.path.isdir(asked):
            return None
        if self._achar.options.strict and (damage := folders.damage_of(Path(asked))):
            raise CorruptError(
                f"{asked} is damaged: {damage}. resume_from_checkpoint=True takes the newest "
                "checkpoint that is valid, and enable(trainer, strict=False) skips this check."
            )
        return Path(asked)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        training, args, state = self._achar.training, self.args, self.state
        record = training.record() if training else Record("it was saved outside train()")
        run = self._get_output_dir(trial=trial)
        staging, name = Path(run, folders.STAGING), f"checkpoint-{state.global_step}"
        draft, folder = staging / name, os.path.join(run, name)
        if args.should_save:
            shutil.rmtree(staging, ignore_errors=True)
        self.accelerator.wait_for_everyone()
        with hooks.replaced(
            self, _get_output_dir=lambda trial: str(staging), _push_from_checkpoint=hooks.nothing
        ):
            super()._save_checkpoint(model, trial)
        folders.write_record(draft, args.process_index, record.encode())
        if args.should_save and not (draft / folders.STATE).exists():
            raise hooks.changed("transformers", "it does not save where _get_output_dir says")
        # The trainer has looked for its best checkpoint in the staging folder.
        best = os.path.join(run, f"checkpoint-{state.best_global_step}")
        if args.save_strategy != "no" and (best == folder or os.path.exists(best)):
            state.best_model_checkpoint = best
            if args.should_save:
                (draft / folders.STATE).unlink()  # Some mounts overwrite no file.
                state.save_to_json(str(draft / folders.STATE))
        self.accelerator.wait_for_everyone()
        if args.should_save:
            folders.commit(draft, Path(folder))
            shutil.rmtree(staging, ignore_errors=True)
        self.accelerator.wait_for_everyone()
        if args.push_to_hub:
            self._push_from_checkpoint(folder)
        if args.should_save:
            trainer_utils.rotate_checkpoints(
                output_dir=run,
                save_total_limit=args.save_total_limit,
                best_model_checkpoint=state.best_model_checkpoint,
                use_mtime=True,
            )
        if training:
            training.saved = Path(folder)
