"""Keeps a cache's folder under `max_bytes`, at a constant cost for each new entry.

Past a few entries, a small file holds the total size for all processes. The folder is then listed
only to find the next entries to remove, and that also corrects the total.
"""

import fcntl
import os
from contextlib import suppress

from achar._cache import folder

_FEW_ENTRIES = 64
_TOTAL_BYTES = 8
_SHARE_KEPT_READY = 8

_oldest: dict[str, list[tuple[int, int, str]]] = {}
"""By folder, the last use, size and path of the entries to remove next, the oldest last."""


def account(path: str, grown: int, max_bytes: int | None) -> None:
    """Count the bytes that writing `path` has added, and remove what does not fit."""
    place = os.path.dirname(path)
    if max_bytes is not None and (size := folder.size_of(path)) > max_bytes:
        folder.remove(path)  # It must not evict the others.
        grown -= size
    try:
        descriptor = _open_total(place, is_limited=max_bytes is not None)
    except OSError:  # There is no need for one, or another user has taken the name.
        if max_bytes is not None:
            _make_room(place, None, max_bytes)
        return
    try:
        with suppress(OSError):  # Without locks the total may drift, until the next listing.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        known = os.read(descriptor, _TOTAL_BYTES)
        total = int.from_bytes(known, signed=True) + grown if known else None
        if max_bytes is not None:
            total = _make_room(place, total, max_bytes)
        if total is not None:
            os.pwrite(descriptor, total.to_bytes(_TOTAL_BYTES, signed=True), 0)
    finally:
        os.close(descriptor)


def forget(place: str) -> None:
    """Drop the total, after entries have been removed in another way."""
    if not folder.is_foreign(path := _total_file(place)):
        folder.remove(path)


def _open_total(place: str, *, is_limited: bool) -> int:
    try:
        return folder.open_private(_total_file(place), os.O_RDWR)
    except FileNotFoundError:
        if not is_limited or len(os.listdir(place)) < _FEW_ENTRIES:
            raise
        return folder.open_private(_total_file(place), os.O_RDWR | os.O_CREAT)


def _total_file(place: str) -> str:
    return f"{place}/.achar-bytes-{os.geteuid()}"


def _make_room(place: str, total: int | None, max_bytes: int) -> int:
    """Remove the entries used longest ago, and return the size of the rest."""
    waiting = _oldest.setdefault(place, [])
    while total is not None and total > max_bytes and waiting:
        used, size, path = waiting.pop()
        with suppress(FileNotFoundError):
            if os.lstat(path).st_mtime_ns == used:
                os.unlink(path)
                total -= size
    if total is not None and total <= max_bytes:
        return total
    found = folder.own_files(place, suffix=".npz").items()
    entries = sorted(((one.st_mtime_ns, one.st_size, path) for path, one in found), reverse=True)
    total = sum(size for _, size, _ in entries)
    while total > max_bytes:
        _, size, path = entries.pop()
        folder.remove(path)
        total -= size
    waiting[:] = entries[len(entries) - len(entries) // _SHARE_KEPT_READY :]
    return total
