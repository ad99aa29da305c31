"""The writes that go on in the background, one at a time and in the order they came."""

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
    """Nothing blocks while `changed` is held, since a signal handler that saves may interrupt."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.places: dict[Future[None], Hashable] = {}
        """Where each unfinished save goes."""
        self.queue: deque[Callable[[], None]] = deque()
        self.lent = 0
        self.spare: list[Pages] = []
        self._turn = threading.RLock()
        self._writer: threading.Thread | None = None

    @contextmanager
    def once(self, holds: Callable[[], bool]) -> Iterator[None]:
        # A future's callback runs on the writer, which has to do the work that it waits for.
        is_writer = threading.current_thread() is self._writer
        if is_writer and not any(future.running() for future in self.places.copy()):
            self._write_until(holds)
        with self.changed:
            self.changed.wait_for(lambda: is_writer or holds())
            yield

    def write_through(self, last: Callable[[], None]) -> None:
        with self._turn:
            earlier, self._writer = self._writer, threading.current_thread()
            try:
                self._write_until(lambda: last not in self.queue)
            finally:
                self._writer = earlier
        with self.changed:
            if not self.lent:
                del self.spare[1:]

    def forget(self, future: Future[None]) -> None:
        with self.changed:
            self.places.pop(future, None)
            self.changed.notify_all()

    def _write_until(self, holds: Callable[[], bool]) -> None:
        while self.queue and not holds():
            with suppress(SystemExit):  # from a future's callback; it must not strand the others
                self.queue.popleft()()


_backlog = _Backlog()


def _forget_parent() -> None:
    global _backlog
    _backlog = _Backlog()


os.register_at_fork(after_in_child=_forget_parent)


def borrow_pages() -> Pages:
    """Room for a snapshot. Waits while the most that are allowed exist."""
    with _backlog.once(lambda: _backlog.lent < _MOST_SNAPSHOTS):
        pages = _backlog.spare.pop() if _backlog.spare else Pages()
        _backlog.lent += 1
        return pages


def return_pages(pages: Pages) -> None:
    with _backlog.changed:
        _backlog.spare.append(pages)
        _backlog.lent -= 1
        _backlog.changed.notify_all()


def enqueue(file: files.File, future: Future[None], write: Callable[[], None]) -> None:
    """Has `write` called after all earlier ones. It settles `future`, and never raises."""
    future.add_done_callback(_backlog.forget)
    _backlog.places[future] = files.place_of(file)
    _backlog.queue.append(write)
    # Once the main thread has ended, the interpreter may not wait for a new one.
    if threading.main_thread().is_alive():
        with suppress(RuntimeError):
            threading.Thread(
                target=_backlog.write_through, args=[write], name="achar-writer", daemon=False
            ).start()
            return
    _backlog.write_through(write)


def unfinished(futures: Iterable[Future[None]]) -> bool:
    """Whether this process is still to write any of these. A forked child never is."""
    return any(future in _backlog.places and not future.done() for future in futures)


def wait_for(futures: list[Future[None]]) -> None:
    with _backlog.once(lambda: not unfinished(futures)):
        return


def wait(file: files.File | None = None) -> None:
    """Returns once no write to `file`, or none at all, is pending."""
    if places := _backlog.places:
        place = None if file is None else files.place_of(file)
        with _backlog.once(lambda: place not in places.values() if place else not places):
            return
