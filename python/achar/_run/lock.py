"""One job at a time holds a folder."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from achar._errors import SaveError

_NAME = ".lock"
# A POSIX lock is one that a loader's workers do not inherit, but it does not bar its own process.
_held: set[str] = set()


@contextmanager
def holding(folder: str) -> Iterator[None]:
    os.makedirs(folder, exist_ok=True)
    refusal = SaveError(f"another job is running in {folder}. Stop it, or use another folder.")
    if (path := os.path.realpath(os.path.join(folder, _NAME))) in _held:
        raise refusal
    with open(path, "ab") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):  # Otherwise the mount has no locks.
                raise refusal from None
        _held.add(path)
        try:
            yield
        finally:
            _held.remove(path)


def check_shared(folder: str) -> None:
    """For the other ranks, once rank 0 holds its folder. Apart, no step would ever be complete."""
    if not os.path.exists(os.path.join(folder, _NAME)):
        raise SaveError(
            f"{folder} is not the folder that rank 0 has. Give every rank the same one, on a disk "
            "that they all see."
        )
