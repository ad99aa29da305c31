"""Writes saved values into live objects: the last step of every restore, after all checks."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from achar import _libraries
from achar._arrays import backends
from achar._arrays.slicing import Part
from achar._arrays.view import View
from achar._io.progress import quiet_report
from achar._load.inert_tree import Stored
from achar._native.archive import Entry, Reader
from achar._state.kinds import CONTENTS, Key, Kind, Parts
from achar._state.session import extent_of

# The buffer size for a tensor that cannot be read straight into its destination.
_PIECE_BYTES = 8 << 20


class Write(NamedTuple):
    """Holds the arguments of `Kind.assign`. An array's contents may be `Stored`, still on disk."""

    obj: Any
    kind: Kind
    name: str
    keys: list[Key]
    changed: Parts


class Writes:
    """Applies a list of writes. Pass `is_verified` if the tensors' checksums were checked."""

    def __init__(self, reader: Reader, writes: Iterable[Write], is_verified: bool = False) -> None:
        self._reader, self._writes, self._is_verified = reader, list(writes), is_verified
        self._stored = [
            (write, stored.index)
            for write in self._writes
            if type(stored := write.changed.get(CONTENTS)) is Stored
        ]

    def check(self) -> None:
        """Raise if a tensor to be written is damaged or absent. Nothing is changed."""
        if not self._is_verified:
            self._reader.check(tuple(index for _, index in self._stored), quiet_report())
            self._is_verified = True

    def prepare(self) -> None:
        """Run the steps that call user code, such as replaying a stream. Call it before `apply`."""
        self.check()
        for write in self._writes:
            write.kind.prepare(write.obj, write.changed)

    def apply(self) -> None:
        self.check()
        self._copy_tensors()
        for obj, kind, _, keys, changed in self._writes:
            kind.assign(obj, keys, {k: v for k, v in changed.items() if type(v) is not Stored})
        for write in self._writes:
            write.kind.finish(write.obj, write.changed)

    def _copy_tensors(self) -> None:
        direct, indirect, on_device = [], [], []
        for write, index in self._stored:
            view = write.kind.view(write.obj)
            if view and _takes_bytes_of(view, self._reader.entry(index)):
                direct.append((extent_of(view), view, write, index))
            elif view and view.device != "cpu" and has_type_of(view, self._reader.entry(index)):
                on_device.append((write, index, view))
            else:
                indirect.append((write, index))
        if on_device:
            pairs = [(index, view) for _, index, view in on_device]
            filled = _libraries.hook("torch", "uploads").fill(self._reader, pairs)
            indirect += [each[:2] for each, done in zip(on_device, filled, strict=True) if not done]
        targets, reached = [], 0
        for (low, high), view, write, index in sorted(direct, key=lambda each: each[0]):
            # Threads that wrote overlapping memory would corrupt each other's checksums.
            if low < reached:
                indirect.append((write, index))
                continue
            reached = high
            targets.append((index, view.address, view.shape, view.strides, view.nbytes))
            _libraries.ask("arrays", "note_change", view.owner)
        self._reader.fill(tuple(targets), quiet_report())
        for write, index in indirect:
            self._copy_in_pieces(write, index)

    def _copy_in_pieces(self, write: Write, index: int) -> None:
        view = write.kind.view(write.obj)
        is_divisible = view is not None and view.shape == self._reader.entry(index).shape
        for place, values in pieces_of(self._reader, index, is_divisible, view and view.kind):
            target = view.owner[place] if view and place else write.obj
            write.kind.assign(target, list(write.kind.parts(target)), {CONTENTS: values})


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
