"""A training loop's folder of checkpoints."""

import json
import operator
import os
import signal
import time
import warnings
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, SupportsFloat, SupportsIndex

from achar import _background, _files, _random_state, _ranks, _save
from achar._checkpoints import rotation
from achar._checkpoints.catalog import MANIFEST_KEY, PREFIX, Catalog, Checkpoint, File, file_name
from achar._checkpoints.folders import SET_ASIDE, folder_at
from achar._checkpoints.resuming import GENERATORS, resume_from
from achar._checkpoints.settings import numeric_settings
from achar._checkpoints.signals import Watcher
from achar._errors import CorruptError, LoadError, SaveError


class Checkpoints:
    """Numbered checkpoints in one folder, each with the global random generators.

    Args:
        folder: A path or an fsspec URL. It is made at the first save.
        keep: How many of the newest whole checkpoints stay; `None` keeps all.
        per_rank: Whether each rank of a distributed job saves and resumes a file of its own.
        best: Whether the lowest or the highest `metric` is the best, which stays as well.
    """

    __module__ = "achar"

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        keep: int | None = 3,
        per_rank: bool = False,
        best: rotation.Direction = "min",
    ) -> None:
        location = _files.location_of(folder)
        if location is None:
            raise TypeError("checkpoints need a folder's path or URL, not a file object")
        if keep is not None and operator.index(keep) < 1:
            raise ValueError(f"keep must be at least 1, or None to keep all, not {keep}")
        if best not in ("min", "max"):
            raise ValueError(f'best must be "min" or "max", not {best!r}')
        self._location, self._keep, self._per_rank, self._best = location, keep, per_rank, best
        self._folder = folder_at(location)
        self._catalog = Catalog(self._folder)
        self._watcher = Watcher()
        self._pending: list[Future[None]] = []
        self._last_saved = -1

    def save(
        self,
        obj: object,
        step: SupportsIndex,
        *,
        metric: SupportsFloat | None = None,
        background: bool = False,
        rewind: bool = False,
        **save_options: Any,
    ) -> Future[None] | None:
        """Saves `obj` as `step`, and only then removes the checkpoints that are no longer kept.

        A `background` save returns a future once a snapshot exists. Saving below the highest step
        raises `SaveError` unless `rewind`, which moves the later checkpoints to `set-aside/`.
        """
        step = _checked_step(step)
        if not background or rewind or step < self._last_saved:
            wait(self._pending)
        self._pending = [future for future in self._pending if not future.done()]
        later = [] if self._pending else self._later_files(step, rewind)

        notes: dict[str, Any] = {"step": step, "settings": numeric_settings()}
        if metric is not None:
            notes["metric"] = repr(float(metric))  # as text, since JSON has no NaN or infinity
        if self._per_rank and (job := _ranks.job_token()):
            notes["job"] = job
        prepared = _save.prepare(
            obj,
            manifest={MANIFEST_KEY: notes},
            attachments={GENERATORS: json.dumps(_random_state.capture()).encode()},
            **save_options,
        )
        name = file_name(step, *self._place())

        def tidy() -> None:
            self._catalog.vouch_for(name, notes)
            self._set_aside(later)
            if self._keep is not None:
                rotation.rotate(self._folder, self._catalog, step, self._keep, self._best)

        self._folder.prepare(PREFIX)
        future = None
        if background:
            future = _background.submit(prepared, self._folder.path(name), then=tidy)
            self._pending.append(future)
        else:
            prepared.write(self._folder.path(name))
            tidy()
        self._last_saved = step
        return future

    def resume(
        self, step: SupportsIndex | None = None, **load_options: Any
    ) -> tuple[Any, int] | None:
        """The object and step of the newest whole checkpoint, or of `step`; `None` if none exists.

        It warns of each damaged checkpoint that it passes. It raises if all are damaged, or if
        the one it finds is whole but cannot be loaded.
        """
        wait(self._pending)
        candidates = self._complete() if step is None else [self._checkpoint(step)]
        faults = []
        for checkpoint in candidates:
            own, *others = self._own_file_first(checkpoint)
            fault = next(filter(None, map(self._catalog.fault, others)), None)
            self._catalog.notes(own)
            if not (fault := fault or own.fault):
                try:
                    return resume_from(self._folder.path(own.name), load_options), checkpoint.step
                except Exception:
                    # Any error may stem from damage, and a CorruptError from some other file.
                    if not (fault := self._catalog.fault(own, afresh=True)):
                        raise
            if step is None and own.name not in self._folder.stamps():
                return self.resume(**load_options)  # another process has rotated it away
            faults.append(fault)
            if step is None:
                warnings.warn(f"step {checkpoint.step} is damaged: {fault}", stacklevel=2)
        if faults:
            which = "every checkpoint" if step is None else f"step {step}"
            raise CorruptError(
                f"{which} in {self._folder} is damaged; `achar repair` recovers what is intact.\n"
                + "\n".join(faults)
            )
        return None

    def steps(self) -> list[int]:
        """The steps that all ranks have written, in rising order. No checksum is read."""
        return sorted({checkpoint.step for checkpoint in self._complete()})

    def path(self, step: SupportsIndex) -> Path | str:
        """Where this rank's file for `step` is or would be; a `str` if the folder is a URL."""
        return self._folder.path(file_name(_checked_step(step), *self._place()))

    def best_step(self) -> int | None:
        """The step of the whole checkpoint with the best metric; `None` if none has a metric."""
        wait(self._pending)
        champion = rotation.best_of(self._catalog, self._complete(), self._best)
        return None if champion is None else champion.step

    def wait(self) -> None:
        """Waits for the background saves in progress, and raises if one of them fails."""
        pending, self._pending = self._pending, []
        wait(pending)
        for future in pending:
            future.result()

    def watch_signals(self, *signals: int) -> None:
        """Makes these signals, or SIGTERM and SIGUSR1, ask for a save, not end the process."""
        self._watcher.start(signals or (signal.SIGTERM, signal.SIGUSR1))

    def unwatch_signals(self) -> None:
        """Gives the signals their earlier handlers back."""
        self._watcher.stop()

    @property
    def signalled(self) -> signal.Signals | None:
        """The watched signal that has come and is yet to be answered with a save."""
        return self._watcher.received

    def save_if_signalled(
        self, obj: object, step: SupportsIndex, **options: Any
    ) -> signal.Signals | None:
        """Saves once if a watched signal has come, and returns that signal. Call it every step."""
        if self.signalled is None:
            return None
        self.save(obj, step, **options)
        received, self._watcher.received = self._watcher.received, None
        return received

    def __getstate__(self) -> dict[str, Any]:
        """Only the settings, so that a trainer that holds its store can be saved."""
        options = {"keep": self._keep, "per_rank": self._per_rank, "best": self._best}
        return {"folder": self._location, **options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Checkpoints.__init__(self, **state)

    def __repr__(self) -> str:
        return f"Checkpoints({self._location!r}, keep={self._keep}, per_rank={self._per_rank})"

    def _place(self) -> tuple[int, int | None]:
        return (_ranks.place() or (0, 1)) if self._per_rank else (0, None)

    def _complete(self) -> list[Checkpoint]:
        return list(filter(self._catalog.is_complete, self._catalog.checkpoints()))

    def _checkpoint(self, step: SupportsIndex) -> Checkpoint:
        for checkpoint in self._complete():
            if checkpoint.step == _checked_step(step):
                return checkpoint
        raise LoadError(f"{self._folder} has no step {step}; it has {self.steps() or 'none'}")

    def _own_file_first(self, checkpoint: Checkpoint) -> list[File]:
        rank, ranks = self._place()
        if checkpoint.ranks != ranks:
            raise LoadError(
                f"step {checkpoint.step} in {self._folder} was saved {_layout(checkpoint.ranks)} "
                f"and cannot be resumed {_layout(ranks)}. achar.load reads a single file, and "
                "achar.integrations.dcp serves jobs whose size changes."
            )
        return sorted(
            checkpoint.files.values(), key=lambda file: file is not checkpoint.files[rank]
        )

    def _later_files(self, step: int, rewind: bool) -> list[str]:
        """The files above `step` that this rank is to set aside, newest first."""
        rank, ranks = self._place()
        names = []
        for checkpoint in self._catalog.checkpoints():
            # Other ranks may be ahead of this one, and see to their own files.
            files = list(checkpoint.files.values())
            if checkpoint.ranks == ranks:
                files = [checkpoint.files[rank]] if rank in checkpoint.files else []
            if checkpoint.step <= step or not files:
                continue
            # A step that is damaged or lacks a rank is no reason to stop the run that passed it.
            awaits_others = checkpoint.step == self._last_saved and len(checkpoint.files) < (
                ranks or 1
            )
            counts = awaits_others or self._catalog.is_whole(checkpoint)
            if counts and not rewind:
                raise SaveError(
                    f"{self._folder} already has step {checkpoint.step}, so a resume would pass "
                    f"over step {step}. Resume from it, use another folder, or pass rewind=True "
                    f"to move the later checkpoints to {SET_ASIDE}/."
                )
            names += [file.name for file in files if counts or file.is_ours]
        return names

    def _set_aside(self, names: list[str]) -> None:
        subfolder = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(2).hex()}"
        for name in names:
            self._folder.set_aside(name, subfolder)
        if names:
            self._folder.sync([])


def _checked_step(step: SupportsIndex) -> int:
    if (number := operator.index(step)) < 0:
        raise ValueError(f"a step cannot be negative, as {number} is")
    return number


def _layout(ranks: int | None) -> str:
    return "with per_rank=False" if ranks is None else f"with per_rank=True by {ranks} rank(s)"
