"""Loads a distributed checkpoint. Each rank reads only the files and regions that it needs."""

import io
import json
import math
from collections import defaultdict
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
from achar.integrations.dcp import _folder, _wrappers

_MOST_ITEMS = 10_000_000
_MOST_DIMENSIONS = 64
_MALFORMED = AttributeError, LookupError, RecursionError, TypeError, ValueError


class Reader(_folder.InFolder, StorageReader):  # type: ignore[misc]
    """Pass as `storage_reader=`. `trust` is that of `achar.load`, for what is not a tensor.

    `folder` may also be an index, such as a `Run` writes for each step of a sharded model.
    """

    __module__ = "achar.integrations.dcp"

    def __init__(self, folder: _folder.Location, *, trust: bool | Iterable[str] = False) -> None:
        self._folder = _folder.path_of(folder)
        self._trust = trust if isinstance(trust, bool | str) else list(trust)
        self._index: dict[str, Any] = {}
        self._parts: dict[tuple[str, tuple[int, ...]], dict[str, Any]] = {}

    @property
    def _path(self) -> Path:
        return self._folder if self._folder.is_file() else self._folder / _folder.INDEX

    def read_metadata(self) -> Any:
        self._index = _read_index(self._path)
        described = {
            name: BytesStorageMetadata()
            for name in (*self._index["metadata"], *self._index["values"])
        }
        self._parts = {}
        for name, tensor in _tensors_of(self._index, self._path).items():
            described[name] = _describe(name, tensor)
            self._parts |= {(name, tuple(part["offsets"])): part for part in tensor["parts"]}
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
        by_file = defaultdict(list)
        try:
            for item in plan.items:
                place = item.storage_index
                if item.type == LoadItemType.BYTE_IO:
                    planner.load_bytes(item, self._pickled(place.fqn, contents))
                else:
                    part = self._parts[place.fqn, tuple(place.offset)]
                    by_file[self._index["files"][part["file"]]].append((item, part))
            for file, wanted in by_file.items():
                with Archive(self._path.with_name(file), framework="torch") as archive:
                    for item, part in wanted:
                        self._fill(item, part, archive, planner)
        except FileNotFoundError as error:
            if _read_index(self._path)["files"] == self._index["files"]:
                raise
            raise LoadError(
                f"{self._folder}: the checkpoint was replaced during the load"
            ) from error
        done = torch.futures.Future()
        done.set_result(None)
        return done

    def _fill(self, item: Any, part: dict[str, Any], archive: Archive, planner: Any) -> None:
        label = f"{self._folder}: tensor {item.storage_index.fqn!r}"
        inner = {path: each["name"] for path, each in part.get("inner", {}).items()}
        if not all(name in archive for name in (part["name"], *inner.values())):
            raise CorruptError(f"{label}: a part is in none of the files")
        target = planner.resolve_tensor(item).detach()
        if "inner" in part:
            stored = io.BytesIO(archive[part["name"]].numpy())
            stored.name = label
            tensors = {path: archive[name] for path, name in inner.items()}
            source = _wrappers.join(stored, tensors, target, self._trust)
        else:
            source = archive.slice(part["name"])
        if list(source.shape) != part["shape"]:
            raise CorruptError(f"{label}: a part has another shape than the index says")
        target.copy_(_region_of(source, item.storage_offsets, item.lengths))
        planner.commit_tensor(item, target)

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
                path = self._path.with_name(self._index["files"][file])
                contents[file] = load(path, mmap=True, device="cpu")
            stored = io.BytesIO(contents[file][location["name"]])
        except (LookupError, TypeError):
            raise CorruptError(f"{self._folder}: no archive holds the value {name!r}") from None
        stored.name = f"{self._folder}: value {name!r}"
        return stored


