"""Adapts a path, a binary file object or an fsspec URL for the C reader and writer."""

import errno
import io
import os
import re
import stat
import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from achar._io import sequence
from achar._io.redaction import redacted, redacting
from achar._io.rereading import Scratch
from achar._native.archive import Reader, sweep

File = str | bytes | os.PathLike[str] | os.PathLike[bytes] | IO[bytes] | io.BufferedIOBase
Target = str | tuple[Callable[[bytes], object], Callable[[int, bytes], object] | None]

_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
_LONGEST_PATH = 4096
# Removing killed writers' temporary files lists the folder, which would slow a small save.
_SWEEP_FROM_BYTES = 64_000_000

recently_read: deque[str] = deque(maxlen=256)
"""The paths and URLs that the program has read, by which `Checkpoints` notices a resume."""


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def location_of(file: File) -> str | None:
    """Return the path or URL, or `None` for a file object. It resolves `file://` and `~`."""
    if isinstance(file, bytes) and (b"\0" in file or len(file) > _LONGEST_PATH):
        raise TypeError("bytes are taken for a path; wrap a file's contents in io.BytesIO")
    # Test for `close`: some path classes have `read`, and some open files are PathLike.
    if isinstance(file, str | bytes | os.PathLike) and not hasattr(file, "close"):
        location = os.fsdecode(file).removeprefix("file://")
        return os.path.expanduser(location) if location.startswith("~") else location
    if hasattr(file, "read") or hasattr(file, "write"):
        return None
    # A remote UPath is no PathLike, and its text is its URL.
    if hasattr(file, "protocol") and is_url(str(file)):
        return str(file)
    raise TypeError(f"expected a path, a URL or a binary file object, not {type(file).__name__}")


def absolute(file: File) -> File:
    """Make a relative path absolute, so that a later `chdir` does not affect it."""
    location = location_of(file)
    if location is None or is_url(location) or os.path.isabs(location):
        return file
    return os.path.join(os.getcwd(), location)


def identity_of(file: File) -> Hashable:
    """Return a key that is equal for all paths to one file."""
    location = location_of(file)
    if location is None:
        return id(file)
    return location if is_url(location) else os.path.realpath(location)


def label_of(file: File) -> str:
    """Return the name of `file` for error messages."""
    name = location_of(file) or getattr(file, "name", None)
    return redacted(name) if isinstance(name, str) else f"<{type(file).__name__}>"


@contextmanager
def reading(
    file: File, *, is_peek: bool = False, has_packs: bool = True, rereads: bool = False
) -> Iterator[Reader]:
    """Open a checkpoint of any format. A file object is read from its position, and left after it.

    Here and in the reader's methods, a failed system call is an `OSError` with its number and the
    file's name, damage is a `CorruptError`, and any other refusal is a `LoadError`. Unless
    `has_packs`, an incremental checkpoint is opened alone, and its tensors are absent. If the
    caller `rereads`, what comes from a URL or a file object is fetched only once.
    """
    with ExitStack() as stack:
        keep = Scratch(stack).keeping if rereads else lambda source: source
        if (location := location_of(file)) is None:
            reader = _reader_of_next(file, stack, has_packs, keep, is_first=not is_peek)
        elif is_url(location):
            reader = _reader_of_url(location, stack, has_packs, keep)
        else:
            reader = Reader(_source_of_path(location, stack), label_of(file), _beside(has_packs))
        stack.callback(reader.close)
        location = None if is_peek else location_of(absolute(file))
        yield reader
        if location:
            recently_read.append(location)


def _reader_of_url(
    url: str, stack: ExitStack, has_packs: bool, keep: Callable[[Any], Any]
) -> Reader:
    from achar._io.downloads import Place, Ranges

    place, label = Place(url, stack), redacted(url)
    sources: dict[str, Any] = {}  # A name that is asked for again gets the same version.

    def source_of(opened: Any) -> Any:
        if isinstance(opened, Ranges):
            return keep((opened, opened.size))
        with redacting(url):
            return keep(_source_of_file(opened, stack, url))

    def open_beside(name: str) -> Any:
        if has_packs and name not in sources:
            sources[name] = source_of(place.open_beside(name))
        return sources.get(name)

    if (opened := place.open()) is not None:
        return Reader(source_of(opened), label, open_beside)
    try:
        return Reader(None, label, open_beside)
    except FileNotFoundError:
        if place.refusal:
            raise place.refusal from None
        if sources or not (name := place.only_model()):
            raise
    return Reader(open_beside(name), label, open_beside)


def _reader_of_next(
    file: Any, stack: ExitStack, has_packs: bool, keep: Callable[[Any], Any], is_first: bool
) -> Reader:
    check_binary(file, "read")
    label = label_of(file)
    if not _can_seek(file) or sequence.is_compressed_zip(file):
        file = stack.enter_context(sequence.copy_of_next(file))
    start = file.tell()
    size = sequence.size_of_next(file, label)
    reader = Reader(keep(_part(file, start, size)), label, _beside(has_packs), is_first)
    end = start + max(size - reader.trailing, 1)
    file.seek(end)
    stack.callback(lambda: getattr(file, "closed", False) or file.seek(end))  # Reads may move it.
    return reader


