"""Notes which arrays are in memory that child processes share, and puts them there again.

Arrays that overlap move together: to torch's shared memory if a tensor among them is listed, and
otherwise to multiprocessing's, which its shared values need.
"""

import sys
from collections.abc import Mapping
from typing import Any

from achar._arrays import backends
from achar._arrays.view import View
from achar._errors import CorruptError, LoadError
from achar._native.archive import Reader

MANIFEST_KEY = "shared"
_COUNT_KEY = "shared_among"


def describe(views: list[View]) -> dict[str, Any]:
    """Return the manifest's keys for those that are shared."""
    is_shared = {kind: backends.of(kind).is_shared for kind in {view.kind for view in views}}
    found = [at for at, view in enumerate(views) if is_shared[view.kind](view)]
    for arena in _arenas():
        inside = [at for at, view in enumerate(views) if view.address in arena and view.nbytes]
        arrays = [views[at] for at in inside if views[at].kind == "numpy"]
        found += (
            at
            for at in inside
            if views[at].kind == "numpy"
            or not any(0 <= views[at].address - each.address < each.nbytes for each in arrays)
        )
    return {MANIFEST_KEY: sorted(found), _COUNT_KEY: len(views)} if found else {}


def _arenas() -> list[range]:
    """Return the addresses of the memory from which multiprocessing makes its shared values."""
    if (heap := sys.modules.get("multiprocessing.heap")) is None:
        return []
    from ctypes import addressof, c_char

    maps = (arena.buffer for arena in heap.BufferWrapper._heap._arenas)
    return [range(at := addressof(c_char.from_buffer(each)), at + len(each)) for each in maps]


def share(reader: Reader, arrays: dict[int, Any], manifest: Mapping[str, Any]) -> None:
    """Move the listed entries to shared memory, with the other `arrays` that overlap them."""
    if manifest.get(_COUNT_KEY, len(reader)) != len(reader):
        return  # `convert` has dropped entries, and so renumbered the rest.
    indexes, valid = manifest[MANIFEST_KEY], range(len(reader))
    if type(indexes) is not list or not all(type(at) is int and at in valid for at in indexes):
        raise CorruptError(f"{reader.label} lists its shared tensors wrongly")
    listed = list(map(reader.entry, indexes))
    by_torch = {entry.member for entry in listed if entry.kind == "torch"}
    groups: dict[int | None, list[int]] = {entry.member: [] for entry in listed}
    for at, entry in ((at, reader.entry(at)) for at in arrays):
        if entry.member is not None and entry.member in groups and entry.nbytes:
            groups[entry.member].append(at)
    try:
        for member, group in groups.items():
            tensors = [arrays[at] for at in group if reader.entry(at).kind == "torch"]
            others = [at for at in group if reader.entry(at).kind != "torch"]
            shared = _moved(tensors, [arrays[at] for at in others], member in by_torch)
            for at, array in zip(others, shared, strict=False):
                arrays[at] = array
    except (OSError, RuntimeError) as error:
        raise LoadError(
            f"{reader.label} has tensors that were in shared memory, and the system refuses more "
            f"of that ({error}). With mmap=True they load unshared."
        ) from error


def _moved(tensors: list[Any], arrays: list[Any], is_by_torch: bool) -> list[Any]:
    """Move the tensors in place, and return replacements for the arrays."""
    tensors = [tensor for tensor in tensors if tensor.is_cpu]
    if is_by_torch:
        moves = [move for tensor in tensors if (move := backends.of("torch").share(tensor))]
        return backends.of("numpy").share(arrays, moves)
    storages = [backends.of("torch").bytes_of(tensor) for tensor in tensors]
    shared = backends.of("numpy").share([*arrays, *storages], [])
    for tensor, memory in zip(tensors, shared[len(arrays) :], strict=True):
        backends.of("torch").move_to(tensor, memory)
    return shared
