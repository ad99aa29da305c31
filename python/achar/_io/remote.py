"""Finds the fsspec file system behind a URL, and atomically replaces and moves its objects."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from achar._io import uploads
from achar._io.redaction import check_complete, redacted, redacting

# fsspec's caches go on giving their copy after an object is replaced.
_CACHE_LAYER = re.compile(r"(?:^|(?<=::))(simplecache|filecache|blockcache|cached)(?:://)?::")
_BUCKET_PROTOCOLS = ("s3", "gcs", "abfs", "oss")
# botocore's default of 10 would leave some of our requests waiting.
_CONNECTIONS = 32


@contextmanager
def filesystem_of(url: str) -> Iterator[tuple[Any, str]]:
    """Yield the file system that serves `url` past any cache, and the path. Errors are redacted."""
    check_complete(url)
    try:
        from fsspec.core import url_to_fs
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{redacted(url)} is a URL, which needs fsspec: pip install 'achar[fsspec]'",
            name="fsspec",
        ) from error
    with redacting(url):
        yield url_to_fs(_CACHE_LAYER.sub("", url))


def has_protocol(filesystem: Any, *protocols: str) -> bool:
    own = filesystem.protocol
    return not set(protocols).isdisjoint([own] if isinstance(own, str) else own)


def with_many_connections(s3: Any) -> Any:
    """Return a file system with the same options and a larger pool, unless the user sized it."""
    config = {"max_pool_connections": _CONNECTIONS, **s3.config_kwargs}
    return type(s3)(*s3.storage_args, **{**s3.storage_options, "config_kwargs": config})


def forget_listing(filesystem: Any, path: str) -> None:
    """Drop what fsspec remembers of `path`, which may describe a version that has been replaced."""
    filesystem.invalidate_cache(path)
    if has_protocol(filesystem, "abfs"):  # adlfs would keep the folder's listing.
        filesystem.invalidate_cache(path.rpartition("/")[0])


def check_bucket(filesystem: Any, path: str) -> None:
    """Raise if the bucket of `path` does not exist, which a missing folder would otherwise hide."""
    bucket = path.lstrip("/").partition("/")[0]
    if not has_protocol(filesystem, *_BUCKET_PROTOCOLS) or filesystem.exists(bucket):
        return
    try:
        # `exists` is also false if the credentials reach only a part of the bucket.
        with suppress(PermissionError):
            filesystem.ls(bucket)
    except FileNotFoundError:
        reason = "No such bucket. Correct its name, or create it"
        raise FileNotFoundError(errno.ENOENT, reason, bucket) from None


def make_folder(filesystem: Any, path: str) -> None:
    """Do nothing in an object store, where `makedirs` would try to create the bucket."""
    if not has_protocol(filesystem, *_BUCKET_PROTOCOLS):
        filesystem.makedirs(path, exist_ok=True)


def move(filesystem: Any, source: str, target: str) -> None:
    """Rename an object. The source is removed only when the target is complete."""
    from fsspec import AbstractFileSystem

    if has_protocol(filesystem, "gcs"):
        filesystem.mv_file(source, target)
    # The inherited `mv` copies too, but takes a path with `[` or `*` in it for a pattern.
    elif type(filesystem).mv is AbstractFileSystem.mv:
        copy(filesystem, source, target)
        filesystem.rm_file(source)
    else:
        filesystem.mv(source, target)


def copy(filesystem: Any, source: str, target: str) -> None:
    import shutil

    if not has_protocol(filesystem, "abfs"):
        filesystem.cp_file(source, target)
        return
    # adlfs starts Azure's own copy and does not wait for it. Until that ends, the target is empty.
    forget_listing(filesystem, source)
    with filesystem.open(source, "rb") as old, _upload(filesystem, target, old.size) as new:
        shutil.copyfileobj(old, new, uploads.PART_SIZE)


@contextmanager
def open_for_ranges(url: str) -> Iterator[Any]:
    """Open a URL as a file with no read-ahead."""
    with filesystem_of(url) as (filesystem, path):
        forget_listing(filesystem, path)
        with filesystem.open(path, "rb", cache_type="none") as file:
            yield file


@contextmanager
def replacing(url: str, size: int) -> Iterator[Any]:
    """Yield a file for about `size` bytes, which replaces the object only once it is complete."""
    if url.endswith("/"):  # fsspec would drop the slash, and the object would hide the folder.
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), redacted(url))
    with filesystem_of(url) as (filesystem, path):
        with _upload(filesystem, path, size) as file:
            yield file
        forget_listing(filesystem, path)


@contextmanager
def _upload(filesystem: Any, path: str, size: int) -> Iterator[Any]:
    if has_protocol(filesystem, "s3"):
        upload = uploads.to_s3(with_many_connections(filesystem), path, size)
    elif not has_protocol(filesystem, "gcs", "abfs", "hf"):
        upload = _renamed_into_place(filesystem, path)
    else:
        file = filesystem.open(path, "wb", block_size=uploads.part_size_for(size))
        upload = uploads.committed_by_closing(file)
        # In a zonal bucket of GCS, the first write would replace the old object.
        if hasattr(file, "finalize_on_close"):
            file.closed = True
            upload = _renamed_into_place(filesystem, path, finalize_on_close=True)
    with upload as parts:
        yield parts


@contextmanager
def _renamed_into_place(filesystem: Any, path: str, **options: Any) -> Iterator[Any]:
    if filesystem.isdir(path):  # a move would put the file inside it
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    folder, slash, _ = path.rpartition("/")
    temporary = f"{folder}{slash}.achar-{os.urandom(8).hex()}.tmp"
    try:
        with filesystem.open(temporary, "wb", **options) as file:
            yield file
        move(filesystem, temporary, path)
    except BaseException:
        with suppress(Exception):
            filesystem.rm_file(temporary)
        raise
