"""The fastest ways known to move bytes on Linux, with no format and no checksum."""

import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

PIECE = 4 << 20
CPUS = len(os.sched_getaffinity(0))


def pages(size: int, huge: bool = True) -> np.ndarray:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE if huge else mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.uint8)


def in_threads(work: Callable[[range], object], size: int, threads: int) -> None:
    shares = [range(first * PIECE, size, threads * PIECE) for first in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, shares))


def write(data: np.ndarray, path: Path, *, threads: int, direct: bool, sync: bool) -> None:
    """A direct write goes through one copy into an aligned buffer, as any real data must."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | (os.O_DIRECT if direct else 0))

    def work(offsets: range) -> None:
        buffer = pages(PIECE)
        for offset in offsets:
            piece = data[offset : offset + PIECE]
            if direct:
                buffer[: len(piece)] = piece
            os.pwrite(descriptor, buffer if direct else piece, offset)

    os.posix_fallocate(descriptor, 0, len(data))
    in_threads(work, len(data), threads)
    if sync:
        os.fsync(descriptor)
    os.close(descriptor)


def read(path: Path, *, threads: int, direct: bool = False, huge: bool = True) -> np.ndarray:
    size = path.stat().st_size
    data = pages(size + PIECE, huge)
    descriptor = os.open(path, os.O_RDONLY | (os.O_DIRECT if direct else 0))

    def work(offsets: range) -> None:
        for offset in offsets:
            os.preadv(descriptor, [data[offset : offset + PIECE]], offset)

    in_threads(work, size, threads)
    os.close(descriptor)
    return data


def mapped(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)


def sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cache(path: Path) -> None:
    """Puts a file into the page cache in the same way, whoever wrote it."""
    evict(path)
    with path.open("rb", buffering=0) as file:
        buffer = bytearray(PIECE)
        while file.readinto(buffer):
            pass


def takes_direct(folder: Path) -> bool:
    try:
        os.close(os.open(folder / "probe", os.O_WRONLY | os.O_CREAT | os.O_DIRECT))
    except OSError:
        return False
    return True
