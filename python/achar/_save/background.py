"""Defines `save_async`, which copies the tensors and then writes them on another thread."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

from achar._io import files
from achar._save import pending
from achar._save.api import Prepared, check_target, prepare

_log = logging.getLogger("achar")

# At exit, thread pools shut down before threads are joined, and an upload needs them for asyncio's
# DNS look-ups. So wait earlier, through a private hook. Without the hook, the join still waits.
with suppress(AttributeError, RuntimeError):
    import_module("concurrent.futures.thread")  # Hooks run in reverse order, so ours runs first.
    threading._register_atexit(pending.wait)  # type: ignore[attr-defined]


def save_async(obj: object, file: files.File, **options: Any) -> Future[None]:
    """Like `save`, but returns once it has a copy of `obj`, which may then change.

    Saves land in the order of the calls. If one is being written and another waits, this waits too.
    An object that cannot be saved raises here; a failed write raises from the future's `result()`,
    and is logged as well. The interpreter does not exit before the write is done.
    """
    check_target(file)
    return submit(prepare(obj, **options, manifest=None, attachments=None), file)


def submit(
    prepared: Prepared, file: files.File, *, then: Callable[[], object] | None = None
) -> Future[None]:
    """Queue a write. If it succeeds, `then` runs on its thread before the future completes."""
    future: Future[None] = Future()
    file, label = files.absolute(file), files.label_of(file)
    snapshot = ExitStack()

    def write() -> None:
        try:
            with snapshot:
                if not future.set_running_or_notify_cancel():
                    return
                prepared.write(file)
            if then:
                then()
        except BaseException as error:
            _log.error("achar could not save %s in the background", label, exc_info=error)
            future.set_exception(error)
        else:
            future.set_result(None)

    try:
        pages = pending.borrow_pages()
        snapshot.callback(pending.return_pages, pages)
        snapshot.callback(prepared.close)
        prepared.snapshot(pages)
        pending.enqueue(file, future, write)
    except BaseException:
        if future.cancel():  # Otherwise the writer thread owns the snapshot.
            snapshot.close()
        raise
    return future
