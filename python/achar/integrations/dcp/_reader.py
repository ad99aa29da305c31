"""Loads a distributed checkpoint. Each rank reads only the regions that it needs."""

import io
import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    StorageReader,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.metadata import TensorProperties
from torch.distributed.checkpoint.planner import LoadItemType

from achar._errors import CorruptError, LoadError
from achar._io import files
from achar._load.api import load
from achar._load.archive import Archive
from achar.integrations.dcp import _folder

_MOST_ITEMS = 10_000_000


class Reader(_folder.InFolder, StorageReader):  # type: ignore[misc]
    """Pass as `storage_reader=`. `trust` is that of `achar.load`, for what is not a tensor.

    `folder` may also be an index, such as a `Run` writes for each step of a sharded model.
    """

    __module__ = "achar.integrations.dcp"

    def __init__(self, folder: _folder.Location, *, trust: bool | Iterable[str] = False) -> None:
        self._folder = _folder.path_of(folder)
        self._trust = trust if isinstance(trust, bool | str) else list(trust)
        self._index: dict[str, Any] = {}

    @property
    def _path(self) -> Path:
        return self._folder if self._folder.is_file() else self._folder / _folder.INDEX

    def read_metadata(self) -> Any:
        path = self._path
        # The C reader checks the files' names and all that concerns tensors.
        with files.reading(path) as reader:
            if reader.format != "distributed":
                raise LoadError(f"{path} is not the index of a distributed checkpoint")
            described = {name: _describe(reader.entry(i)) for name, i in reader.names().items()}
        self._index = _read_index(path)
        for name in (*self._index["metadata"], *self._index["values"]):
            described[name] = BytesStorageMetadata()
        paths = self._index["paths"]
        return Metadata(described, paths and {name: tuple(path) for name, path in paths.items()})

    def set_up_storage_reader(self, metadata: Any, is_coordinator: bool, *args: Any) -> None:
        pass

    def prepare_local_plan(self, plan: Any) -> Any:
        return replace(plan, storage_data=self._index["files"][:1])

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        if any(plan.storage_data != plans[0].storage_data for plan in plans):
            raise LoadError(f"{self._folder}: the ranks do not all see the same checkpoint")
        return plans

    def read_data(self, plan: Any, planner: Any) -> Any:
        contents: dict[int, Any] = {}
        with Archive(self._path, framework="torch") as tensors:
            if _read_index(self._path)["files"] != self._index["files"]:
                raise LoadError(f"{self._folder}: the checkpoint was replaced during the load")
            for item in plan.items:
                if item.type == LoadItemType.BYTE_IO:
                    planner.load_bytes(item, self._pickled(item.storage_index.fqn, contents))
                else:
                    _fill(item, tensors, planner)
        done = torch.futures.Future()
        done.set_result(None)
        return done

    def _pickled(self, name: str, contents: dict[int, Any]) -> io.BytesIO:
        """Load a value behind the trust gate, and pickle it again, as the planner expects."""
        if name in self._index["metadata"]:
            value = self._index["metadata"][name]
        else:
            value = load(self._stored(name, contents), trust=self._trust)
        pickled = io.BytesIO()
        torch.save(value, pickled)
        pickled.seek(0)
        return pickled

    def _stored(self, name: str, contents: dict[int, Any]) -> io.BytesIO:
        """Return the nested archive of a value. `contents` caches the ranks' loaded archives."""
        try:
            location = self._index["values"][name]
            if (file := location["file"]) not in contents:
                contents[file] = load(self._path.parent / self._index["files"][file], mmap=True)
            stored = io.BytesIO(contents[file][location["name"]])
        except (LookupError, TypeError):
            raise CorruptError(f"{self._folder}: no archive holds the value {name!r}") from None
        stored.name = f"{self._folder}: value {name!r}"
        return stored


def _read_index(path: Path) -> dict[str, Any]:
    try:
        index = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        paths = index["paths"] or {}
        steps = [step for steps in paths.values() for step in steps]
        # A step is a key or a list index. The planner pads a list up to the index, so limit it.
        fits = all(type(step) is str or 0 <= step <= _MOST_ITEMS for step in steps)
        if fits and type(index["metadata"]) is type(index["values"]) is dict:
            return index
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        pass
    raise CorruptError(f"{path}: the index's metadata, values or paths are malformed")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key: the C reader checks its first value, and `json` keeps the last."""
    if len(unique := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return unique


def _describe(entry: Any) -> Any:
    """Describe a tensor as one chunk, so that the planner asks for regions of the full tensor."""
    dtype = vars(torch).get(entry.dtype)
    if not isinstance(dtype, torch.dtype):
        raise LoadError(f"tensor {entry.name!r} has the type {entry.dtype}, which torch lacks")
    size = torch.Size(entry.shape)
    chunk = ChunkStorageMetadata(torch.Size([0] * len(size)), size)
    return TensorStorageMetadata(TensorProperties(dtype), size, [chunk])


def _fill(item: Any, tensors: Archive, planner: Any) -> None:
    spans = zip(item.storage_offsets, item.lengths, strict=True)
    region = tuple(slice(start, start + length) for start, length in spans)
    target = planner.resolve_tensor(item).detach()
    target.copy_(tensors.slice(item.storage_index.fqn)[region])
    planner.commit_tensor(item, target)
