"""Drives a script's loops: decides where to save, and leads a restart back to that point."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from types import FrameType
from typing import Any, NoReturn

from achar import _positions
from achar._errors import Error, LoadError, SaveError
from achar._positions.place import length_of
from achar._run import sites
from achar._run.level import Level
from achar._run.options import Options
from achar._run.peers import ENDED
from achar._run.routes import Ending, Path
from achar._run.schedule import Schedule
from achar._run.sites import Stack
from achar._run.store import Store
from achar._run.streams import Stream
from achar._save import failures
from achar._state.flow import is_at_plain_break
from achar._state.frames import frames_from, is_notebook

# Limits how often an iteration enters one inner loop. Each entry may keep a checkpoint alive.
_MOST_ENTRIES = 16


class _LostErrors:
    """Fails the exit status for an error after a `break` or `return`, which Python only prints."""

    is_closing = False

    def __enter__(self) -> "_LostErrors":
        return self

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if self.is_closing and isinstance(error, Exception):
            failures.mark(self, is_seen=False)


def _raise_in(frame: FrameType, error: Error) -> None:
    """Raise at the frame's next line, since Python only prints what a closing generator raises."""

    def trace(*_: object) -> NoReturn:
        raise error

    frame.f_trace = trace
    sys.settrace(lambda *_: None)


