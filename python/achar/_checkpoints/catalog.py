"""Lists the checkpoints in a folder, and checks which of them are valid."""

import errno
import re
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

from achar._checkpoints.folders import Folder, peeking
from achar._checkpoints.pack_pool import Pool
from achar._errors import CorruptError, LoadError
from achar._io import ranks
from achar._io.progress import quiet_report

PREFIX = "step-"
MANIFEST_KEY = "checkpoint"
_NAME = re.compile(rf"{PREFIX}([0-9]+)(?:\.rank-([0-9]+)-of-([0-9]+))?\.npz")
_MOST_RETRIES = 100
_NEAREST_STEPS = 4

_P = ParamSpec("_P")
_R = TypeVar("_R")


class ChangedError(LoadError):
    """Another process removed or replaced a file after it was listed."""


def retrying(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make a function that lists the folder start again whenever that listing is out of date."""

    @wraps(function)
    def retry(*args: _P.args, **keywords: _P.kwargs) -> _R:
        for _ in range(_MOST_RETRIES):
            with suppress(ChangedError):
                return function(*args, **keywords)
        return function(*args, **keywords)

    return retry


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
    saver: int = 0
    """The rank that wrote it, known once the file has been opened."""
    packs: tuple[str, ...] = ()
    """Those that hold its tensors. `verified` and `damage` are about the file alone."""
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

    def own_first(self) -> list[File]:
        """List the files, this rank's first, so that a search seldom opens another rank's."""
        own = ranks.rank_and_size()[0] if self.ranks else 0
        return [self.files[rank] for rank in sorted(self.files, key=lambda rank: rank != own)]


class Catalog:
    """Lists a folder's checkpoints. What it reads from a file is cached until the file changes."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self.pool = folder, Pool(folder)
        self._known: dict[str, File] = {}
        self._listings: dict[int, dict[str, Hashable] | None] = {}
        """The listing of each thread that is in `one_listing`, once it has been made."""

    @contextmanager
    def one_listing(self) -> Iterator[None]:
        """Have this thread list the folder once, and again only if that proves out of date."""
        try:
            self._listings[threading.get_ident()] = None
            yield
        finally:
            self._listings.pop(threading.get_ident(), None)

    def forget_listing(self) -> None:
        if (thread := threading.get_ident()) in self._listings:
            self._listings[thread] = None

    def versions(self) -> dict[str, Hashable]:
        if (listing := self._listings.get(thread := threading.get_ident())) is None:
            listing = self.folder.versions()
            if thread in self._listings:
                self._listings[thread] = listing
        return listing

    def checkpoints(self) -> list[Checkpoint]:
        """List every step that has a file, newest first."""
        found: dict[tuple[int, int | None], Checkpoint] = {}
        known = {}
        for name, version in self.versions().items():
            if not (match := _NAME.fullmatch(name)):
                continue
            step, rank = int(match[1]), int(match[2] or 0)
            ranks = int(match[3]) if match[3] else None
            if name == file_name(step, rank, ranks) and (ranks is None or rank < ranks):
                file = self._known.get(name)
                known[name] = file if file and file.version == version else File(name, version)
                found.setdefault((step, ranks), Checkpoint(step, ranks)).files[rank] = known[name]
        self._known = known
        self.pool.forget_listing()
        return sorted(found.values(), key=lambda each: (each.step, each.ranks or 0), reverse=True)

    def complete(self) -> list[Checkpoint]:
        """List the steps that all ranks have written, newest first."""
        return list(filter(self.is_complete, self.checkpoints()))

    def mark_verified(self, name: str, notes: dict[str, Any], packs: tuple[str, ...]) -> None:
        """Record a file that this process has just written, so that it is not read back."""
        version, rank = self.versions().get(name), ranks.rank_and_size()[0]
        self._known[name] = File(name, version, notes, rank, packs, verified=True)

    def is_complete(self, checkpoint: Checkpoint) -> bool:
        """Return whether every rank has written its file, and all in the same job."""
        files = checkpoint.files.values()
        if checkpoint.ranks is None or len(files) < checkpoint.ranks:
            return checkpoint.ranks is None
        return len({self.notes(file).get("job") for file in files} - {None}) <= 1

    def is_valid(self, checkpoint: Checkpoint) -> bool:
        return self.is_complete(checkpoint) and not any(map(self.damage, checkpoint.files.values()))

    def is_finite(self, checkpoint: Checkpoint) -> bool:
        """Return whether no rank's parameters had diverged. Release 0.1.0 did not record it."""
        return all(self.notes(file).get("finite", True) for file in checkpoint.files.values())

    def origin(self, file: File) -> str | None:
        """Return the token of the run that wrote the file, or `None` if that cannot be read."""
        notes = self.notes(file)
        return notes.get("origin", "") if notes or (not file.damage and file.is_ours) else None

    def saver(self, file: File) -> int | None:
        """Return the rank that wrote the file, or `None` if that cannot be read."""
        return file.saver if self.notes(file) else None

    def file(self, step: int, me: RankInfo) -> File | None:
        """Return this rank's file of a step, if it exists."""
        self.checkpoints()
        return self._known.get(file_name(step, *me))

    def packs_near(self, step: int, me: RankInfo) -> set[str]:
        """Return the packs of this rank's steps nearest to `step`, whose data it may well share."""
        own = [(each.step, each.files.get(me.rank)) for each in self.checkpoints()]
        nearest = sorted(own, key=lambda pair: abs(pair[0] - step))[:_NEAREST_STEPS]
        return {pack for _, file in nearest if file and self.notes(file) for pack in file.packs}

    def check_unchanged(self, file: File) -> None:
        if self.folder.versions().get(file.name) != file.version:
            self.forget_listing()
            raise ChangedError(f"another process keeps replacing the checkpoints in {self.folder}")

    def check_if_unreadable(self, file: File) -> None:
        """Raise `ChangedError` if the file could not be read because it was rotated away."""
        if file.damage:
            self.check_unchanged(file)

    def notes(self, file: File) -> dict[str, Any]:
        if file.notes is None:
            self._read(file, verify=False)
        return file.notes or {}

    def damage(self, file: File, recheck: bool = False) -> str | None:
        """Verify every checksum, and return what is wrong with the file, if anything.

        A file that was rotated away is not damaged: that raises `ChangedError`, for `retrying`.
        """
        if (recheck or not file.verified) and not file.damage:
            self._read(file, verify=True)
        self.check_if_unreadable(file)
        if recheck:
            self.pool.doubt(file.packs)
        if file.damage or all(map(self.pool.is_valid, file.packs)):
            return file.damage
        return self._damage_in_packs(file)

    def _damage_in_packs(self, file: File) -> str | None:
        """A step may not use the damaged part of a pack, and a later save may mend the pack."""
        try:
            with peeking(self.folder, file.name, has_packs=True) as reader:
                reader.verify(quiet_report())
        except (CorruptError, FileNotFoundError) as error:
            self.check_unchanged(file)
            return str(error)
        except LoadError:  # A pack of a newer format is valid.
            pass
        return None

    def _read(self, file: File, verify: bool, is_retry: bool = False) -> None:
        try:
            with peeking(self.folder, file.name) as reader:
                if reader.pickle_kind != "entries":
                    file.damage, file.is_ours = f"{reader.label} is a file of another format", False
                elif verify:
                    reader.verify(quiet_report())
                notes, rank, packs = map(reader.manifest().get, (MANIFEST_KEY, "rank", "packs"))
                file.packs = tuple(each.rpartition("/")[2] for each in packs or ())
                file.saver = rank if type(rank) is int else 0
                file.notes = notes if isinstance(notes, dict) else {}
        except (CorruptError, FileNotFoundError) as error:
            # A stale handle may be that of a file which was replaced. A second look-up tells.
            if getattr(error, "errno", None) == errno.ESTALE and not is_retry:
                return self._read(file, verify, is_retry=True)
            file.notes, file.damage = {}, str(error)
        except LoadError as error:
            # A file of a newer format is valid, and must not be skipped.
            file.notes, file.is_ours = {}, False
            if error._is_unknown_format:
                file.damage = str(error)
                # A checkpoint that was truncated inside its magic number is still ours.
                with suppress(FileNotFoundError):
                    file.is_ours = b"PK\x03".startswith(self.folder.head(file.name, 4))
        file.verified = verify
