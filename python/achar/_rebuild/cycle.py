"""Keys in cycles."""

from typing import TypeVar

__all__ = ["cycle_prime"]
UNTRUSTED: list[str] = []

_Key = TypeVar("_Key")


def cycle_prime(key: _Key, attributes: dict[str, object]) -> _Key:
    """Sets the attributes that `key` hashes on, ahead of the rest of its state."""
    for name, value in attributes.items():
        object.__setattr__(key, name, value)
    return key
