"""Lets processes that save and processes that clean up share a folder, with no lock and no wait.

A save posts a notice of the packs that it will name, and a clean-up one of those that it will
remove. Each then reads the other's notices. Of two that overlap, at least one thus sees the other:
the clean-up leaves the pack, or the save does without it.
"""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal
from weakref import WeakValueDictionary

from xxhash import xxh3_64_hexdigest

from achar._checkpoints.folders import Folder

Kind = Literal["saving", "removing"]

_NAME = re.compile(r"\.(saving|removing)-([0-9a-f]{16})-([0-9]{1,9})-([0-9]+)-[0-9a-f]+")
# Whether a process on another machine is alive cannot be asked, so its notice expires.
_LIFETIME_SECONDS = 24 * 60 * 60

_posted: "WeakValueDictionary[str, Notice]" = WeakValueDictionary()


class Notice:
    """A small file beside the packs that lists some of them, until it is withdrawn."""

    def __init__(self, folder: Folder, kind: Kind, packs: Iterable[str]) -> None:
        self._folder = folder
        self._name = f".{kind}-{_host()}-{os.getpid()}-{time.time():.0f}-{os.urandom(8).hex()}"
        _posted[self._name] = self
        try:
            folder.write(self._name, " ".join(packs).encode())
        except BaseException:
            self.withdraw()
            raise

    def withdraw(self) -> None:
        _posted.pop(self._name, None)
        with suppress(OSError):  # It now counts as a dead process's, and is removed as such.
            self._folder.remove(self._name)


def listed_in(folder: Folder, kind: Kind) -> set[str]:
    """Return the packs in the notices of this kind. Dead processes' notices are removed."""
    packs: set[str] = set()
    for notice in filter(None, map(_NAME.fullmatch, folder.versions())):
        if _is_abandoned(notice):
            folder.remove(notice[0])
        elif notice[1] == kind:
            with suppress(FileNotFoundError):
                packs.update(folder.head(notice[0], -1).decode(errors="replace").split())
    return packs


def _host() -> str:
    """Identify the processes that know each other by their ids. Containers may share a name."""
    namespace = os.path.basename(os.path.realpath("/proc/self/ns/pid"))
    return xxh3_64_hexdigest(os.fsencode(f"{os.uname().nodename} {namespace}"))


def _is_abandoned(notice: re.Match[str]) -> bool:
    host, process, posted_at = notice[2], int(notice[3]), int(notice[4])
    if host == _host():
        if process == os.getpid():
            return notice[0] not in _posted
        try:
            os.kill(process, 0)
        except ProcessLookupError:
            return True
        except PermissionError:  # It is another user's.
            pass
    return time.time() - posted_at > _LIFETIME_SECONDS
