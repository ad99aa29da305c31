"""Defines `Checkpoints`, which manages a training loop's folder of checkpoints."""

import inspect
import io
import operator
import os
import signal
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import EllipsisType
from typing import Any, Literal, SupportsFloat, SupportsIndex, Unpack, overload

from achar._checkpoints import (
    generators,
    indexes,
    origins,
    pack_cleaning,
    precedence,
    resuming,
    rewinding,
    rotation,
)
from achar._checkpoints.catalog import MANIFEST_KEY, PREFIX, Catalog, File, RankInfo, file_name
from achar._checkpoints.divergence import Scan
from achar._checkpoints.folders import folder_at
from achar._checkpoints.incremental import Incremental
from achar._checkpoints.pack_pool import set_aside_with_packs
from achar._checkpoints.script.resuming import Resumer
from achar._checkpoints.script.saving import with_script_state
from achar._checkpoints.script.settings import Glimpse
from achar._checkpoints.script.start import Start
from achar._checkpoints.signals import Watcher
from achar._io import files, ranks, redaction
from achar._load.options import LoadOptions, RestoreOptions
from achar._objects.stdlib import logs
from achar._save import api, pending
from achar._save.background import submit
from achar._save.collect import Pickled, pickle_for_archive
from achar._save.failures import has_failed
from achar._state.settings import numeric_settings

_WALK_OPTIONS = inspect.signature(pickle_for_archive).parameters.keys() - {"obj"}

_latest_start: Start | None = None
"""Serves a store that has not resumed, such as one for the best step, or one made for each save."""


class StepOptions(api.SaveOptions, total=False):
    metric: SupportsFloat | None
    rewind: bool


class SignalledOptions(StepOptions, total=False):
    background: bool


