"""Computes marks: digests of items, which reveal when a seek has landed on a different item."""

import dataclasses
from collections.abc import Mapping
from itertools import islice
from typing import Any

from achar._state.digests import digest_of
from achar._state.kinds import SIMPLE

_MOST_ITEMS = 64
_DEEPEST = 4


def mark_of(item: Any) -> str:
    """Hash only an item's data. It may also refer to a model, which is restored after the seek."""
    try:
        return digest_of(_data_in(item, _DEEPEST))
    except Exception:  # An item that cannot be digested must not stop the loop.
        return ""


def _data_in(item: Any, depth: int) -> Any:
    cls = type(item)
    if cls in SIMPLE or (hasattr(cls, "__array__") and not getattr(item, "requires_grad", False)):
        return item
    if isinstance(item, Mapping):
        members: Any = item.values()
    elif dataclasses.is_dataclass(cls):
        members = (getattr(item, field.name, None) for field in dataclasses.fields(cls))
    elif isinstance(item, list | tuple):
        members = item
    else:
        return cls.__name__
    return [_data_in(member, depth - 1) for member in islice(members, _MOST_ITEMS * bool(depth))]
