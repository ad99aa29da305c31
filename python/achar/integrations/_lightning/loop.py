"""Tracks Lightning's fit loop for checkpoints, and brings a restarted loop back to its position."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

from achar._errors import SaveError
from achar.integrations._lightning import loaders, metrics, points
from achar.integrations._trainers import hooks
from achar.integrations._trainers.coverage import named
from achar.integrations._trainers.journal import Journal, Notes, Record

_EPOCH, _TRAIN, _VALIDATION = "epoch", "train_dataloader", "val_dataloader"
# A `ModelCheckpoint` needs these to save at the same steps as it would have.
_SAVERS_OWN = ("_last_global_step_saved", "_last_checkpoint_saved", "_defer_save_until_validation")


class Loop:
    """Wraps the fit loop. A restarted one is set up as if new, bypassing Lightning's restart.

    A method that wraps one of Lightning's takes that method as `original`.
    """

    def __init__(self, trainer: Any, journal: Journal, pending: Record | None) -> None:
        self._trainer, self._journal, self._pending = trainer, journal, pending
        self._fit = trainer.fit_loop
        self._epochs, self._val = self._fit.epoch_loop, self._fit.epoch_loop.val_loop
        self._point: str | None = None
        """The loop's current resumable point, if it is at one and no hook is running."""
        self._has_started = self._has_snapshotted = self._is_replaying = False
        self._ending: Notes | None = None
        """The checkpoint's notes, if it is from the end of training and no step has followed."""
        self._final: Record | None = None
        self._schedulers = list(trainer.lr_scheduler_configs)
        self._followed = ExitStack()
        journal.cursors = lambda: loaders.cursors_of(self._fit)

    @contextmanager
    def following(self, first_progress: Notes) -> Iterator[None]:
        wrappers = {
            self._fit: {
                "setup_data": self._make_train_loaders,
                "_load_combined_loader_states": self._follow_loaders,
                "on_run_start": self._start,
                "on_advance_start": self._leave_point,
                "on_advance_end": self._end_epoch,
                "on_run_end": self._end,
            },
            self._epochs: {
                "on_run_start": self._begin_pass,
                "advance": self._leave_point,
                "on_advance_end": self._end_batch,
            },
            self._val: {"setup_data": self._make_val_loaders},
        }
        self._saved_progress = self._fit.state_dict()
        if self._pending:
            self._set_progress(first_progress)
        with self._followed, ExitStack() as stack:
            for loop, methods in wrappers.items():
                stack.enter_context(
                    hooks.wrapped(loop, SimpleNamespace(**methods), " ".join(methods))
                )
            yield

    def _set_progress(self, progress: Notes) -> None:
        self._fit.load_state_dict(progress)
        for loop in (self._fit, self._epochs, self._val):
            loop.on_iteration_done()

    def _progress(self) -> Notes:
        """Return the loop's progress, without the loaders' states, which the cursors hold."""
        with hooks.replaced(self._fit, _combined_loader=None):
            return {"progress": self._fit.state_dict()}

    def _loaders(self, *names: str) -> dict[str, Any]:
        combined = {_TRAIN: self._fit._combined_loader, _VALIDATION: self._val._combined_loader}
        return {
            f"{name}{at or ''}": loader
            for name in names
            if combined[name] is not None
            for at, loader in enumerate(combined[name].flattened)
        }

    def _make_train_loaders(self, original: Any) -> None:
        self._make_loaders(original, _TRAIN, bool(self._fit._should_reload_train_dl))

    def _make_val_loaders(self, original: Any) -> None:
        is_due = self._val._combined_loader is None or self._val._should_reload_val_dl
        self._make_loaders(original, _VALIDATION, is_due)

    def _make_loaders(self, original: Any, name: str, is_due: bool) -> None:
        """Create loaders. A reload is a stage, since the user's method reads the current state."""
        is_stage = self._has_started and is_due
        if is_stage and not self._is_replaying:
            self._journal.drop_stage(name)
            if self._val._should_reload_val_dl:
                self._journal.drop_stage(_VALIDATION)
            self._journal.enter_stage(name, self._progress())
        original()
        if is_stage:
            self._journal.coverage.renew(name, self._loaders(name))

    def _follow_loaders(self, original: Any) -> None:
        """Wrap the loaders. Lightning calls this between creating them and their first pass."""
        original()
        self._followed.close()
        generators = lambda: self._journal.generators() if self._has_started else []  # noqa: E731
        self._followed.enter_context(loaders.following(self._fit._combined_loader, generators))

    def _start(self, original: Any) -> None:
        record = self._pending
        if record:
            self._set_progress(self._saved_progress)
        had_loaders = self._val._combined_loader is not None
        original()
        if record and not had_loaders and not record.summary["had_val_loaders"]:
            self._val._combined_loader = None
        self._had_val_loaders = self._val._combined_loader is not None
        self._journal.start({**self._loaders(_TRAIN, _VALIDATION), "wrapper": self._trainer.model})
        for cursor in loaders.cursors_of(self._fit):
            cursor.share(self._journal.generators())
        self._has_started, self._pending = True, None
        if record:
            self._resume(record)

    def _begin_pass(self, original: Any, fetcher: Any) -> None:
        is_restarting = self._fit.is_resuming or self._epochs.restarting
        starts_anew = self._trainer.current_epoch > 0 and not is_restarting
        self._journal.enter_stage(_EPOCH, {**self._progress(), "starts_anew": starts_anew})
        before = self._fit._combined_loader._iterator
        original(fetcher)
        if starts_anew != (self._fit._combined_loader._iterator is not before):
            raise hooks.changed("lightning", "it starts its loaders at other times")

    def _leave_point(self, original: Any, *args: Any) -> None:
        point, self._point, self._ending = self._point, None, None
        with self._reaching(point, only_if_signalled=True):
            original(*args)

    def _end_batch(self, original: Any, fetcher: Any) -> None:
        with self._reaching(points.BETWEEN_BATCHES):
            original(fetcher)
        if not self._has_snapshotted:
            self._snapshot({"point": points.BETWEEN_BATCHES})

    def _end_epoch(self, original: Any) -> None:
        if self._point == points.BETWEEN_BATCHES and not self._epochs._num_ready_batches_reached():
            self._journal.halt(self._snapshot({"point": self._point}))
        self._point = None
        with self._reaching(points.BETWEEN_EPOCHS):
            original()

    @contextmanager
    def _reaching(self, point: str | None, only_if_signalled: bool = False) -> Iterator[None]:
        """Set the point after the block, or on SIGTERM, which Lightning raises between steps."""
        try:
            yield
        except SystemExit as error:
            self._point = point if type(error).__name__ == "SIGTERMException" else None
            raise
        self._point = None if only_if_signalled else point

    def _end(self, original: Any) -> None:
        with points.muted(self._trainer, self._ending) if self._ending else nullcontext():
            original()
        self._point = points.TRAIN_END
        # The trainer is about to stop the workers, and may be asked for a checkpoint after that.
        self._final = self._snapshot(points.finished(self._trainer))

    def record(self) -> Record:
        point = points.running_hook(self._trainer) if self._final is None else None
        if not point and self._point:
            point = {"point": self._point}
        if not self._has_started or not point:
            return Record(
                "it was saved inside a step, and not in on_train_batch_end, on_validation_end or "
                "on_train_epoch_end"
            )
        summary = {
            "point": point["point"],
            "is_over": self._has_stopped_early(),
            "had_val_loaders": self._had_val_loaders,
        }
        snapshot = self._snapshot(point) if self._final is None else self._final
        return self._journal.record(snapshot, summary)

    def _has_stopped_early(self) -> bool:
        """Return whether early stopping ended training. Any other stop may be just a pause."""
        stoppers = self._trainer.early_stopping_callbacks
        return self._trainer.should_stop and any(each.stopping_reason_message for each in stoppers)

    def _snapshot(self, point: Notes) -> Any:
        trainer, model, self._has_snapshotted = self._trainer, self._trainer.lightning_module, True
        if self._schedulers != trainer.lr_scheduler_configs:
            raise SaveError(
                "a scheduler has been replaced during training, which cannot be resumed exactly. "
                "Make all schedulers in configure_optimizers."
            )
        is_inside = point["point"] in points.INSIDE_EPOCH
        notes = {
            **point,
            **self._progress(),
            "position": loaders.position_of(self._fit) if is_inside else None,
            "metrics": metrics.read(trainer),
            "modes": dict(self._val._module_mode.mode),
            "watchers": {name: each.state_dict() for name, each in self._watchers().items()},
            "savers": {
                name: {key: value for key, value in vars(each).items() if key in _SAVERS_OWN}
                for name, each in named(trainer.checkpoint_callbacks).items()
            },
        }
        # Gradients need no saving if they are zeroed before the next backward pass, unread.
        is_zeroed = model.automatic_optimization and not self._epochs._should_accumulate()
        is_zeroed &= model.optimizer_zero_grad.__qualname__.startswith("LightningModule.")
        is_read = "grad" in self._journal.coverage.words
        return self._journal.snapshot(notes, with_gradients=is_read or not is_zeroed)

    def _watchers(self) -> dict[str, Any]:
        """List this rank's schedulers and early stoppers. Lightning saves only rank 0's."""
        schedulers = (each.scheduler for each in self._trainer.lr_scheduler_configs)
        watchers = (*schedulers, *self._trainer.early_stopping_callbacks)
        return named(watchers) if self._trainer.global_rank else {}

    def _resume(self, record: Record) -> None:
        trainer, is_over = self._trainer, record.summary["is_over"]
        is_longer = not is_over and not 0 <= trainer.max_steps <= trainer.global_step
        is_halted = record.halt is not None and is_longer
        self._is_inside = is_halted or record.summary["point"] in points.INSIDE_EPOCH
        self._is_replaying = True
        self._journal.replay(record, self._redo)
        self._is_replaying = False
        notes = self._journal.restore(
            record, record.halt if is_halted else record.snapshot, self._seek
        )
        for name, watcher in self._watchers().items():
            if name in notes["watchers"]:
                watcher.load_state_dict(notes["watchers"][name])
        self._set_progress(notes["progress"])
        metrics.write(trainer, notes["metrics"])
        self._val._module_mode.mode, trainer.should_stop = notes["modes"], is_over
        for name, saver in named(trainer.checkpoint_callbacks).items():
            vars(saver).update(notes["savers"].get(name, {}))
            if name == notes.get("saver"):
                saver._last_global_step_saved = trainer.global_step
                saver._last_checkpoint_saved = str(trainer.ckpt_path)
                saver._defer_save_until_validation = False
        self._ending = notes if notes["point"] == points.TRAIN_END else None
        self._point = notes["point"] if notes["point"] == points.BETWEEN_BATCHES else None
        points.finish_epoch(trainer, notes)

    def _redo(self, stage: str, notes: Notes) -> None:
        self._set_progress(notes["progress"])
        if stage == _TRAIN:
            self._fit._last_train_dl_reload_epoch = float("-inf")
            self._fit.setup_data()
        elif stage == _VALIDATION:
            self._val._combined_loader, self._trainer.validating = None, True
            self._val.setup_data()
            self._trainer.training = True
        elif notes["starts_anew"] and self._is_inside:
            iter(self._fit._data_fetcher)

    def _seek(self, notes: Notes) -> None:
        if notes["position"]:
            loaders.seek(self._fit, notes["position"])
