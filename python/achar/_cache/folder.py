"""Reads, writes and lists a cache's files. One may run code, so only the user's own count."""

import os
import re
import stat
import time
from contextlib import AbstractContextManager, closing, suppress

from achar._native.archive import Reader, sweep
from achar._save.api import Prepared

# A function's name and a digest of its module and full name, then a call's key or `NOTE`.
_NAME = re.compile(r"\w+-[0-9a-f]{8}-(?:[0-9a-f]{32}\.npz|why\.txt)|\.achar-bytes-\d+")
NOTE = "why.txt"

_OTHERS_MAY_WRITE = stat.S_IWGRP | stat.S_IWOTH
_SMALL_BYTES = 1 << 16
_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK


def is_own_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def is_foreign(path: str) -> bool:
    """Return whether the name is taken by another user's file, or by a symlink."""
    try:
        return not _is_own(os.lstat(path))
    except OSError:
        return False


def open_private(path: str, flags: int) -> int:
    """Open a file that only this user can have written. It serves as the `opener` of `open`."""
    # Check the open file, since another user could swap the name between a check and a read.
    descriptor = os.open(path, flags | _SAFELY, 0o644)
    if not _is_private(os.fstat(descriptor)):
        os.close(descriptor)
        raise PermissionError(f"{path} is not a file of this user's alone")
    return descriptor


def reading(path: str) -> AbstractContextManager[Reader]:
    """Open an entry. A small one is read at once, which is quicker."""
    descriptor = open_private(path, os.O_RDONLY)
    try:
        start = os.read(descriptor, _SMALL_BYTES)
        is_small = len(start) < _SMALL_BYTES
        return closing(Reader(start if is_small else f"/dev/fd/{descriptor}", path))
    finally:
        os.close(descriptor)


def write(path: str, archive: Prepared) -> None:
    if is_foreign(path):
        raise PermissionError(f"{path} is not a file of this user's")
    archive.write(path)
    with suppress(FileNotFoundError):  # Another process may be making room.
        if (mode := os.stat(path).st_mode) & _OTHERS_MAY_WRITE:
            os.chmod(path, stat.S_IMODE(mode) & ~_OTHERS_MAY_WRITE)
        if not _is_private(os.stat(path)):
            os.unlink(path)
            raise PermissionError(f"{os.path.dirname(path)} does not keep a file's owner and mode")
    mark_used(path)


def mark_used(path: str) -> None:
    # The file system's own clock is too coarse to put quick calls in order.
    now = time.time_ns()
    with suppress(OSError):
        os.utime(path, ns=(now, now))


def size_of(path: str) -> int:
    try:
        return os.lstat(path).st_size
    except OSError:
        return 0


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def own_files(folder: str, prefix: str = "", suffix: str = "") -> dict[str, os.stat_result]:
    """List this user's files, after removing the temporary files of killed writers."""
    found = {}
    with suppress(FileNotFoundError):
        sweep(folder, prefix)
        for name in os.listdir(folder):
            if name.startswith(prefix) and name.endswith(suffix) and is_own_name(name):
                with suppress(FileNotFoundError):
                    if _is_own(status := os.lstat(path := f"{folder}/{name}")):
                        found[path] = status
    return found


def _is_own(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and stat.S_ISREG(status.st_mode)


def _is_private(status: os.stat_result) -> bool:
    return _is_own(status) and not status.st_mode & _OTHERS_MAY_WRITE
