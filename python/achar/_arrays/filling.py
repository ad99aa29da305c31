"""Reads a file's entries into arrays that exist already."""

from collections.abc import Iterator, Sequence
from typing import Any

from achar import _libraries
from achar._arrays import backends
from achar._arrays.slicing import Part
from achar._arrays.view import View, extent_of
from achar._io.progress import quiet_report
from achar._native.archive import Entry, Reader

# The buffer size for a tensor that cannot be read straight into its destination.
_PIECE_BYTES = 8 << 20


def fill(reader: Reader, targets: Sequence[tuple[int, View | None]]) -> list[int]:
    """Read entries, by index, straight into views. Return the positions of the targets that differ
    in type or layout, or overlap, which the caller copies from `pieces_of`."""
    direct, on_device, left = [], {}, []
    for at, (index, view) in enumerate(targets):
        if view and _takes_bytes_of(view, reader.entry(index)):
            direct.append((extent_of(view), at, index, view))
        elif view and view.device != "cpu" and has_type_of(view, reader.entry(index)):
            on_device[at] = index, view
        else:
            left.append(at)
    if on_device:
        filled = _libraries.hook("torch", "uploads").fill(reader, on_device.values())
        left += [at for at, is_filled in zip(on_device, filled, strict=True) if not is_filled]
    memories, reached = [], 0
    for (low, high), at, index, view in sorted(direct):
        # Threads that wrote overlapping memory would corrupt each other's checksums.
        if low < reached:
            left.append(at)
            continue
        reached = high
        memories.append((index, view.address, view.shape, view.strides, view.nbytes))
        _libraries.ask("arrays", "note_change", view.owner)
    reader.fill(tuple(memories), quiet_report())
    return left


def has_type_of(view: View, entry: Entry) -> bool:
    return view.dtype == entry.descr or (view.dtype == entry.dtype and entry.descr[1] != ">")


def _takes_bytes_of(view: View, entry: Entry) -> bool:
    is_plain = view.device == "cpu" and not (view.conjugate or view.negative or view.read_only)
    return is_plain and view.nbytes > 0 and view.shape == entry.shape and has_type_of(view, entry)


def pieces_of(
    reader: Reader, index: int, is_divisible: bool = True, library: str | None = None
) -> Iterator[tuple[tuple[slice, ...], Any]]:
    """Yield an entry's values in pieces of bounded size, each with its slices of the full array."""
    entry = reader.entry(index)
    if not is_divisible or entry.nbytes <= _PIECE_BYTES or not entry.shape:
        yield (), backends.read_entry(reader, index, library)
        return
    # Cut along the outermost axis in the file, so that each byte is read and inflated once.
    axis = max(range(len(entry.shape)), key=lambda i: (entry.shape[i] > 1, abs(entry.strides[i])))
    size = entry.shape[axis]
    step = max(_PIECE_BYTES * size // entry.nbytes, 1)
    for start in range(0, size, step):
        shape = (*entry.shape[:axis], min(step, size - start), *entry.shape[axis + 1 :])
        part = Part(entry.offset + start * entry.strides[axis], shape, entry.strides)
        values = backends.read_parts(reader, index, library or entry.kind, [part], shape)
        yield (*[slice(None)] * axis, slice(start, start + step)), values
