"""The few things done to a folder of checkpoints, on a local disk or behind an fsspec URL."""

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

    def stamps(self) -> dict[str, Hashable]:
        """For each file, a value that changes when the file does."""
        stamps: dict[str, Hashable] = {}
        with suppress(FileNotFoundError), os.scandir(self._path) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.is_file():
                        info = entry.stat()
                        stamps[entry.name] = info.st_ino, info.st_size, info.st_ctime_ns
        return stamps

    def head(self, name: str, size: int) -> bytes:
        with open(self.path(name), "rb") as file:
            return file.read(size)

    def prepare(self, prefix: str) -> None:
        """Makes the folder, and clears what dead writers left of files whose names begin so."""
        new = [folder for folder in (self._path, *self._path.parents) if not folder.exists()]
        self._path.mkdir(parents=True, exist_ok=True)
        for folder in new:
            sync_path(str(folder.parent))
        sweep(str(self._path), prefix)

    def sync(self, names: Iterable[str]) -> None:
        """Returns once these files would outlast a power cut."""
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

    def stamps(self) -> dict[str, Hashable]:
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
        """Nothing is cleared: here a dead writer's upload cannot be told from a live one's."""
        filesystem, path = self._locate("")
        filesystem.makedirs(path, exist_ok=True)

    def sync(self, names: Iterable[str]) -> None:
        """An object is as durable as it will be once its upload has ended."""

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
