"""Gives a local folder and a folder behind an fsspec URL the same few operations."""

import os
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from achar._io import files, remote
from achar._native.archive import sweep, sync_path

SET_ASIDE = "set-aside"


class LocalFolder:
    def __init__(self, path: str) -> None:
        self._path = Path(path).absolute()

    def __str__(self) -> str:
        return str(self._path)

    def path(self, name: str) -> Path:
        return self._path / name

    def versions(self) -> dict[str, Hashable]:
        """Map each file's name to a value that changes when the file does."""
        versions: dict[str, Hashable] = {}
        with suppress(FileNotFoundError), os.scandir(self._path) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.is_file():
                        info = entry.stat()
                        versions[entry.name] = info.st_ino, info.st_size, info.st_ctime_ns
        return versions

    def head(self, name: str, size: int) -> bytes:
        with open(self.path(name), "rb") as file:
            return file.read(size)

    def prepare(self, prefix: str) -> None:
        """Create the folder, and remove killed writers' temporary files for `prefix*`."""
        new = [folder for folder in (self._path, *self._path.parents) if not folder.exists()]
        self._path.mkdir(parents=True, exist_ok=True)
        for folder in new:
            sync_path(str(folder.parent))
        sweep(str(self._path), prefix)

    def sync(self, names: Iterable[str]) -> None:
        """Flush these files and the folder to disk."""
        for name in names:
            sync_path(str(self.path(name)))
        sync_path(str(self._path))

    def remove(self, name: str) -> None:
        self.path(name).unlink(missing_ok=True)

    def set_aside(self, name: str, subfolder: str) -> None:
        target = self._path / SET_ASIDE / subfolder
        target.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            self.path(name).rename(target / name)


class RemoteFolder:
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")

    def __str__(self) -> str:
        return self._url

    def path(self, name: str) -> str:
        return f"{self._url}/{name}"

    def versions(self) -> dict[str, Hashable]:
        filesystem, path = self._locate("")
        filesystem.invalidate_cache()
        try:
            listing = filesystem.ls(path, detail=True)
        except FileNotFoundError:
            return {}
        files = (info for info in listing if info["type"] == "file")
        return {info["name"].rpartition("/")[2]: repr(info) for info in files}

    def head(self, name: str, size: int) -> bytes:
        with remote.open_for_ranges(self.path(name)) as file:
            return file.read(size)

    def prepare(self, prefix: str) -> None:
        """Create the folder. A killed writer's upload looks like a live one's, so it stays."""
        filesystem, path = self._locate("")
        filesystem.makedirs(path, exist_ok=True)

    def sync(self, names: Iterable[str]) -> None:
        """Do nothing: a finished upload needs no flush."""

    def remove(self, name: str) -> None:
        filesystem, path = self._locate(name)
        with suppress(FileNotFoundError):
            filesystem.rm_file(path)

    def set_aside(self, name: str, subfolder: str) -> None:
        filesystem, target = self._locate(f"{SET_ASIDE}/{subfolder}")
        filesystem.makedirs(target, exist_ok=True)
        with suppress(FileNotFoundError):
            remote.move(filesystem, self._locate(name)[1], f"{target}/{name}")

    def _locate(self, name: str) -> tuple[Any, str]:
        return remote.filesystem_of(self.path(name).rstrip("/"))


Folder = LocalFolder | RemoteFolder


def folder_at(location: str) -> Folder:
    return RemoteFolder(location) if files.is_url(location) else LocalFolder(location)
