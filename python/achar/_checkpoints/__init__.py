"""Defines `Checkpoints`, which manages a training loop's folder of checkpoints."""

import json
import operator
import os
import signal
from concurrent.futures import Future
from pathlib import Path
from typing import Any, SupportsFloat, SupportsIndex

from achar._checkpoints import indexes, resuming, rewinding, rotation
from achar._checkpoints.catalog import MANIFEST_KEY, PREFIX, Catalog, RankInfo, file_name
from achar._checkpoints.folders import folder_at
from achar._checkpoints.signals import Watcher
from achar._io import files, ranks
from achar._save import pending
from achar._save.api import prepare
from achar._save.background import submit
from achar._save.collect import Pickled
from achar._state import random_state
from achar._state.settings import numeric_settings


class Checkpoints:
    """Keeps numbered checkpoints in one folder, each with the global random generators.

    Args:
        folder: A path or an fsspec URL. It is made at the first save.
        keep: How many of the newest intact checkpoints stay; `None` keeps all.
        per_rank: Whether each rank of a distributed job saves and resumes a file of its own.
        best: Whether the lowest or the highest `metric` is best. The best checkpoint is kept too.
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
        location = files.location_of(folder)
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
        self._futures: list[Future[None]] = []
        self._last_saved = -1
        self._resumed: int | None = None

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
        """Save `obj` as `step`, and only then remove the checkpoints that are no longer kept.

        A `background` save returns a future once a snapshot exists. Saving below the highest step
        raises `SaveError` unless `rewind`, which moves the later checkpoints to `set-aside/`.
        """
        return self._save(obj, _checked_step(step), {}, metric, background, rewind, save_options)

    def _save(
        self,
        obj: object,
        step: int,
        extra_notes: dict[str, Any],
        metric: SupportsFloat | None,
        background: bool,
        rewind: bool,
        save_options: dict[str, Any],
    ) -> Future[None] | None:
        me = self._rank_info()
        if not background or rewind or step < self._last_saved:
            pending.wait_for(self._futures)
        later: list[str] = []
        if not pending.unfinished(self._futures):
            later = rewinding.later_files(
                self._catalog, me, step, last_saved=self._last_saved, rewind=rewind
            )

        notes: dict[str, Any] = {"step": step, "settings": numeric_settings()}
        if metric is not None:
            # As text, since JSON has no NaN or infinity. A loss may still be a tensor.
            notes["metric"] = repr(float(metric.item() if hasattr(metric, "item") else metric))
        if self._per_rank and (job := self._job_of(step)):
            notes["job"] = job
        notes |= extra_notes
        prepared = prepare(
            obj,
            manifest={MANIFEST_KEY: notes},
            attachments={resuming.GENERATORS: json.dumps(random_state.capture()).encode()},
            **save_options,
        )
        name = file_name(step, *me)
        has_shards = type(obj) is Pickled and "shards" in obj.manifest

        def after_write() -> None:
            self._catalog.mark_verified(name, notes)
            rewinding.set_aside(self._folder, later)
            if self._keep is not None:
                rotation.rotate(self._catalog, step, self._keep, self._best)
            if has_shards:
                indexes.refresh(self._catalog)

        self._folder.prepare(PREFIX)
        if has_shards:
            self._folder.remove(indexes.name_of(step))
        future = None
        if background:
            future = submit(prepared, self._folder.path(name), then=after_write)
            running = [each for each in self._futures if not each.done()]
            failed = list(filter(_has_failed, self._futures))
            self._futures = [*failed[:1], *running, future]
        else:
            prepared.write(self._folder.path(name))
            after_write()
        self._last_saved, self._resumed = step, None
        return future

    def resume(
        self, step: SupportsIndex | None = None, **load_options: Any
    ) -> tuple[Any, int] | None:
        """Return `(obj, step)` from the newest intact checkpoint, or `None` if there is none.

        It warns of each damaged checkpoint that it skips. It raises if all are damaged, or if
        the one it finds is intact but cannot be loaded.
        """
        return self._resume(step, resuming.loading(load_options))

    def restore(
        self, obj: object, step: SupportsIndex | None = None, **load_options: Any
    ) -> int | None:
        """Put the checkpoint that `resume` would take into the live `obj`, and return its step.

        It returns `None` if there is none. If the checkpoint does not fit, a `LoadError` lists
        every mismatch and nothing has changed. Code is left alone, so data needs no `trust`.
        """
        from achar._state.in_place import restore_into

        resumed = self._resume(step, lambda reader: restore_into(obj, reader, **load_options))
        return None if resumed is None else resumed[1]

    def _resume(self, step: SupportsIndex | None, use: resuming.Use) -> tuple[Any, int] | None:
        pending.wait_for(self._futures)
        wanted = None if step is None else _checked_step(step)
        resumed = resuming.resume(self._catalog, self._rank_info(), wanted, use)
        self._resumed = None if resumed is None else resumed[1]
        return resumed

    def steps(self) -> list[int]:
        """List the steps that all ranks have written, in rising order. No checksum is read."""
        return sorted({checkpoint.step for checkpoint in self._catalog.complete()})

    def path(self, step: SupportsIndex) -> Path | str:
        """Return the path of this rank's file for `step`, or its URL. It need not exist."""
        return self._folder.path(file_name(_checked_step(step), *self._rank_info()))

    def best_step(self) -> int | None:
        """Return the intact step with the best metric, or `None` if none has a metric."""
        pending.wait_for(self._futures)
        best = rotation.best_of(self._catalog, self._catalog.complete(), self._best)
        return None if best is None else best.step

    def wait(self) -> None:
        """Wait for the background saves, and raise if one has failed since the last `wait`."""
        pending.wait_for(self._futures)
        futures, self._futures = self._futures, []
        for future in filter(_has_failed, futures):
            future.result()

    def watch_signals(self, *signals: int) -> None:
        """Make these signals (by default SIGTERM and SIGUSR1) request a save instead of exiting."""
        self._watcher.start(signals or (signal.SIGTERM, signal.SIGUSR1))

    def unwatch_signals(self) -> None:
        """Restore the signals' earlier handlers."""
        self._watcher.stop()

    @property
    def signalled(self) -> signal.Signals | None:
        """The watched signal that has arrived since `save_if_signalled` last saved."""
        return self._watcher.received

    def save_if_signalled(
        self, obj: object, step: SupportsIndex, **options: Any
    ) -> signal.Signals | None:
        """Save if a watched signal has arrived, and return that signal. Call it every step."""
        if self.signalled is None:
            return None
        self.save(obj, step, **options)
        received, self._watcher.received = self._watcher.received, None
        return received

    def __getstate__(self) -> dict[str, Any]:
        """Return only the settings, so that a trainer that holds its store can be saved."""
        options = {"keep": self._keep, "per_rank": self._per_rank, "best": self._best}
        return {"folder": self._location, **options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Checkpoints.__init__(self, **state)

    def __repr__(self) -> str:
        return f"Checkpoints({self._location!r}, keep={self._keep}, per_rank={self._per_rank})"

    def _rank_info(self) -> RankInfo:
        return RankInfo(*ranks.rank_and_size()) if self._per_rank else RankInfo(0, None)

    def _job_of(self, step: int) -> str | None:
        """Return the job token for a step's notes.

        Saving the resumed step again reuses its token, so the step stays complete while only some
        ranks have replaced their file.
        """
        me = self._rank_info()
        for checkpoint in self._catalog.complete() if step == self._resumed else ():
            if (checkpoint.step, checkpoint.ranks) == (step, me.ranks):
                return self._catalog.notes(checkpoint.files[me.rank]).get("job")
        return ranks.job_token()


def _checked_step(step: SupportsIndex) -> int:
    if (number := operator.index(step)) < 0:
        raise ValueError(f"a step cannot be negative, as {number} is")
    return number


def _has_failed(future: Future[None]) -> bool:
    return future.done() and not future.cancelled() and future.exception() is not None
