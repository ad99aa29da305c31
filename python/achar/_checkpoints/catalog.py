"""Lists the checkpoints in a folder, and checks which of them are intact."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from achar._checkpoints.folders import Folder
from achar._errors import CorruptError, LoadError
from achar._io import files
from achar._io.progress import quiet_report

PREFIX = "step-"
MANIFEST_KEY = "checkpoint"
_NAME = re.compile(rf"{PREFIX}([0-9]+)(?:\.rank-([0-9]+)-of-([0-9]+))?\.npz")


class RankInfo(NamedTuple):
    """Says which of a step's files belongs to this process."""

    rank: int
    ranks: int | None
    """The world size, or `None` if all ranks share one file."""


def file_name(step: int, rank: int, ranks: int | None) -> str:
    return f"{PREFIX}{step:09}{'' if ranks is None else f'.rank-{rank}-of-{ranks}'}.npz"


@dataclass
class File:
    """Caches what has been read from one version of a file."""

    name: str
    version: Hashable
    notes: dict[str, Any] | None = None
    """What `Checkpoints.save` put into the manifest; `None` until the file has been opened."""
    verified: bool = False
    damage: str | None = None
    is_ours: bool = True
    """False if it is only named like a checkpoint, or has a newer format. Never deleted."""


@dataclass
class Checkpoint:
    """The files of one step."""

    step: int
    ranks: int | None
    """The number of files, or `None` if all ranks share one."""
    files: dict[int, File] = field(default_factory=dict)


class Catalog:
    """Lists a folder's checkpoints. What it reads from a file is cached until the file changes."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._known: dict[str, File] = {}

    def checkpoints(self) -> list[Checkpoint]:
        """List every step that has a file, newest first."""
        found: dict[tuple[int, int | None], Checkpoint] = {}
        known = {}
        for name, version in self.folder.versions().items():
            if not (match := _NAME.fullmatch(name)):
                continue
            step, rank = int(match[1]), int(match[2] or 0)
            ranks = int(match[3]) if match[3] else None
            if name == file_name(step, rank, ranks) and (ranks is None or rank < ranks):
                file = self._known.get(name)
                known[name] = file if file and file.version == version else File(name, version)
                found.setdefault((step, ranks), Checkpoint(step, ranks)).files[rank] = known[name]
        self._known = known
        return sorted(found.values(), key=lambda each: (each.step, each.ranks or 0), reverse=True)

    def complete(self) -> list[Checkpoint]:
        """List the steps that all ranks have written, newest first."""
        return list(filter(self.is_complete, self.checkpoints()))

    def mark_verified(self, name: str, notes: dict[str, Any]) -> None:
        """Record a file that this process has just written, so that it is not read back."""
        self._known[name] = File(name, self.folder.versions().get(name), notes, verified=True)

    def is_complete(self, checkpoint: Checkpoint) -> bool:
        """Return whether every rank has written its file, and all in the same job."""
        files = checkpoint.files.values()
        if checkpoint.ranks is None or len(files) < checkpoint.ranks:
            return checkpoint.ranks is None
        return len({self.notes(file).get("job") for file in files} - {None}) <= 1

    def is_intact(self, checkpoint: Checkpoint) -> bool:
        return self.is_complete(checkpoint) and not any(map(self.damage, checkpoint.files.values()))

    def notes(self, file: File) -> dict[str, Any]:
        if file.notes is None:
            self._read(file, verify=False)
        return file.notes or {}

    def damage(self, file: File, recheck: bool = False) -> str | None:
        """Verify every checksum, and return what is wrong with the file, if anything."""
        if (recheck or not file.verified) and not file.damage:
            self._read(file, verify=True)
        return file.damage

    def _read(self, file: File, verify: bool) -> None:
        path = self.folder.path(file.name)
        try:
            with files.reading(path) as reader:
                if reader.pickle_kind != "entries":
                    file.damage, file.is_ours = f"{path} is a file of another format", False
                elif verify:
                    reader.verify(quiet_report())
                notes = reader.manifest().get(MANIFEST_KEY)
                file.notes = notes if isinstance(notes, dict) else {}
        except (CorruptError, FileNotFoundError) as error:
            file.notes, file.damage = {}, str(error)
        except LoadError as error:
            # A file of a newer format is intact, and must not be skipped.
            file.notes, file.is_ours = {}, False
            if error._is_unknown_format:
                file.damage = str(error)
                # A checkpoint that was truncated inside its magic number is still ours.
                file.is_ours = b"PK\x03".startswith(self.folder.head(file.name, 4))
        file.verified = verify
