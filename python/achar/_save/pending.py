"""Runs background writes one at a time, in the order of their calls.

Ctrl-C or a signal handler that saves may interrupt a caller between any two instructions. So no
step here has to be undone: the state is one list of writes, and a waiter checks it again and again.
"""

import os
import threading
from _thread import start_new_thread
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from contextlib import suppress

from achar._io import files

# One snapshot is being written, and one waits.
_MOST_SNAPSHOTS = 2
_RECHECK_SECONDS = 0.02


class Write:
    """One background write. `run` must complete `future`, and clear `has_snapshot`."""

    def __init__(self, file: files.File, future: Future[None], run: Callable[[], None]) -> None:
        self.target: Hashable = files.identity_of(file)
        self.future, self.run = future, run
        self.is_started, self.has_snapshot = False, True
        self.busy = threading.Lock()
        """Released when the write ends, to wake a waiter early."""
        self.busy.acquire()


class _Backlog:
    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.adding = threading.RLock()
        self._turn = threading.RLock()
        self._writer: int | None = None

    def has_room(self) -> bool:
        return sum(write.has_snapshot for write in self.writes.copy()) < _MOST_SNAPSHOTS

    def is_writer(self) -> bool:
        return threading.get_ident() == self._writer

    def wait_until(self, condition: Callable[[], bool]) -> None:
        if self.is_writer():
            # A future's callback runs on the writer thread, which must do the writes it waits for.
            if not any(write.future.running() for write in self.writes.copy()):
                self.write_until(condition)
            return
        while not condition():
            writes = self.writes.copy()
            for write in [each for each in writes if not each.future.done()][:1] or writes[:1]:
                if write.busy.acquire(timeout=_RECHECK_SECONDS):
                    write.busy.release()
                elif not self._writer:  # Its caller was interrupted before starting a thread.
                    self.start_writer(write)

    def start_writer(self, last: Write) -> None:
        if not _is_exiting:
            with suppress(RuntimeError):
                # One C call: an interrupted `Thread.start` can leave a lock held that stops every
                # later thread from starting.
                start_new_thread(self.write_until, (lambda: last.is_started,))
                return
        self.write_until(lambda: last.is_started)

    def write_until(self, condition: Callable[[], bool]) -> None:
        with self._turn:
            earlier, self._writer = self._writer, threading.get_ident()
            try:
                while not condition() and (write := self._next()):
                    write.is_started = True
                    try:
                        with suppress(SystemExit):  # A future's callback must not stop the others.
                            write.run()
                    finally:
                        self.writes.remove(write)
                        del write.run  # It refers to the write, and holds the saved object's file.
                        write.busy.release()
            finally:
                self._writer = earlier

    def _next(self) -> Write | None:
        return next((write for write in self.writes.copy() if not write.is_started), None)


_backlog = _Backlog()
_is_exiting = False


def _forget_parent() -> None:
    global _backlog
    _backlog = _Backlog()


os.register_at_fork(after_in_child=_forget_parent)


def enqueue(write: Write, take_snapshot: Callable[[], None]) -> None:
    """Wait for room, call `take_snapshot`, and queue the write."""
    backlog = _backlog
    while True:
        backlog.wait_until(backlog.has_room)
        with backlog.adding:
            if backlog.has_room() or backlog.is_writer():
                take_snapshot()
                backlog.writes.append(write)
                break
    backlog.start_writer(write)


def _unfinished() -> list[Write]:
    return [write for write in _backlog.writes.copy() if not write.future.done()]


def unfinished(futures: Iterable[Future[None]]) -> bool:
    """Return whether any of these writes is pending. In a forked child none is."""
    return any(write.future in futures for write in _unfinished())


def wait_for(futures: list[Future[None]]) -> None:
    _backlog.wait_until(lambda: not unfinished(futures))


def wait(file: files.File | None = None) -> None:
    """Wait for the pending writes to `file`, or for all of them."""
    if _backlog.writes:
        target = None if file is None else files.identity_of(file)
        _backlog.wait_until(lambda: all(target not in (None, w.target) for w in _unfinished()))


def finish() -> None:
    """Complete every write before the interpreter exits. Later ones run on the calling thread."""
    global _is_exiting
    _is_exiting = True
    _backlog.write_until(lambda: False)
