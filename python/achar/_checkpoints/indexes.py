"""Writes an index for each sharded step, through which its shards read as full tensors.

It is made from the ranks' manifests by whichever rank finishes last. A resume does not need it.
"""

import math
import re
from contextlib import suppress
from typing import Any

from achar._checkpoints.catalog import PREFIX, Catalog, Checkpoint
from achar._checkpoints.folders import LocalFolder, peeking, stale_as_missing
from achar._errors import CorruptError
from achar._io.index import write_index
from achar._native.archive import Entry

NAME = re.compile(rf"{PREFIX}[0-9]+\.index\.json")


def name_of(step: int) -> str:
    return f"{PREFIX}{step:09}.index.json"


def refresh(catalog: Catalog) -> None:
    """Write the missing indexes of complete steps, and remove those of all other steps."""
    if not isinstance(folder := catalog.folder, LocalFolder):
        return
    # List the indexes first, or one that another rank writes meanwhile would look stale.
    present = set(filter(NAME.fullmatch, folder.versions()))
    steps = {name_of(e.step): e for e in catalog.checkpoints() if len(e.files) == (e.ranks or 1)}
    for name in present.difference(steps):
        folder.remove(name)
    # A save removes its step's index first, so the steps that have one need not be opened.
    for name in steps.keys() - present:
        with suppress(FileNotFoundError, CorruptError):  # The step is damaged, or being deleted.
            if catalog.is_complete(steps[name]):
                _write(folder, steps[name])


def _write(folder: LocalFolder, checkpoint: Checkpoint) -> None:
    names = [file.name for _, file in sorted(checkpoint.files.items())]
    full: dict[str, _FullTensor] = {}
    for at, file in enumerate(names):
        with peeking(folder, file) as reader:
            shards = {row["tensor"]: row for row in reader.manifest().get("shards", ())}
            # A tensor that is not sharded is taken from rank 0.
            for index in shards if at else range(len(reader)):
                entry = reader.entry(index)
                for name in (entry.name, *entry.aliases) if entry.kind == "torch" else ():
                    own = {"shape": entry.shape, "offsets": [0] * len(entry.shape)}
                    row = shards.get(index, own)
                    name = name.rpartition("@")[0] if index in shards else name
                    full.setdefault(name, _FullTensor(entry, row)).add(at, entry, row)
    tensors = {name: each.described() for name, each in full.items() if each.is_covered()}
    path = folder.path(name_of(checkpoint.step))
    with stale_as_missing():
        write_index(path, names, tensors=tensors, metadata={}, values={}, paths=None)


class _FullTensor:
    def __init__(self, entry: Entry, row: dict[str, Any]) -> None:
        self._shape, self._dtype, self._form = row["shape"], entry.dtype, _form_of(entry, row)
        self._parts: dict[tuple[int, ...], dict[str, Any]] = {}
        self._count = 0

    def add(self, file: int, entry: Entry, row: dict[str, Any]) -> None:
        """Add a shard, unless a replica of it has been added already."""
        offsets = row["offsets"]
        fits = offsets is not None and _form_of(entry, row) == self._form
        if fits and tuple(offsets) not in self._parts:
            place = {"file": file, "name": entry.name, "offsets": offsets}
            self._parts[tuple(offsets)] = place | {"shape": entry.shape}
            self._count += math.prod(entry.shape)

    def is_covered(self) -> bool:
        return self._count == math.prod(self._shape) > 0

    def described(self) -> dict[str, Any]:
        return {"shape": self._shape, "dtype": self._dtype, "parts": list(self._parts.values())}


def _form_of(entry: Entry, row: dict[str, Any]) -> tuple[Any, ...]:
    return entry.dtype, row["shape"], row.get("first_rank")
