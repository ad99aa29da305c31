"""Reads and atomically replaces objects behind fsspec URLs."""

import errno
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from achar._io.redaction import check_complete, redacted, redacting

# Stores in which an upload stays invisible until it is completed, and can be aborted.
_STAGING_PROTOCOLS = frozenset({"s3", "gcs"})
_BUCKET_PROTOCOLS = _STAGING_PROTOCOLS | {"abfs", "oss"}
_PART_SIZE = 8 << 20
_MOST_PARTS = 9_000  # S3 takes 10,000


@contextmanager
def filesystem_of(url: str) -> Iterator[tuple[Any, str]]:
    """Yield the fsspec file system that serves `url`, and the path in it. Errors are redacted."""
    check_complete(url)
    try:
        from fsspec.core import url_to_fs
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{redacted(url)} is a URL, which needs fsspec: pip install 'achar[fsspec]'",
            name="fsspec",
        ) from error
    with redacting(url):
        yield url_to_fs(url)


def _has_protocol(filesystem: Any, protocols: frozenset[str]) -> bool:
    own = filesystem.protocol
    return not protocols.isdisjoint([own] if isinstance(own, str) else own)


def check_bucket(filesystem: Any, path: str) -> None:
    """Raise if the bucket of `path` does not exist, which a missing folder would otherwise hide."""
    bucket = path.lstrip("/").partition("/")[0]
    if not _has_protocol(filesystem, _BUCKET_PROTOCOLS) or filesystem.exists(bucket):
        return
    try:
        # `exists` is also false if the credentials reach only a part of the bucket.
        with suppress(PermissionError):
            filesystem.ls(bucket)
    except FileNotFoundError:
        reason = "No such bucket. Correct its name, or create it"
        raise FileNotFoundError(errno.ENOENT, reason, bucket) from None


def move(filesystem: Any, source: str, target: str) -> None:
    from fsspec import AbstractFileSystem

    # The inherited `mv` copies too, but takes a path with `[` or `*` in it for a pattern.
    if type(filesystem).mv is AbstractFileSystem.mv:
        filesystem.cp_file(source, target)
        filesystem.rm_file(source)
    else:
        filesystem.mv(source, target)


@contextmanager
def open_for_ranges(url: str, *, beside: str | None = None) -> Iterator[Any]:
    """Open a URL for reading, with no read-ahead; or the file `beside` it, in the same folder."""
    with filesystem_of(url) as (filesystem, path):
        if beside:
            path = posixpath.join(posixpath.dirname(path), beside)
        # A cached listing would give the size of a version that has since been replaced.
        filesystem.invalidate_cache(path)
        with filesystem.open(path, "rb", cache_type="none") as file:
            yield file


@contextmanager
def replacing(url: str, size: int) -> Iterator[Any]:
    """Yield a file for about `size` bytes, which replaces the object only once it is complete."""
    with filesystem_of(url) as (filesystem, path):
        if _has_protocol(filesystem, _STAGING_PROTOCOLS):
            upload = _staged(filesystem, path, size)
        else:
            upload = _renamed_into_place(filesystem, path)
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
