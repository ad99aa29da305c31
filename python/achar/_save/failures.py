"""Makes the process exit with status 1 if a save failed and the program never learnt of it."""

import os
import sys
import threading
from concurrent.futures import Future
from operator import attrgetter

from achar._native.archive import fail_at_exit

_unseen: set[object] = set()
_lock = threading.RLock()


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    _unseen.clear()


os.register_at_fork(after_in_child=_forget_parent)


def mark(failure: object, *, is_seen: bool) -> None:
    with _lock:
        (_unseen.discard if is_seen else _unseen.add)(failure)
        fail_at_exit(bool(_unseen))


def fail_forked_worker() -> None:
    """Raise `SystemExit` in a forked `multiprocessing` worker, whose `_exit` runs no C handler."""
    library = sys.modules.get("multiprocessing")
    if _unseen and library and library.parent_process() and library.get_start_method() != "spawn":
        sys.stdout.flush()
        raise SystemExit(1)


class _Condition(threading.Condition):
    """Enters and exits in C. Ctrl-C inside the inherited methods would leave the lock held."""

    __enter__ = property(attrgetter("_lock.__enter__"))
    __exit__ = property(attrgetter("_lock.__exit__"))


class SaveFuture(Future[None]):
    """A future whose failure counts as seen once `result` or `exception` has given it."""

    def __init__(self) -> None:
        super().__init__()
        self._condition = _Condition()

    def set_exception(self, exception: BaseException | None) -> None:
        mark(self, is_seen=False)
        super().set_exception(exception)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if (error := super().exception(timeout)) is not None:
            mark(self, is_seen=True)
        return error

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        super().result()


def has_failed(future: Future[None]) -> bool:
    """Return whether the save has failed, without marking the failure as seen."""
    return future.done() and not future.cancelled() and Future.exception(future) is not None
