"""Ignores a streaming dataset's internal `_state_dict`, since such a dataset is replayed."""

from typing import Any

from achar._state import kinds

_STREAMS = ("IterableDataset", "_BaseExamplesIterable")


class _Stream(kinds.Instance):
    ignored = ("_state_dict",)


def kind_of_class(cls: type) -> Any:
    own = (base.__name__ for base in cls.__mro__ if base.__module__ == "datasets.iterable_dataset")
    return NotImplemented if set(own).isdisjoint(_STREAMS) else _Stream()
