"""Reads and atomically replaces objects behind fsspec URLs."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

# Stores in which an upload stays invisible until it is completed, and can be aborted.
_STAGING_PROTOCOLS = frozenset({"s3", "gcs"})
_PART_SIZE = 8 << 20
_MOST_PARTS = 9_000  # S3 takes 10,000


def filesystem_of(url: str) -> tuple[Any, str]:
    """Return the fsspec file system that serves `url`, and the path within it."""
    try:
        from fsspec.core import url_to_fs
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{url} is a URL, which needs fsspec: pip install 'achar[fsspec]'", name="fsspec"
        ) from error
    return url_to_fs(url)


def move(filesystem: Any, source: str, target: str) -> None:
    from fsspec import AbstractFileSystem

    # The inherited `mv` copies too, but takes a path with `[` or `*` in it for a pattern.
    if type(filesystem).mv is AbstractFileSystem.mv:
        filesystem.cp_file(source, target)
        filesystem.rm_file(source)
    else:
        filesystem.mv(source, target)


@contextmanager
def open_for_ranges(url: str) -> Iterator[Any]:
    """Open a URL for reading, with no read-ahead."""
    filesystem, path = filesystem_of(url)
    # A cached listing would give the size of a version that has since been replaced.
    filesystem.invalidate_cache(path)
    with filesystem.open(path, "rb", cache_type="none") as file:
        yield file


@contextmanager
def replacing(url: str, size: int) -> Iterator[Any]:
    """Yield a file for about `size` bytes, which replaces the object only once it is complete."""
    filesystem, path = filesystem_of(url)
    protocols = filesystem.protocol
    if _STAGING_PROTOCOLS.isdisjoint([protocols] if isinstance(protocols, str) else protocols):
        upload = _renamed_into_place(filesystem, path)
    else:
        upload = _staged(filesystem, path, size)
    with upload as file:
        yield file
    filesystem.invalidate_cache(path)


@contextmanager
def _staged(filesystem: Any, path: str, size: int) -> Iterator[Any]:
    part_size = max(_PART_SIZE, size // _MOST_PARTS)
    file = filesystem.open(path, "wb", block_size=part_size, autocommit=False)
    try:
        yield file
        file.close()
        file.commit()
    except BaseException:
        # Mark it closed, or its finalizer would upload the rest of the buffer.
        file.closed = True
        with suppress(Exception):
            file.discard()
        raise


@contextmanager
def _renamed_into_place(filesystem: Any, path: str) -> Iterator[Any]:
    if filesystem.isdir(path):  # a move would put the file inside it
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    folder, slash, _ = path.rpartition("/")
    temporary = f"{folder}{slash}.achar-{os.urandom(8).hex()}.tmp"
    try:
        with filesystem.open(temporary, "wb") as file:
            yield file
        move(filesystem, temporary, path)
    except BaseException:
        with suppress(Exception):
            filesystem.rm_file(temporary)
        raise
