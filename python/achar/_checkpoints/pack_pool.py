"""Lists and checks a folder's packs, the archives that hold incremental checkpoints' tensors."""

import json
import os
import re
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import NamedTuple

from achar._checkpoints.folders import SET_ASIDE, Folder, folder_at, peeking
from achar._errors import LoadError
from achar._io import files
from achar._io.progress import quiet_report
from achar._io.threads import in_parallel

FOLDER = "shared-data"
MANIFEST_KEY = "pack"
_NAME = re.compile(r"[0-9a-f]{32}\.npz")
_REFERENCE = re.compile(f'"{FOLDER}/({_NAME.pattern})'.encode())
_OWN_START = re.compile(rb"PK.{6}\0\0.{20}__achar__/manifest\.npy", re.DOTALL)  # It is stored.
_HEAD_BYTES = 64 << 10
_SAVES_PER_SCRUB = 32
_READERS = 8  # A folder at a URL may hold many other files.
_FILES_PER_SAVE = 32

_File = tuple[str, Hashable]
"""A name and a version."""


class Item(NamedTuple):
    """The data of one member: a tensor, or a span of memory that several share."""

    digest: str
    size: int


@dataclass
class _Pack:
    """Caches what has been read from one version of a pack."""

    version: Hashable
    items: list[Item] | None = None
    is_valid: bool | None = None
    checked_at: float = 0


class Pool:
    """The packs of one folder. What it reads from a file is cached until the file changes."""

    def __init__(self, root: Folder) -> None:
        self.root, self.folder = root, folder_at(f"{root.location}/{FOLDER}")
        self.scans: dict[str, int] = {}
        """What `Plan.scan` found for each digest in the last save."""
        self._known: dict[str, _Pack] = {}
        self._is_listed = False
        self._references: dict[_File, set[str]] = {}
        self._scrub_credit = 0

    def is_link(self) -> bool:
        """Return whether the packs are elsewhere, where steps that we cannot see may name them."""
        return os.path.islink(self.folder.location)

    def forget_listing(self) -> None:
        self._is_listed = False

    def listed(self) -> dict[str, _Pack]:
        if not self._is_listed:
            found = {}
            for name, version in self.folder.versions().items():
                if _NAME.fullmatch(name):
                    pack = self._known.get(name)
                    found[name] = pack if pack and pack.version == version else _Pack(version)
            self._known, self._is_listed = found, True
        return self._known

    def items(self, name: str) -> list[Item]:
        """Return what a pack holds, or nothing if it cannot be opened."""
        if (pack := self.listed().get(name)) and pack.items is None:
            self._read(name, pack, verify=False)
        return (pack and pack.items) or []

    def is_valid(self, name: str) -> bool:
        if (pack := self.listed().get(name)) and pack.is_valid is None:
            self._read(name, pack, verify=True)
        return bool(pack and pack.is_valid)

    def doubt(self, names: Iterable[str]) -> None:
        """Have these packs read again before they are next used."""
        for name in names:
            if pack := self._known.get(name):
                pack.is_valid = None

    def mark_written(self, written: dict[str, list[Item]]) -> None:
        """Record the packs that this process has just written, so that they are not read back."""
        self.forget_listing()
        for name, pack in self.listed().items():
            if name in written:
                pack.items, pack.is_valid, pack.checked_at = written[name], True, monotonic()

    def scrub(self, names: Collection[str]) -> None:
        """Read a share of these packs again, in turn, since a disk's own faults change no date."""
        packs = [(name, pack) for name, pack in self.listed().items() if name in names]
        sizes = {name: sum(item.size for item in pack.items or ()) for name, pack in packs}
        self._scrub_credit += sum(sizes.values()) // _SAVES_PER_SCRUB + 1
        for name, pack in sorted(packs, key=lambda pair: pair[1].checked_at):
            if sizes[name] > self._scrub_credit:
                break
            self._scrub_credit -= sizes[name]
            self._read(name, pack, verify=True)

    def catch_up(self) -> int:
        """Read a few of the files that `references` needs. Return how many more calls it takes."""
        unread = [each for each in self._files() if each not in self._references]
        with suppress(FileNotFoundError):
            in_parallel(partial(self._note, self._references), unread[:_FILES_PER_SAVE], _READERS)
        return max(len(unread) - 1, 0) // _FILES_PER_SAVE

    def references(self) -> dict[str, set[str]]:
        """Map each file beside the packs' folder, whatever its name, to the packs it names."""
        known = dict(self._references)
        while True:
            listing = self._files()
            # If a file has gone since it was listed, its successor may be missing: list again.
            with suppress(FileNotFoundError):
                unread = [each for each in listing if each not in known]
                in_parallel(partial(self._note, known), unread, _READERS)
                self._references = {each: known[each] for each in listing}
                return {name: packs for (name, _), packs in self._references.items() if packs}

    def _files(self) -> list[_File]:
        # A hidden file may be a killed writer's, which at a URL is never removed.
        return [each for each in self.root.versions().items() if each[0][:1] != "."]

    def _note(self, references: dict[_File, set[str]], file: _File) -> None:
        try:
            references[file] = named_by(self.root, file[0])
        except PermissionError:  # Another user's log must not stop a save.
            if ".npz" in file[0]:
                raise
            references[file] = set()

    def _read(self, name: str, pack: _Pack, verify: bool) -> None:
        try:
            with files.reading(self.folder.path(name), is_peek=True) as reader:
                if reader.manifest().get(MANIFEST_KEY) != f"{FOLDER}/{name}":
                    raise LoadError("another file has taken its place")
                entries = map(reader.entry, range(len(reader)))
                # The writer adds `~2` to the name of a second tensor with the same contents.
                pack.items = [Item(each.name.partition("~")[0], each.nbytes) for each in entries]
                if verify:
                    reader.verify(quiet_report())
                    pack.is_valid, pack.checked_at = True, monotonic()
        except (LoadError, OSError):  # Whatever the cause, writing the data again is safe.
            pack.items, pack.is_valid = [], False


def named_by(folder: Folder, name: str) -> set[str]:
    """Return a step's packs. Its first bytes list them, even if it is too damaged to be opened."""
    head = folder.head(name, _HEAD_BYTES)
    if head.startswith(b"PK\3\4") and not _OWN_START.match(head):  # It may have been zipped again.
        with suppress(LoadError), peeking(folder, name) as reader:
            head += json.dumps(reader.manifest().get("packs")).encode()
    return {each.decode() for each in _REFERENCE.findall(head)}


def set_aside_with_packs(
    folder: Folder, names: Collection[str], subfolder: str, *, copy: bool = False
) -> None:
    """Set files aside. Their packs are linked or copied there first, in case of a kill."""
    aside = f"{folder.location}/{SET_ASIDE}/{subfolder}"

    def bring_packs(holder: Folder) -> None:
        packs: set[str] = set()
        for name in names:
            with suppress(FileNotFoundError):
                packs |= named_by(holder, name)
        if packs:
            target = folder_at(f"{aside}/{FOLDER}")
            target.prepare("")
            for pack in packs.difference(target.versions()):
                folder.set_aside(f"{FOLDER}/{pack}", subfolder, copy=True)

    bring_packs(folder)
    for name in names:
        folder.set_aside(name, subfolder, copy=copy)
    bring_packs(folder_at(aside))  # Another process may have replaced a step meanwhile.
