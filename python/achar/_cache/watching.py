"""Tells each running call's recording what Python code reads and writes.

Audit events show the files that are opened. Looking at a path or the environment raises none, so
those functions are wrapped, for as long as some call is running.
"""

import functools
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from types import FrameType, ModuleType
from typing import Any

from achar import _libraries
from achar._cache import memos, named
from achar._cache.readings import Kind, Reading
from achar._cache.recording import Recording
from achar._objects.functions.importability import is_users

Handler = Callable[..., None]

# What these read is code, which counts by other means.
_CODE_READERS = (
    "importlib._boot",
    "importlib.metadata",
    "importlib_metadata",
    "inspect",
    "linecache",
)
# A library that has one of these in its name may take any environment variable for a setting.
_CONFIGURERS = ("conf", "env", "setting")
_GO_BETWEENS = frozenset(("achar", "collections", "genericpath", "os", "pathlib", "posixpath"))
_ENVIRONMENT = type(os.environ)

_running: dict[Recording, int] = {}
"""The recordings in progress, with their threads."""
_own: ContextVar[tuple[Recording, ...] | None] = ContextVar("achar.recordings", default=None)
"""Those of the calls that this code is part of. It is empty while the cache does its own work."""
_lock = threading.RLock()
_wrappers = ExitStack()
_wrapped: set[tuple[object, str]] = set()


@contextmanager
def watching(recording: Recording) -> Iterator[None]:
    outer = _enclosing()
    with _lock:
        if not _running:
            _start()
        _running[recording] = threading.get_ident()
    token = _own.set((*outer, recording))
    try:
        yield
    finally:
        _own.reset(token)
        with _lock:
            del _running[recording]
            if not _running:
                _wrappers.close()


class Unwatched:
    """Hides the cache's own work from the calls that are running."""

    def __enter__(self) -> None:
        self._token = _own.set(())

    def __exit__(self, *error: object) -> None:
        _own.reset(self._token)


def pass_on(readings: list[Reading]) -> None:
    """Make what a call depends on count for the calls that it is part of."""
    for recording in _enclosing():
        with Unwatched():
            for reading in readings:
                if reading.kind != Kind.GLOBAL:
                    recording.note(reading)


def _enclosing() -> Sequence[Recording]:
    """Return the calls that this code is part of. Any other thread may have handed it here."""
    if (own := _own.get()) is not None:
        return own
    return [one for one, thread in _running.copy().items() if thread != threading.get_ident()]


def _start() -> None:
    _add_audit_hook()
    _wrap_seeders()
    for (owner, name), handler in _WRAPPED.items():
        _wrap(owner, name, functools.partial(_reporting, handler))
    _wrap(sys.modules["importlib._bootstrap"], "_find_and_load", _importing)


def _wrap_seeders() -> None:
    hooks = _libraries.imported("surroundings").values()
    seeders = [each for hook in hooks for each in getattr(hook, "SEEDERS", ())]
    for owner, name in (*seeders, (random, "seed"), (random, "setstate")):
        _wrap(owner, name, functools.partial(_reporting, _on_seed))
    for owner, name in (each for hook in hooks for each in getattr(hook, "SAMPLERS", ())):
        _wrap(owner, name, _sampling)


