"""Defines achar's exceptions and warnings. A failure of the system stays an `OSError`."""

import pickle
import re
import sys
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import Any

_OWN_FRAMES = ("achar", "contextlib")
_LISTED = 10
# Control characters, and the marks that reorder text or break a line.
_UNSAFE = "[\0-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"


def printable(text: str) -> str:
    """Escape what a terminal would obey, since the text may be a file's."""
    return re.sub(_UNSAFE, lambda found: ascii(found[0])[1:-1], text)


def _printable_lines(message: Any) -> Any:
    return "\n".join(map(printable, message.split("\n"))) if type(message) is str else message


def _is_own(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).split(".")[0] in _OWN_FRAMES


class Error(Exception):
    """The base of every error that achar raises."""

    __module__ = "achar"

    def __init__(self, *args: object) -> None:
        super().__init__(*map(_printable_lines, args))
        # A traceback also shows the error that achar caught, which may quote the file too.
        cause = sys.exception()
        if cause is not None and cause.__traceback__ and _is_own(cause.__traceback__.tb_frame):
            cause.args = tuple(map(_printable_lines, cause.args))
            if isinstance(cause, ImportError):
                cause.msg = _printable_lines(cause.msg)

    def add_note(self, note: str) -> None:
        super().add_note(_printable_lines(note))


class SaveError(Error, pickle.PicklingError, TypeError):
    """An object cannot be saved. `path` leads to it, as in `obj.callbacks[2].log_file`."""

    __module__ = "achar"

    path = ""

    def __str__(self) -> str:
        reason = super().__str__()
        return f"{printable(self.path)}: {reason}" if self.path else reason


class ArgumentError(SaveError, ValueError):
    """The arguments of a save are invalid, whatever the object is."""

    __module__ = "achar._rebuild"


class LoadError(Error):
    """A file cannot be loaded."""

    __module__ = "achar"

    _is_unknown_format = False
    """The binding sets this if no format recognizes the file. A newer version is recognized."""


class CorruptError(LoadError):
    """A file is damaged."""

    __module__ = "achar"


class UntrustedError(LoadError):
    """A file needs names or code that `trust=` does not allow."""

    __module__ = "achar"


def warn(text: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called achar. `-W error:achar` selects every such warning."""
    frame, level = sys._getframe(), 1
    while frame.f_back and _is_own(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(_printable_lines(f"achar: {text}"), category, stacklevel=level)


def listing(items: Iterable[str], separator: str = ", ") -> str:
    """Join the first few items, for an error message."""
    items = list(items)
    more = [f"and {len(items) - _LISTED} more"] if len(items) > _LISTED else []
    return separator.join([*map(printable, items[:_LISTED]), *more])
