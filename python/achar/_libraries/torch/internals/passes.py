"""Records the random draws of a sampler during one pass over a DataLoader, and replays them."""

import copy
import weakref
from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from torch.utils import data

from achar._positions.marks import mark_of
from achar._positions.place import Position
from achar._positions.tape import Tape

_MARKED = 8
_PROPERTIES = ("_auto_collation", "_index_sampler", "collate_fn", "multiprocessing_context")
# These samplers draw from the global generator only before their first index.
_EAGER = (
    *(data.BatchSampler, data.DistributedSampler, data.RandomSampler, data.SequentialSampler),
    *(data.SubsetRandomSampler, data.WeightedRandomSampler, range, list),
)


def altered(loader: Any, **changes: Any) -> Any:
    """Copy a loader's settings into a namespace. A real copy would run a subclass's `__del__`."""
    names = (*vars(loader), *data.DataLoader.__annotations__, *_PROPERTIES)
    settings = {name: getattr(loader, name) for name in names if name != "_iterator"}
    return SimpleNamespace(**settings | changes)


class Pass:
    """One pass over a loader. Its tape's first call is `iter(loader)`; the rest fetch indices."""

    def __init__(self, loader: Any) -> None:
        # A persistent loader holds its iterator, and a cycle would keep the workers alive.
        self.loader, self.original = altered(loader), weakref.ref(loader)
        samplers = list(_nested(loader._index_sampler))
        is_eager = all(type(each) in _EAGER for each in samplers)
        self.tape = Tape((loader.generator, *(_generators(samplers) if is_eager else samplers)))
        is_stream = isinstance(loader.dataset, data.IterableDataset)
        self._draws_late = not is_stream and (not is_eager or any(_generators(samplers)))
        self._samplers = [(each, _settings(each)) for each in samplers if type(each) not in _EAGER]
        self._recent: deque[Any] = deque(maxlen=_MARKED)
        self.indices, self.has_run_out = 0, False

    @property
    def source(self) -> Any:
        original = self.original()
        return self.loader if original is None else original

    def next_index(self, sampler: Iterator[Any]) -> Any:
        if self.has_run_out:
            return next(sampler)
        try:
            index = self.tape.call(sampler.__next__, self._draws_late or not self.indices)
        except StopIteration:
            self.has_run_out = True
            raise
        self.indices += 1
        self._recent.append(index)
        return index

    def skip(self, sampler: Iterator[Any], indices: int) -> None:
        """Discard indices until `indices` of them have been taken in all."""
        if indices - _MARKED > self.indices:
            self.indices = indices - _MARKED
            self.tape.skip(sampler, 1 + self.indices)
        while self.indices < indices:
            self.next_index(sampler)

    def position(self) -> Position:
        return {"tape": self.tape.position(), "mark": mark_of(list(self._recent))}

    def rewind(self) -> None:
        """Go back to the start, and undo the samplers' own changes, such as counting the epoch."""
        self.tape.rewind()
        self._recent.clear()
        self.indices, self.has_run_out = 0, False
        for sampler, settings in self._samplers:
            for name, (value, contents) in settings.items():
                vars(sampler)[name] = value
                if contents is not None:
                    value[:] = contents


def _nested(sampler: Any) -> Iterator[Any]:
    yield sampler
    for name in ("batch_sampler", "sampler"):
        inner = getattr(sampler, "__dict__", {}).get(name)
        if inner is not None and inner is not sampler:
            yield from _nested(inner)


def _generators(samplers: list[Any]) -> list[Any]:
    return [getattr(sampler, "generator", None) for sampler in samplers]


def _settings(sampler: Any) -> dict[str, tuple[Any, Any]]:
    """Return a sampler's attributes, with a copy of each that it might shuffle in place."""

    def contents(value: Any) -> Any:
        is_row = getattr(value, "ndim", 0) == 1 and hasattr(value, "__array_interface__")
        return (
            copy.copy(value) if type(value) is list or (is_row and value.flags.writeable) else None
        )

    return {
        name: (value, contents(value)) for name, value in getattr(sampler, "__dict__", {}).items()
    }
