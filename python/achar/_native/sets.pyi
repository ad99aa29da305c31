"""Reads and restores the layout of a set's hash table, which decides its iteration order."""

from typing import Any

def layout_of(members: set[Any] | frozenset[Any], /) -> tuple[bytes, int]:
    """Return a byte for each slot (0 empty, 1 a member, 2 vacated), and where `pop` resumes."""

def lay_out(
    empty: set[Any] | frozenset[Any], members: tuple[Any, ...], layout: tuple[bytes, int], /
) -> None:
    """Put the members into the slots in order. One whose hash has changed may not be found."""