def _read_index(path: Path) -> dict[str, Any]:
    try:
        index = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        if index.get("format") != "achar-distributed":
            raise LoadError(f"{path} is not the index of a distributed checkpoint")
        if index["version"] != 1:
            raise LoadError(f"{path}: this version needs a newer achar")
        paths = index["paths"] or {}
        steps = [step for steps in paths.values() for step in steps]
        # A step is a key or a list index. The planner pads a list up to the index, so limit it.
        fits = all(type(step) is str or 0 <= step <= _MOST_ITEMS for step in steps)
        are_beside = all("/" not in name and name.strip(".") for name in index["files"])
        if fits and are_beside and type(index["metadata"]) is type(index["values"]) is dict:
            return index
    except LoadError:
        raise
    except _MALFORMED:
        pass
    raise CorruptError(f"{path}: the index's files, metadata, values or paths are malformed")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key: the C reader takes its first value, and `json` keeps the last."""
    if len(unique := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return unique


def _tensors_of(index: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the state's tensors, without their empty parts. The rest cover each element once."""
    try:
        tensors = {name: each for name, each in index["tensors"].items() if "inner_of" not in each}
        tensors |= {name: each for name, each in index["values"].items() if "parts" in each}
        _complete(tensors.values(), index["files"], path)
        for name, tensor in tensors.items():
            tensor["parts"] = [part for part in tensor["parts"] if all(part["shape"])]
            if not _is_covered(tensor, len(index["files"])):
                raise CorruptError(f"{path}: the parts of tensor {name!r} do not make it whole")
    except LoadError:
        raise
    except _MALFORMED as error:
        raise CorruptError(f"{path}: the index's tensors or values are malformed") from error
    return tensors


def _complete(tensors: Iterable[Any], names: list[str], path: Path) -> None:
    """Take the types and the parts' shapes from the archives, where the index lacks them."""
    by_file = defaultdict(list)
    for tensor in tensors:
        for part in tensor["parts"]:
            if "dtype" not in tensor or "shape" not in part:
                by_file[names[part["file"]]].append((tensor, part))
    for file, wanted in by_file.items():
        with files.reading(path.with_name(file), is_peek=True, has_packs=False) as reader:
            rows = reader.names()
            for tensor, part in wanted:
                entry = reader.entry(rows[part["name"]])
                tensor["dtype"], part["shape"] = entry.dtype, list(entry.shape)


def _is_covered(tensor: dict[str, Any], file_count: int) -> bool:
    """Weigh each box by a product of hashes. The weights add up only if there is no gap or overlap.

    Comparing the parts in pairs would take too long for thousands of ranks.
    """

    def weight(offsets: list[int], shape: list[int]) -> int:
        spans = enumerate(zip(offsets, shape, strict=True))
        return math.prod(hash((d, start + size)) - hash((d, start)) for d, (start, size) in spans)

    shape, parts = tensor["shape"], tensor["parts"]
    return (
        len(shape) <= _MOST_DIMENSIONS
        and all(part["file"] in range(file_count) for part in parts)
        and all(len(part["shape"]) == len(shape) for part in parts)
        and all(size > 0 for part in parts for size in part["shape"])
        and sum(weight(part["offsets"], part["shape"]) for part in parts)
        == weight([0] * len(shape), shape)
    )


def _describe(name: str, tensor: dict[str, Any]) -> Any:
    dtype = vars(torch).get(str(tensor.get("dtype")))
    if not isinstance(dtype, torch.dtype):
        raise LoadError(f"tensor {name!r} has the type {tensor.get('dtype')!r}, which torch lacks")
    chunks = [
        ChunkStorageMetadata(torch.Size(part["offsets"]), torch.Size(part["shape"]))
        for part in tensor["parts"]
    ]
    return TensorStorageMetadata(TensorProperties(dtype), torch.Size(tensor["shape"]), chunks)


def _region_of(source: Any, offsets: Any, lengths: Any) -> Any:
    if not isinstance(source, torch.Tensor):
        return source[
            tuple(slice(at, at + size) for at, size in zip(offsets, lengths, strict=True))
        ]
    # A subclass may support narrowing in only some dimensions, or in none.
    for dimension, (at, size) in enumerate(zip(offsets, lengths, strict=True)):
        if size != source.shape[dimension]:
            source = source.narrow(dimension, at, size)
    return source
