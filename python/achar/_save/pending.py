"""Runs background writes one at a time, in the order of their calls."""

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from achar._io import files
from achar._native.archive import Pages

# One snapshot is being written, and one waits.
_MOST_SNAPSHOTS = 2


class _Backlog:
    """The queue of writes. Never block while holding `changed`: a signal handler may save."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.targets: dict[Future[None], Hashable] = {}
        """The file that each unfinished save writes."""
        self.queue: deque[Callable[[], None]] = deque()
        self.lent = 0
        self.idle: list[Pages] = []
        self._turn = threading.RLock()
        self._writer: threading.Thread | None = None

    @contextmanager
    def when(self, condition: Callable[[], bool]) -> Iterator[None]:
        # A future's callback runs on the writer thread, which must do the writes it waits for.
        is_writer = threading.current_thread() is self._writer
        if is_writer and not any(future.running() for future in self.targets.copy()):
            self._write_until(condition)
        with self.changed:
            self.changed.wait_for(lambda: is_writer or condition())
            yield

    def write_up_to(self, last: Callable[[], None]) -> None:
        with self._turn:
            earlier, self._writer = self._writer, threading.current_thread()
            try:
                self._write_until(lambda: last not in self.queue)
            finally:
                self._writer = earlier
        with self.changed:
            if not self.lent:
                del self.idle[1:]

    def forget(self, future: Future[None]) -> None:
        with self.changed:
            self.targets.pop(future, None)
            self.changed.notify_all()

    def _write_until(self, condition: Callable[[], bool]) -> None:
        while self.queue and not condition():
            with suppress(SystemExit):  # A future's callback must not stop later writes.
                self.queue.popleft()()


_backlog = _Backlog()


def _forget_parent() -> None:
    global _backlog
    _backlog = _Backlog()


os.register_at_fork(after_in_child=_forget_parent)


def borrow_pages() -> Pages:
    """Return a buffer for a snapshot, waiting while all are in use."""
    with _backlog.when(lambda: _backlog.lent < _MOST_SNAPSHOTS):
        pages = _backlog.idle.pop() if _backlog.idle else Pages()
        _backlog.lent += 1
        return pages


def return_pages(pages: Pages) -> None:
    with _backlog.changed:
        _backlog.idle.append(pages)
        _backlog.lent -= 1
        _backlog.changed.notify_all()


def enqueue(file: files.File, future: Future[None], write: Callable[[], None]) -> None:
    """Queue `write`, which must complete `future` and never raise."""
    future.add_done_callback(_backlog.forget)
    _backlog.targets[future] = files.identity_of(file)
    _backlog.queue.append(write)
    # Once the main thread has ended, the interpreter may not wait for a new one.
    if threading.main_thread().is_alive():
        with suppress(RuntimeError):
            threading.Thread(
                target=_backlog.write_up_to, args=[write], name="achar-writer", daemon=False
            ).start()
            return
    _backlog.write_up_to(write)


def unfinished(futures: Iterable[Future[None]]) -> bool:
    """Return whether any of these writes is pending. In a forked child none is."""
    return any(future in _backlog.targets and not future.done() for future in futures)


def wait_for(futures: list[Future[None]]) -> None:
    with _backlog.when(lambda: not unfinished(futures)):
        return


def wait(file: files.File | None = None) -> None:
    """Wait for the pending writes to `file`, or for all of them."""
    if targets := _backlog.targets:
        key = None if file is None else files.identity_of(file)
        with _backlog.when(lambda: key not in targets.values() if key else not targets):
            return