@functools.cache
def _add_audit_hook() -> None:
    def audit(event: str, args: tuple[Any, ...]) -> None:
        if _running and event in _EVENTS:
            _dispatch(_EVENTS[event], args)

    sys.addaudithook(audit)


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Have `around(original, *args)` stand for a function, until the last call ends."""
    original = getattr(owner, name)
    if (owner, name) in _wrapped:
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        return around(original, *args, **keywords)

    def unwrap() -> None:
        _wrapped.remove((owner, name))
        if getattr(owner, name) is wrapper:
            setattr(owner, name, original)

    _wrapped.add((owner, name))
    if isinstance(owner, ModuleType):  # So that it can be pickled.
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    setattr(owner, name, wrapper)
    _wrappers.callback(unwrap)
    for abilities in os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks:
        if original in abilities:
            abilities.add(wrapper)
            _wrappers.callback(abilities.discard, wrapper)


def _reporting(handler: Handler, original: Any, /, *args: Any, **keywords: Any) -> Any:
    _dispatch(handler, args)
    return original(*args, **keywords)


def _sampling(original: Any, /, *args: Any, **keywords: Any) -> Any:
    if keywords.get("seed") is None:
        _dispatch(_on_seed, ())
    return original(*args, **keywords)


def _importing(original: Any, name: str, *rest: Any) -> Any:
    """Leave an import unwatched, as it would be before the call. JAX's and SciPy's draw numbers."""
    if name in sys.modules or _own.get() == ():
        return original(name, *rest)
    recordings = _own.get() or list(_running)
    with Unwatched():
        for recording in recordings:
            recording.check_globals()
        try:
            return original(name, *rest)
        finally:
            for recording in recordings:
                recording.accept_globals()
            with _lock:
                if _running:
                    _wrap_seeders()


def _dispatch(handler: Handler, args: tuple[Any, ...]) -> None:
    """Tell the calls that this code is part of or, in a thread that is part of none, all calls."""
    if (own := _own.get()) == ():
        return
    with Unwatched():
        frames = list(_frames_of_call(sys._getframe(1)))
        if (caller := _caller_among(frames)) is None:
            return
        memoizing = filter(None, (memos.recordings.get(id(frame.f_code)) for frame in frames))
        for recording in (*(own or list(_running)), *memoizing):
            thread = threading.get_ident()
            is_own = own is not None and _running.get(recording, thread) == thread
            try:
                handler(recording, Caller(caller, is_own), *args)
            except Exception as error:  # The watched call has to go on as it would have.
                recording.doubt = f"could not be watched ({error!r})"


class Caller:
    def __init__(self, module: str, is_own: bool) -> None:
        self.module = module
        self.is_own = is_own
        """Whether this is surely part of the recorded call."""

    @property
    def reads_files(self) -> bool:
        library = _libraries.LIBRARIES.get(self.module.partition(".")[0])
        return library is not None and library.reads_files


def _frames_of_call(frame: FrameType | None) -> Iterator[FrameType]:
    while frame and frame.f_globals.get("__name__") != "achar._cache.decorator":
        yield frame
        frame = frame.f_back


def _caller_among(frames: list[FrameType]) -> str | None:
    """Return the module that is asking, or `None` if it does so on behalf of a reader of code."""
    modules = [str(frame.f_globals.get("__name__")) for frame in frames]
    if any(module.startswith(_CODE_READERS) and not is_users(module) for module in modules):
        return None
    return next((one for one in modules if one.partition(".")[0] not in _GO_BETWEENS), "")


def _on_path(handler: Handler) -> Handler:
    """Make a handler for a path into one for any first argument, such as a file descriptor."""

    def handle(recording: Recording, caller: Caller, given: Any = 0, *rest: Any) -> None:
        if isinstance(given, str | bytes | os.PathLike) and (path := os.fsdecode(given)):
            handler(recording, caller, path, *rest)

    return handle


@_on_path
def _on_open(recording: Recording, caller: Caller, path: str, mode: object, flags: int) -> None:
    if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        recording.note(Reading(Kind.FILE, path), is_used=True)
    if flags & (os.O_WRONLY | os.O_RDWR):
        is_append = not flags & (os.O_TRUNC | os.O_EXCL)
        recording.note_write(path, is_own=caller.is_own, is_append=is_append)


@_on_path
def _on_stat(recording: Recording, caller: Caller, path: str, *rest: object) -> None:
    # A library looks at a file before it overwrites it, and gives the same result either way.
    if not named.is_code(path):
        recording.note(Reading(Kind.FILE, path), is_used=is_users(caller.module))


@_on_path
def _on_mention(recording: Recording, caller: Caller, path: str) -> None:
    """Note a path that may be on its way to native code."""
    if caller.reads_files:
        path = os.path.expanduser(path)
        recording.note(named.reading_of(path) or Reading(Kind.FILE, path))
    elif os.path.isfile(path) and not named.is_code(path):
        recording.note(Reading(Kind.FILE, path))


def _on_scandir(recording: Recording, caller: Caller, path: Any) -> None:
    _on_listing(recording, caller, path)
    # Asking an entry for its size or time raises no event.
    if is_users(caller.module) and not isinstance(path, int):
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                recording.expect(Reading(Kind.FILE, os.fsdecode(entry.path)))


def _on_listing(recording: Recording, caller: Caller, path: Any) -> None:
    if not isinstance(path, int):
        recording.note(Reading(Kind.LISTING, os.fsdecode(path or ".")), is_used=True)


@_on_path
def _on_database(recording: Recording, caller: Caller, path: str) -> None:
    file = path.removeprefix("file:").partition("?")[0]
    recording.note(Reading(Kind.FILE, file), is_used=True)
    recording.note(Reading(Kind.FILE, f"{file}-wal"), is_used=True)


def _on_command(
    recording: Recording,
    caller: Caller,
    command: Any,
    args: Any = (),
    place: Any = None,
    *rest: object,
) -> None:
    words = [args] if isinstance(args, str | bytes | os.PathLike) else args
    texts = {os.fsdecode(word) for word in (command, place, *words) if word}
    for reading in named.in_strings(texts):
        recording.note(reading)


@_on_path
def _on_mkdir(recording: Recording, caller: Caller, path: str, *rest: object) -> None:
    if not os.path.exists(path):
        recording.note_new_folder(path, is_own=caller.is_own)


@_on_path
def _on_remove(recording: Recording, caller: Caller, path: str, *rest: object) -> None:
    recording.note_write(path, is_own=caller.is_own)


def _on_rename(
    recording: Recording, caller: Caller, source: Any, target: Any, *rest: object
) -> None:
    _on_open(recording, caller, source, None, os.O_RDONLY)
    _on_remove(recording, caller, target)


def _on_chdir(recording: Recording, caller: Caller, path: object) -> None:
    _on_getcwd(recording, caller)
    recording.has_moved = True


def _on_getcwd(recording: Recording, caller: Caller) -> None:
    recording.note(Reading(Kind.WORKING_FOLDER))


def _on_getenv(recording: Recording, caller: Caller, table: object, name: object) -> None:
    if isinstance(name, str | bytes) and caller.module not in recording.scanners:
        recording.note(Reading(Kind.ENVIRONMENT, os.fsdecode(name)))


def _on_scan(recording: Recording, caller: Caller, table: object) -> None:
    """Note a pass over the environment, in which a library looks for variables named after it."""
    library = caller.module.partition(".")[0]
    if is_users(caller.module) or any(word in library for word in _CONFIGURERS):
        recording.note(Reading(Kind.ENVIRONMENT_SCAN))
    else:
        recording.scanners.add(caller.module)
        recording.note(Reading(Kind.ENVIRONMENT_SCAN, library.upper()))


def _on_putenv(recording: Recording, caller: Caller, name: Any, *value: object) -> None:
    recording.note_assignment(os.fsdecode(name), is_users=is_users(caller.module))


def _on_seed(recording: Recording, caller: Caller, *args: object) -> None:
    # Comparing states would miss this, when the last call left the same state.
    recording.doubt = "used a global random generator"


def _on_input(recording: Recording, caller: Caller, prompt: object) -> None:
    recording.doubt = "asked for input"


_EVENTS: dict[str, Handler] = {
    "builtins.input": _on_input,
    "open": _on_open,
    "os.chdir": _on_chdir,
    "os.listdir": _on_listing,
    "os.mkdir": _on_mkdir,
    "os.putenv": _on_putenv,
    "os.remove": _on_remove,
    "os.rename": _on_rename,
    "os.scandir": _on_scandir,
    "os.system": _on_command,
    "os.unsetenv": _on_putenv,
    "sqlite3.connect": _on_database,
    "subprocess.Popen": _on_command,
}
_WRAPPED: dict[tuple[object, str], Handler] = {
    (_ENVIRONMENT, "__getitem__"): _on_getenv,
    (_ENVIRONMENT, "__iter__"): _on_scan,
    (os, "access"): _on_stat,
    (os, "fspath"): _on_mention,
    (os, "getcwd"): _on_getcwd,
    (os, "lstat"): _on_stat,
    (os, "stat"): _on_stat,
}
