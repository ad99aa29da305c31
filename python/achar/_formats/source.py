"""Presents the files that C has open to the libraries, and turns their failures into achar's."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from achar._errors import CorruptError, Error, LoadError
from achar._native.archive import LIMITS


class Host:
    """The C reader. Its file 0 is the one that was opened, and `add(name)` opens another."""

    def __init__(
        self,
        read: Callable[[int, int, memoryview], None],
        add: Callable[[str], tuple[int, int]],
        is_salvaging: bool,
    ) -> None:
        self.read, self.add, self.is_salvaging = read, add, is_salvaging
        self.others: dict[str, tuple[int, int]] = {}
        """The number and the size of each file that was added."""


class Source(io.RawIOBase):
    """One of the host's files, or its `size` bytes from `start`."""

    def __init__(
        self, host: Host, number: int, size: int, path: str | None = None, start: int = 0
    ) -> None:
        self.host, self.size, self.path = host, size, _real_name(path)
        self._number, self._start, self._position = number, start, 0

    def require(self, offset: int, size: int) -> None:
        """Refuse a file that lacks this range, unless a repair is to save what it has."""
        if not self.host.is_salvaging:
            self.check_range(offset, size)

    def read_at(self, offset: int, size: int) -> bytearray:
        self.check_range(offset, size)
        data = bytearray(size)
        self._fill(offset, memoryview(data))
        return data

    def window(self, offset: int, size: int) -> "Source":
        self.check_range(offset, size)
        return Source(self.host, self._number, size, start=self._start + offset)

    def beside(self, name: str) -> "Source":
        """Open a file that the opened one names, which has to lie in its folder."""
        if name not in self.host.others:
            self.host.others[name] = self.host.add(name)
        return Source(self.host, *self.host.others[name], name)

    def check_range(self, offset: int, size: int) -> None:
        if not 0 <= offset <= offset + size <= self.size:
            what = repr(os.path.basename(self.path)) if self._number and self.path else "the file"
            raise CorruptError(
                f"{what} is cut short: it has {self.size} bytes, "
                f"and {size} are needed at byte {offset}"
            )

    def _fill(self, offset: int, room: memoryview) -> None:
        try:
            self.host.read(self._number, self._start + offset, room)
        except Exception as error:
            error._is_from_source = True  # type: ignore[attr-defined]
            raise

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer).cast("B")[: max(self.size - self._position, 0)]
        if room:
            self._fill(self._position, room)
        self._position += len(room)
        return len(room)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max((0, self._position, self.size)[whence] + offset, 0)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def _real_name(path: str | None) -> str | None:
    """An open file reaches C as a descriptor's path, whose folder holds the process's others."""
    if path is None or not path.startswith(("/proc/", "/dev/fd/", "/dev/stdin")):
        return path
    target = os.path.realpath(path)
    return target if os.path.exists(target) and os.path.samefile(path, target) else None


@contextmanager
def translating(format: str, extra: str | None = None) -> Iterator[None]:
    """A library may raise anything at a damaged file. A failure to read the bytes is no damage."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except ImportError as error:
        advice = f": pip install 'achar[{extra}]'" if extra else ""
        raise LoadError(f"reading this {format} file needs a library ({error}){advice}") from error
    except Exception as error:
        if hasattr(error, "_is_from_source") or (isinstance(error, OSError) and error.errno):
            raise
        raise CorruptError(
            f"the {format} data is damaged: {error or type(error).__name__}"
        ) from error


def check_limit(count: int, limit: str, what: str) -> None:
    if count > LIMITS[limit]:
        raise LoadError(f"it has too many {what}; the limit is {LIMITS[limit]}")


def check_expansion(size: int, stored: int) -> None:
    if size > max(LIMITS["expansion_floor"], stored * LIMITS["expansion"]):
        raise LoadError(
            f"its {stored} bytes expand to {size} or more; past {LIMITS['expansion_floor']} bytes, "
            f"the limit on expansion is {LIMITS['expansion']} times"
        )
