"""Saves the position in an iterable, and seeks back to it in another process."""

from achar import _libraries
from achar._positions.cursor import Cursor

__all__ = ["Cursor", "watch"]


def watch() -> None:
    """Make the libraries imported so far record how each of their future iterators starts."""
    _libraries.ask("positions", "watch")