class Loops:
    def __init__(self, options: Options, store: type[Store] = Store) -> None:
        self.step = 0
        self._schedule = Schedule(options.every_steps, options.every_seconds)
        self.store = store(options, self._schedule)
        self._innermost: Level | None = None
        self._outermost: list[Stack] = []
        self._interrupted: sites.Site | None = None
        self._validated: set[Stack] = set()
        self._checked: set[Stack] = set()

    def iterate(self, iterable: Iterable[Any]) -> Iterator[Any]:
        schedule, watcher = self._schedule, self._schedule.watcher
        with _LostErrors() as lost, self._entered(iterable, sys._getframe()) as level:
            fetch = schedule.peers.synchronized(level.stream.cursor.__next__, level)
            while True:
                step, now = self.step, monotonic()
                is_due = step >= schedule.next_step or now >= schedule.next_time
                if is_due or level.needs_pause or watcher.received:
                    self._pause(level)
                    step, now = self.step, monotonic()
                try:
                    if level.ending == "break":
                        break
                    item = fetch()
                except StopIteration:
                    break
                if level.ending:
                    level.ending = None
                    self.store.leave_route()
                level.began = step, now
                try:
                    yield item
                except GeneratorExit:
                    lost.is_closing = True
                    self.step += self.step == step
                    self._left(level)
                    raise
                self.step += self.step == step
            self._end(level, "exhausted")

    @contextmanager
    def _entered(self, iterable: Any, generator: FrameType) -> Iterator[Level]:
        parent, frame = self._innermost, sites.consumer_of(generator)
        stack = sites.stack_of(frame)
        if stack not in self._validated:
            sites.check_consumer(generator)
            self._validated.add(stack)
        is_again = not parent and self._interrupted == sites.site_at(stack)
        entries = parent.inner if parent else self._outermost
        del entries[len(entries) - is_again :]
        if entries.count(stack) >= (_MOST_ENTRIES if parent else 1):
            raise SaveError(
                f"the loop at {sites.line_at(stack)} is entered again and again, so a restart "
                f"could not tell which time to resume. Put run.loop around the loop at "
                f"{sites.line_to_wrap(stack)} too, or make a Run with its own folder each time."
            )
        loop = (*parent.path, len(entries)) if parent else (len(entries),)
        entries.append(stack)
        with ExitStack() as held:
            if parent:
                parent.needs_pause = True
            else:
                self._interrupted = None
                held.enter_context(self._schedule.running())
            held.enter_context(self._schedule.peers.broadcasting_errors())
            if not parent:
                held.enter_context(self.store.opened(loop, is_again))
                self._schedule.reset(self.step)
            _positions.watch()
            now, size = (self.step, monotonic()), length_of(iterable)
            level = Level(parent, loop, frame, stack, Stream(iterable), size, now, now)
            self._innermost = level
            try:
                yield level
            finally:
                if self._innermost and level in (self._innermost, *self._innermost.enclosing()):
                    self._innermost = parent

    def _pause(self, level: Level) -> None:
        """Run before an item: restore the checkpoint saved here, or save one if it is due."""
        self._innermost = level
        if self.store.ahead:
            self._follow(level)
        elif level.count:
            self._between(level)
        else:
            self._begin(level)
        level.inner_before = len(level.inner) if level.count else None
        level.inner.clear()
        is_ready = level.baseline and level.stack in self._checked
        level.needs_pause = not is_ready or bool(self.store.ahead)

    def _begin(self, level: Level) -> None:
        if all(each.is_open for each in level.enclosing()):
            self.store.baseline_of(level)
        if level.loop == (0,):
            self.store.save_start(level)
        elif not level.parent:
            self.store.pickle_state(level)

    def _between(self, level: Level) -> None:
        schedule = self._schedule
        if level.loop == (0,) and level.count == 1 and not level.inner:
            self.store.drop_start()
        is_long = bool(level.inner) and schedule.is_long(level.began, self.step)
        is_allowed, is_due, is_signalled, level.is_open = self._agreed(level, is_long)
        if not is_allowed:
            return
        self.store.baseline_of(level)
        # After the last item, `_end` saves instead.
        if is_signalled or ((is_due or level.is_open) and level.count != level.size):
            self._save(level, None, is_signalled)
        elif level.stack not in self._checked:
            self.store.pickle_state(level)
        self._checked.add(level.stack)

    def _end(self, level: Level, ending: Ending) -> None:
        self._check_not_past(level, level.loop)
        had_finished = level.ending or self.step <= self.store.finished_at
        if had_finished and not self.store.ahead and not level.parent:
            self.store.check_command()
        if self.store.ahead or level.ending or not level.count:
            return
        parent = level.parent
        is_last = parent and parent.inner_before == len(parent.inner)
        is_passed = not is_last and self._schedule.is_long(level.entered, self.step)
        is_allowed, is_due, is_signalled, is_passed = self._agreed(level, is_passed, ENDED)
        if level.baseline and is_allowed and (is_due or is_signalled or is_passed or not parent):
            self._save(level, ending, is_signalled)

    def _left(self, level: Level) -> None:
        """Handle an early exit. Only a `break` ends the loop; otherwise a restart re-enters it."""
        is_running = level.frame in frames_from(sys._getframe())
        if is_running and not sites.is_generator(level.frame) and is_at_plain_break(level.frame):
            try:
                self._end(level, "break")
            except Error as error:
                _raise_in(level.frame, error)
        elif not level.parent and is_notebook(level.frame.f_globals):
            self._interrupted = sites.site_at(level.stack)
            self.store.note_interruption(level)

    def _agreed(self, level: Level, claim: bool, *mark: int) -> list[bool]:
        """Agree with all ranks: is a save allowed, due, signalled for, and does `claim` hold?"""
        schedule, step = self._schedule, self.step
        is_allowed = not level.parent or (
            bool(self.store.route)
            and all(
                each.is_open or schedule.is_long(each.began, step) for each in level.enclosing()
            )
        )
        claims = is_allowed, schedule.is_due(step), bool(schedule.watcher.received), claim
        return schedule.agree(level.path + mark, *claims)

    def _save(self, level: Level, ending: Ending, is_signalled: bool) -> None:
        self.store.save(level, self.step, ending)
        self._schedule.reset(self.step)
        if is_signalled:
            self.store.checkpoints.wait()
            self._schedule.agree(level.path)
            self._schedule.end_process()

    def _follow(self, level: Level) -> None:
        """Advance a restart towards the newest checkpoint, restoring on the way and not saving."""
        if self._schedule.watcher.received:
            self._schedule.end_process()
        ahead = self.store.ahead[0]
        if ahead.loop == level.loop and ahead.since == level.count:
            if not (stop := self.store.restore(level)):
                self._pause(level)
                return
            self.step, level.ending, level.is_open = stop.step, stop.ending, True
            self._schedule.reset(self.step)
        elif ahead.loop != level.loop:
            self._check_not_past(level, level.path)
            if not level.count and all(each.is_open for each in level.enclosing()):
                self.store.baseline_of(level)
            level.is_open = not level.count

    def _check_not_past(self, level: Level, passed: Path) -> None:
        if self.store.ahead and (stop := self.store.ahead[0]).path[: len(passed)] <= passed:
            raise LoadError(
                f"step {stop.step} was saved in the loop at {stop.line}, but the script has gone "
                f"past that place, in the loop at {sites.line_at(level.stack)}. Undo the edit to "
                "its loops, or start again with resume='never'."
            )
