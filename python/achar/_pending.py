"""The writes that go on in the background: one thread takes them in the order they came."""

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import NamedTuple

from achar import _files
from achar._native.archive import Pages

# One snapshot is being written, and one waits.
_MOST_SNAPSHOTS = 2


class _Job(NamedTuple):
    place: Hashable
    run: Callable[[], None]


class _Backlog:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.jobs: deque[_Job] = deque()
        """The first is running."""
        self.writer: threading.Thread | None = None
        self.lent = 0
        self.spare: list[Pages] = []

    def wait_until(self, holds: Callable[[], bool]) -> None:
        # A future's callback runs on the writer, which would wait for itself.
        if threading.current_thread() is not self.writer:
            self.changed.wait_for(holds)

    def work(self) -> None:
        while job := self._next_job():
            with suppress(SystemExit):  # from a future's callback; it must not strand the others
                job.run()
            with self.changed:
                self.jobs.popleft()
                self.changed.notify_all()

    def _next_job(self) -> _Job | None:
        with self.changed:
            if self.writer is not threading.current_thread():
                return None  # Ctrl-C came while this thread was being started
            if self.jobs:
                return self.jobs[0]
            self.writer = None
            del self.spare[1:]
            return None


_backlog = _Backlog()


def _forget_parent() -> None:
    global _backlog
    _backlog = _Backlog()


os.register_at_fork(after_in_child=_forget_parent)


def borrow_pages() -> Pages:
    """Room for a snapshot. Waits while the most that are allowed exist."""
    with _backlog.changed:
        _backlog.wait_until(lambda: _backlog.lent < _MOST_SNAPSHOTS)
        pages = _backlog.spare.pop() if _backlog.spare else Pages()
        _backlog.lent += 1
        return pages


def return_pages(pages: Pages) -> None:
    with _backlog.changed:
        _backlog.spare.append(pages)
        _backlog.lent -= 1
        _backlog.changed.notify_all()


def enqueue(file: _files.File, run: Callable[[], None]) -> None:
    """Has `run`, which writes to `file` and never raises, called after all earlier ones."""
    job = _Job(_files.place_of(file), run)
    with _backlog.changed:
        if _backlog.writer is None:
            _backlog.writer = _start_writer()
        if _backlog.writer is not None:
            _backlog.jobs.append(job)
            return
    run()


def _start_writer() -> threading.Thread | None:
    """`None` if no thread can be had, or if the interpreter is too far gone to wait for one."""
    if not threading.main_thread().is_alive():
        return None
    writer = threading.Thread(target=_backlog.work, name="achar-writer", daemon=False)
    try:
        writer.start()
    except RuntimeError:
        return None
    return writer


def wait(file: _files.File | None = None) -> None:
    """Returns once no write to `file`, or none at all, is pending."""
    if _backlog.jobs:
        place = None if file is None else _files.place_of(file)
        with _backlog.changed:
            _backlog.wait_until(lambda: all(place not in (None, j.place) for j in _backlog.jobs))
