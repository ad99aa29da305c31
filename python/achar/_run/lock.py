"""Locks a run's folder, so that only one job uses it at a time."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from achar._errors import SaveError

_NAME = ".lock"
# DataLoader workers do not inherit POSIX locks, but such a lock does not exclude its own process.
_held: set[str] = set()


@contextmanager
def holding(folder: str) -> Iterator[None]:
    os.makedirs(folder, exist_ok=True)
    refusal = SaveError(f"another job is running in {folder}. Stop it, or use another folder.")
    if (path := os.path.realpath(os.path.join(folder, _NAME))) in _held:
        raise refusal
    with _open(path) as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):  # Otherwise the mount has no locks.
                raise refusal from None
        try:
            _held.add(path)
            yield
        finally:
            _held.discard(path)


def _open(path: str) -> IO[bytes]:
    # On a mount of an object store, other machines see a file only once it is written and closed.
    with suppress(FileExistsError), open(path, "xb") as file:
        file.write(b"\n")
    try:
        return open(path, "ab")
    except PermissionError as error:
        if error.errno != errno.EPERM:
            raise
        return open(path, "rb")  # A mount of an object store neither appends nor locks.


def check_shared(folder: str) -> None:
    """Check that this rank sees rank 0's lock file. In separate folders no step would complete."""
    if not os.path.exists(os.path.join(folder, _NAME)):
        raise SaveError(
            f"{folder} is not the folder that rank 0 has. Give every rank the same one, on a disk "
            "that they all see."
        )
