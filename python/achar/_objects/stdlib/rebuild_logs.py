"""Sets up again, in a resume, the logging that `logs.py` stored."""

import logging
import os
import zlib
from functools import partial
from typing import Any

from achar._errors import CorruptError, UntrustedError, listing, warn
from achar._io import ranks
from achar._objects import load_context
from achar._objects.functions.importability import is_installed
from achar._objects.stdlib.logs import KEY, key_of, parts_of, settings_of


def with_handlers(stream: bytes, label: str) -> bytes:
    """Return the stream that also loads the handlers, and arrange for the rest to be set."""
    context = load_context.current()
    assert context.on_resume is not None
    try:
        notes = context.manifest[KEY]
        # Ranks usually log differently, as when only the first has a file.
        if notes["rank"] != ranks.rank_and_size()[0]:
            return stream
        rows = {str(name): _checked(row) for name, row in notes["loggers"].items()}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CorruptError(f"{label} describes its loggers wrongly: {error!r}") from error
    context.on_resume.append(partial(_set_up, rows, context.trusts_code))
    if not context.trusts_code:
        if "logging.getLogger" in context.manifest.get("needs", ()) and (
            absent := _absent(rows, "added")
        ):
            raise UntrustedError(
                f"{label} would set up logging again ({listing(absent)}), which may write to any "
                "file. If you trust its source, pass trust=True; or set that up before resuming."
            )
        return stream
    pickles = context.attachment(KEY)
    if pickles is None or notes.get("follows") != zlib.crc32(stream):  # It has been converted.
        return stream
    # STOP is inside a frame of fixed length, so it becomes NONE, which POP then removes.
    return b"".join((memoryview(stream)[:-1], b"N0", pickles, b"."))


def _checked(row: Any) -> dict[str, list[Any]]:
    level, propagate, disabled = row["now"]
    lists = {name: list(row[name]) for name in ("was", "added", "lost", "removed")}
    return lists | {"now": [int(level), bool(propagate), bool(disabled)]}


def _absent(rows: dict[str, Any], which: str) -> list[str]:
    return [
        f"{key} of the logger {name!r}"
        for name, row in rows.items()
        for key in row[which]
        if key not in map(key_of, parts_of(logging.getLogger(name)))
    ]


def _set_up(rows: dict[str, Any], is_trusted: bool) -> None:
    for name, row in rows.items():
        logger = logging.getLogger(name)
        # A setting that the script now makes differently is an edit, and stays.
        settings = zip(settings_of(logger), row["was"], row["now"], strict=False)
        level, logger.propagate, logger.disabled = (
            new if own == was else own for own, was, new in settings
        )
        logger.setLevel(level)
        for handler in list(logger.handlers) if is_trusted else ():
            if key_of(handler) in row["removed"]:
                logger.removeHandler(handler)
    if absent := _absent(rows, "lost"):
        warn(f"the checkpoint could not hold {listing(absent)}. Set it up before resuming.")


def _taken() -> dict[int, Any]:
    """Return the script's handlers that stand for saved ones in this load."""
    return load_context.current().scratch.get(_taken, dict)


def log_handler(cls: Any, owner: str | None, key: str) -> Any:
    """Return a blank handler, or in a resume the one that the script has made in its place."""
    context = load_context.current()
    if owner is not None and context.on_resume is not None:
        notes = context.manifest.get(KEY, {}).get("loggers", {}).get(owner, {})
        for handler in () if key in notes.get("removed", ()) else logging.getLogger(owner).handlers:
            if key_of(handler) == key and id(handler) not in _taken():
                return _taken().setdefault(id(handler), handler)
    return cls.__new__(cls)


def log_fill(handler: Any, state: dict[str, Any]) -> None:
    """Fill a blank handler. One of the script's takes only what a class of the user's has added."""
    on_resume = load_context.current().on_resume
    if on_resume is None or id(handler) not in _taken():
        logging.Handler.__init__(handler)  # This has logging flush it at exit.
        vars(handler).update(state, lock=handler.lock)
    elif not is_installed(type(handler).__module__):
        usual = vars(logging.FileHandler(os.devnull, delay=True))
        own = {name: value for name, value in state.items() if name not in usual}
        on_resume.append(partial(vars(handler).update, own))


def log_path(path: str, relative: str | None) -> str:
    """Return where a log goes on: under the working directory, if the project has moved there."""
    has_moved = relative and (os.path.exists(relative) or not os.path.isdir(os.path.dirname(path)))
    return os.path.abspath(relative) if relative and has_moved else path


def log_attach(name: str, part: Any, is_handler: bool) -> None:
    """Add a handler or a filter to a logger, once the resume has succeeded."""
    if (on_resume := load_context.current().on_resume) is not None:
        on_resume.append(partial(_attach, logging.getLogger(name), part, is_handler))


def _attach(logger: logging.Logger, part: Any, is_handler: bool) -> None:
    if not is_handler:
        if key_of(part) not in map(key_of, logger.filters):
            logger.addFilter(part)
    elif part not in logger.handlers:
        if isinstance(part, logging.FileHandler):
            os.makedirs(os.path.dirname(part.baseFilename), exist_ok=True)
        if type(logger.handlers) is not _Handlers:
            logger.handlers = _Handlers(logger.handlers)
        logger.handlers.add_restored(part)


class _Handlers(list[logging.Handler]):
    """A logger's handlers. A restored one gives way if the script goes on to add its like."""

    def __init__(self, handlers: list[logging.Handler]) -> None:
        super().__init__(handlers)
        self._restored: list[logging.Handler] = []

    def add_restored(self, handler: logging.Handler) -> None:
        super().append(handler)
        self._restored.append(handler)

    def append(self, handler: logging.Handler) -> None:
        alike = (
            each for each in self._restored if each in self and key_of(each) == key_of(handler)
        )
        if (replaced := next(alike, None)) is not None:
            self.remove(replaced)
        super().append(handler)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)
