"""The state of the global generators."""

from typing import Any

from achar._random_state import RandomState

__all__ = ["random_state"]
UNTRUSTED = frozenset({"random_state"})


def random_state(data: dict[str, Any]) -> RandomState:
    """Holds `data` and changes no generator."""
    state = RandomState.__new__(RandomState)
    state._data = data
    return state


# `RandomState.__reduce__` hands this very function to picklers, which must write its lasting name.
random_state.__module__ = "achar._rebuild"
