"""Defines achar's exceptions and warnings. A failure of the system stays an `OSError`."""

import pickle
import sys
import warnings
from collections.abc import Iterable

_OWN_FRAMES = ("achar", "contextlib")
_LISTED = 10


class Error(Exception):
    """The base of every error that achar raises."""

    __module__ = "achar"


class SaveError(Error, pickle.PicklingError, TypeError):
    """An object cannot be saved. `path` leads to it, as in `obj.callbacks[2].log_file`."""

    __module__ = "achar"

    path = ""

    def __str__(self) -> str:
        reason = super().__str__()
        return f"{self.path}: {reason}" if self.path else reason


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
    while frame.f_back and str(frame.f_globals.get("__name__")).split(".")[0] in _OWN_FRAMES:
        frame, level = frame.f_back, level + 1
    warnings.warn(f"achar: {text}", category, stacklevel=level)


def listing(items: Iterable[str], separator: str = ", ") -> str:
    """Join the first few items, for an error message."""
    items = list(items)
    more = [f"and {len(items) - _LISTED} more"] if len(items) > _LISTED else []
    return separator.join(items[:_LISTED] + more)
