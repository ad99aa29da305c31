"""Manages a `Run`'s folder: saves the state at a point in the loops, and restores it there."""

import json
import sys
from collections.abc import Callable, Collection, Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from achar._checkpoints import Checkpoints, generators, indexes, rewinding
from achar._errors import Error, LoadError, listing
from achar._io import files, ranks
from achar._run import lock, routes, sites
from achar._run.functions import Functions
from achar._run.level import Level
from achar._run.logs import Log, LogCopies, logs_of
from achar._run.options import Options
from achar._run.routes import Ending, Path, Stop
from achar._run.schedule import Schedule
from achar._run.scopes import Coverage, may_omit
from achar._run.streams import Stream
from achar._save.collect import Pickled
from achar._state import random_state
from achar._state.baseline import Baseline
from achar._state.capture import Capture, Rules
from achar._state.digests import digest_of_text
from achar._state.frames import is_notebook
from achar._state.restore import Restore, rewritten_names, stored_names
from achar._state.settings import changes_since
from achar._state.shards import showing_shards

S = TypeVar("S", bound=Stream[Any])

_MOST_OPENED = 16

_interrupted: dict[str, set[str]] = {}
"""For each folder, the names that a loop had changed when its notebook cell was interrupted."""
_trained: set[str] = set()
"""The folders that this process has saved to. A sweep may call one function with each setting."""


