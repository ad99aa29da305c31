"""Where a set keeps its members, which decides their order."""

from typing import Any

def layout_of(members: set[Any] | frozenset[Any], /) -> tuple[bytes, int]:
    """A byte for each slot (0 empty, 1 a member, 2 vacated), and where `pop` goes on."""

def lay_out(
    empty: set[Any] | frozenset[Any], members: tuple[Any, ...], layout: tuple[bytes, int], /
) -> None:
    """Puts the members into the slots in order. One whose hash has changed may not be found."""
