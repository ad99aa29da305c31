"""Defines `save_async`, which copies the tensors and then writes them on another thread."""

import atexit
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from importlib import import_module
from typing import Unpack

from achar._io import files
from achar._native.archive import Pages
from achar._save import failures, pending
from achar._save.api import Prepared, SaveOptions, check_target, prepare

_log = logging.getLogger("achar")
_idle_pages: list[Pages] = []
"""The buffer of an earlier snapshot. Reusing it avoids page faults."""


def _before_exit() -> None:
    pending.finish()
    failures.fail_forked_worker()


# Thread pools shut down before `atexit` runs, and an upload needs them for asyncio's DNS look-ups.
# So finish the writes earlier, through a private hook.
try:
    import_module("concurrent.futures.thread")  # Hooks run in reverse order, so ours runs first.
    threading._register_atexit(_before_exit)  # type: ignore[attr-defined]
except AttributeError:
    atexit.register(pending.finish)
except RuntimeError:  # The interpreter is already exiting.
    pending.finish()


def save_async(obj: object, file: files.File, **options: Unpack[SaveOptions]) -> Future[None]:
    """Like `save`, but returns once it has a copy of `obj`, which may then change.

    Saves land in the order of the calls. If one is being written and another waits, this waits too.
    An object that cannot be saved raises here; a failed write raises from the future's `result()`,
    and is logged as well. The interpreter does not exit before the write is done, and exits with
    status 1 if nobody has asked a failed future for its result or exception.
    """
    check_target(file)
    return submit(prepare(obj, **options, manifest=None, attachments=None, make=Prepared), file)


def submit(
    prepared: Prepared,
    file: files.File,
    *,
    first: Callable[[], object] = tuple,
    then: Callable[[], object] = tuple,
) -> Future[None]:
    """Queue a write. On its thread, `first` runs before it, and `then` after it has succeeded."""
    future = failures.SaveFuture()
    file, label = files.absolute(file), files.label_of(file)
    pages: list[Pages] = []

    def take_snapshot() -> None:
        try:
            pages.append(_idle_pages.pop())
        except IndexError:
            pages.append(Pages())
        prepared.snapshot(pages[0])

    def run() -> None:
        try:
            try:
                if not future.set_running_or_notify_cancel():
                    return
                time.sleep(0)  # Hand the GIL back, so that the caller returns before `first` runs.
                first()
                prepared.write(file)
            finally:
                prepared.close()
                _idle_pages[:] = [pages.pop()]
                write.has_snapshot = False
            then()
        except BaseException as error:
            _log.error("achar could not save %s in the background", label, exc_info=error)
            future.set_exception(error)
        else:
            future.set_result(None)

    write = pending.Write(file, future, run)
    try:
        pending.enqueue(write, take_snapshot)
    except BaseException:
        future.cancel()
        raise
    return future