def _beside(has_packs: bool) -> Callable[[str], None] | None:
    return None if has_packs else lambda name: None


def _source_of_path(path: str, stack: ExitStack) -> str:
    if stat.S_ISFIFO(os.stat(path).st_mode):
        with open(path, "rb") as pipe:
            return _spool(pipe, stack)
    return path


def _source_of_file(file: Any, stack: ExitStack, url: str) -> Any:
    if not _can_seek(file):
        return _spool(file, stack)
    file.seek(0, os.SEEK_END)
    return _part(file, 0, file.tell(), url)


def _part(file: Any, start: int, size: int, url: str = "") -> Any:
    if type(file) is io.BytesIO:
        return memoryview(file.getvalue())[start : start + size]
    # Given a path, C can read on several threads and map the file.
    if start == 0 and (descriptor := _descriptor(file)) is not None:
        file.flush()
        same_file = f"/proc/self/fd/{descriptor}"
        if os.fstat(descriptor).st_size == size and os.access(same_file, os.R_OK):
            return same_file
    return _range_reader(file, start, url), size


def check_binary(file: Any, method: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f'{label_of(file)} has to be opened in binary mode, as "{method[0]}b"')
    if (
        _descriptor(file) is not None
        and not (file.readable if method == "read" else file.writable)()
    ):
        raise io.UnsupportedOperation(f'{label_of(file)} has to be opened as "{method[0]}b"')


def _can_seek(file: Any) -> bool:
    try:
        return bool(file.seekable())
    except AttributeError:  # A member of a streamed tar file has the method, but it fails so.
        return hasattr(file, "seek") and not hasattr(file, "seekable")


def _spool(file: Any, stack: ExitStack) -> str:
    """Copy a pipe to a temporary file, since formats keep their indexes at the end."""
    import shutil
    import tempfile

    # It gets a folder of its own, because a file may name the files beside it.
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="achar-"))
    with open(os.path.join(folder, "copy"), "wb") as copy:
        shutil.copyfileobj(file, copy, 1 << 20)
    return copy.name


def _range_reader(file: Any, start: int, url: str) -> Callable[[int, int], memoryview]:
    """Return `read(offset, size)`. It caches the last range, which a strided slice rereads."""
    position = threading.Lock()
    kept_offset, kept = 0, b""

    def read(offset: int, size: int) -> memoryview:
        nonlocal kept_offset, kept
        with position:
            if not kept_offset <= offset <= kept_offset + len(kept) - size:
                with redacting(url):
                    file.seek(start + offset)
                    kept_offset, kept = offset, _read_fully(file, size)
            return memoryview(kept)[offset - kept_offset :][:size]

    return read


def _read_fully(file: Any, size: int) -> bytes:
    pieces = []
    while size > 0 and (piece := file.read(size)):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


@contextmanager
def writing(file: File, size: int, durable: bool) -> Iterator[Target]:
    """Yield a C target for about `size` bytes. A failure leaves a path or a URL unchanged."""
    location = location_of(file)
    if location is None:
        check_binary(file, "write")
        file = _unwrapped(file)
        yield _writer(file), _patcher(file)
        _flush(file, durable)
    elif is_url(location):
        from achar._io import remote

        with remote.replacing(location, size) as upload:
            yield _writer(upload), None
    else:
        if size >= _SWEEP_FROM_BYTES:
            with suppress(OSError):  # The write reports any real problem.
                sweep(*os.path.split(os.path.realpath(location)))
        sys.audit("achar.write", location)
        yield location


def _unwrapped(file: Any) -> Any:
    """Return the real file behind a `NamedTemporaryFile`, which can be synced."""
    return getattr(file, "file", file) if type(file).__module__ == "tempfile" else file


def _writer(file: Any) -> Callable[[bytes], object]:
    if not isinstance(file, io.RawIOBase):
        return file.write

    def write_all(data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            written = file.write(rest)
            if written is None:
                raise BlockingIOError(errno.EAGAIN, "cannot save to a file that does not block")
            rest = rest[written:]

    return write_all


def _descriptor(file: Any) -> int | None:
    """Return the descriptor of a plain regular file; `None` for a wrapper such as `GzipFile`."""
    is_buffered = type(file) in (io.BufferedReader, io.BufferedWriter, io.BufferedRandom)
    raw = file.raw if is_buffered else file
    if type(raw) is io.FileIO and stat.S_ISREG(os.fstat(raw.fileno()).st_mode):
        return raw.fileno()
    return None


def _patcher(file: Any) -> Callable[[int, bytes], None] | None:
    """Return `patch(offset, data)` for memory. A file may be on a mount that only appends."""
    if type(file) is not io.BytesIO:
        return None
    start = file.tell()

    def patch(offset: int, data: bytes) -> None:
        end = file.tell()
        file.seek(start + offset)
        file.write(data)
        file.seek(end)

    return patch


def _flush(file: Any, durable: bool) -> None:
    if hasattr(file, "flush"):
        file.flush()
    if durable and (descriptor := _descriptor(file)) is not None:
        os.fsync(descriptor)
