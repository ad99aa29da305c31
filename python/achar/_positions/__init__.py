"""The place in an iterable, and finding it again in another process."""

from achar import _libraries
from achar._positions.cursor import Cursor

__all__ = ["Cursor", "watch"]


def watch() -> None:
    """Has the libraries imported so far note how each iterator that they make from now began."""
    _libraries.ask("positions", "watch")
