"""Reads a file's data into accelerators' memory, through one small pinned buffer.

Each of the reader's threads reads and checks a block, and copies it to the device while the others
read theirs.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from achar._arrays.view import View
from achar._io.progress import Report, quiet_report
from achar._libraries.torch.accelerators import Link
from achar._libraries.torch.arrays import note_change, torch_dtype
from achar._libraries.torch.reducers import layouts
from achar._native.archive import Entry, Reader


def read_members(
    reader: Reader, entries: Mapping[int, Entry], placement: Callable[[str], Any], report: Report
) -> dict[int, Any]:
    """Return new tensors of bytes for the members whose entries can all lie over them on a device.

    `entries` are by index. The caller reads the other members through the host's memory.
    """
    places: dict[int, set[tuple[Any, int] | None]] = {}
    for index, entry in entries.items():
        if entry.member is not None:
            places.setdefault(entry.member, set()).add(_place_of(reader, index, entry, placement))
    memories = {
        member: torch.empty(place[1], dtype=torch.uint8, device=place[0])
        for member, (place, *others) in places.items()
        if place and not others
    }
    _upload(reader, list(memories.items()), report)
    return memories


def _place_of(
    reader: Reader, index: int, entry: Entry, placement: Callable[[str], Any]
) -> tuple[Any, int] | None:
    if entry.kind != "torch" or entry.offset % torch_dtype(entry).itemsize:
        return None
    device, size = placement(entry.device), reader.stored_size(index)
    return (device, size) if size and device.type in layouts.ADDRESSABLE_DEVICES else None


def fill(reader: Reader, targets: Iterable[tuple[int, View]]) -> list[bool]:
    """Read entries into live tensors of their type, and return which were laid out to allow it."""
    filled, memories = [], []
    for index, view in targets:
        entry = reader.entry(index)
        fits = (view.shape, view.strides) == (entry.shape, entry.strides) and _is_one_run(view)
        filled.append(fits and reader.stored_size(index) == view.nbytes)
        if filled[-1] and entry.member is not None:
            memory = torch.empty(0, dtype=torch.uint8, device=view.device)
            memory.set_(view.storage, view.address - view.storage.data_ptr(), (view.nbytes,), (1,))
            memories.append((entry.member, memory))
            note_change(view.owner)
    _upload(reader, memories, quiet_report())
    return filled


def _is_one_run(view: View) -> bool:
    """Whether the view's values are exactly the `nbytes` bytes at its address, in some order."""
    covered = view.owner.itemsize
    for stride, count in sorted(zip(view.strides, view.shape, strict=True)):
        if count > 1 and stride != covered:
            return False
        covered *= count
    return covered > 0 and not (view.conjugate or view.negative)


def _upload(reader: Reader, memories: list[tuple[int, Any]], report: Report) -> None:
    """Read each member into its tensor of bytes."""
    if not memories:
        return
    # Making a link waits for queued kernels, which may still use even a new tensor's memory.
    links = {device: Link(device) for device in {memory.device for _, memory in memories}}
    staging: Any = None

    def allocate(size: int) -> Any:
        nonlocal staging
        staging = next(iter(links.values())).new_buffer(size)
        return staging.numpy()

    def take(at: int, offset: int, start: int, size: int) -> None:
        memory = memories[at][1]
        # The caller may have made the tensor in inference mode, which is per thread.
        with torch.inference_mode(), links[memory.device].in_use():
            memory.narrow(0, offset, size).copy_(staging.narrow(0, start, size))

    reader.relay(tuple(member for member, _ in memories), allocate, take, report)
