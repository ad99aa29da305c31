"""Replays Hugging Face's streaming datasets, whose `state_dict` leaves out the shuffle buffer."""

from typing import Any

from achar._positions.place import Place
from achar._positions.replay import Replay

# Matched by name, not imported, since many projects have a `datasets` module of their own.
_STREAM = "datasets.iterable_dataset", "IterableDataset"


def place_of(source: Any, iterator: Any) -> Place | None:
    is_stream = any((base.__module__, base.__name__) == _STREAM for base in type(source).__mro__)
    return Replay(source, iterator) if is_stream else None
