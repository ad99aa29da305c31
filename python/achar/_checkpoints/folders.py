"""Gives a local folder and a folder behind an fsspec URL the same few operations."""

import errno
import os
import shutil
from collections.abc import Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from achar._errors import warn
from achar._io import files, remote
from achar._io.redaction import redacted
from achar._native.archive import Reader, sweep, sync_path

SET_ASIDE = "set-aside"
_MOST_LISTINGS = 1000


@contextmanager
def stale_as_missing() -> Iterator[None]:
    """On NFS and gcsfuse, a file that another machine has removed gives ESTALE, not ENOENT."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
        raise FileNotFoundError(errno.ESTALE, error.strerror, error.filename) from error


def _copy(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)
    with suppress(OSError):  # The file system has no modes.
        shutil.copymode(source, target)
    sync_path(str(target))


def _move(source: Path, target: Path) -> None:
    """Rename a file, or copy and remove it on a mount that cannot rename."""
    try:
        source.rename(target)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOTSUP, errno.EPERM, errno.EXDEV):
            raise
        _copy(source, target)
        source.unlink()


def _unlink(path: Path) -> None:
    try:
        path.unlink()
    except PermissionError as error:
        if error.errno != errno.EPERM:
            raise
        # Mountpoint for S3 deletes only if it is told to, and that must not stop a training run.
        warn(f"old files stay in {path.parent}, which does not let them be deleted")


class LocalFolder:
    def __init__(self, path: str) -> None:
        self._path = Path(path).absolute()
        self.location = str(self._path)

    def __str__(self) -> str:
        return self.location

    def path(self, name: str) -> Path:
        return self._path / name

    def versions(self) -> dict[str, Hashable]:
        """Map each file's name to a value that changes when the file does."""
        # If a file has gone since it was listed, its successor may be missing: list again.
        for _ in range(_MOST_LISTINGS):
            with suppress(FileNotFoundError), stale_as_missing():
                return self._list()
        return self._list()

    def _list(self) -> dict[str, Hashable]:
        try:
            listing = os.scandir(self._path)
        except FileNotFoundError:
            return {}
        with listing as entries:
            found = ((entry.name, entry.stat()) for entry in entries if entry.is_file())
            return {name: (s.st_ino, s.st_size, s.st_ctime_ns) for name, s in found}

    def has(self, name: str) -> bool:
        return os.path.exists(self.path(name))

    def head(self, name: str, size: int) -> bytes:
        with stale_as_missing(), open(self.path(name), "rb") as file:
            return file.read(size)

    def write(self, name: str, data: bytes) -> None:
        """Write a small file, neither atomically nor durably."""
        self.path(name).write_bytes(data)

    def prepare(self, prefix: str) -> None:
        """Create the folder, and remove killed writers' temporary files for `prefix*`."""
        new = [folder for folder in (self._path, *self._path.parents) if not folder.exists()]
        self._path.mkdir(parents=True, exist_ok=True)
        for folder in new:
            sync_path(str(folder.parent))
        sweep(str(self._path), prefix)

    def sync(self, names: Iterable[str]) -> None:
        """Flush these files and the folder to disk."""
        with stale_as_missing():
            for name in names:
                sync_path(str(self.path(name)))
        sync_path(str(self._path))

    def remove(self, name: str) -> None:
        """Remove a file, unless the user has made it read-only."""
        with suppress(FileNotFoundError), stale_as_missing():
            if self.path(name).lstat().st_mode & 0o222:
                _unlink(self.path(name))

    def rename_if_free(self, old: str, new: str) -> None:
        """Give a file a new name, or remove it if that name is taken."""
        try:
            os.link(self.path(old), self.path(new))
        except OSError:  # The name is taken, or the file system has no hard links.
            if not self.has(new):
                _move(self.path(old), self.path(new))
        self.path(old).unlink(missing_ok=True)
        self.sync([])

    def set_aside(self, name: str, subfolder: str, *, copy: bool = False) -> None:
        target = self._path / SET_ASIDE / subfolder
        target.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError), stale_as_missing():
            if not copy:
                _move(self.path(name), target / name)
                return
            try:
                os.link(self.path(name).resolve(), target / name)
            except OSError:  # The file system has no hard links.
                _copy(self.path(name), target / name)
            sync_path(str(target / name))
            sync_path(str((target / name).parent))


class RemoteFolder:
    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")
        self._has_bucket = False

    def __str__(self) -> str:
        return redacted(self.location)

    def path(self, name: str) -> str:
        return f"{self.location}/{name}"

    def versions(self) -> dict[str, Hashable]:
        with self._locate("") as (filesystem, path):
            filesystem.invalidate_cache()
            try:
                listing = filesystem.ls(path, detail=True)
            except FileNotFoundError:
                listing = []
            if not (listing or self._has_bucket):
                remote.check_bucket(filesystem, path)
            self._has_bucket = True
        files = (info for info in listing if info["type"] == "file")
        return {info["name"].rpartition("/")[2]: repr(info) for info in files}

    def has(self, name: str) -> bool:
        with self._locate(name) as (filesystem, path):
            filesystem.invalidate_cache()
            return bool(filesystem.exists(path))

    def head(self, name: str, size: int) -> bytes:
        with remote.open_for_ranges(self.path(name)) as file:
            return file.read(size)

    def write(self, name: str, data: bytes) -> None:
        with self._locate(name) as (filesystem, path):
            filesystem.pipe_file(path, data)

    def prepare(self, prefix: str) -> None:
        """Create the folder. A killed writer's upload looks like a live one's, so it stays."""
        with self._locate("") as (filesystem, path):
            remote.make_folder(filesystem, path)

    def sync(self, names: Iterable[str]) -> None:
        """Do nothing: a finished upload needs no flush."""

    def remove(self, name: str) -> None:
        with self._locate(name) as (filesystem, path), suppress(FileNotFoundError):
            filesystem.rm_file(path)

    def rename_if_free(self, old: str, new: str) -> None:
        if not self.has(new):
            with self._locate("") as (filesystem, path):
                remote.move(filesystem, f"{path}/{old}", f"{path}/{new}")
        self.remove(old)

    def set_aside(self, name: str, subfolder: str, *, copy: bool = False) -> None:
        with self._locate("") as (filesystem, path):
            remote.make_folder(filesystem, target := f"{path}/{SET_ASIDE}/{subfolder}")
            transfer = remote.copy if copy else remote.move
            with suppress(FileNotFoundError):
                transfer(filesystem, f"{path}/{name}", f"{target}/{name}")

    def _locate(self, name: str) -> AbstractContextManager[tuple[Any, str]]:
        return remote.filesystem_of(self.path(name).rstrip("/"))


Folder = LocalFolder | RemoteFolder


def folder_at(location: str) -> Folder:
    return RemoteFolder(location) if files.is_url(location) else LocalFolder(location)


@contextmanager
def peeking(folder: Folder, name: str, *, has_packs: bool = False) -> Iterator[Reader]:
    """Open a file without counting that as a resume. If it goes, that is a `FileNotFoundError`."""
    path = folder.path(name)
    with stale_as_missing(), files.reading(path, is_peek=True, has_packs=has_packs) as reader:
        yield reader
