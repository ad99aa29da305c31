"""`open`: a checkpoint of any format as a lazy mapping of arrays."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Self

from achar import _arrays, _files
from achar._progress import quiet_report
from achar._tensors import Framework


class Archive(Mapping[str, Any]):
    """A read-only mapping from each tensor's names to its values. Threads may share it."""

    __module__ = "achar"

    def __init__(self, file: _files.File, *, framework: Framework = "numpy") -> None:
        if framework not in ("numpy", "torch"):
            raise ValueError(f'framework is "numpy" or "torch", not {framework!r}')
        self._framework = framework
        self._resources = ExitStack()
        self._reader = self._resources.enter_context(_files.reading(file))

    @cached_property
    def _indexes(self) -> dict[str, int]:
        return self._reader.names()

    @property
    def metadata(self) -> dict[str, Any]:
        return self._reader.metadata()

    @property
    def needs(self) -> list[str]:
        return list(self._reader.manifest().get("needs", ()))

    def __getitem__(self, name: str) -> Any:
        index = self._indexes[name]
        entry = self._reader.entry(index)
        block = self._reader.values(index, None, quiet_report())
        return _arrays.dense_over(block, entry, entry.shape, self._framework)

    def __contains__(self, name: object) -> bool:
        return name in self._indexes

    def __iter__(self) -> Iterator[str]:
        return iter(self._indexes)

    def __len__(self) -> int:
        return len(self._indexes)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open(file: _files.File, *, framework: Framework = "numpy") -> Archive:
    """Opens a checkpoint of any format without running code or reading tensors' data."""
    return Archive(file, framework=framework)
