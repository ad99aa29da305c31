"""Gives the present state of something that a call has read, to compare with its state then."""

import glob
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import StrEnum
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from achar import _libraries
from achar._cache import folder
from achar._state import random_state

ABSENT, FOLDER = "absent", "folder"

# A file's times advance in ticks, so a second write just after the first may not change them.
_TICK, _COARSE_TICK = 0.02, 2.0


class Kind(StrEnum):
    FILE = "the file"
    LISTING = "the listing of"
    TREE = "a file in"
    """Every file under a folder, or that matches a pattern."""
    ENVIRONMENT = "the environment variable"
    ENVIRONMENT_SCAN = "the environment"
    """All of the variables whose names hold a word."""
    WORKING_FOLDER = "the working directory"
    COMMAND_LINE = "the command line"
    FORMATS = "the print options of"
    GLOBAL = "the global"
    """One that an argument names. Only the call knows where to look it up."""


PATHS = (Kind.FILE, Kind.LISTING, Kind.TREE)


class Reading(NamedTuple):
    kind: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}" if self.name else self.kind


def state_of(reading: Reading, *, is_first: bool = False) -> str:
    """Return a text that changes when what was read does, and that shows none of it.

    With `is_first`, wait if need be until a file cannot be written again without that showing.
    """
    kind, name = reading
    if kind not in PATHS:
        return _digest(_VALUES[kind](name))
    try:
        if kind == Kind.FILE:
            return _stamp(os.stat(name), is_first)
        if kind == Kind.LISTING:
            return _digest(sorted(os.listdir(name)))
        return _digest(sorted((path, _stamp(one, is_first)) for path, one in files_in(name)))
    except (OSError, ValueError):
        return ABSENT


def files_in(pattern: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each file under a folder, or under what matches a pattern."""
    entered = set()
    pending = [iter([pattern]) if os.path.isdir(pattern) else glob.iglob(pattern, recursive=True)]
    for paths in pending:
        for path in paths:
            try:
                status = os.stat(path)
            except OSError:  # What cannot be read here gave the call nothing either.
                continue
            if not stat.S_ISDIR(status.st_mode):
                yield path, status
            elif (status.st_dev, status.st_ino) not in entered:  # Symlinks may form a loop.
                entered.add((status.st_dev, status.st_ino))
                pending.append(_paths_in(path))


def _paths_in(place: str) -> Iterator[str]:
    with suppress(OSError), os.scandir(place) as entries:
        yield from (entry.path for entry in entries if not _is_by_product(entry.name))


def formats() -> dict[str, dict[str, Any]]:
    hooks = _libraries.imported("surroundings").items()
    return {library: dict(hook.formats()) for library, hook in hooks if hasattr(hook, "formats")}


def draws() -> dict[str, Any]:
    """Return the states of the global generators, without those that have not been used yet."""
    states = random_state.capture()
    for library, hook in _libraries.imported("surroundings").items():
        if hasattr(hook, "draws"):
            states[library] = hook.draws()
    return {library: state for library, state in states.items() if state}


def _stamp(status: os.stat_result, is_first: bool) -> str:
    if stat.S_ISDIR(status.st_mode):
        return FOLDER
    if stat.S_ISFIFO(status.st_mode):
        return os.urandom(16).hex()  # A pipe never gives the same twice.
    if not stat.S_ISREG(status.st_mode):
        return "device"
    tick = _TICK if status.st_ctime_ns % 10**9 else _COARSE_TICK
    if is_first and 0 <= (age := time.time() - status.st_ctime) < tick:
        time.sleep(tick - age)
    # The device's number is left out, since it varies between mounts of one file system.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def _is_by_product(name: str) -> bool:
    return name in ("__pycache__", "site-packages", ".git") or folder.is_own_name(name)


def _digest(value: object) -> str:
    return xxh3_128_hexdigest(ascii(value).encode())


_VALUES: dict[str, Callable[[str], Any]] = {
    Kind.ENVIRONMENT: os.getenv,
    Kind.ENVIRONMENT_SCAN: lambda word: sorted(
        item for item in os.environ.items() if word in item[0]
    ),
    Kind.WORKING_FOLDER: lambda name: os.getcwd(),
    Kind.COMMAND_LINE: lambda name: sys.argv[1:],
    Kind.FORMATS: lambda library: formats().get(library),
}
