"""Which checkpoints a folder holds, and which of them are whole."""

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


class Place(NamedTuple):
    """Which of a step's files is this process's."""

    rank: int
    ranks: int | None
    """`None` if one file serves all."""


def file_name(step: int, rank: int, ranks: int | None) -> str:
    return f"{PREFIX}{step:09}{'' if ranks is None else f'.rank-{rank}-of-{ranks}'}.npz"


@dataclass
class File:
    """What is known of one version of a file."""

    name: str
    stamp: Hashable
    notes: dict[str, Any] | None = None
    """What `Checkpoints.save` put into the manifest; `None` until the file has been opened."""
    verified: bool = False
    fault: str | None = None
    is_ours: bool = True
    """False for a file that only has the name of a checkpoint, or is of a newer format."""


@dataclass
class Checkpoint:
    """The files of one step."""

    step: int
    ranks: int | None
    """How many files make it up, if each rank has its own."""
    files: dict[int, File] = field(default_factory=dict)


class Catalog:
    """Remembers what it has learnt of a file for as long as the file stays the same."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._known: dict[str, File] = {}

    def checkpoints(self) -> list[Checkpoint]:
        """Every step that has a file, newest first."""
        found: dict[tuple[int, int | None], Checkpoint] = {}
        known = {}
        for name, stamp in self.folder.stamps().items():
            if not (match := _NAME.fullmatch(name)):
                continue
            step, rank = int(match[1]), int(match[2] or 0)
            ranks = int(match[3]) if match[3] else None
            if name == file_name(step, rank, ranks) and (ranks is None or rank < ranks):
                file = self._known.get(name)
                known[name] = file if file and file.stamp == stamp else File(name, stamp)
                found.setdefault((step, ranks), Checkpoint(step, ranks)).files[rank] = known[name]
        self._known = known
        return sorted(found.values(), key=lambda each: (each.step, each.ranks or 0), reverse=True)

    def complete(self) -> list[Checkpoint]:
        """The steps that all ranks have written, newest first."""
        return list(filter(self.is_complete, self.checkpoints()))

    def vouch_for(self, name: str, notes: dict[str, Any]) -> None:
        """Spares a file that was written a moment ago from being read back."""
        self._known[name] = File(name, self.folder.stamps().get(name), notes, verified=True)

    def is_complete(self, checkpoint: Checkpoint) -> bool:
        """Whether all ranks have written it, with none of the files left from an earlier job."""
        files = checkpoint.files.values()
        if checkpoint.ranks is None or len(files) < checkpoint.ranks:
            return checkpoint.ranks is None
        return len({self.notes(file).get("job") for file in files} - {None}) <= 1

    def is_whole(self, checkpoint: Checkpoint) -> bool:
        return self.is_complete(checkpoint) and not any(map(self.fault, checkpoint.files.values()))

    def notes(self, file: File) -> dict[str, Any]:
        if file.notes is None:
            self._examine(file, verify=False)
        return file.notes or {}

    def fault(self, file: File, afresh: bool = False) -> str | None:
        """What is wrong with the file, once every checksum has been tried."""
        if (afresh or not file.verified) and not file.fault:
            self._examine(file, verify=True)
        return file.fault

    def _examine(self, file: File, verify: bool) -> None:
        path = self.folder.path(file.name)
        try:
            with files.reading(path) as reader:
                if reader.pickle_kind != "entries":
                    file.fault, file.is_ours = f"{path} is a file of another format", False
                elif verify:
                    reader.verify(quiet_report())
                notes = reader.manifest().get(MANIFEST_KEY)
                file.notes = notes if isinstance(notes, dict) else {}
        except (CorruptError, FileNotFoundError) as error:
            file.notes, file.fault = {}, str(error)
        except LoadError as error:
            # A file of a newer format is intact, and must not be passed over.
            file.notes, file.is_ours = {}, False
            if error._is_unknown_format:
                file.fault = str(error)
                # A checkpoint that was cut off inside its magic number has no format either.
                file.is_ours = b"PK\x03".startswith(self.folder.head(file.name, 4))
        file.verified = verify
