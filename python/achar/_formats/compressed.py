"""Decompresses a file of bzip2, xz or lzma, so that C can read what is inside."""

import os
import stat
import tempfile
from importlib import import_module

from achar._errors import LoadError
from achar._formats.source import Source, check_expansion
from achar._native.archive import Reader

_PIECE = 1 << 20


def unpack(source: Source, format: str) -> tuple[int, int]:
    """Return the descriptor and the size of a temporary file that has no name."""
    library = import_module("bz2" if format == "bzip2" else "lzma")
    with library.open(source) as stream, tempfile.TemporaryFile() as copy:
        piece = stream.read(_PIECE)
        _check_start(piece, format)
        while piece:
            copy.write(piece)
            check_expansion(copy.tell(), source.size)
            piece = stream.read(_PIECE)
        copy.flush()
        # `convert` lets only those read its output who may read its input.
        everyone = stat.S_IRGRP | stat.S_IROTH
        if source.path and os.stat(source.path).st_mode & everyone == everyone:
            os.fchmod(copy.fileno(), stat.S_IRUSR | everyone)
        return os.dup(copy.fileno()), copy.tell()


def _check_start(start: bytes, format: str) -> None:
    """Refuse something else, such as a tar archive, before all of it is decompressed."""
    if start.startswith((b"BZh", b"\xfd7zXZ", b"\x5d\0\0")) and start[8:9] != b"{":
        raise LoadError("it is compressed twice; decompress it first")
    try:
        Reader(start, f"inside the {format} data").close()
    except LoadError as error:
        if error._is_unknown_format:
            raise
