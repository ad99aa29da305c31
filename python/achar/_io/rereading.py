"""Keeps what is fetched from a URL or a file object in a temporary file, for a second pass.

A restore reads each tensor twice: to check it, and then to put it in place.
"""

import os
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any


class Scratch:
    """One sparse file, with a region for each source. It takes at most half of the free space."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._descriptor: int | None = None
        self._room = self._size = 0
        self._lock = threading.Lock()
        self._edges: list[int] = []
        """Where the ranges that it holds begin and end, in turn and in rising order."""

    def keeping(self, source: Any) -> Any:
        """Wrap a `Reader`'s source if it is a function. A path or memory is cheap to read again."""
        if type(source) is not tuple or not self._is_open():
            return source
        read, size = source
        base, self._size = self._size, self._size + size

        def read_once(offset: int, size: int) -> Any:
            return self._read(read, base, base + offset, base + offset + size)

        if hasattr(read, "is_remote"):
            vars(read_once)["is_remote"] = True
        return read_once, size

    def _is_open(self) -> bool:
        import tempfile

        if self._descriptor is None:
            with suppress(OSError):  # Without a place for it, the bytes are fetched again.
                file = self._stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
                disk = os.fstatvfs(file.fileno())
                self._descriptor, self._room = file.fileno(), disk.f_bavail * disk.f_frsize // 2
        return self._descriptor is not None

    def _read(self, read: Callable[[int, int], Any], base: int, begin: int, end: int) -> Any:
        """Fetch, in one request, what lies between the ends of the range that are held already."""
        with self._lock:
            first, last = bisect_right(self._edges, begin), bisect_left(self._edges, end)
            low = self._edges[first] if first % 2 else begin
            high = self._edges[last - 1] if last % 2 else end
        if low >= high:
            return self._held(begin, end)
        data = read(low - base, high - low)
        if len(data) != high - low:
            return self._held(begin, low) + data
        self._keep(low, data)
        if (low, high) == (begin, end):
            return data
        return b"".join((self._held(begin, low), data, self._held(high, end)))

    def _held(self, begin: int, end: int) -> bytes:
        assert self._descriptor is not None
        return os.pread(self._descriptor, end - begin, begin)

    def _keep(self, begin: int, data: Any) -> None:
        assert self._descriptor is not None
        end = begin + len(data)
        with suppress(OSError, OverflowError):
            if self._room < len(data) or os.pwrite(self._descriptor, data, begin) < len(data):
                return
            with self._lock:
                self._room -= len(data)
                first, last = bisect_left(self._edges, begin), bisect_right(self._edges, end)
                self._edges[first:last] = [begin][first % 2 :] + [end][last % 2 :]
