"""Saves a process's environment and standard streams by name, and refuses its other resources."""

import io
import os
import sys
from typing import TYPE_CHECKING, Any

from achar._errors import SaveError
from achar._native.walk import Global, Named, Recipe
from achar._objects import ADVICE, Reducer
from achar._objects.stdlib.fresh import FILL, base_in, remade

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_CLOSED_FILE = Global("achar._rebuild", "std_closed_file")
_ENDED_THREAD = Global("achar._rebuild", "std_ended_thread")
_FILES = ("BufferedRandom", "BufferedReader", "BufferedWriter", "FileIO", "TextIOWrapper")


def stream_or(otherwise: Reducer | None) -> Reducer:
    """Make the reducer for a standard stream's class, which a notebook or test may have changed."""

    def reduce(stream: object, session: "Session") -> Any:
        # A StringIO that output is temporarily redirected to is saved as data.
        name = None if type(stream) is io.StringIO else _standard_name(stream)
        return name or (otherwise(stream, session) if otherwise else NotImplemented)

    return reduce


def _standard_name(stream: object) -> Any:
    for name in ("stdin", "stdout", "stderr"):
        for standard in (getattr(sys, name, None), getattr(sys, f"__{name}__", None)):
            if stream is standard:
                return Global("sys", name)
            if isinstance(standard, io.TextIOWrapper) and stream is standard.buffer:
                return Recipe(getattr, (Global("sys", name), "buffer"))
    return None


def _reduce_file(file: Any, session: "Session") -> Any:
    if name := _standard_name(file):
        return name
    try:
        path, is_closed = getattr(file, "name", None), file.closed
    except ValueError:  # It has been detached from its buffer.
        path, is_closed = None, True
    if not is_closed:
        place = "" if path is None else f" ({path!r})"
        raise SaveError(
            f"cannot save a file object{place}. Keep its path and open it again after loading. "
            f"{ADVICE}"
        )
    if file is session.root:  # cloudpickle refuses this too, with the same opening words.
        raise SaveError("Cannot pickle closed files by themselves: nothing would arrive.")
    return Recipe(_CLOSED_FILE, (path, isinstance(file, io.TextIOBase)))


def _reduce_buffer(buffer: Any, session: "Session") -> Any:
    return _reduce_file(buffer, session) if buffer.closed else NotImplemented


def _reduce_closer(closer: Any, session: "Session") -> Any:
    """Refuse a temporary file's closer while it is active, since a copy would delete the file."""
    if closer.delete and not getattr(closer, "cleanup_called", closer.close_called):
        raise SaveError(f"cannot save a temporary file ({closer.name!r}). {ADVICE}")
    return NotImplemented


def _reduce_environment(environment: object, session: "Session") -> Any:
    for name in ("environ", "environb"):
        if environment is getattr(os, name, None):
            return Global("os", name)
    return NotImplemented


def _reduce_process(process: Any, session: "Session") -> Any:
    """Refuse a process, except that multiprocessing must pickle one in order to start it."""
    if session.is_pickle and getattr(process, "_popen", None) is None:
        return NotImplemented
    return _PROCESS(process, session)


def _reduce_thread(thread: Any, session: "Session") -> Any:
    """Save only a thread that has ended, since objects often keep a reference to one."""
    import threading

    if thread.ident is None or threading.Thread.is_alive(thread):
        return _THREAD(thread, session)
    internal = vars(threading.Thread())
    extras = {name: value for name, value in vars(thread).items() if name not in internal}
    arguments = type(thread), thread.name, thread.daemon
    return Recipe(_ENDED_THREAD, arguments, (Named(None, extras), None), setter=FILL)


def _reduce_logger(logger: Any, session: "Session") -> Any:
    """Copy a logger that `getLogger` does not know. Pickle saves the others by name."""
    if logger is logger.root or logger.manager.loggerDict.get(logger.name) is logger:
        return NotImplemented
    return remade(
        logger, base_in(logger, "logging"), (logger.name,), internal=("_cache", "manager")
    )


def _refusal(what: str, fix: str) -> Reducer:
    def refuse(obj: object, session: "Session") -> Any:
        raise SaveError(f"cannot save {what}. {fix} {ADVICE}")

    return refuse


_PROCESS = _refusal("a process", "Start it again after loading.")
_THREAD = _refusal("a thread that has not ended", "Start a new one after loading.")
_POOL = _refusal("a pool of workers", "Make a new one after loading.")
_SOCKET = _refusal("a socket", "Keep its address and connect again after loading.")
_RESUMABLE = "Keep its position in an object with __next__, or its remaining items in a list."
_RUNNING = "Wait for its result and save that."
_TRACE = "Keep its text, from the traceback module."

RULES: dict[str, Reducer] = {
    **{f"_io.{name}": _reduce_file for name in _FILES},
    "_asyncio.Future": _refusal("an asyncio task or future", _RUNNING),
    "_io.BytesIO": _reduce_buffer,
    "_io.StringIO": _reduce_buffer,
    "_socket.socket": _SOCKET,
    "asyncio.AbstractEventLoop": _refusal("an event loop", "Ask for the running one when needed."),
    "builtins.async_generator": _refusal("an asynchronous generator", _RESUMABLE),
    "builtins.coroutine": _refusal("a coroutine", _RUNNING),
    "builtins.frame": _refusal("a stack frame", _TRACE),
    "builtins.generator": _refusal("a generator", _RESUMABLE),
    "builtins.traceback": _refusal("a traceback", _TRACE),
    "concurrent.Executor": _POOL,
    "logging.Logger": _reduce_logger,
    "mmap.mmap": _refusal("a memory map", "Keep its file's path and map it again after loading."),
    "multiprocessing.BaseProcess": _reduce_process,
    "multiprocessing.Pool": _POOL,
    "os._Environ": _reduce_environment,
    "socket.socket": _SOCKET,
    "subprocess.Popen": _PROCESS,
    "sys.version_info": lambda version, session: Global("sys", "version_info"),
    "tempfile._TemporaryFileCloser": _reduce_closer,
    "threading.Thread": _reduce_thread,
}
