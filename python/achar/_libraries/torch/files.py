"""Resolves the persistent ids of a `torch.save` file to storages."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.storage import TypedStorage

from achar._arrays import backends
from achar._arrays.materialize import Placement, continuing
from achar._errors import CorruptError, LoadError
from achar._io.progress import quiet_report, reporting
from achar._libraries.torch.arrays import new_bytes, storage_over
from achar._libraries.torch.internals import relies_on_internals
from achar._native.archive import Reader


class Storages:
    """Reads each storage once, and shares it among all the tensors that refer to it."""

    def __init__(self, reader: Reader, device: Any = None, mmap: bool = False) -> None:
        self._reader, self._mmap = reader, mmap
        self._members, self._big_endian = reader.storages()
        self._placement = Placement(device, reader.devices())
        self._unclaimed: dict[int, Any] = {}
        self._made: dict[tuple[Any, ...], Any] = {}

    def read_ahead(self, progress: bool) -> None:
        """Read the storages in parallel, but not those that would wait in RAM for a device."""
        reader, members = self._reader, list(self._members.values())
        targets = [self._placement(saved) for saved in ("cpu", *reader.devices())]
        with reporting(progress, "load") as report:
            if any(target.type != "cpu" for target in targets):
                entries = {index: reader.entry(index) for index in range(len(reader))}
                if not self._big_endian:
                    uploads = backends.of("torch", "uploads")
                    self._unclaimed = uploads.read_members(reader, entries, self._placement, report)
                staying = {
                    e.member for e in entries.values() if self._placement(e.device).type == "cpu"
                }
                members = [member for member in members if member in staying]
            report = continuing(report, self._unclaimed)
            memories = reader.members(members, new_bytes, self._mmap, report)
        self._unclaimed.update(zip(members, memories, strict=True))

    def resolve(self, identifier: Any) -> Any:
        """Return the object for a persistent id. The reader has checked its form and size."""
        if identifier[0] == "module":
            return identifier[1]
        _, cls, key, location, count = identifier[:5]
        view = identifier[5] if len(identifier) > 5 else None
        dtype = torch.uint8 if cls is torch.UntypedStorage else _dtype_of(cls)
        if (key, dtype) not in self._made:
            self._made[key, dtype] = _typed(self._untyped(key, location, dtype, count), dtype)
        if view is None:
            return self._made[key, dtype]
        _, first, count = view
        if (key, dtype, first, count) not in self._made:
            whole, size = self._made[key,], dtype.itemsize
            part = whole[first * size : (first + count) * size]
            self._made[key, dtype, first, count] = _typed(part, dtype)
        return self._made[key, dtype, first, count]

    def _untyped(self, key: str, location: str, dtype: torch.dtype, count: int) -> Any:
        if (key,) in self._made:
            return self._made[key,]
        member = self._members[key]
        memory = self._unclaimed.pop(member, None)
        if memory is None:
            (memory,) = self._reader.members([member], new_bytes, self._mmap, quiet_report())
        if len(memory) != count * dtype.itemsize:
            raise CorruptError(
                f"{self._reader.label}: storage {key!r} has {len(memory)} bytes, "
                f"but the pickle says {count * dtype.itemsize}"
            )
        if self._big_endian:
            storage_over(memory).byteswap(dtype)
        self._made[key,] = storage_over(memory, self._placement(location))
        return self._made[key,]


@relies_on_internals(LoadError, "read a torch file")
def _dtype_of(cls: Any) -> Any:
    return cls._dtype


def _typed(storage: Any, dtype: torch.dtype) -> TypedStorage:
    return TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


class _Moves(dict[Any, Any]):
    """A `map_location` that is read as `Placement` reads it, where `xla` covers `xla:1`."""

    def get(self, saved: Any, default: Any = None) -> Any:
        return Placement(self, ()).wanted(str(saved))


@contextmanager
def as_in_torch_load(device: Any) -> Iterator[None]:
    """Do the set-up and clean-up of `torch.load`, which torch's rebuild functions rely on."""
    settings = torch.serialization._serialization_tls
    outer = settings.map_location
    settings.map_location = _Moves(device) if isinstance(device, Mapping) else device
    try:
        yield
    finally:
        settings.map_location = outer
        torch._utils._validate_loaded_sparse_tensors()
