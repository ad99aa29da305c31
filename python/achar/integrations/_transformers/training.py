"""Tracks the loop of one `train` call, and brings a restarted loop back to its position."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import transformers

from achar._errors import SaveError
from achar._positions import Cursor
from achar._state.classify import is_users
from achar.integrations._trainers import hooks
from achar.integrations._trainers.journal import Journal, Notes, Options, Record
from achar.integrations._transformers import folders
from achar.integrations._transformers.subject import subject_of

# The running sums behind the logged losses, which the trainer resets on a resume.
_SUMS = ("_tr_loss", "_total_loss_scalar", "_globalstep_last_logged", "_initial_global_step")
_EPOCH, _EVALUATION = "epoch", "evaluation of "


class _Epoch:
    """Wraps the training loader, and calls `start` to create its iterator."""

    def __init__(self, loader: Any, start: Callable[[], Cursor]) -> None:
        self._loader, self._start = loader, start

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Cursor:
        return self._start()


class Training:
    """Patches one `train`. A method named like the trainer's wraps it, taking it as `original`."""

    def __init__(self, trainer: Any, options: Options, pending: Record | None) -> None:
        self._trainer, self._options = trainer, options
        self._pending = pending
        """The checkpoint to restore; `None` once it has been restored."""
        self._place: dict[str, Any] = {}
        self._snapshot: Any = None
        self._made: Journal | None = None
        self._cursor: Cursor | None = None
        self._covered: set[str] = set()
        self._epoch, self._first_step, self._updates = -1, 0, 0
        self._has_started = self._has_ended = self._may_save = self._has_snapshotted = False
        self._is_resuming = pending is not None
        self.saved: Path | None = None

    @contextmanager
    def following(self) -> Iterator[None]:
        owners = {
            self._trainer: (
                "_load_from_checkpoint _inner_training_loop _load_callback_state _get_dataloader "
                "_init_training_state _evaluate _run_epoch _maybe_log_save_evaluate"
            ),
            self._trainer.callback_handler: "on_train_begin on_epoch_begin on_epoch_end on_save",
        }
        with ExitStack() as stack:
            for owner, names in owners.items():
                stack.enter_context(hooks.wrapped(owner, self, names))
            yield

    @property
    def _journal(self) -> Journal:
        # Created lazily, since `train` may create the model.
        if self._made is None:
            self._made = Journal(subject_of(self._trainer), self._options)
            self._made.cursors = lambda: [self._cursor] if self._cursor else []
        return self._made

    def _load_from_checkpoint(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        _ = self._journal
        return original(*args, **kwargs)

    def _inner_training_loop(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._has_started:
            raise SaveError(
                "auto_find_batch_size has started training again, which a restart would not do "
                "in the same way. Set a per_device_train_batch_size that fits."
            )
        _ = self._journal
        return original(*args, **kwargs)

    def _load_callback_state(self, original: Any) -> None:
        """Skip this on an exact resume: it would create new callbacks, and change their order."""
        if not self._pending:
            original()

    def _init_training_state(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Use the saved epoch. Deriving it from the step goes wrong after a short epoch."""
        found = original(*args, **kwargs)
        if not (record := self._pending):
            return found
        state, place = self._trainer.state, dict(record.summary)
        is_over = place["is_over"] or state.global_step >= state.max_steps
        self._snapshot = record.snapshot
        if record.halt is not None and not is_over:
            self._snapshot, place["has_ended"] = record.halt, False
        self._place = {**place, "is_over": is_over}
        if place["has_ended"]:
            return state.num_train_epochs if is_over else place["epoch"] + 1, 0
        return place["epoch"], 0

    def _get_dataloader(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Cover evaluation loaders with persistent workers, which are reused and so have state."""
        loader = original(*args, **kwargs)
        for name, kept in self._kept_loaders().items() if self._has_started else ():
            if name not in self._covered:
                self._covered.add(name)
                self._journal.coverage.add({name: kept})
        return loader

    def _kept_loaders(self) -> dict[str, Any]:
        kept = getattr(self._trainer, "_eval_dataloaders", {})
        return {_EVALUATION + key: loader for key, loader in kept.items()}

    def on_train_begin(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        trainer = self._trainer
        trainer.control = original(*args, **kwargs)
        hooks.check("transformers", trainer, {"": " ".join(_SUMS)})
        loaders = {"train_dataloader": trainer.callback_handler.train_dataloader}
        loaders |= self._kept_loaders()
        # For mixed precision, accelerate has wrapped this method.
        forward = vars(trainer.model).get("forward")
        self._journal.start({**loaders, "wrapper": trainer.model_wrapped, "forward": forward})
        self._has_started, self._covered = True, set(loaders)
        if self._pending:
            for name in self._place["loaders"]:
                key = name.removeprefix(_EVALUATION)
                trainer.get_eval_dataloader(None if key == "eval" else key)
            if self._place["has_ended"]:
                self._restore(self._pending)
        return trainer.control

    def _evaluate(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Skip `eval_on_start`'s evaluation on a resume, since the first process has done it."""
        return None if self._is_resuming else original(*args, **kwargs)

    def on_epoch_begin(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._is_resuming = False
        return self._trainer.control if self._pending else original(*args, **kwargs)

    def _run_epoch(self, original: Any, **arguments: Any) -> None:
        trainer, loader = self._trainer, arguments["train_dataloader"]
        size, done = trainer.args.gradient_accumulation_steps, 0
        self._epoch, self._has_ended = arguments["epoch"], False
        self._updates = arguments["num_update_steps_per_epoch"]
        is_first = arguments["epoch"] == arguments["epochs_trained"]
        if self._pending:
            done, is_cut = self._place["updates"], self._place["is_over"] or self._place["is_cut"]
            arguments["steps_trained_in_current_epoch"] = (self._updates if is_cut else done) * size
        elif self._place:
            arguments["resume_from_checkpoint"] = None
        elif is_first and (batches := arguments["steps_trained_in_current_epoch"]):
            # This resume is not exact, but later ones from this run's checkpoints must be.
            done = batches // size
        self._first_step = trainer.state.global_step - done
        with ExitStack() as stack:
            skipped = 0 if self._pending else done * size
            epoch = _Epoch(loader, partial(self._begin_pass, loader, skipped))
            stack.enter_context(hooks.replaced(trainer, get_resumed_dataloader=lambda *_: epoch))
            if self._pending:
                stack.enter_context(hooks.replaced(trainer, _load_rng_state=hooks.nothing))
            original(**arguments | {"train_dataloader": epoch})
        self._cursor = None

    def _begin_pass(self, loader: Any, skipped: int) -> Cursor:
        journal, record = self._journal, self._pending
        if record:
            journal.replay(record, hooks.nothing)
        else:
            journal.enter_stage(_EPOCH, {})
        cursor = self._cursor = Cursor(loader)
        cursor.share(journal.generators())
        if record:
            self._restore(record)
        for _ in range(skipped):
            next(cursor, None)
        return cursor

    def _restore(self, record: Record) -> None:
        def seek(notes: Notes) -> None:
            if self._cursor:
                self._cursor.seek(notes["position"])

        trainer = self._trainer
        vars(trainer).update(self._journal.restore(record, self._snapshot, seek)["sums"])
        trainer._tr_loss = trainer._tr_loss.to(trainer.args.device)
        trainer.control.should_training_stop, self._pending = self._place["is_over"], None
        if self._place["owes_on_save"] and self._snapshot is record.snapshot:
            handler = trainer.callback_handler
            with hooks.replaced(handler, callbacks=self._save_hooks()):
                trainer.control = handler.call_event(
                    "on_save", trainer.args, trainer.state, trainer.control
                )

    def _maybe_log_save_evaluate(self, original: Any, *args: Any, **kwargs: Any) -> None:
        """Allow saves during this call, which follows each step and epoch: both are resumable."""
        if not self._cursor:
            raise hooks.changed("transformers", "its loop does not go through _run_epoch")
        self._may_save = True
        try:
            original(*args, **kwargs)
        finally:
            self._may_save = False
        if not self._has_snapshotted:
            self._take_snapshot()

    def on_epoch_end(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        done = self._trainer.state.global_step - self._first_step
        if self._trainer.control.should_training_stop and done < self._updates:
            self._journal.halt(self._take_snapshot())
        self._has_ended = True
        return original(*args, **kwargs)

    def on_save(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Run the hooks, then rewrite the record, since they may change the folder or the state."""
        trainer, folder, self.saved = self._trainer, self.saved, None
        if not folder:
            raise SaveError(
                f"{type(trainer).__name__}._save_checkpoint does not call that of Trainer, so its "
                "checkpoints cannot be resumed exactly. Call super()._save_checkpoint in it."
            )
        trainer.control = original(*args, **kwargs)
        is_extended = type(trainer)._save_checkpoint.__module__ != f"{__package__}.trainer"
        if is_extended or self._save_hooks():
            record = self.record(has_run_hooks=True).encode()
            if folder.is_dir():
                folders.write_record(folder, trainer.args.process_index, record)
            trainer.accelerator.wait_for_everyone()
            if folder.is_dir() and trainer.args.should_save:
                folders.seal(folder)
        return trainer.control

    def _save_hooks(self) -> list[Any]:
        return [
            callback
            for callback in self._trainer.callback_handler.callbacks
            if is_users(getattr(getattr(callback, "on_save", None), "__module__", None))
        ]

    def _take_snapshot(self) -> Any:
        self._has_snapshotted = True
        position = self._cursor.position() if self._cursor and not self._has_ended else None
        sums = {name: getattr(self._trainer, name) for name in _SUMS}
        return self._journal.snapshot({"position": position, "sums": sums})

    def record(self, has_run_hooks: bool = False) -> Record:
        if not self._may_save:
            return Record("it was saved inside a step, and not by way of control.should_save")
        trainer = self._trainer
        done = trainer.state.global_step - self._first_step
        place = {
            "epoch": self._epoch,
            "updates": done,
            "is_cut": trainer.control.should_epoch_stop,
            "has_ended": self._has_ended,
            "is_over": self._has_stopped_early(),
            "owes_on_save": not has_run_hooks,
            "loaders": list(self._kept_loaders()),
        }
        return self._journal.record(self._take_snapshot(), place)

    def _has_stopped_early(self) -> bool:
        """Return whether early stopping ended training. Any other stop may be just a pause."""
        return self._trainer.control.should_training_stop and any(
            callback.early_stopping_patience_counter >= callback.early_stopping_patience
            for callback in self._trainer.callback_handler.callbacks
            if isinstance(callback, transformers.EarlyStoppingCallback)
        )
