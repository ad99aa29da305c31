"""`save_async`: a snapshot now, and the write on another thread."""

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

# Joining the writer is too late for an upload: thread pools, through which asyncio looks up host
# names, are shut down before that. If the hook is gone or has run, the join is what remains.
with suppress(AttributeError, RuntimeError):
    import_module("concurrent.futures.thread")  # whoever registers first is called last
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
    """`then` runs on the writing thread after a successful write, and before the future is done."""
    future: Future[None] = Future()
    file, label = files.anchored(file), files.label_of(file)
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
        if future.cancel():  # otherwise the writer has the snapshot already
            snapshot.close()
        raise
    return future
