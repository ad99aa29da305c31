"""Refers to a file that a save leaves where it is, and checks its content when that comes back."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from xxhash import xxh3_128, xxh3_128_hexdigest

from achar._errors import LoadError

PIECE_BYTES = 256 << 10
"""Digests read their data in pieces of this size, and of a very large source only some."""

_LEAST_BYTES = 2 << 20
_FILE_BYTES = 4 << 30
# A file's times advance in ticks, so a second write just after the first may not change them.
_TICK_NS = 20_000_000


class Allowance:
    """Bounds the bytes that one save reads for its checks."""

    def __init__(self, nbytes: int = _FILE_BYTES) -> None:
        self._left = nbytes

    def stride_for(self, nbytes: int) -> int:
        """Return `n`, for reading every `n`th piece. It is 1 while the allowance lasts."""
        stride = max(1, -(-nbytes // max(self._left, _LEAST_BYTES)))
        self._left -= nbytes // stride
        return stride


def sampled(starts: range, stride: int) -> list[int]:
    """Return the starts of every `stride`th piece, and of the last."""
    return [*starts[:-1:stride], *starts[-1:]]


class Reference(NamedTuple):
    """The arguments of `file_checked`."""

    path: str
    relative: str | None
    """The same path from the working directory, if it lies under that."""
    size: int
    is_whole: bool
    """Whether the file ends after `size` bytes. Otherwise the rest is of no concern."""
    stride: int
    digest: str
    stamp: str
    """Changes whenever the file is written, so an equal one spares reading it again."""


_known: dict[tuple[str, int], tuple[str, int, str]] = {}
"""By path and size, the stamp, stride and digest from when this process last read a file."""


def place_of(path: str) -> tuple[str, str | None]:
    """Return a path in both forms, so that a project's folder may move."""
    relative = os.path.relpath(path)
    return os.path.abspath(path), None if relative.split(os.sep)[0] == os.pardir else relative


class MappedFiles:
    """The files that this process has mapped. One may have been replaced or deleted since."""

    def __init__(self) -> None:
        self._spans: dict[bytes, list[bytes]] = {}
        with suppress(OSError), open("/proc/self/maps", "rb") as file:
            for row in (line.rstrip(b"\n").split(None, 5) for line in file):
                self._spans.setdefault(row[-1], []).append(row[0])

    def has(self, path: str, address: int | None = None) -> bool:
        """Whether `path` still names the mapped file, or the one at `address`."""
        if not (self._spans and os.path.isfile(path)):
            return os.path.isfile(path)  # Only Linux can tell whether it is the same file.
        real = os.fsencode(os.path.realpath(path))
        if address is None:
            return real in self._spans and real + b" (deleted)" not in self._spans
        spans = (span.split(b"-") for span in self._spans.get(real, ()))
        return any(int(low, 16) <= address < int(high, 16) for low, high in spans)


def refer_to(path: str, allowance: Allowance, size: int | None = None) -> Reference:
    """Refer to the first `size` bytes of a file, or all. An unchanged file is read only once."""
    place, stamp, length = place_of(path), stamp_of(path), os.path.getsize(path)
    size = length if size is None else size
    known = _known.get((place[0], size))
    if known is None or known[0] != stamp:
        stride = allowance.stride_for(size)
        known = _known[place[0], size] = stamp, stride, _digest_of(path, size, stride)
    return Reference(*place, size, size == length, *known[1:], stamp)


def difference(path: str, saved: Reference) -> str | None:
    """Say how the file at `path` differs from the one that was saved, if it does."""
    if not os.path.isfile(path):
        return "is gone"
    if (length := os.path.getsize(path)) < saved.size or (saved.is_whole and length > saved.size):
        return f"has {length} bytes, and had {saved.size}"
    known = stamp_of(path), saved.stride, saved.digest
    key = os.path.abspath(path), saved.size
    is_untouched = known[0] == saved.stamp or _known.get(key) == known
    if not is_untouched and _digest_of(path, saved.size, saved.stride) != saved.digest:
        return "has other content now"
    _known[key] = known
    return None


def file_checked(
    path: str, relative: str | None, size: int, is_whole: bool, stride: int, digest: str, stamp: str
) -> str:
    """Return the path of the file that was referred to, which has to hold what it did."""
    saved = Reference(path, relative, size, is_whole, stride, digest, stamp)
    if relative and os.path.abspath(relative) != path and not difference(relative, saved):
        return os.path.abspath(relative)
    if fault := difference(path, saved):
        raise LoadError(
            f"the data in {path!r} was saved only as a reference, and that file {fault}. Put the "
            "original back, or take the weights alone with achar.load_into."
        )
    return path


def stamp_of(path: str) -> str:
    """Return a text that changes whenever the file is written or replaced."""
    if 0 <= time.time_ns() - os.stat(path).st_ctime_ns < _TICK_NS:
        time.sleep(_TICK_NS / 1e9)
    status = os.stat(path)
    facts = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return xxh3_128_hexdigest(repr(facts).encode())


def _digest_of(path: str, size: int, stride: int) -> str:
    digest = xxh3_128()
    with open(path, "rb") as file:
        for start in sampled(range(0, size, PIECE_BYTES), stride):
            file.seek(start)
            digest.update(file.read(min(PIECE_BYTES, size - start)))
    return digest.hexdigest()
