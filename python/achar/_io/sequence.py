"""Finds where one checkpoint ends in an open file that may hold more after it."""

import struct
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

from achar._errors import LoadError

_ZIP_START, _ZIP_END, _ZIP64_LOCATOR = b"PK\3\4", b"PK\5\6", b"PK\6\7"
_END_RECORD = struct.Struct("<12xIIH")  # The directory's size and offset, and the comment's size.
_LOCATOR = struct.Struct("<4s4xQ4x")
_ZIP64_END_SIZE = 56
_ENDING_SIZE = _LOCATOR.size + _END_RECORD.size
_PIECE_SIZE = 1 << 20

_unread: dict[int, IO[bytes]] = {}
"""By the id of a stream, a copy of what was taken from it and has not been loaded yet."""


class EndOfFileError(LoadError, EOFError):
    """An open file has nothing after its position."""


def size_of_next(file: Any, label: str) -> int:
    """Return the size of the ZIP at the position, or else of all the rest. It moves `file`."""
    start = file.tell()
    head = file.read(len(_ZIP_START))
    if not head:
        hint = " after its position; to read it from the start, seek(0)" if start else ""
        raise EndOfFileError(f"{label} has nothing more to load: the file is empty{hint}")
    file.seek(0, 2)
    size = file.tell() - start
    if head != _ZIP_START or size < _ENDING_SIZE:
        return size
    file.seek(start + size - _ENDING_SIZE)
    if _find_end(file.read(_ENDING_SIZE), size - _ENDING_SIZE) == size:
        return size
    file.seek(start)
    return min(_measure(iter(partial(file.read, _PIECE_SIZE), b"")) or size, size)


def is_compressed_zip(file: Any) -> bool:
    """Such a file can seek, but only by decompressing everything again."""
    package = type(file).__module__.partition(".")[0]
    return package in ("gzip", "bz2", "lzma", "compression") and file.peek(1)[:1] == _ZIP_START[:1]


@contextmanager
def copy_of_next(stream: Any) -> Iterator[IO[bytes]]:
    """Yield a temporary file that is at the stream's next checkpoint."""
    import tempfile

    copy = _unread.pop(id(stream), None) or tempfile.TemporaryFile()  # noqa: SIM115
    try:
        if not copy.tell():
            _copy_next(stream, copy)
            copy.seek(0)
        yield copy
        if copy.read(1):
            copy.seek(-1, 1)
            with suppress(TypeError):  # The stream's class may allow no weak reference.
                weakref.finalize(stream, _forget, id(stream))
                _unread[id(stream)] = copy
    finally:
        if _unread.get(id(stream)) is not copy:
            copy.close()


def _forget(stream_id: int) -> None:
    if copy := _unread.pop(stream_id, None):
        copy.close()


def _copy_next(stream: Any, copy: IO[bytes]) -> None:
    """Copy up to the end of a ZIP if the stream can peek, and otherwise to the stream's end."""
    if not hasattr(stream, "peek"):
        while piece := stream.read(_PIECE_SIZE):
            copy.write(piece)
        return

    def pieces() -> Iterator[bytes]:
        while piece := stream.peek(_PIECE_SIZE):
            yield piece
            copy.write(stream.read(len(piece)))

    if size := _measure(pieces()):
        copy.write(stream.read(size - copy.tell()))


def _measure(pieces: Iterable[bytes]) -> int | None:
    """Return the size of the ZIP that the pieces start with. It takes none after its end record."""
    tail, offset = b"", 0
    for piece in pieces:
        window = tail + piece
        if end := _find_end(window, offset - len(tail)):
            return end
        tail, offset = window[1 - _ENDING_SIZE :], offset + len(piece)
    return None


def _find_end(window: bytes, offset: int) -> int | None:
    """Find an end record that counts from byte 0, as that of a ZIP inside a tensor does not."""
    at = -1
    while 0 <= (at := window.find(_ZIP_END, at + 1)) <= len(window) - _END_RECORD.size:
        size, start, comment_size = _END_RECORD.unpack_from(window, at)
        if at >= _LOCATOR.size:
            magic, zip64_end = _LOCATOR.unpack_from(window, at - _LOCATOR.size)
            if magic == _ZIP64_LOCATOR:
                start, size = zip64_end, _ZIP64_END_SIZE + _LOCATOR.size
        if start + size == offset + at and size:
            return offset + at + _END_RECORD.size + comment_size
    return None