class Store:
    def __init__(self, options: Options, schedule: Schedule) -> None:
        self._options, self._schedule = options, schedule
        self._coverage = Coverage(options.include, options.exclude)
        self._checkpoints: Checkpoints | None = None
        self._copies: LogCopies
        self._streams: list[Stream[Any]] = []
        self.route: list[Stop] = []
        """The checkpoints that a restart would need to come this far."""
        self.ahead: list[Stop] = []
        """The checkpoints that this restart has yet to restore."""
        self.metric: float | None = None
        self._last_metric: float | None = None
        self._has_saved = self._is_new_command = False
        self._restored: Stop | None = None
        self.finished_at = -1
        """The step at which a `break` had ended the run, if this restart redoes its last steps."""
        self._differences: dict[str, None] = {}

    @property
    def checkpoints(self) -> Checkpoints:
        is_group, keep = ranks.rank_and_size()[1] > 1, self._options.keep
        if self._checkpoints is None or self._checkpoints._per_rank != is_group:
            # Keep two: a kill may come when only some ranks have replaced their file of a step.
            keep = 2 if keep == 1 and is_group else keep
            self._checkpoints = Checkpoints(
                self._options.folder,
                keep=keep,
                per_rank=is_group,
                incremental=self._options.incremental,
            )
        return self._checkpoints

    def adopt(self, stream: S) -> S:
        """Track a stream explicitly if `include` is set, since no covered variable may hold it."""
        if self._options.include is not None:
            self._streams.append(stream)
        return stream

    @contextmanager
    def opened(self, loop: Path, is_again: bool) -> Iterator[None]:
        """Lock the folder while an outermost loop runs. The first one also finds the route."""
        folder, rank = self._options.folder, ranks.rank_and_size()[0]
        with ExitStack() as held:
            if not rank and not files.is_url(folder):
                held.enter_context(lock.holding(folder))
            if loop == (0,) or is_again:
                self._copies = LogCopies(folder, rank)
                self._find_route(loop, is_again)
            held.callback(self.checkpoints.wait)
            yield

    def _find_route(self, loop: Path, is_again: bool) -> None:
        catalog, me = self.checkpoints._catalog, self.checkpoints._rank_info()
        if self._options.resume == "never" and not is_again and not me.rank:
            saved = (file for each in catalog.checkpoints() for file in each.files.values())
            listed = filter(indexes.NAME.fullmatch, catalog.folder.versions())
            rewinding.set_aside(
                catalog.folder, [*listed, *(file.name for file in saved)], rewinding.new_subfolder()
            )
            self._copies.set_aside()
        self._schedule.agree(loop)
        if me.rank and not files.is_url(self._options.folder):
            lock.check_shared(self._options.folder)
        found = routes.newest_route(catalog, me, self._schedule.peers.highest)
        self._schedule.agree(tuple(stop.step for stop in found))
        # A lone step 0 is not restored, but is an earlier attempt of this run.
        if file := catalog.file(found[-1].step if found else 0, me):
            self.checkpoints._origin = (
                catalog.origin(file) if catalog.notes(file).get("run") else None
            )
        if not found and self._options.resume == "must" and not is_again:
            raise LoadError(f"{catalog.folder} has no checkpoint, and resume='must'")
        self.route = [stop for stop in found if stop.path < loop]
        self.ahead = found[len(self.route) :]

    @showing_shards()
    def baseline_of(self, level: Level, rewritten: Collection[str] = ()) -> Baseline:
        """Return the loop's baseline, taking it now if there is none."""
        if level.baseline:
            return level.baseline
        outer = next(filter(None, (each.baseline for each in level.enclosing())), None)
        streams = {"<loop>": level.stream}
        streams |= {f"<stream {at}>": stream for at, stream in enumerate(self._streams)}
        roots = [(name, stream, stream._achar_kind, name) for name, stream in streams.items()]
        baseline = level.baseline = self._coverage.baseline(level.frame, roots, outer, rewritten)
        level.since = level.count
        if level.loop == (0,):
            self._coverage.check_include(baseline)
        generators = [node.obj for node in baseline if node.kind.is_generator]
        for stream in _streams_of(baseline):
            stream.share(generators)
        return baseline

    @showing_shards()
    def pickle_state(self, level: Level) -> Pickled:
        """Pickle the changes since the baseline. Raises if a resume could not restore them."""
        baseline = self.baseline_of(level)
        level.late_modules += self._coverage.add_late_modules(baseline, level.frame)
        pickled = self._capture(level, baseline).pickled()
        self._schedule.agree(level.path)  # Stop here if another rank has raised.
        return pickled

    def _capture(self, level: Level, baseline: Baseline) -> Capture:
        streams = [*_streams_of(baseline), *(each.stream for each in level.enclosing())]
        owned = {id(iterator) for stream in streams for iterator in stream.cursor.iterators}
        reduce, omitted = Functions(baseline).reduce, self._coverage.omitted
        return Capture(baseline, Rules(self._options.trust, reduce, may_omit, owned, omitted))

    def save_start(self, level: Level) -> None:
        """Save step 0. The lines above an inner loop rerun on this state, which may be unseeded."""
        logs = self._logs(level)
        self._schedule.agree(level.path)
        self._copies.start(logs)
        self.save(level, 0, None)

    def drop_start(self) -> None:
        self.checkpoints.wait()
        self.checkpoints._folder.remove(str(self.checkpoints.path(0)).rpartition("/")[2])
        self.checkpoints._folder.remove(indexes.name_of(0))
        self.route.clear()

    def save(self, level: Level, step: int, ending: Ending) -> None:
        checkpoints, options = self.checkpoints, self._options
        pickled = self.pickle_state(level)
        checkpoints.wait()
        stop = Stop(
            step,
            level.path,
            level.since,
            ending,
            sites.site_at(level.stack),
            sites.line_at(level.stack),
            _command(level),
            level.late_modules,
            sorted(self._coverage.omitted),
            self._copy_files(level),
        )
        is_same_step = bool(self.route) and self.route[-1].step == step
        metric = self._last_metric if is_same_step and self.metric is None else self.metric
        route = routes.extended(self.route, stop)
        notes: dict[str, Any] = {"run": stop._asdict(), "route": [each.step for each in route[:-1]]}
        if checkpoints._per_rank:
            notes["job"] = f"{ranks.job_token()} {level.path} {ending}"
        # The first save sets aside later checkpoints, which belong to an abandoned attempt.
        rewind = not self._has_saved
        checkpoints._save(
            pickled, step, notes, metric, options.background, rewind, options.save_options
        )
        self._schedule.agree(level.path)
        self.route, self._has_saved, self._last_metric, self.metric = route, True, metric, None
        _trained.add(self._options.folder)

    def _logs(self, level: Level, saved: Container[str] = ()) -> list[Log]:
        return logs_of(level.baseline or (), self._options.rewind_files, saved)

    def _copy_files(self, level: Level) -> dict[str, Any]:
        """Copy the logs. Ranks may share a file, so all of them wait until every copy is done."""
        logs = self._logs(level)
        if not any(self._schedule.agree(level.path, bool(logs))):
            return {}
        catalog, rank = self.checkpoints._catalog, self.checkpoints._rank_info().rank
        own = [each.files[rank] for each in catalog.checkpoints() if rank in each.files]
        # A step adds about one piece of each log, and opening many pays only if half may go.
        unread = sum(file.notes is None for file in own)
        spare = 2 * unread * len(logs) if unread > _MOST_OPENED else 0
        records = (catalog.notes(file).get("run", {}).get("files", {}) for file in own)
        self._copies.prune(records, spare)
        record = self._copies.take(logs)
        self._schedule.agree(level.path)
        return record

    def restore(self, level: Level) -> Stop | None:
        """Restore this loop's last checkpoint that is valid under the current settings, if any."""
        *earlier, stop = (each for each in self.ahead if each.loop == level.loop)
        if not sites.is_same_site(stop.site, level.stack):
            raise LoadError(
                f"step {stop.step} was saved in the loop `{stop.site.heading}` at {stop.line}, and "
                f"the loop at {sites.line_at(level.stack)} is not that one. Undo the edit to the "
                "script's loops, or start again with resume='never'."
            )
        self._coverage.omitted.update(stop.omitted)
        rewritten = set.intersection(*self._names_in([*earlier, stop], rewritten_names))
        baseline = self.baseline_of(level, rewritten)
        self._coverage.import_again(stop.modules, baseline, self._options.trust is None)
        level.late_modules += self._coverage.add_late_modules(baseline, level.frame)
        passed = self.ahead.index(stop) + 1
        with files.reading(self.checkpoints.path(stop.step)) as reader:
            restore = Restore(
                reader,
                baseline,
                self._options.on_change,
                self._options.trust,
                Functions(baseline).rebuilders() | {"stream": Stream.at_position},
                set().union(*self._names_in(self.ahead[passed:], stored_names)),
                _interrupted.get(self._options.folder, ()),
            )
            # A new setting may change the `break`'s condition, so redo the steps that led to it.
            is_doubtful = stop.ending == "break" and restore.has_new_numbers
            if not any(self._schedule.agree(level.loop, is_doubtful)):
                self._apply(level, stop, restore, reader)
                self.route += self.ahead[:passed]
                del self.ahead[:passed]
                if not self.ahead:
                    self.leave_route()
                return stop
        if not level.parent and passed == len(self.ahead):
            self.finished_at = stop.step
        del self.ahead[passed - 1 :]
        return self.restore(level) if earlier else None

    def _apply(self, level: Level, stop: Stop, restore: Restore, reader: Any) -> None:
        logs = self._logs(level, stop.files)
        restore.writes.prepare()
        restore.writes.apply()
        self._schedule.agree(level.loop)
        self._copies.put_back(logs, stop.files)
        self._schedule.agree(level.loop)
        random_state.restore(json.loads(reader.attachment(generators.ATTACHMENT) or b""))
        settings = reader.manifest()["checkpoint"].get("settings", {})
        self._differences |= dict.fromkeys([*restore.new_settings, *changes_since(settings)])
        self.metric, self._restored = None, stop
        is_next_trial = self._options.folder in _trained and bool(restore.new_settings)
        self._is_new_command = is_next_trial or stop.command != _command(level)

    def _names_in(
        self, stops: list[Stop], names_of: Callable[[Any], set[str]]
    ) -> Iterator[set[str]]:
        for stop in stops:
            with files.reading(self.checkpoints.path(stop.step)) as reader:
                yield names_of(reader)

    def leave_route(self) -> None:
        """Finish resuming, and report it. The next save sets any later checkpoints aside."""
        self.ahead.clear()
        _interrupted.pop(self._options.folder, None)
        stop, self._restored = self._restored, None
        if stop and not ranks.rank_and_size()[0]:
            place = "at the end of" if stop.ending else f"after {stop.path[-1]} items of"
            new = f"; new in this start: {listing(self._differences)}" if self._differences else ""
            print(
                f"achar: resumed {files.label_of(self._options.folder)} at step {stop.step}, "
                f"{place} the loop at {stop.line}{new}",
                file=sys.stderr,
            )

    def check_command(self) -> None:
        """Refuse a finished run with other arguments, or a sweep would get the last model back."""
        if self._is_new_command and self._options.on_change == "error":
            result = ", or on_change='saved' to take that run's result" * (self.finished_at < 0)
            raise LoadError(
                f"the run in {self.checkpoints._folder} had finished, and was started with another "
                "command line or setting. Give this one a folder of its own, or pass "
                f"resume='never' to start again{result}."
            )

    @showing_shards()
    def note_interruption(self, level: Level) -> None:
        """Record what the loop changed, so that a rerun of the cell does not take it for set-up."""
        if level.baseline:
            with suppress(Error):
                changed = self._capture(level, level.baseline).values()
                _interrupted.setdefault(self._options.folder, set()).update(changed)


def _streams_of(baseline: Baseline) -> list[Stream[Any]]:
    return [node.obj for node in baseline if type(node.obj) is Stream]


def _command(level: Level) -> str | None:
    return None if is_notebook(level.frame.f_globals) else digest_of_text(ascii(sys.argv[1:]))
