"""Gives the present state of something that a call has read, to compare with its state then."""

import glob
import os
import stat
import time
from collections.abc import Callable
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
    ENVIRONMENT_SCAN = "an environment variable whose name holds"
    WORKING_FOLDER = "the working directory"
    FORMATS = "the print options of"
    GLOBAL = "the global"
    """One that an argument names. Only the call knows where to look it up."""


PATHS = (Kind.FILE, Kind.LISTING, Kind.TREE)


class Reading(NamedTuple):
    kind: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}" if self.kind != Kind.WORKING_FOLDER else self.kind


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
        return _digest(sorted(os.listdir(name)) if kind == Kind.LISTING else _tree(name, is_first))
    except (OSError, ValueError):
        return ABSENT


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


def _tree(pattern: str, is_first: bool) -> list[tuple[str, str]]:
    pending = [pattern] if os.path.isdir(pattern) else glob.glob(pattern, recursive=True)
    stamps, entered = [], set()
    while pending:
        try:
            status = os.stat(path := pending.pop())
            if not stat.S_ISDIR(status.st_mode):
                stamps.append((path, _stamp(status, is_first)))
            elif (status.st_dev, status.st_ino) not in entered:  # Symlinks may form a loop.
                entered.add((status.st_dev, status.st_ino))
                names = (name for name in sorted(os.listdir(path)) if not _is_by_product(name))
                pending += (os.path.join(path, name) for name in names)
        except OSError:  # What cannot be read here gave the call nothing either.
            continue
    return sorted(stamps)


def _is_by_product(name: str) -> bool:
    return name in ("__pycache__", "site-packages", ".git") or folder.is_own_name(name)


def _formats(library: str) -> object:
    hook = _libraries.imported("surroundings").get(library)
    return hook and hook.formats()


def _digest(value: object) -> str:
    return xxh3_128_hexdigest(ascii(value).encode())


_VALUES: dict[str, Callable[[str], Any]] = {
    Kind.ENVIRONMENT: os.getenv,
    Kind.ENVIRONMENT_SCAN: lambda word: sorted(
        item for item in os.environ.items() if word in item[0]
    ),
    Kind.WORKING_FOLDER: lambda name: os.getcwd(),
    Kind.FORMATS: _formats,
}