class Checkpoints:
    """Keeps numbered checkpoints in one folder, each with the global random generators.

    Args:
        folder: A path or an fsspec URL. It is made at the first save.
        keep: How many of the newest valid checkpoints stay; `None` keeps all. By default it is
            what the folder's last save had, or else 3.
        per_rank: Whether each rank of a distributed job saves and resumes a file of its own.
        best: Whether the lowest or the highest `metric` is best. The best checkpoint is kept too.
            By default it is what the folder's last save had, or else "min".
        incremental: Whether a tensor that has not changed is stored once, in `shared-data/`. A
            step's file then needs that folder beside it.
    """

    __module__ = "achar"

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        keep: int | EllipsisType | None = ...,
        per_rank: bool = False,
        best: rotation.Direction | EllipsisType = ...,
        incremental: bool = False,
    ) -> None:
        location = files.location_of(folder)
        if location is None:
            raise TypeError("checkpoints need a folder's path or URL, not a file object")
        if keep is not None and keep is not ... and (keep := operator.index(keep)) < 1:
            raise ValueError(f"keep must be at least 1, or None to keep all, not {keep}")
        if best not in ("min", "max", ...):
            raise ValueError(f'best must be "min" or "max", not {best!r}')
        self._keep, self._per_rank, self._best = keep, per_rank, best
        self._incremental = bool(incremental)
        given = os.fsdecode(folder) if isinstance(folder, str | os.PathLike) else location
        self._pickled_location = redaction.for_pickle(given if given[:1] == "~" else location)
        self._folder = folder_at(location)
        self._catalog = Catalog(self._folder)
        self._watcher = Watcher()
        self._futures: list[Future[None]] = []
        self._last_saved = -1
        self._resumed: int | None = None
        self._began_at: int | None = None
        self._origin: str | None = None
        self._start: Start | None = None
        self._glimpse = None if _latest_start else Glimpse()
        self._is_restored_in_place = False
        self._last_settings: tuple[int | None, rotation.Direction] = rotation.DEFAULT_KEEP, "min"

    @overload
    def save(
        self,
        obj: object,
        step: SupportsIndex,
        *,
        background: Literal[True],
        **options: Unpack[StepOptions],
    ) -> Future[None]: ...

    @overload
    def save(
        self,
        obj: object,
        step: SupportsIndex,
        *,
        background: bool = False,
        **options: Unpack[StepOptions],
    ) -> Future[None] | None: ...

    def save(
        self,
        obj: object,
        step: SupportsIndex,
        *,
        metric: SupportsFloat | None = None,
        background: bool = False,
        rewind: bool = False,
        **save_options: Unpack[api.SaveOptions],
    ) -> Future[None] | None:
        """Save `obj` as `step`, and only then remove the checkpoints that are no longer kept.

        A `background` save returns a future once a snapshot exists. Saving below the highest step
        raises `SaveError` unless `rewind`, which moves the later checkpoints to `set-aside/`.
        The checkpoints of a run that this process did not resume move there too.
        """
        _check_save_options(save_options, api.SaveOptions)
        return self._save(obj, _checked_step(step), {}, metric, background, rewind, save_options)

    def _save(
        self,
        obj: object,
        step: int,
        extra_notes: dict[str, Any],
        metric: SupportsFloat | None,
        background: bool,
        rewind: bool,
        save_options: Mapping[str, Any],
    ) -> Future[None] | None:
        me, catalog = self._rank_info(), self._catalog
        # An incremental save has to know which packs the one before it wrote.
        if not background or self._incremental or rewind or step <= self._last_saved:
            pending.wait_for(self._futures)
        with catalog.one_listing():
            standing = "owner" if me.ranks else precedence.standing(catalog, step, self._began_at)
            if standing == "outranked":
                return _finished() if background else None
            later: list[str] = []
            existing = None
            if not pending.unfinished(self._futures):
                later = rewinding.later_files(
                    catalog, me, step, last_saved=self._last_saved, rewind=rewind
                )
                existing = catalog.file(step, me)
            # A new store in the same process may also be a new run, as in a notebook.
            is_new = self._origin is None
            origin = self._origin = (
                origins.choose(catalog) if self._origin is None else self._origin
            )
            if self._last_saved >= 0:  # The program does not make a store for each save.
                origins.release(catalog)
            keep, best = self._settings()
            notes: dict[str, Any] = {"step": step, "settings": numeric_settings()}
            notes |= {"origin": origin, "keep": keep, "best": best}
            notes |= self._notes_of(step, metric, existing)
            near = catalog.packs_near(step, me) if self._incremental else set()

        walk_options = {key: save_options[key] for key in save_options.keys() & _WALK_OPTIONS}
        walk_options = {"grads": True, "is_checkpoint": True} | walk_options
        pickled = obj if type(obj) is Pickled else self._pickle(obj, walk_options)
        scan = Scan(obj, pickled, of_snapshot=background and not self._incremental)
        notes |= extra_notes | scan.reserved
        prepared = api.prepare(
            pickled,
            manifest={MANIFEST_KEY: notes},
            attachments={generators.ATTACHMENT: generators.capture()},
            make=partial(Incremental, pool=catalog.pool) if self._incremental else api.Prepared,
            **save_options,
        )
        name, subfolder = file_name(step, *me), rewinding.new_subfolder()
        goes_back = bool(later) or (self._resumed is not None and step > self._resumed)
        has_shards = "shards" in pickled.manifest
        # A lower rank may be writing this step too, and must not be replaced.
        is_racing = standing == "unsure" and existing is None
        written = f"{name}.rank-{ranks.rank_and_size()[0]}" if is_racing else name

        def before_write() -> None:
            scan.record(prepared, notes, catalog, me)
            old = catalog.file(step, me) if self._folder.has(name) else None
            theirs = catalog.origin(old) if old else None
            if theirs is not None and (is_new or goes_back or theirs != origin):
                set_aside_with_packs(self._folder, [name], subfolder, copy=True)

        def after_write() -> None:
            if is_racing:
                self._folder.rename_if_free(written, name)
                rewinding.set_aside(self._folder, later, subfolder)
                return
            with catalog.one_listing():
                packs = prepared.packs if type(prepared) is Incremental else ()
                catalog.mark_verified(name, notes, packs)
                if moved := later + origins.foreign_files(catalog, me, step, origin):
                    rewinding.set_aside(self._folder, moved, subfolder)
                    catalog.forget_listing()
                has_rotated = keep is not None and rotation.rotate(
                    catalog, step, origin, keep, best, has_own_keep=self._keep is not ...
                )
            if has_shards:
                indexes.refresh(catalog)
            # Otherwise only a kill or the user can have left a pack unused, which one rank can see.
            has_freed = bool(has_rotated or moved or existing)
            if has_freed or not me.rank:
                pack_cleaning.clean(catalog.pool, has_freed=has_freed)

        self._folder.prepare(PREFIX)
        if has_shards:
            self._folder.remove(indexes.name_of(step))
        future = None
        with ExitStack() as on_failure:
            if type(prepared) is Incremental:
                on_failure.callback(prepared.withdraw)
                prepared.divide(near)
                scan.measure(prepared)  # A snapshot will have only what has changed.
            if background:
                on_failure.pop_all()  # The write may be queued, even if `submit` is interrupted.
                future = submit(
                    prepared, self._folder.path(written), first=before_write, then=after_write
                )
                self._futures = [*filter(_needs_wait, self._futures), future]
            else:
                before_write()
                prepared.write(self._folder.path(written))
                after_write()
        self._last_saved, self._resumed = step, None
        return future

    def _notes_of(
        self, step: int, metric: SupportsFloat | None, existing: File | None
    ) -> dict[str, Any]:
        """Return a step's metric and job token, which may be those of the file that it replaces."""
        notes = {}
        is_own = existing and self._catalog.origin(existing) == self._origin
        earlier = self._catalog.notes(existing) if existing and is_own else {}
        if metric is not None:
            # As text, since JSON has no NaN or infinity. A loss may still be a tensor.
            notes["metric"] = repr(float(metric.item() if hasattr(metric, "item") else metric))
        elif "metric" in earlier and earlier.get("finite", True):
            notes["metric"] = earlier["metric"]
        if self._per_rank and (job := self._job_of(step)):
            notes["job"] = job
        return notes

    def _pickle(self, obj: object, options: dict[str, Any]) -> Pickled:
        pickled = pickle_for_archive(obj, **options)
        if self._is_restored_in_place:
            return pickled
        options["compile_cache"] = False
        again = partial(pickle_for_archive, **options)
        external = (options.get("external") or {}).values()
        return with_script_state(
            obj, pickled, self._start or _latest_start or self._glimpse, external, again
        )

    def _settings(self) -> tuple[int | None, rotation.Direction]:
        """Return `keep` and `best`, taking from the folder those that were not given."""
        if ... in (self._keep, self._best) and not pending.unfinished(self._futures):
            self._last_settings = rotation.remembered(self._catalog, self._origin)
        keep, best = self._last_settings
        return keep if self._keep is ... else self._keep, best if self._best is ... else self._best

    def resume(
        self, step: SupportsIndex | None = None, **load_options: Unpack[LoadOptions]
    ) -> tuple[Any, int] | None:
        """Return `(obj, step)` from the newest valid, finite checkpoint; `None` if there is none.

        It warns of the damaged and diverged checkpoints that it skips. It raises if it skips all,
        or if the one it finds cannot be loaded. `step` takes that step, even if it has diverged.
        """
        global _latest_start
        resumer = Resumer(load_options)
        if resumed := self._resume(step, resumer):
            resumer.release_weights()
        else:
            _try_on_empty_archive(resumer := Resumer({**load_options, "progress": False}))
        # Going back to an earlier step is no new start: a restart sets up what the first call saw.
        self._start = _latest_start = self._start or resumer.start
        self._is_restored_in_place = False
        return resumed

    def restore(
        self, obj: object, step: SupportsIndex | None = None, **load_options: Unpack[RestoreOptions]
    ) -> int | None:
        """Put the checkpoint that `resume` would take into the live `obj`, and return its step.

        It returns `None` if there is none. If the checkpoint does not fit, a `LoadError` lists
        every mismatch and nothing has changed. Code is left alone, so data needs no `trust`.
        """
        from achar._state.in_place import restore_into

        self._is_restored_in_place = self._start is None
        if resumed := self._resume(step, partial(restore_into, obj, **load_options), rereads=True):
            return resumed[1]
        load_options["progress"] = False
        _try_on_empty_archive(partial(restore_into, {}, **load_options))
        return None

    def _resume(
        self, step: SupportsIndex | None, use: resuming.Use, *, rereads: bool = False
    ) -> tuple[Any, int] | None:
        pending.wait_for(self._futures)
        generators.note_start()
        logs.note_start()
        wanted = None if step is None else _checked_step(step)
        resumed = resuming.resume(self._catalog, self._rank_info(), wanted, use, rereads=rereads)
        self._resumed = self._began_at = None if resumed is None else resumed[1]
        if resumed:
            self._origin = origins.known(self._catalog)
        elif self._origin is None:  # Chosen now, so that forked children share it.
            self._origin = origins.choose(self._catalog)
        return resumed

    def steps(self) -> list[int]:
        """List the steps that all ranks have written, in rising order. No checksum is read."""
        return sorted({checkpoint.step for checkpoint in self._catalog.complete()})

    def path(self, step: SupportsIndex) -> Path | str:
        """Return the path of this rank's file for `step`, or its URL. It need not exist."""
        return self._folder.path(file_name(_checked_step(step), *self._rank_info()))

    def best_step(self) -> int | None:
        """Return the valid step with the best metric, or `None` if none has a metric."""
        pending.wait_for(self._futures)
        return rotation.best_step(self._catalog, self._settings()[1])

    def wait(self) -> None:
        """Wait for the background saves, and raise if one has failed since the last `wait`."""
        pending.wait_for(self._futures)
        futures, self._futures = self._futures, []
        # Ask for every exception, so that handling the first one counts for all of them.
        if errors := [
            error for each in futures if has_failed(each) and (error := each.exception())
        ]:
            raise errors[0]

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
        self, obj: object, step: SupportsIndex, **options: Unpack[SignalledOptions]
    ) -> signal.Signals | None:
        """Save if a watched signal has arrived, and return that signal. Call it every step."""
        if self.signalled is None:
            _checked_step(step)
            _check_save_options(options, SignalledOptions)
            return None
        self.save(obj, step, **options)
        received, self._watcher.received = self._watcher.received, None
        return received

    def __getstate__(self) -> dict[str, Any]:
        """Return the settings, so that a trainer that holds its store can be saved."""
        state: dict[str, Any] = {"folder": self._pickled_location}
        options = {"keep": self._keep, "per_rank": self._per_rank, "best": self._best}
        state |= {name: value for name, value in options.items() if value is not ...}
        if self._incremental:
            state["incremental"] = True
        return state if self._origin is None else state | {"origin": self._origin}

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = {**state, "folder": redaction.from_pickle(state["folder"])}
        origin = options.pop("origin", None)
        Checkpoints.__init__(self, **options)
        self._origin = origin

    def __repr__(self) -> str:
        keep = "" if self._keep is ... else f", keep={self._keep}"
        folder = redaction.redacted(self._pickled_location)
        incremental = ", incremental=True" if self._incremental else ""
        return f"Checkpoints({folder!r}{keep}, per_rank={self._per_rank}{incremental})"

    def _rank_info(self) -> RankInfo:
        return RankInfo(*ranks.rank_and_size()) if self._per_rank else RankInfo(0, None)

    def _job_of(self, step: int) -> str | None:
        """Return the job token for a step's notes.

        Saving the resumed step again reuses its token, so the step stays complete while only some
        ranks have replaced their file.
        """
        me, catalog = self._rank_info(), self._catalog
        for checkpoint in catalog.checkpoints() if step == self._resumed else ():
            is_this = (checkpoint.step, checkpoint.ranks) == (step, me.ranks)
            if is_this and catalog.is_complete(checkpoint):
                return catalog.notes(checkpoint.files[me.rank]).get("job")
        return ranks.job_token()


def _checked_step(step: SupportsIndex) -> int:
    if (number := operator.index(step)) < 0:
        raise ValueError(f"a step cannot be negative, as {number} is")
    return number


def _finished() -> Future[None]:
    future: Future[None] = Future()
    future.set_result(None)
    return future


def _needs_wait(future: Future[None]) -> bool:
    return not future.done() or has_failed(future)


def _check_save_options(options: Mapping[str, Any], allowed: type) -> None:
    for name in options.keys() - allowed.__annotations__.keys():
        raise TypeError(f"save() got an unexpected keyword argument {name!r}")
    api.checked_compress(options.get("compress"))


def _try_on_empty_archive(use: resuming.Use) -> None:
    """Raise for a mistyped option on the first run, and not only once there is a checkpoint."""
    api.save({}, file := io.BytesIO())
    file.seek(0)
    with files.reading(file) as reader:
        use(reader)
