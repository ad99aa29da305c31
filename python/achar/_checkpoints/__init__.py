"""A training loop's folder of checkpoints."""

import json
import operator
import os
import signal
from concurrent.futures import Future
from pathlib import Path
from typing import Any, SupportsFloat, SupportsIndex

from achar._checkpoints import indexes, resuming, rewinding, rotation
from achar._checkpoints.catalog import MANIFEST_KEY, PREFIX, Catalog, Place, file_name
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
        """Saves `obj` as `step`, and only then removes the checkpoints that are no longer kept.

        A `background` save returns a future once a snapshot exists. Saving below the highest step
        raises `SaveError` unless `rewind`, which moves the later checkpoints to `set-aside/`.
        """
        return self._save(obj, _checked_step(step), {}, metric, background, rewind, save_options)

    def _save(
        self,
        obj: object,
        step: int,
        further_notes: dict[str, Any],
        metric: SupportsFloat | None,
        background: bool,
        rewind: bool,
        save_options: dict[str, Any],
    ) -> Future[None] | None:
        place = self._place()
        if not background or rewind or step < self._last_saved:
            pending.wait_for(self._futures)
        later: list[str] = []
        if not pending.unfinished(self._futures):
            later = rewinding.later_files(
                self._catalog, place, step, last_saved=self._last_saved, rewind=rewind
            )

        notes: dict[str, Any] = {"step": step, "settings": numeric_settings()}
        if metric is not None:
            # As text, since JSON has no NaN or infinity. A loss may still be a tensor.
            notes["metric"] = repr(float(metric.item() if hasattr(metric, "item") else metric))
        if self._per_rank and (job := self._job_of(step)):
            notes["job"] = job
        notes |= further_notes
        prepared = prepare(
            obj,
            manifest={MANIFEST_KEY: notes},
            attachments={resuming.GENERATORS: json.dumps(random_state.capture()).encode()},
            **save_options,
        )
        name = file_name(step, *place)
        has_shards = type(obj) is Pickled and "shards" in obj.manifest

        def tidy() -> None:
            self._catalog.vouch_for(name, notes)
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
            future = submit(prepared, self._folder.path(name), then=tidy)
            running = [each for each in self._futures if not each.done()]
            failed = list(filter(_has_failed, self._futures))
            self._futures = [*failed[:1], *running, future]
        else:
            prepared.write(self._folder.path(name))
            tidy()
        self._last_saved, self._resumed = step, None
        return future

    def resume(
        self, step: SupportsIndex | None = None, **load_options: Any
    ) -> tuple[Any, int] | None:
        """The object and step of the newest whole checkpoint, or of `step`; `None` if none exists.

        It warns of each damaged checkpoint that it passes. It raises if all are damaged, or if
        the one it finds is whole but cannot be loaded.
        """
        return self._resume(step, resuming.loading(load_options))

    def restore(
        self, obj: object, step: SupportsIndex | None = None, **load_options: Any
    ) -> int | None:
        """Puts the checkpoint that `resume` would take into the live `obj`, and returns its step.

        It returns `None` if there is none. If the checkpoint does not fit, a `LoadError` lists
        every mismatch and nothing has changed. Code is left alone, so data needs no `trust`.
        """
        from achar._state.in_place import restore_into

        resumed = self._resume(step, lambda reader: restore_into(obj, reader, **load_options))
        return None if resumed is None else resumed[1]

    def _resume(self, step: SupportsIndex | None, use: resuming.Use) -> tuple[Any, int] | None:
        pending.wait_for(self._futures)
        wanted = None if step is None else _checked_step(step)
        resumed = resuming.resume(self._catalog, self._place(), wanted, use)
        self._resumed = None if resumed is None else resumed[1]
        return resumed

    def steps(self) -> list[int]:
        """The steps that all ranks have written, in rising order. No checksum is read."""
        return sorted({checkpoint.step for checkpoint in self._catalog.complete()})

    def path(self, step: SupportsIndex) -> Path | str:
        """Where this rank's file for `step` is or would be; a `str` if the folder is a URL."""
        return self._folder.path(file_name(_checked_step(step), *self._place()))

    def best_step(self) -> int | None:
        """The step of the whole checkpoint with the best metric; `None` if none has a metric."""
        pending.wait_for(self._futures)
        champion = rotation.best_of(self._catalog, self._catalog.complete(), self._best)
        return None if champion is None else champion.step

    def wait(self) -> None:
        """Waits for the background saves, and raises if one has failed since the last `wait`."""
        pending.wait_for(self._futures)
        futures, self._futures = self._futures, []
        for future in filter(_has_failed, futures):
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

    def _place(self) -> Place:
        return Place(*ranks.rank_and_size()) if self._per_rank else Place(0, None)

    def _job_of(self, step: int) -> str | None:
        """A step that is saved again as it was resumed stays complete while ranks replace it."""
        place = self._place()
        for checkpoint in self._catalog.complete() if step == self._resumed else ():
            if (checkpoint.step, checkpoint.ranks) == (step, place.ranks):
                return self._catalog.notes(checkpoint.files[place.rank]).get("job")
        return ranks.job_token()


def _checked_step(step: SupportsIndex) -> int:
    if (number := operator.index(step)) < 0:
        raise ValueError(f"a step cannot be negative, as {number} is")
    return number


def _has_failed(future: Future[None]) -> bool:
    return future.done() and not future.cancelled() and future.exception() is not None
