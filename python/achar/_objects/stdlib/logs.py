"""Stores in a checkpoint the logging that a run has set up, since a resume skips constructors.

What was set up before the script first asked to resume is the script's, which will do it again.
The handlers are pickled after the object, with the same memo, so that a filter that refers to the
trainer gets the loaded one. Only a resume runs that part.
"""

import sys
import zlib
from typing import TYPE_CHECKING, Any

from achar._errors import SaveError
from achar._io import ranks
from achar._native.walk import Global, Named, Recipe, Walker
from achar._objects import Reducer
from achar._objects.functions.importability import is_installed

if TYPE_CHECKING:
    from achar._objects.walk.session import ArchiveSession, Session

KEY = "logging"
"""Names both the manifest's notes and the attachment."""

_ATTACH = Global("achar._rebuild", "log_attach")
_FILL = Global("achar._rebuild", "log_fill")
_HANDLER = Global("achar._rebuild", "log_handler")
_PATH = Global("achar._rebuild", "log_path")

_WARNING = 30  # The level at which the root logger starts.

_start: dict[str, tuple[list[Any], list[Any]]] = {}
"""Each logger's settings and parts, from when this process first asked to resume."""


def note_start() -> None:
    if not _start:
        _start.update({each.name: (settings_of(each), parts_of(each)) for each in _loggers()})
        _start.setdefault("", ([], []))


def settings_of(logger: Any) -> list[Any]:
    return [logger.level, bool(logger.propagate), bool(logger.disabled)]


def parts_of(logger: Any) -> list[Any]:
    return [*logger.handlers, *logger.filters]


def key_of(part: Any) -> str:
    """Describe a handler or a filter well enough to recognize it in another process."""
    import logging

    name = getattr(part, "__qualname__", type(part).__qualname__)
    if isinstance(part, logging.FileHandler):
        from achar._io.references import place_of

        path, relative = place_of(part.baseFilename)
        return f"file {relative or path}"
    stream = getattr(part, "stream", None) if isinstance(part, logging.StreamHandler) else None
    # Both streams go to the console.
    is_standard = any(
        stream is each for each in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    )
    return "console" if stream is not None and is_standard else name


def _loggers() -> list[Any]:
    if (logging := sys.modules.get("logging")) is None:
        return []
    known = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(each for each in known if isinstance(each, logging.Logger))]


def add(session: "ArchiveSession", walker: Walker, stream: bytes, unsavable: set[int]) -> bool:
    """Add the changes to logging, after `walker` has written `stream`.

    Return `False` if a part has joined `unsavable`, after which the whole walk has to be repeated.
    """
    rows, pickles = {}, []
    for logger, is_held in [(each, walker.has_met(each)) for each in _loggers()]:
        usual = [_WARNING if logger is logger.root else 0, True, False]
        settings, old = _start.get(logger.name, (usual, []))
        if settings == settings_of(logger) and old == parts_of(logger):
            continue
        # A library sets up its own logger, but a script often chooses that logger's level.
        top = logger.name.partition(".")[0]
        is_own = is_held or top not in sys.modules or not is_installed(top)
        if not is_own and logger.name not in _start:
            continue
        now = parts_of(logger) if is_own else old
        added = [part for part in now if part not in old and not _is_idle(part)]
        row = {"was": settings, "now": settings_of(logger), "added": [], "lost": []}
        row["removed"] = [key_of(part) for part in old if part not in now and not _is_idle(part)]
        for part in added:
            is_stored = id(part) not in unsavable and (walker.has_met(part) or _is_plain(part))
            row["added" if is_stored else "lost"].append(key_of(part))
            try:
                if is_stored:
                    arguments = logger.name, Named(logger.name, part), part in logger.handlers
                    pickles.append(walker.dump(Recipe(_ATTACH, arguments)))
            except SaveError:
                unsavable.add(id(part))
                return False
        if row["was"] != row["now"] or added or row["removed"]:
            rows[logger.name] = row
    if rows:
        session.manifest[KEY] = {"rank": ranks.rank_and_size()[0], "loggers": rows}
    if pickles:
        # Each STOP becomes a POP, so that the object stays the result.
        session.attachments[KEY] = b"".join(each[:-1] + b"0" for each in pickles)
        session.manifest[KEY]["follows"] = zlib.crc32(stream)
    return True


def _is_idle(part: Any) -> bool:
    """Whether it is no part of the program, as with what pytest adds around each test."""
    cls = type(part)
    return cls.__name__ == "NullHandler" or str(cls.__module__).startswith("_pytest.")


def _is_plain(part: Any) -> bool:
    """Whether it writes to a file or the console. Another may hold a password or need a thread."""
    import logging

    if not isinstance(part, logging.Handler) or isinstance(part, logging.StreamHandler):
        return True
    if hasattr(part, "flushLevel"):
        return _is_plain(getattr(part, "target", None))
    bases = type(part).__mro__[: type(part).__mro__.index(logging.Handler)]
    return hasattr(part, "console") or not any(is_installed(str(cls.__module__)) for cls in bases)


def _reduce_handler(handler: Any, session: "Session") -> Any:
    """Store a handler so that its file is opened at the first record, and then for appending."""
    import logging

    if not session.is_checkpoint:
        return NotImplemented
    state = {**vars(handler), "lock": None}
    if isinstance(handler, logging.FileHandler):
        from achar._io.references import place_of

        path = Recipe(_PATH, place_of(handler.baseFilename))
        state |= {"stream": None, "mode": "a", "baseFilename": path}
    owner = next((each.name for each in _loggers() if handler in each.handlers), None)
    return Recipe(_HANDLER, (type(handler), owner, key_of(handler)), state, setter=_FILL)


RULES: dict[str, Reducer] = {"logging.Handler": _reduce_handler}
