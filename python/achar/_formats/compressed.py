"""Decompresses a file of bzip2, xz or lzma, so that C can read what is inside."""

import os
import stat
import tempfile
from collections.abc import Iterator
from importlib import import_module
from itertools import chain

from achar._errors import LoadError
from achar._formats.source import Source, check_expansion
from achar._native.archive import Reader

_PIECE = 1 << 20
_PROBE = 1 << 16  # It is small because its size adds to the memory that the reader may take.


def unpack(source: Source, format: str) -> tuple[int, int]:
    """Return the descriptor and the size of a temporary file that has no name."""
    pieces, start = _pieces(source, format), b""
    while len(start) < _PIECE and (piece := next(pieces, None)) is not None:
        start += piece
    _check_start(start, format)
    with tempfile.TemporaryFile() as copy:
        for piece in chain([start], pieces):
            copy.write(piece)
            check_expansion(copy.tell(), source.size)
        copy.flush()
        # `convert` lets only those read its output who may read its input.
        everyone = stat.S_IRGRP | stat.S_IROTH
        if source.path and os.stat(source.path).st_mode & everyone == everyone:
            os.fchmod(copy.fileno(), stat.S_IRUSR | everyone)
        return os.dup(copy.fileno()), copy.tell()


def _pieces(source: Source, format: str) -> Iterator[bytes]:
    """Decompress every stream. `bz2.open` and `lzma.open` stop silently at a damaged later one."""
    module, name = ("bz2", "BZ2") if format == "bzip2" else ("lzma", "LZMA")
    new_stream = getattr(import_module(module), f"{name}Decompressor")
    stream = new_stream()
    while data := source.read(_PIECE):
        while data := data.lstrip(b"\0") if stream.eof else data:  # Zeros may follow a stream.
            stream = new_stream() if stream.eof else stream
            yield stream.decompress(data, _PIECE)
            while not (stream.eof or stream.needs_input):
                yield stream.decompress(b"", _PIECE)
            data = stream.unused_data
    if not stream.eof:
        raise EOFError("it is cut short")


def _check_start(start: bytes, format: str) -> None:
    """Refuse something else, such as a tar archive, before all of it is decompressed."""
    if start.startswith((b"BZh", b"\xfd7zXZ", b"\x5d\0\0")) and start[8:9] != b"{":
        raise LoadError("it is compressed twice; decompress it first")
    try:
        Reader(start[:_PROBE], f"inside the {format} data").close()
    except LoadError as error:
        if error._is_unknown_format:
            raise
